"""Declarations of experiments: the `[experiments.NAME]` tables."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

from consumer.core.experiment import IMPRESSIONS, Declaration, Per, Policy
from consumer.core.limits import MAX_ARMS, MAX_WATCHED_GOALS
from consumer.errors import InputError
from consumer.settings import fields, values
from consumer.settings.sources import read_toml


def _arms(value: object) -> tuple[str, ...]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise InputError('must be a list, as in ["a", "b"]')
    arms = tuple(map(values.name, value))
    if not 1 <= len(arms) <= MAX_ARMS:
        raise InputError(f"must list from 1 to {MAX_ARMS:,} arms, not {len(arms):,}")
    [(commonest, times)] = Counter(arms).most_common(1)
    if times > 1:
        raise InputError(f"{commonest!r} is listed {times} times")
    return arms


def goal_name(value: object) -> str:
    if values.name(value) == IMPRESSIONS:
        raise InputError(f"{IMPRESSIONS!r} cannot name a goal")
    return values.name(value)


def _watch(value: object) -> tuple[str, ...]:
    goals = () if value in ([], ()) else values.several(goal_name)(value)
    if len(goals) > MAX_WATCHED_GOALS:
        raise InputError(f"must list at most {MAX_WATCHED_GOALS} goals, not {len(goals)}")
    return goals


# These may also be given as the worker's defaults.
DEFAULTS: dict[str, values.Reader] = {
    "policy": values.one_of(*get_args(Policy)),
    "exploration": values.number(0, 10**12),
    "window": values.positive_duration_ms,
    "per": values.one_of(*get_args(Per)),
    "goal": goal_name,
    "segment_by": fields.attributes,
}
KEYS: dict[str, values.Reader] = {
    "arms": _arms,
    **DEFAULTS,
    "watch": _watch,
    "min_weight": values.number(0, 1),
    "half_life": values.positive_duration_ms,
    "holdout": values.number(0, 0.99),
    "control": values.name,
    "max_reward": values.number(1e-12, 1e100),
    "duration": values.positive_duration_ms,
}
# What `Declaration` calls each key.
_FIELDS = {
    key: f"{key}_ms" if read is values.positive_duration_ms else key for key, read in KEYS.items()
}


def declaration(name: str, table: Mapping[str, Any]) -> Declaration:
    """Check one experiment's name and table."""
    with values.about("experiment"):
        name = values.name(name)
    with values.about(f"experiment {name!r}"):
        given = values.table(table, KEYS)
        if "arms" not in given:
            raise InputError('has no arms; list them, as in arms = ["a", "b"]')
        if given.get("min_weight", 0) > 1 / len(given["arms"]):
            raise InputError(f"min_weight: must be at most 1/{len(given['arms'])}, an even share")
        if "control" in given and given["control"] not in given["arms"]:
            raise InputError(f"control: {given['control']!r} is not one of the arms")
    return Declaration(**{_FIELDS[key]: value for key, value in given.items()})


def table_of(declared: Declaration) -> dict[str, Any]:
    """The table that `declaration` would read as this."""
    table: dict[str, Any] = {}
    for key, field in _FIELDS.items():
        value = getattr(declared, field)
        if isinstance(value, tuple):
            table[key] = list(value)
        elif value is not None:
            table[key] = value if key == field else values.duration_text(value)
    return table


def load_experiments(path: Path) -> dict[str, Mapping[str, Any]]:
    """The checked tables of an experiments file, by name, as `Admin.apply` takes them."""
    document = read_toml(path)
    with values.about(path):
        tables = document.pop("experiments", None)
        if document:
            raise InputError(f"{next(iter(document))!r} is not under an [experiments.NAME] heading")
        if not tables or not isinstance(tables, dict):
            raise InputError("declares nothing; give each experiment an [experiments.NAME] heading")
        for name, table in tables.items():
            if not isinstance(table, dict):
                raise InputError(f"{name!r} is not under an [experiments.NAME] heading")
            if dotted := [key for key, value in table.items() if isinstance(value, dict)]:
                raise InputError(
                    f"experiment {name!r} holds a table {dotted[0]!r}; if the dot is part of its "
                    'name, use quotes, as in [experiments."home.banner"]'
                )
            declaration(name, table)
    return tables
