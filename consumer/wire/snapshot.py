"""Snapshots, format version 1: a shard's state in pieces that each fit a Kafka record."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any, Literal

import msgpack
import msgspec
import numpy as np
from msgspec import Struct
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from consumer.core.decision import Decision
from consumer.core.events import Table
from consumer.core.experiment import Rules
from consumer.core.roster import Experiment
from consumer.core.shard import Shard
from consumer.core.sources import Sources
from consumer.core.stats.tally import Tally
from consumer.core.table import FrozenQueue, Queue
from consumer.wire.envelope import Envelope

ENVELOPE = Envelope("snapshot", b"UCBS", 1)
PIECE_BYTES = 900_000

Section = Literal["state", "impressions", "clicks", "end"]


class Piece(Struct):
    epoch: str
    offset: int  # the first journal offset that the snapshot does not hold
    attempt: str  # keeps apart the pieces of two writers
    index: int
    section: Section
    data: memoryview


class _Array(Struct, array_like=True):
    dtype: Any
    shape: list[int]
    data: bytes


class _State(Struct):
    """Everything but the pending entries."""

    rules: Rules
    limit: int | None
    sources: Sources
    experiments: list[Experiment]
    serial: int
    slot_count: int
    ended: dict[str, Decision]
    skipped: dict[str, int]
    evicted: int
    dropped: _Array
    experiment_activity: _Array
    arm_activity: _Array
    tally: dict[str, _Array]


def encode(shard: Shard, epoch: str, offset: int, attempt: str) -> Iterator[bytes]:
    """The shard as it is now. It may go on changing while the pieces are taken."""
    state = memoryview(msgpack.packb(msgspec.to_builtins(_state(shard), builtin_types=(bytes,))))
    sections = chain(
        (("state", state[at : at + PIECE_BYTES]) for at in range(0, len(state), PIECE_BYTES)),
        _entries("impressions", shard.join.impressions.freeze(), shard.join.impressions),
        _entries("clicks", shard.join.clicks.freeze(), shard.join.clicks),
        [("end", memoryview(b""))],
    )
    header = {"epoch": epoch, "offset": offset, "attempt": attempt}
    return (
        ENVELOPE.seal(header | {"index": index, "section": section, "data": data})
        for index, (section, data) in enumerate(sections)
    )


def decode(record: bytes | None) -> Piece:
    body = ENVELOPE.open(record)
    with ENVELOPE.reading():
        return msgspec.msgpack.decode(body, type=Piece)


class Assembler:
    """Builds a shard from one snapshot's pieces, given in order."""

    def __init__(self) -> None:
        self._state = bytearray()
        self._shard: Shard | None = None

    def add(self, piece: Piece) -> Shard | None:
        """Returns the shard with the last piece."""
        with ENVELOPE.reading():
            if piece.section == "state":
                self._state += piece.data
                return None
            if self._shard is None:
                self._shard = _shard(msgspec.msgpack.decode(self._state, type=_State))
                self._state.clear()
            if piece.section == "end":
                return self._shard
            queue: Queue = getattr(self._shard.join, piece.section)
            stored = np.frombuffer(piece.data, _stored(queue))
            entries = np.zeros(len(stored), queue.dtype)
            entries[list(stored.dtype.names or ())] = stored
            self._shard.join.restore(queue, entries, self._shard.roster.slot_count)
            return None


def size_of(shard: Shard) -> int:
    """Roughly the bytes that `encode` would give."""
    return 20 * len(shard.join) + 500 * shard.roster.slot_count + 1000 * len(shard.ended)


def _stored(queue: Queue) -> np.dtype[Any]:
    return np.dtype([field for field in queue.dtype.descr if field[0] != "link"])


def _entries(section: str, frozen: FrozenQueue, queue: Queue) -> Iterator[tuple[str, memoryview]]:
    dtype = _stored(queue)
    for entries in frozen.drain(PIECE_BYTES // dtype.itemsize):
        yield section, entries[list(dtype.names or ())].astype(dtype).view(np.uint8).data


def _state(shard: Shard) -> _State:
    roster, activity = shard.roster, shard.activity
    return _State(
        shard.rules,
        shard.limit,
        shard.sources,
        list(roster.experiments.values()),
        roster.serial,
        roster.slot_count,
        shard.ended,
        dict(shard.skipped),
        shard.join.evicted,
        _pack(shard.join.dropped),
        _pack(activity.experiments[: max(roster.by_number, default=-1) + 1]),
        _pack(activity.arms[: roster.slot_count]),
        {name: _pack(array) for name, array in shard.tally.state().items()},
    )


def _shard(state: _State) -> Shard:
    tally = Tally.from_state({name: _unpack(array) for name, array in state.tally.items()})
    shard = Shard(state.rules, tally)
    shard.limit, shard.sources, shard.ended = state.limit, state.sources, state.ended
    shard.skipped = Counter(state.skipped)
    shard.join.evicted = state.evicted
    shard.join.dropped[:] = _unpack(state.dropped)
    shard.roster.restore(state.experiments, state.serial, state.slot_count)
    shard.activity.restore(_unpack(state.experiment_activity), _unpack(state.arm_activity))
    return shard


def _pack(array: Table) -> _Array:
    if array.dtype.names:  # without the padding, whose bytes are arbitrary
        array = array.astype([(name, array.dtype[name]) for name in array.dtype.names])
    return _Array(dtype_to_descr(array.dtype), list(array.shape), array.tobytes())


def _unpack(array: _Array) -> Table:
    return np.frombuffer(array.data, descr_to_dtype(array.dtype)).reshape(array.shape).copy()
