"""Upper-confidence-bound decisions from impression and click events."""

from importlib import import_module

TYPE_CHECKING = False  # `typing` is slow to import, and a command holds Ctrl-C only after this file

if TYPE_CHECKING:
    from consumer.admin.admin import Admin
    from consumer.core.decision import Decision
    from consumer.errors import InputError, UcbError
    from consumer.kafka.options import client_options
    from consumer.library.bandit import Bandit
    from consumer.library.engine import Engine
    from consumer.serving.choice import Choice
    from consumer.serving.client import DecisionClient
    from consumer.settings import Settings, declaration, load_experiments, load_settings
    from consumer.settings.sources import read_toml

__all__ = [
    "Admin",
    "Bandit",
    "Choice",
    "Decision",
    "DecisionClient",
    "Engine",
    "InputError",
    "Settings",
    "UcbError",
    "client_options",
    "declaration",
    "load_experiments",
    "load_settings",
    "read_toml",
]

# Loaded on first use, so that a web server that only chooses arms never imports Numba.
_HOMES = {
    "Admin": "admin.admin",
    "Bandit": "library.bandit",
    "Choice": "serving.choice",
    "Decision": "core.decision",
    "DecisionClient": "serving.client",
    "Engine": "library.engine",
    "InputError": "errors",
    "Settings": "settings",
    "UcbError": "errors",
    "client_options": "kafka.options",
    "declaration": "settings",
    "load_experiments": "settings",
    "load_settings": "settings",
    "read_toml": "settings.sources",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
