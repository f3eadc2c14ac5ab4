"""Which segments each experiment has, and the small numbers that stand for them.

Segments are numbered as they arrive, so the common ones tend to come first. Number 0 has no
attributes. When there is no room for a context, its impressions are *merged* into a coarser
segment: one without the attribute that has the most values. A few places are kept for those.

The join holds a *tag* for each impression. It is the segment's number, whether the impression was
merged, and a generation, which tells a late reward that the numbers have been given out anew.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from consumer.core import limits
from consumer.core.events import CLICK, WITHDRAWN, Context, Events
from consumer.core.ids import hash_ids, join_ids
from consumer.core.native import Table
from consumer.core.native.growth import grown
from consumer.core.native.lookup import MISSING, Lookup

MERGED = 1 << 9
GENERATION_SHIFT = 10
GENERATIONS = 1 << 13
OUTDATED = MERGED  # in place of a number, once tags are resolved

MOST_NUMBERS = 1 + limits.MAX_SEGMENTS + limits.MAX_COARSE_SEGMENTS
_MOST_REMEMBERED = 1 << 18


class Segments(Struct):
    """One experiment's."""

    attributes: tuple[str, ...]
    generation: int
    contexts: list[Context]  # by number
    merged: int = 0  # impressions


class Directory:
    def __init__(self) -> None:
        self.experiments: dict[int, Segments] = {}  # by number, if it ever had attributes
        # All else is derived from those.
        self._generations = np.zeros(1, np.uint32)
        self._numbers: dict[int, dict[Context, int]] = {}
        self._widest: dict[int, list[int]] = {}
        self._tags = Lookup()  # of the contexts that each experiment has met
        self.size = 0  # segments, in all experiments

    def configure(self, number: int, attributes: tuple[str, ...]) -> bool:
        """Returns whether the experiment had segments, which these attributes do away with.

        Leaving an attribute out makes room, so it starts afresh. Adding one keeps the segments.
        """
        old = self.experiments.get(number) or Segments((), 0, [()])
        if attributes == old.attributes:
            return False
        self.close(number)
        self._forget_tags()
        is_kept = set(old.attributes) <= set(attributes)
        if is_kept:
            named = (dict(zip(old.attributes, each, strict=True)) for each in old.contexts)
            contexts = [_context(values, attributes) for values in named]
            new = Segments(attributes, old.generation, contexts, old.merged)
        else:
            generation = (old.generation + 1) % GENERATIONS
            new = Segments(attributes, generation, [_context({}, attributes)])
        self.restore(number, new)
        return not is_kept and len(old.contexts) > 1

    def restore(self, number: int, segments: Segments) -> None:
        self.experiments[number] = segments
        self._numbers[number] = {context: n for n, context in enumerate(segments.contexts)}
        self._generations = grown(self._generations, number + 2)
        self._generations[number] = segments.generation
        self.size += len(segments.contexts)

    def close(self, number: int) -> None:
        if segments := self.experiments.pop(number, None):
            del self._numbers[number]
            self._generations[number] = 0
            self.size -= len(segments.contexts)
            self._forget_tags()

    def tags(self, events: Events, rows: Table, scopes: Table) -> NDArray[np.int32]:
        """For each row, opening segments as needed. Empty if no experiment has attributes."""
        if not self.experiments:
            return np.zeros(0, np.int32)
        if len(self._tags) > _MOST_REMEMBERED:
            self._forget_tags()
        experiments, contexts = rows["experiment"], rows["context"]
        keys = _hashes(events).take(contexts) ^ scopes["salt"].take(experiments)
        tags = self._tags.get(keys)
        new = np.flatnonzero((tags == MISSING) & (rows["flags"] & CLICK == 0))
        if len(new):
            firsts = new[np.sort(np.unique(keys[new], return_index=True)[1])]
            numbers = scopes["number"][experiments[firsts]].tolist()
            found = [
                self._tag(number, dict(zip(events.attributes, events.contexts[code], strict=True)))
                for number, code in zip(numbers, contexts[firsts].tolist(), strict=True)
            ]
            self._tags.add(keys[firsts], found)
            tags[new] = self._tags.get(keys[new])
        return tags

    def resolve(self, outcomes: Table) -> None:
        """Turn the outcomes' tags into numbers, and count the impressions that were merged."""
        if not self.experiments:
            return
        tags = outcomes["segment"].copy()
        generations = self._generations.take(outcomes["experiment"], mode="clip")
        is_current = tags >> GENERATION_SHIFT == generations
        outcomes["segment"] = np.where(is_current, tags % MERGED, OUTDATED)
        merged = np.flatnonzero(is_current & (tags & MERGED != 0))
        if len(merged):
            flags = outcomes["flags"][merged]
            changes = np.where(flags & CLICK, 0, np.where(flags & WITHDRAWN, -1, 1))
            counts = np.bincount(outcomes["experiment"][merged], changes)
            for number in np.flatnonzero(counts).tolist():
                self.experiments[number].merged += int(counts[number])

    def segment(self, number: int, values: dict[str, str]) -> int:
        """The number of the segment in which an impression with these attributes counts."""
        return self._tag(number, values) % MERGED

    def _forget_tags(self) -> None:
        if len(self._tags) or self._widest:
            self._tags, self._widest = Lookup(), {}

    def _tag(self, number: int, values: dict[str, str]) -> int:
        segments = self.experiments.get(number)
        if segments is None:
            return 0
        numbers, tag = self._numbers[number], segments.generation << GENERATION_SHIFT
        context = _context(values, segments.attributes)
        if context in numbers or self._open(number, context, 1 + limits.MAX_SEGMENTS):
            return tag | numbers[context]
        for coarser in self._coarser(number, context):
            if coarser in numbers or self._open(number, coarser, MOST_NUMBERS):
                return tag | MERGED * (coarser != context) | numbers[coarser]
        raise AssertionError("segment 0 takes every context")

    def _open(self, number: int, context: Context, room: int) -> bool:
        contexts = self.experiments[number].contexts
        if len(contexts) >= room or self.size >= limits.MAX_SHARD_SEGMENTS:
            return False
        self._numbers[number][context] = len(contexts)
        contexts.append(context)
        self.size += 1
        return True

    def _coarser(self, number: int, context: Context) -> Iterator[Context]:
        if number not in self._widest:
            # Only of segments that can no longer change, so that a context's tag never does.
            columns = zip(
                *self.experiments[number].contexts[: 1 + limits.MAX_SEGMENTS], strict=True
            )
            sizes = [len(set(values)) for values in columns]
            self._widest[number] = sorted(range(len(sizes)), key=lambda place: -sizes[place])
        values = list(context)
        for place in self._widest[number]:
            values[place] = ""
            yield tuple(values)


def _context(values: dict[str, str], attributes: Sequence[str]) -> Context:
    return tuple(values.get(attribute, "") for attribute in attributes)


def _hashes(events: Events) -> NDArray[np.uint64]:
    """Of each context, with the names of its attributes."""
    hashes = np.ones(len(events.contexts), np.uint64)
    columns: Sequence[Sequence[str]] = list(zip(*events.contexts, strict=True))
    for attribute, values in zip(events.attributes, columns, strict=True):
        # 1 stands for a missing value, whose own hash would blank the whole.
        name = hash_ids([attribute]).repeat(len(values))
        join_ids([hashes, name, np.maximum(hash_ids(values), np.uint64(1))])
    return hashes
