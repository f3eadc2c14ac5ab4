"""Events split by shard and packed as columns, about 20 bytes each."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from consumer.core.events import CLICK, NO_ID, ROW, Events
from consumer.core.limits import MAX_RECORD_BYTES, MAX_TIME_MS
from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.records import Block, Control, Import, Source
from consumer.stored import journal
from consumer.stored.journal import Column, PackedBlock, PackedImport
from consumer.stored.portable import unpack_import

Hashes = NDArray[np.uint64]

_MAX_ROWS = 40_000
_COLUMNS = ("time_ms", "offset", "experiment", "arm", "flags", "side")

EVERY_SHARD = -1


def split(
    events: Events,
    runs: Sequence[tuple[Source, int]],
    shards: NDArray[np.int16],
    shard_count: int,
    front_ms: int,
    firsts: Mapping[int, int] | None = None,
) -> Iterator[tuple[int, bytes]]:
    """Journal records with their shards, in order.

    `shards` is by index of experiment, and may say EVERY_SHARD.

    Given `firsts`, only its shards get records, each of the rows from that index on.
    """
    run_ends = np.cumsum([count for _, count in runs])
    scratch = np.zeros(max(map(len, (events.experiments, events.arms, events.contexts))), np.int32)

    def records(picked: NDArray[np.intp]) -> Iterator[bytes]:
        if len(picked) <= _MAX_ROWS:
            keys, units, reward_ids, rewards, columns = _gather(events.rows, picked)
            experiments = _renumber(columns[_COLUMNS.index("experiment")], scratch).tolist()
            arms = _renumber(columns[_COLUMNS.index("arm")], scratch).tolist()
            numbers = dict(zip(_COLUMNS, _narrow(columns), strict=True))
            contexts = []
            if len(events.contexts) > 1:
                codes = events.rows["context"][picked].astype(np.int64)
                contexts = [events.contexts[code] for code in _renumber(codes, scratch).tolist()]
                [numbers["context"]] = _narrow(codes[np.newaxis])
            ends = np.searchsorted(picked, run_ends).tolist()
            spans = zip(runs, [0, *ends], ends, strict=False)
            packed = PackedBlock(
                [events.experiments[index] for index in experiments],
                [events.arms[index] for index in arms],
                [(source, end - start) for (source, _), start, end in spans if end > start],
                front_ms,
                keys.tobytes(),
                rewards.tobytes(),
                numbers,
                tuple(events.sides),
                units.tobytes(),
                reward_ids.tobytes(),
                tuple(events.attributes) if contexts else (),
                contexts,
            )
            record = journal.encode(packed)
            if len(record) <= MAX_RECORD_BYTES:
                yield record
                return
        for half in np.split(picked, [_middle(picked, events.rows, run_ends)]):
            yield from records(half)

    order, bounds = _group(events.rows, shards, shard_count)
    for shard in np.flatnonzero(np.diff(bounds)).tolist():
        picked = order[bounds[shard] : bounds[shard + 1]]
        first = 0 if firsts is None else firsts.get(shard, len(order))
        if first <= picked[-1]:
            yield from ((shard, record) for record in records(picked[picked.searchsorted(first) :]))


def _middle(picked: NDArray[np.intp], rows: Table, run_ends: NDArray[np.int64]) -> int:
    """Where to halve. Repeats are known by offset, so an input record's rows stay together."""
    runs = np.searchsorted(run_ends, picked, side="right")
    cuts = 1 + np.flatnonzero(np.diff(rows["offset"][picked]) | np.diff(runs))
    return int(cuts[np.abs(cuts - len(picked) // 2).argmin()])


def decode(value: bytes | None) -> Block | Import | Control:
    """Any journal record, ready for a shard."""
    record = journal.decode(value)
    with journal.ENVELOPE.reading():
        if isinstance(record, PackedImport):
            return unpack_import(record)
        return _unpack(record) if isinstance(record, PackedBlock) else record


def _unpack(packed: PackedBlock) -> Block:
    """Raises ValueError unless every index and time is one that the kernels may trust."""
    keys = np.frombuffer(packed.keys, "<u8")
    size = len(keys)
    rewards = np.frombuffer(packed.rewards, "<f8")
    units, reward_ids = np.frombuffer(packed.units, "<u8"), np.frombuffer(packed.reward_ids, "<u8")
    if {len(rewards), len(units)} - {0, size} or not size == sum(n for _, n in packed.runs) > 0:
        raise ValueError("its columns differ in length")
    columns = np.empty((len(_COLUMNS), size), np.int64)
    for column, name in zip(columns, _COLUMNS, strict=True):
        if name == "side" and name not in packed.columns:  # version 1
            column[:] = columns[_COLUMNS.index("flags")] & CLICK
            continue
        _widen(packed.columns[name], column)
    names = packed.experiments, packed.arms
    ceilings = np.array([MAX_TIME_MS + 1, 1 << 62, *map(len, names), 8, len(packed.sides)])
    rows = np.empty(size, ROW)
    if not _scatter(keys, units, reward_ids, rewards, columns, ceilings, rows):
        raise ValueError("a value is out of range")
    if "" in packed.experiments:
        is_shared = np.array([not name for name in packed.experiments])[rows["experiment"]]
        if not (rows["flags"][is_shared] & CLICK).all():
            raise ValueError("an impression names no experiment")
    if packed.contexts:
        codes = _widen(packed.columns["context"], columns[0])
        is_whole = set(map(len, packed.contexts)) == {len(packed.attributes)}
        if not (is_whole and 0 <= codes.min() <= codes.max() < len(packed.contexts)):
            raise ValueError("a context is out of range")
        rows["context"] = codes
    contexts = packed.contexts or [("",) * len(packed.attributes)]
    events = Events(*names, rows, packed.sides, contexts, packed.attributes)
    return Block(events, packed.runs, packed.front_ms)


def _widen(stored: Column, column: NDArray[np.int64]) -> NDArray[np.int64]:
    least, data = stored
    column[:] = np.frombuffer(data, f"<u{len(data) // len(column)}") if data else 0
    column += least
    return column


def _narrow(columns: NDArray[np.int64]) -> Iterator[Column]:
    lows, highs = columns.min(axis=1), columns.max(axis=1)
    columns -= lows[:, np.newaxis]
    for column, low, high in zip(columns, lows.tolist(), highs.tolist(), strict=True):
        yield low, column.astype(np.min_scalar_type(high - low)).tobytes() if high > low else b""


@kernel
def _group(
    rows: Table, shards: NDArray[np.int16], shard_count: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """A stable counting sort by shard: the order, and where each shard starts in it."""
    bounds, everywhere = np.zeros(shard_count + 2, np.intp), 0
    for i in range(len(rows)):
        shard = shards[rows[i].experiment]
        everywhere += shard == EVERY_SHARD
        bounds[shard + 2] += shard != EVERY_SHARD
    for shard in range(2, len(bounds)):
        bounds[shard] += bounds[shard - 1] + everywhere
    order = np.empty(bounds[-1], np.intp)
    for i in range(len(rows)):
        shard = shards[rows[i].experiment]
        first, last = (0, shard_count) if shard == EVERY_SHARD else (shard + 0, shard + 1)
        for place in range(first + 1, last + 1):
            order[bounds[place]] = i
            bounds[place] += 1
    return order, bounds[:-1]


@kernel
def _gather(
    rows: Table, picked: NDArray[np.intp]
) -> tuple[Hashes, Hashes, Hashes, NDArray[np.float64], NDArray[np.int64]]:
    """Keys, units, reward ids and rewards, each empty if it says nothing, and the `_COLUMNS`."""
    size = len(picked)
    keys, units = np.empty(size, np.uint64), np.empty(size, np.uint64)
    reward_ids, rewards = np.empty(size, np.uint64), np.empty(size, np.float64)
    columns = np.empty((len(_COLUMNS), size), np.int64)
    has_units = has_reward_ids = has_amounts = False
    reward_count = 0
    for i in range(size):
        row = rows[picked[i]]
        keys[i], units[i], rewards[i] = row.key, row.unit, row.reward
        has_units |= row.unit != NO_ID
        has_amounts |= row.reward != 1
        if row.flags & CLICK:
            reward_ids[reward_count] = row.reward_id
            has_reward_ids |= row.reward_id != NO_ID
            reward_count += 1
        columns[0, i], columns[1, i], columns[2, i] = row.time_ms, row.offset, row.experiment
        columns[3, i], columns[4, i], columns[5, i] = row.arm, row.flags, row.side
    return (
        keys,
        units[: size * has_units],
        reward_ids[: reward_count * has_reward_ids],
        rewards[: size * has_amounts],
        columns,
    )


@kernel
def _scatter(
    keys: Hashes,
    units: Hashes,
    reward_ids: Hashes,
    rewards: NDArray[np.float64],
    columns: NDArray[np.int64],
    ceilings: NDArray[np.int64],
    rows: Table,
) -> bool:
    valid, reward_count = True, 0
    for i in range(len(rows)):
        row = rows[i]
        row.key, row.reward = keys[i], rewards[i] if len(rewards) else 1.0
        row.unit, row.reward_id = units[i] if len(units) else np.uint64(NO_ID), NO_ID
        row.time_ms, row.offset, row.experiment = columns[0, i], columns[1, i], columns[2, i]
        row.arm, row.flags, row.side = columns[3, i], columns[4, i], columns[5, i]
        row.context = 0
        if row.flags & CLICK and reward_count < len(reward_ids):
            row.reward_id = reward_ids[reward_count]
        reward_count += row.flags & CLICK
        valid &= np.isfinite(row.reward)
        for column in range(len(_COLUMNS)):
            valid &= 0 <= columns[column, i] < ceilings[column]
    return valid and (len(reward_ids) == 0 or len(reward_ids) == reward_count)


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
