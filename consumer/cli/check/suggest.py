"""From sampled events to the `[fields]` table that would read them.

Experiment, arm and type are found by the names that people give them. The id is found by its
values: it is what differs on every impression and comes back on clicks.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import combinations
from typing import Any

from consumer.settings import Settings
from consumer.settings.paths import MAX_PATH_STEPS, Path, spell_path

Event = dict[Path, str]
Ids = tuple[tuple[Path, ...], tuple[Path, ...]]  # the paths of the id in impressions and in clicks

MAX_PATHS = 200  # of one event
MAX_ID_CANDIDATES = 12
UNIQUE = 0.8  # the share of impressions whose id is new; the rest may be repeats

# The likeliest first, each without its "id": OpenRTB has `cid` and `crid`.
_NAMES = {
    "experiment": "experiment exp test abtest featureflag flag campaign c placement slot",
    "arm": "arm variant variation treatment creative cr ad banner item choice",
    "type": "type event eventtype action kind",
    "impression_id": "impression imp view request auction bid",
}
_TYPE_VALUES = {
    "impression_types": re.compile("impr|view|show|display|expos|serve", re.I),
    "click_types": re.compile("click|tap", re.I),
}


def flatten(event: Mapping[Any, Any], within: Path = ()) -> Iterator[tuple[Path, str]]:
    """The values that could be a name or an id."""
    for key, value in list(event.items())[:MAX_PATHS]:
        path = (*within, key)
        if not isinstance(key, str) or not key or len(path) > MAX_PATH_STEPS:
            continue
        if isinstance(value, Mapping):
            yield from flatten(value, path)
        elif type(value) in (str, int, bytes) and value != "":
            yield path, value.decode("latin-1") if isinstance(value, bytes) else str(value)


def suggest(impressions: Sequence[Event], clicks: Sequence[Event], settings: Settings) -> str:
    """TOML for the fields that the settings miss and the events seem to hold, or ""."""
    fields = settings.fields
    mixed = not set(settings.impression_topics).isdisjoint(settings.click_topics)
    shared: dict[str, Any] = {}
    if mixed and (typing := _typing([*impressions, *clicks])):
        path, types = typing
        impressions = [e for e in impressions if e.get(path) in types["impression_types"]]
        clicks = [e for e in clicks if e.get(path) in types["click_types"]]
        known = all(getattr(fields, key).intersection(seen) for key, seen in types.items())
        if (path,) != fields.impressions.type or not known:
            shared = {"type": (path,), **types}

    of_clicks: dict[str, Any] = {}
    for field in ("experiment", "arm"):
        if not _mostly_hold(impressions, getattr(fields.impressions, field)):
            shared[field] = _named(field, impressions)
    click_experiment = shared.get("experiment") or fields.clicks.experiment
    if not _mostly_hold(clicks, click_experiment):
        of_clicks["experiment"] = _named("experiment", clicks)

    ids = fields.impressions.impression_id, fields.clicks.impression_id
    if not _best_ids(impressions, clicks, [ids]) and (found := _ids(impressions, clicks)):
        shared["impression_id"] = found[0]
        if found[1] != found[0]:
            of_clicks["impression_id"] = found[1]
    return _toml({"fields": shared, "fields.clicks": of_clicks})


def _common_paths(events: Sequence[Event]) -> list[Path]:
    counts = Counter(path for event in events for path in event)
    return [path for path, count in counts.items() if 2 * count > len(events)]


def _mostly_hold(events: Sequence[Event], paths: Sequence[Path]) -> bool:
    return not events or set(paths) <= set(_common_paths(events))


@lru_cache(maxsize=1 << 12)
def _rank(field: str, path: Path) -> int | None:
    """How likely the path's name makes it: "adId", "ad.id" and "ad_name" all count as "ad"."""
    names = _NAMES[field].split()
    for words in (path[-1:], path[-2:]):
        stem = re.sub("(id|key|name)$", "", re.sub("[^a-z]", "", spell_path(words).lower()))
        if stem in names:
            return names.index(stem)
    return None


def _by_name(field: str, events: Sequence[Event]) -> list[Path]:
    ranked = [(_rank(field, path), path) for path in _common_paths(events)]
    return [path for _, path in sorted(pair for pair in ranked if pair[0] is not None)]


def _named(field: str, events: Sequence[Event]) -> tuple[Path, ...]:
    return tuple(_by_name(field, events)[:1])


def _typing(events: Sequence[Event]) -> tuple[Path, dict[str, list[str]]] | None:
    for path in _by_name("type", events):
        seen = Counter(event[path] for event in events if path in event)
        # A page view is a view too, but names no arm.
        with_arm = Counter(
            e[path] for e in events if path in e and any(_rank("arm", p) is not None for p in e)
        )
        clicks = [value for value in seen if _TYPE_VALUES["click_types"].search(value)]
        views = [
            v for v in with_arm if _TYPE_VALUES["impression_types"].search(v) and v not in clicks
        ]
        if views and clicks:
            return path, {"impression_types": sorted(views), "click_types": sorted(clicks)}
    return None


def _ids(impressions: Sequence[Event], clicks: Sequence[Event]) -> Ids | None:
    """One path on each side if any will do, or else two joined."""

    def id_like(events: Sequence[Event]) -> list[Path]:
        others = [path for path in _common_paths(events) if spell_path(path).lower().endswith("id")]
        return list(dict.fromkeys(_by_name("impression_id", events) + others))[:MAX_ID_CANDIDATES]

    ours, theirs = id_like(impressions), id_like(clicks)
    singles: list[Ids] = [((our,), (their,)) for our in ours for their in theirs]
    pairs: list[Ids] = [(pair, pair) for pair in combinations(sorted({*ours} & {*theirs}), 2)]
    return _best_ids(impressions, clicks, singles) or _best_ids(impressions, clicks, pairs)


def _best_ids(
    impressions: Sequence[Event], clicks: Sequence[Event], candidates: Sequence[Ids]
) -> Ids | None:
    """Of the ids that tell impressions apart, those by which the most clicks find one."""

    @cache
    def seen(paths: tuple[Path, ...], in_clicks: bool) -> set[tuple[str | None, ...]]:
        ids = {tuple(map(event.get, paths)) for event in (clicks if in_clicks else impressions)}
        return {id_ for id_ in ids if None not in id_}

    def joins(ids: Ids) -> int:
        ours = seen(ids[0], False)
        return len(ours & seen(ids[1], True)) if len(ours) >= UNIQUE * len(impressions) else 0

    best = max(candidates, key=joins, default=None)
    return best if best and joins(best) else None


def _toml(tables: Mapping[str, Mapping[str, Any]]) -> str:
    def written(value: Sequence[Any]) -> str:
        if isinstance(value, tuple):
            dotted = list(map(spell_path, value))
            return json.dumps(dotted if len(dotted) > 1 else dotted[0], ensure_ascii=False)
        return json.dumps(value, ensure_ascii=False)

    sections = []
    for heading, table in tables.items():
        if lines := [f"{key} = {written(value)}" for key, value in table.items() if value]:
            sections.append("\n".join([f"[{heading}]", *lines]))
    return "\n\n".join(sections)
