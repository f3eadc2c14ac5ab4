"""The `[fields]` and `[goals.NAME]` tables, which say where users' events keep each field."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from consumer.core.experiment import CLICKS, IMPRESSIONS
from consumer.core.limits import MAX_ATTRIBUTES, MAX_SIDES
from consumer.errors import InputError
from consumer.settings import values
from consumer.settings.paths import Fields, Goal, Path, Paths, Side, parse_path

MAX_JOINED_PATHS = 8


def _path(value: object) -> Path:
    return parse_path(values.text(value))


def _several(value: object) -> Paths:
    if isinstance(value, str):  # a comma between brackets is part of its path
        value = [part.strip() for part in re.split(r",(?![^\[]*\])", value) if part.strip()]
    paths = values.several(_path)(value)
    if len(paths) > MAX_JOINED_PATHS:
        raise InputError(f"can join at most {MAX_JOINED_PATHS} paths")
    return paths


def _single(value: object) -> Paths:
    paths = _several(value)
    if len(paths) > 1:
        raise InputError("must be one path; only names and ids can be joined")
    return paths


def _or_none(read: values.Reader) -> values.Reader:
    return lambda value: () if value in ([], "[]") else read(value)


def _time_format(value: object) -> str:
    written, sample = values.text(value), datetime(2027, 11, 23, tzinfo=UTC)
    try:
        if (
            not written
            or datetime.strptime(sample.strftime(written), written).date() == sample.date()
        ):
            return written
    except ValueError, re.error:
        pass
    raise InputError('must be a strptime format with a whole date, as in "%Y%m%d%H%M%S"')


def _types(value: object) -> frozenset[str]:
    return frozenset(values.several(values.name)(value))


def _named(value: object, read: values.Reader) -> dict[str, Any]:
    """A table whose keys the user chooses. A variable gives it as an inline table."""
    try:
        table = tomllib.loads(f"table = {value}")["table"] if isinstance(value, str) else value
    except ValueError, RecursionError:
        table = None
    if not isinstance(table, Mapping):
        raise InputError("must be a table, under a [heading] of its own or in {braces}")
    return values.table(table, dict.fromkeys(map(values.name, table), read))


_SIDE: dict[str, values.Reader] = {
    **dict.fromkeys(["experiment", "arm", "impression_id", "unit"], _several),
    **dict.fromkeys(["holdout", "type", "time"], _single),
    **dict.fromkeys(["reward_id", "each"], _or_none(_several)),
    "reward": _or_none(_single),
    "time_format": _time_format,
}
KEYS: dict[str, Any] = {
    **_SIDE,
    "impression_types": _types,
    "click_types": _types,
    "impressions": _SIDE,
    "clicks": _SIDE,
    "context": lambda table: _named(table, _path),
}
GOAL_KEYS: dict[str, values.Reader] = {
    "topics": values.several(values.topic),
    "types": _types,
    "refund_types": _types,
    **_SIDE,
}


def attributes(value: object) -> tuple[str, ...]:
    names = values.any_number(values.name)(value)
    if len(names) > MAX_ATTRIBUTES:
        raise InputError(f"must list at most {MAX_ATTRIBUTES} attributes, not {len(names)}")
    return names


def goal_tables(value: object) -> dict[str, dict[str, Any]]:
    tables = _named(value, _goal_table)
    if taken := tables.keys() & {IMPRESSIONS, CLICKS}:
        side = min(taken)
        raise InputError(f"{side!r} cannot name a goal here; set {side[:-1]}_topics instead")
    if len(tables) > MAX_SIDES - 2:
        raise InputError(f"there can be at most {MAX_SIDES - 2} besides clicks, not {len(tables)}")
    return tables


def _goal_table(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError("is not under a [goals.NAME] heading")
    table = values.table(value, GOAL_KEYS)
    if "topics" not in table:
        raise InputError('has no topics; list them, as in topics = ["orders"]')
    return table


def fields(given: Mapping[str, Any], segment_by: Sequence[str]) -> Fields:
    impressions, clicks = given.get("impressions", {}), given.get("clicks", {})
    types = {key: given[key] for key in ("impression_types", "click_types") if key in given}
    mapped = Fields(
        _side(given, impressions),
        _side(given, clicks),
        typed=bool(types) or "type" in {*given, *impressions, *clicks},
        context=given.get("context", {}),
        **types,
    )
    both = mapped.impression_types & mapped.click_types
    if both and mapped.impressions.type == mapped.clicks.type:
        raise InputError(f"{min(both)!r} is in both impression_types and click_types")
    if unused := mapped.context.keys() - set(segment_by):
        raise InputError(f"context: {min(unused)!r} is not in segment_by")
    return mapped


def goals(tables: Mapping[str, Mapping[str, Any]], shared: Mapping[str, Any]) -> dict[str, Goal]:
    """`shared` is the `[fields]` table."""
    found = {}
    for name, table in tables.items():
        with values.about(f"goals: {name}"):
            types = {key: table[key] for key in ("types", "refund_types") if key in table}
            found[name] = Goal(table["topics"], fields=_side(shared, table), **types)
    return found


def _side(shared: Mapping[str, Any], own: Mapping[str, Any]) -> Side:
    """A side takes the paths of `[fields]`, and then those of its own table."""
    side = Side(**{key: value for key, value in {**shared, **own}.items() if key in _SIDE})
    if side.time_format and not side.time:
        raise InputError("time_format needs time, the path of the field that it describes")
    return side
