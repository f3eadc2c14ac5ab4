"""Follows paths through a buffer of msgpack, for many values at once.

A value is known by its position in the buffer. One step of a path turns an array of positions into
another, and paths that start alike share those steps. The buffer opens with two bytes that stand
for the ways in which a step can fail, so later steps need no special case.

Only `check` looks at bounds. Every other position must lie within a value that passed it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from consumer.core.ids import hash_ids
from consumer.core.limits import MAX_RECORD_VALUES
from consumer.core.native.jit import kernel
from consumer.core.native.packed import ARRAY, MAP, NIL, TEXT, Bytes, big_endian, header
from consumer.input.scalars import ABSENT, BLOCKED, Positions, hashes
from consumer.settings.paths import Match, Path, Step

PREFIX = np.array([0xC0, 0xC1], np.uint8)  # nil at ABSENT, and no valid tag at BLOCKED
PADDING = np.zeros(8, np.uint8)  # for reading a whole word at the last byte

SOUND, CUT_SHORT, TRAILING, TOO_MANY_VALUES = range(4)  # what `check` says

_ANYWHERE = 1 << 62
_SHORT_MAP = 0x80  # the tag of one with under 16 keys, less their number
_FIRST_BYTES = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(9)], np.uint64)


class Routes:
    """Some paths, as a tree of their steps."""

    def __init__(self, paths: Iterable[Path], depth: int = 0) -> None:
        self._path: Path | None = None  # the one that ends here
        onward: dict[Step, list[Path]] = defaultdict(list)
        for path in paths:
            if len(path) == depth:
                self._path = path
            else:
                onward[path[depth]].append(path)
        branches = {step: Routes(rest, depth + 1) for step, rest in onward.items()}
        self._by_key = {step: on for step, on in branches.items() if isinstance(step, str)}
        self._by_item = {step: on for step, on in branches.items() if not isinstance(step, str)}
        self._keys = _Keys(list(self._by_key))
        matches = [step for step in self._by_item if isinstance(step, Match)]
        self._item_keys = _Keys(list({match.key for match in matches}))
        self._wanted = {match: hash_ids([match.value])[0] for match in matches}

    def follow(self, data: Bytes, at: Positions) -> dict[Path, Positions]:
        """Where each path leads from each position. One that leads nowhere may be left out."""
        found = {} if self._path is None else {self._path: at}
        if self._by_key:
            for key, inner in self._keys.look_up(data, at).items():
                found |= self._by_key[key].follow(data, inner)
        if self._by_item:
            owners, listed = items(data, at)
            labels = self._item_keys.look_up(data, listed)
            keys = {key: hashes(data, label).keys for key, label in labels.items()}
            for step, onward in self._by_item.items():
                if isinstance(step, int):
                    found |= onward.follow(data, _nth(owners, listed, step, len(at)))
                elif step.key in keys:
                    # Backwards, so that the first of several matches is the last one written.
                    matching = (keys[step.key] == self._wanted[step]).nonzero()[0][::-1]
                    inner = np.full(len(at), ABSENT)
                    inner[owners[matching]] = listed[matching]
                    found |= onward.follow(data, inner)
        return found


class _Keys:
    """Keys of a map, as words that a kernel can compare."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys
        encoded = [key.encode() for key in keys]
        width = max(map(len, encoded), default=0) // 8 + 1
        self._sizes = np.array([len(key) for key in encoded], np.int64)
        padded = b"".join(key.ljust(8 * width, b"\0") for key in encoded)
        self._words = np.frombuffer(padded, ">u8").astype(np.uint64).reshape(-1, width)

    def look_up(self, data: Bytes, at: Positions) -> dict[str, Positions]:
        """The position of each key's value in each map, but for keys that none of them has."""
        if not self._keys:
            return {}
        found, seen = (
            np.zeros((len(self._keys), len(at)), np.int64),
            np.zeros(len(self._keys), bool),
        )
        _look_up(data, at, self._sizes, self._words, found, seen)
        return {self._keys[k]: found[k] for k in seen.nonzero()[0].tolist()}


def _nth(owners: Positions, listed: Positions, place: int, count: int) -> Positions:
    lengths = np.bincount(owners, minlength=count)
    ends = lengths.cumsum()
    long_enough = lengths > max(place, ~place)
    inner = np.full(count, ABSENT)
    inner[long_enough] = listed[(ends - lengths * (place >= 0) + place)[long_enough]]
    return inner


@kernel
def _skip(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Where the value ends, which is past `end` if it is cut short, and how many it is made of."""
    left, count = 1, 0
    while left and at < end:
        left -= 1
        count += 1
        tag = np.int64(data[np.uint64(at)]).item()
        if tag >> 4 == _SHORT_MAP >> 4:  # quicker than `header`, which looks it up
            at, left = at + 1, left + 2 * (tag - _SHORT_MAP)
            continue
        kind, at, size = header(data, at)
        if kind < ARRAY:
            at += size
        else:
            left += 2 * size if kind == MAP else size
    return end + 1 if left else at, count


@kernel
def check(data: Bytes, starts: Positions, sizes: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Whether each stretch of bytes is exactly one value."""
    verdicts = np.empty(len(starts), np.uint8)
    for i in range(len(starts)):
        end = starts[i] + sizes[i]
        at, count = _skip(data, starts[i], end)
        verdicts[i] = SOUND if count <= MAX_RECORD_VALUES else TOO_MANY_VALUES
        if at != end:
            verdicts[i] = CUT_SHORT if at > end else TRAILING
    return verdicts


@kernel
def items(data: Bytes, lists: Positions) -> tuple[Positions, Positions]:
    """For each item: the index of its list, and its position. Any other value is its own item."""
    total = 0
    for at in lists:
        kind, _, size = header(data, at)
        total += size if kind == ARRAY else 1
    owners, listed = np.empty(total, np.int64), np.empty(total, np.int64)
    count = 0
    for i in range(len(lists)):
        kind, at, size = header(data, lists[i])
        if kind != ARRAY:
            at, size = lists[i], 1
        for place in range(size):
            if place:
                at, _ = _skip(data, at, _ANYWHERE)
            owners[count], listed[count] = i, at
            count += 1
    return owners, listed


@kernel
def _word(data: Bytes, start: int, size: int) -> np.uint64:
    """Up to 8 bytes, padded with zeros."""
    word: np.uint64 = big_endian(data, start, 8) & _FIRST_BYTES[np.uint64(min(8, size))]
    return word


@kernel
def _look_up(
    data: Bytes,
    maps: Positions,
    sizes: NDArray[np.int64],
    words: NDArray[np.uint64],
    found: Positions,
    seen: NDArray[np.bool_],
) -> None:
    for i in range(len(maps)):
        kind, at, entries = header(data, maps[i])
        if kind != MAP:
            if entries:  # null, "" and [] are how producers write a map with nothing in it
                for k in range(len(sizes)):
                    found[k, i], seen[k] = BLOCKED, True
            continue
        for left in range(entries, 0, -1):
            kind, start, size = header(data, at)
            at = start + size if kind < ARRAY else _skip(data, at, _ANYWHERE)[0]
            value_kind, value_start, value_size = header(data, at)
            if kind == TEXT and (value_size or value_kind not in (NIL, TEXT)):
                first_word = _word(data, start, size)
                for k in range(len(sizes)):
                    if (words[k, 0] == first_word) & (sizes[k] == size):
                        same = True
                        for word in range(1, (size + 7) // 8):
                            same &= _word(data, start + 8 * word, size - 8 * word) == words[k, word]
                        if same:
                            found[k, i], seen[k] = at, True
            if value_kind < ARRAY:
                at = value_start + value_size
            elif left > 1:  # or its end is of no interest
                at, _ = _skip(data, at, _ANYWHERE)
