"""The `[fields]` table, which says where users' events keep each field."""

import re
from collections.abc import Mapping
from typing import Any

from consumer.errors import InputError
from consumer.settings import values
from consumer.settings.paths import Fields, Path, Side

MAX_PATH_KEYS = 16
MAX_JOINED_PATHS = 8


def _path(value: object) -> Path:
    keys = tuple(key.replace("\\.", ".") for key in re.split(r"(?<!\\)\.", values.text(value)))
    if not all(keys) or len(keys) > MAX_PATH_KEYS:
        raise InputError(f'must be 1 to {MAX_PATH_KEYS} keys between dots, as in "properties.id"')
    return keys


def _joined(value: object) -> tuple[Path, ...]:
    paths = values.several(_path)(value)
    if len(paths) > MAX_JOINED_PATHS:
        raise InputError(f"can join at most {MAX_JOINED_PATHS} paths")
    return paths


def _single(value: object) -> tuple[Path, ...]:
    paths = _joined(value)
    if len(paths) > 1:
        raise InputError("must be one path; only experiment, arm and impression_id can be joined")
    return paths


def _types(value: object) -> frozenset[str]:
    return frozenset(values.several(values.name)(value))


_SIDE: dict[str, values.Reader] = {
    **dict.fromkeys(["experiment", "arm", "impression_id"], _joined),
    **dict.fromkeys(["reward", "holdout", "type", "time"], _single),
}
KEYS: dict[str, Any] = {
    **_SIDE,
    "impression_types": _types,
    "click_types": _types,
    "impressions": _SIDE,
    "clicks": _SIDE,
}


def fields(given: Mapping[str, Any]) -> Fields:
    """Each side takes the paths of `[fields]`, and then those of its own table."""
    shared = {key: given[key] for key in _SIDE if key in given}
    impressions, clicks = (shared | given.get(side, {}) for side in ("impressions", "clicks"))
    types = {key: given[key] for key in ("impression_types", "click_types") if key in given}
    typed = bool(types) or "type" in impressions | clicks
    mapped = Fields(Side(**impressions), Side(**clicks), typed=typed, **types)
    both = mapped.impression_types & mapped.click_types
    if both and mapped.impressions.type == mapped.clicks.type:
        raise InputError(f"{min(both)!r} is in both impression_types and click_types")
    return mapped
