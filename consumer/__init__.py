"""Upper-confidence-bound decisions from impression and click events."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from consumer.admin import Admin
    from consumer.bandit import Bandit
    from consumer.client import DecisionClient
    from consumer.core.decision import Decision
    from consumer.engine import Engine
    from consumer.errors import UcbError
    from consumer.settings import Settings, load_experiments, load_settings

__all__ = [
    "Admin",
    "Bandit",
    "Decision",
    "DecisionClient",
    "Engine",
    "Settings",
    "UcbError",
    "load_experiments",
    "load_settings",
]

# Loaded on first use, so that a web server that only chooses arms never imports Numba.
_HOMES = {
    "Admin": "admin",
    "Bandit": "bandit",
    "Decision": "core.decision",
    "DecisionClient": "client",
    "Engine": "engine",
    "Settings": "settings",
    "UcbError": "errors",
    "load_experiments": "settings",
    "load_settings": "settings",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
