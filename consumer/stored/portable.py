"""The statistics of a portable experiment, as export files and `import` records carry them.

They are rows in the columns of a snapshot. Most of their numbers are zeros, so they are compressed.
"""

from compression import zstd
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from consumer.core import activity
from consumer.core.decision import Decision
from consumer.core.events import UNIT_BUCKETS
from consumer.core.native import Table
from consumer.core.portable import Final, GoalRows, Portable, Running, Statistics
from consumer.core.records import Import
from consumer.core.segments import cells
from consumer.core.segments.directory import MOST_NUMBERS
from consumer.core.stats import records
from consumer.stored import segments, state, statistics
from consumer.stored.columns import Rows
from consumer.stored.envelope import Envelope
from consumer.stored.journal import PackedImport
from consumer.stored.schema import converted

ENVELOPE = Envelope("statistics", b"UCBX")

_MOST_BYTES = 1 << 30  # once decompressed: more than a shard's limits allow one experiment

_EXPERIMENT = Rows(statistics.EXPERIMENTS, records.EXPERIMENT)
_ARMS = Rows(statistics.ARMS, records.ARM)
_SHARED = Rows(statistics.SHARED, records.SHARED)
_CELLS = Rows(segments.CELLS, cells.CELL)
_CELL_PERIODS = Rows(segments.EXPERIMENTS, cells.EXPERIMENT)
_ACTIVITY = Rows(state.EXPERIMENT_ACTIVITY, activity.EXPERIMENT)
_ARM_ACTIVITY = Rows(state.ARM_ACTIVITY, activity.ARM)


class _Goal(Struct):
    since_ms: int
    experiment: bytes
    arms: bytes
    cells: bytes
    cell_periods: bytes


class _Running(Struct, tag="running"):
    goals: dict[str, _Goal]
    activity: bytes
    arm_activity: bytes
    dropped: dict[str, int]
    contexts: Annotated[list[tuple[str, ...]], Meta(max_length=MOST_NUMBERS)]
    merged: int


class _Final(Struct, tag="final"):
    decision: Decision  # in its published form, which only ever gains fields
    heard_ms: int


_decoder = msgspec.msgpack.Decoder(_Running | _Final)


def pack(held: Statistics) -> bytes:
    if held is None:
        return b""
    if isinstance(held, Final):
        return _seal(_Final(*held))
    goals = {
        goal: _Goal(
            rows.since_ms,
            _EXPERIMENT.pack(rows.experiment),
            _ARMS.pack(rows.arms),
            _CELLS.pack(rows.cells),
            _CELL_PERIODS.pack(rows.cell_periods),
        )
        for goal, rows in held.goals.items()
    }
    own, arms = _ACTIVITY.pack(held.activity), _ARM_ACTIVITY.pack(held.arm_activity)
    return _seal(_Running(goals, own, arms, held.dropped, held.contexts, held.merged))


def unpack(packed: bytes, portable: Portable) -> Statistics:
    """Raises `StateError` unless they fit the experiment."""
    if not packed:
        return None
    with ENVELOPE.reading():
        stored = _decoder.decode(_open(packed))
        if isinstance(stored, _Final):
            if tuple(arm.arm for arm in stored.decision.arms) != portable.arms:
                raise ValueError("its final decision has other arms")
            return Final(stored.decision, stored.heard_ms)
        if any(len(context) != len(portable.segment_by) for context in stored.contexts):
            raise ValueError("a segment has other attributes")
        arms, contexts = len(portable.arms), len(stored.contexts)
        return Running(
            {goal: _unpack_goal(each, arms, contexts) for goal, each in stored.goals.items()},
            _ACTIVITY.unpack(stored.activity, 1),
            _ARM_ACTIVITY.unpack(stored.arm_activity, arms),
            stored.dropped,
            stored.contexts,
            stored.merged,
        )


def pack_priors(priors: dict[str, Table]) -> bytes:
    return _seal({goal: _SHARED.pack(priors[goal]) for goal in sorted(priors)}) if priors else b""


def unpack_priors(packed: bytes) -> dict[str, Table]:
    with ENVELOPE.reading():
        stored = msgspec.msgpack.decode(_open(packed), type=dict[str, bytes]) if packed else {}
        return {goal: _SHARED.unpack(row, 1) for goal, row in stored.items()}


def unpack_import(record: PackedImport) -> Import:
    experiments = []
    for stored, packed in record.experiments:
        portable = converted(stored, Portable)
        if portable.marks is not None and portable.marks >= len(record.marks):
            raise ValueError("an experiment's marks are missing")
        experiments.append((portable, unpack(packed, portable)))
    return Import(record.time_ms, experiments, record.marks, unpack_priors(record.priors))


def _seal(value: object) -> bytes:
    return ENVELOPE.seal(zstd.compress(msgspec.msgpack.encode(value)))


def _open(packed: bytes) -> bytes:
    frame = msgspec.msgpack.decode(ENVELOPE.open(packed)[1], type=bytes)
    try:
        return zstd.ZstdDecompressor().decompress(frame, _MOST_BYTES)
    except zstd.ZstdError as error:
        raise ValueError(error) from None


def _unpack_goal(stored: _Goal, arms: int, segments: int) -> GoalRows:
    rows = GoalRows(
        stored.since_ms,
        _EXPERIMENT.unpack(stored.experiment, 1),
        _ARMS.unpack(stored.arms, arms),
        _CELLS.unpack(stored.cells),
        _CELL_PERIODS.unpack(stored.cell_periods, int(bool(stored.cells or stored.cell_periods))),
    )
    # Compiled code checks no bounds.
    own, firsts = rows.experiment[0], rows.experiment["first_places"][0]
    for values, least, end in [
        ([own["periods"], *rows.cell_periods["periods"].tolist()], 0, records.PERIODS + 1),
        ([own["samples"], own["sizes"]], 0, np.inf),
        (firsts[:, 0].tolist() + rows.cells["slot"].tolist(), 0, arms),
        (firsts[:, 2].tolist(), records.NOBODY, 2),
        (firsts[:, 3].tolist(), 0, UNIT_BUCKETS + 1),
        (rows.cells["segment"].tolist() or [0], 0, max(segments, 1)),
    ]:
        if min(values) < least or max(values) >= end:
            raise ValueError("the statistics point outside their own tables")
    return rows
