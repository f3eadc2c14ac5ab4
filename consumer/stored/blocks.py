"""Events split by shard and packed as columns, about 20 bytes each."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from consumer.core.events import ROW, Events
from consumer.core.limits import MAX_RECORD_BYTES, MAX_TIME_MS
from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.records import Block, Control, Source
from consumer.stored import journal
from consumer.stored.journal import Column, PackedBlock

_MAX_ROWS = 40_000
_COLUMNS = ("time_ms", "offset", "experiment", "arm", "flags")


def split(
    events: Events,
    runs: Sequence[tuple[Source, int]],
    shards: NDArray[np.int16],
    front_ms: int,
    firsts: Mapping[int, int] | None = None,
) -> Iterator[tuple[int, bytes]]:
    """Journal records with their shards, in order. `shards` is by index of experiment.

    Given `firsts`, only its shards get records, each of the rows from that index on.
    """
    run_ends = np.cumsum([count for _, count in runs])
    scratch = np.zeros(max(len(events.experiments), len(events.arms)), np.int32)

    def records(picked: NDArray[np.intp]) -> Iterator[bytes]:
        if len(picked) <= _MAX_ROWS:
            keys, rewards, columns = _gather(events.rows, picked)
            experiments = _renumber(columns[_COLUMNS.index("experiment")], scratch).tolist()
            arms = _renumber(columns[_COLUMNS.index("arm")], scratch).tolist()
            ends = np.searchsorted(picked, run_ends).tolist()
            spans = zip(runs, [0, *ends], ends, strict=False)
            packed = PackedBlock(
                [events.experiments[index] for index in experiments],
                [events.arms[index] for index in arms],
                [(source, end - start) for (source, _), start, end in spans if end > start],
                front_ms,
                keys.tobytes(),
                rewards.tobytes(),
                dict(zip(_COLUMNS, _narrow(columns), strict=True)),
            )
            record = journal.encode(packed)
            if len(record) <= MAX_RECORD_BYTES:
                yield record
                return
        for half in np.array_split(picked, 2):
            yield from records(half)

    order, bounds = _group(events.rows, shards)
    for shard in np.flatnonzero(np.diff(bounds)).tolist():
        picked = order[bounds[shard] : bounds[shard + 1]]
        first = 0 if firsts is None else firsts.get(shard, len(order))
        if first <= picked[-1]:
            yield from ((shard, record) for record in records(picked[picked.searchsorted(first) :]))


def decode(value: bytes | None) -> Block | Control:
    """Any journal record, ready for a shard."""
    record = journal.decode(value)
    with journal.ENVELOPE.reading():
        return _unpack(record) if isinstance(record, PackedBlock) else record


def _unpack(packed: PackedBlock) -> Block:
    """Raises ValueError unless every index and time is one that the kernels may trust."""
    keys = np.frombuffer(packed.keys, "<u8")
    size = len(keys)
    rewards = np.frombuffer(packed.rewards, "<f8")
    if len(rewards) not in (0, size) or not size == sum(count for _, count in packed.runs) > 0:
        raise ValueError("its columns differ in length")
    columns = np.empty((len(_COLUMNS), size), np.int64)
    for column, name in zip(columns, _COLUMNS, strict=True):
        least, data = packed.columns[name]
        column[:] = np.frombuffer(data, f"<u{len(data) // size}") if data else 0
        column += least
    ceilings = [MAX_TIME_MS + 1, 1 << 62, len(packed.experiments), len(packed.arms), 8]
    rows = np.empty(size, ROW)
    if not _scatter(keys, rewards, columns, np.array(ceilings), rows):
        raise ValueError("a value is out of range")
    return Block(Events(packed.experiments, packed.arms, rows), packed.runs, packed.front_ms)


def _narrow(columns: NDArray[np.int64]) -> Iterator[Column]:
    lows, highs = columns.min(axis=1), columns.max(axis=1)
    columns -= lows[:, np.newaxis]
    for column, low, high in zip(columns, lows.tolist(), highs.tolist(), strict=True):
        yield low, column.astype(np.min_scalar_type(high - low)).tobytes() if high > low else b""


@kernel
def _group(rows: Table, shards: NDArray[np.int16]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """A stable counting sort by shard: the order, and where each shard starts in it."""
    highest = 0
    for i in range(len(rows)):
        highest = max(highest, shards[rows[i].experiment])
    bounds = np.zeros(highest + 3, np.intp)
    for i in range(len(rows)):
        bounds[shards[rows[i].experiment] + 2] += 1
    for shard in range(1, len(bounds)):
        bounds[shard] += bounds[shard - 1]
    order = np.empty(len(rows), np.intp)
    for i in range(len(rows)):
        place = shards[rows[i].experiment] + 1
        order[bounds[place]] = i
        bounds[place] += 1
    return order, bounds[:-1]


@kernel
def _gather(
    rows: Table, picked: NDArray[np.intp]
) -> tuple[NDArray[np.uint64], NDArray[np.float64], NDArray[np.int64]]:
    keys, rewards = np.empty(len(picked), np.uint64), np.empty(len(picked), np.float64)
    columns = np.empty((len(_COLUMNS), len(picked)), np.int64)
    all_ones = True
    for i in range(len(picked)):
        row = rows[picked[i]]
        keys[i], rewards[i] = row.key, row.reward
        all_ones &= row.reward == 1
        columns[0, i], columns[1, i], columns[2, i] = row.time_ms, row.offset, row.experiment
        columns[3, i], columns[4, i] = row.arm, row.flags
    return keys, rewards[: 0 if all_ones else len(picked)], columns


@kernel
def _scatter(
    keys: NDArray[np.uint64],
    rewards: NDArray[np.float64],
    columns: NDArray[np.int64],
    ceilings: NDArray[np.int64],
    rows: Table,
) -> bool:
    valid = True
    for i in range(len(rows)):
        row = rows[i]
        row.key, row.reward = keys[i], rewards[i] if len(rewards) else 1.0
        row.time_ms, row.offset, row.experiment = columns[0, i], columns[1, i], columns[2, i]
        row.arm, row.flags = columns[3, i], columns[4, i]
        valid &= np.isfinite(row.reward)
        for column in range(len(_COLUMNS)):
            valid &= 0 <= columns[column, i] < ceilings[column]
    return valid


@kernel
def _renumber(codes: NDArray[np.int64], scratch: NDArray[np.int32]) -> NDArray[np.int64]:
    """Make `codes` index the returned list of its distinct values. `scratch` stays zero."""
    distinct = np.empty(len(codes), np.int64)
    count = 0
    for i in range(len(codes)):
        if not scratch[codes[i]]:
            distinct[count] = codes[i]
            count += 1
            scratch[codes[i]] = count
        codes[i] = scratch[codes[i]] - 1
    for i in range(count):
        scratch[distinct[i]] = 0
    return distinct[:count]
