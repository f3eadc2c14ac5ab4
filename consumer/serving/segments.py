"""Finds the first segment that a request's attributes match, without trying each in turn.

Segments that name the same attributes share a table, keyed by their values. Four attributes make
at most fifteen tables, however many segments there are.
"""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from consumer.core.decision import Segment
from consumer.core.spelling import spelling


class SegmentIndex:
    __slots__ = ("_attributes", "_tables", "_unmatched")

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._unmatched = len(segments)
        tables: dict[tuple[str, ...], tuple[itemgetter[Any], int, dict[object, int]]] = {}
        for place, segment in enumerate(segments):
            if not segment.context:  # it matches every request, so no later one is ever reached
                self._unmatched = place
                break
            attributes = tuple(segment.context)
            if attributes not in tables:
                tables[attributes] = itemgetter(*attributes), place, {}
            values_of, _, places = tables[attributes]
            places.setdefault(values_of(segment.context), place)
        self._tables = list(tables.values())
        self._attributes = {attribute for attributes in tables for attribute in attributes}

    def place(self, context: Mapping[str, object] | None) -> int:
        """Of the first segment that matches; the number of segments if none does."""
        first = self._unmatched
        if context:
            spelt = {}
            for attribute in self._attributes:
                value = context.get(attribute)
                spelt[attribute] = value if type(value) is str else spelling(value)
            for values_of, earliest, places in self._tables:
                if earliest > first:
                    break
                place = places.get(values_of(spelt), first)
                if place < first:
                    first = place
        return first
