"""Which segments a decision lists, and how they are related.

A request is served by the first listed segment that it matches. So beside those that have been
seen, the list has *fallbacks* that leave attributes out, for a value that is missing or new.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from consumer.core import limits
from consumer.core.events import Context
from consumer.core.stats.records import Flags, Integers


class Grouping(NamedTuple):
    """The segments, sorted into groups by their values of some attributes."""

    places: tuple[int, ...]  # of those attributes
    groups: Integers  # by row
    size: int


class Layout(NamedTuple):
    contexts: list[Context]  # by row. Row 0 has no attributes
    is_given: Flags  # by row and attribute
    rows: Integers  # by the directory's number: the row in which that segment counts
    groupings: list[Grouping]  # by each attribute, by each pair, and by all


@lru_cache(maxsize=256)
def lay_out(seen: tuple[Context, ...], arm_count: int) -> Layout:
    """`seen` is by number. With many arms there is room for fewer, and the latest give way."""
    room = 1 + min(limits.MAX_SEGMENTS, limits.MAX_DECISION_CELLS // arm_count)
    kept = set(sorted(seen, key=size_of)[:room])
    rows = {context: row for row, context in enumerate(c for c in seen if c in kept)}
    homes = [next(rows[c] for c in coarsenings(context) if c in rows) for context in seen]
    fallbacks = dict.fromkeys(c for context in rows for c in coarsenings(context) if c not in rows)
    contexts = [*rows, *sorted(fallbacks, key=size_of)][:room]

    places = range(len(seen[0]))
    subsets = dict.fromkeys([*combinations(places, 1), *combinations(places, 2), tuple(places)])
    is_given = np.array([[bool(value) for value in context] for context in contexts], np.bool_)
    return Layout(contexts, is_given, np.array(homes), [_group(contexts, s) for s in subsets if s])


def size_of(context: Context) -> int:
    return len(context) - context.count("")


def coarsenings(context: Context) -> Iterator[Context]:
    """The context itself, and then with more and more of its attributes left out."""
    given = [place for place, value in enumerate(context) if value]
    for size in range(len(given), -1, -1):
        for kept in combinations(given, size):
            yield tuple(value if place in kept else "" for place, value in enumerate(context))


def _group(contexts: list[Context], places: tuple[int, ...]) -> Grouping:
    groups: dict[Context, int] = {}
    found = [groups.setdefault(tuple(c[place] for place in places), len(groups)) for c in contexts]
    return Grouping(places, np.array(found), len(groups))
