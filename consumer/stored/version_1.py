"""Opens snapshots of format version 1, by turning them into version 2.

The hard part is the pending entries. Version 1 keyed each by hash(id) ^ hash(serial), where the
serial numbered its experiment, so id 1 of experiment 2 was id 2 of experiment 1.

- An impression's arm tells its experiment, so its key is unsalted and salted again.
- A waiting click does not tell its experiment. It keeps its key, and the join also looks under the
  old salt until all such clicks have gone.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, structs
from numpy.lib.format import descr_to_dtype
from numpy.typing import NDArray

from consumer.core.activity import NOT_STARTED
from consumer.core.decision import Decision
from consumer.core.ids import hash_ids, salts
from consumer.core.join.entries import slots_of
from consumer.core.native import Table
from consumer.stored import schema, statistics
from consumer.stored.columns import StoredTable
from consumer.stored.state import (
    JOIN_COUNTS,
    State,
    StoredClosures,
    StoredExperiment,
    StoredListing,
)
from consumer.stored.version_1_tally import upgraded_tally


class _Array(Struct, array_like=True):
    dtype: Any
    shape: list[int]
    data: bytes

    def unpacked(self) -> Table:
        return np.frombuffer(self.data, descr_to_dtype(self.dtype)).reshape(self.shape)


class _Listing(Struct):
    listed_ms: int
    times_ms: dict[schema.Side, schema.Time | None]


class _Sources(Struct):
    next_event: dict[str, int]
    next_skip: dict[str, int]
    listed: dict[str, _Listing]


class _Experiment(Struct):
    name: str
    number: schema.Count
    serial: schema.Count
    declaration: schema.Declaration | None
    slots: dict[str, schema.Count]


class _State(Struct):
    rules: schema.Rules
    limit: int | None
    sources: _Sources
    experiments: list[_Experiment]
    serial: int
    slot_count: int
    ended: dict[str, Decision]
    skipped: dict[str, int]
    evicted: int
    dropped: _Array
    experiment_activity: _Array
    arm_activity: _Array
    tally: dict[str, _Array]


def snapshot_state(data: bytearray) -> tuple[State, Callable[[Table], None]]:
    """The state, and a function that gives the snapshot's pending impressions their new keys."""
    old = msgspec.msgpack.decode(data, type=_State)
    # Clicks alone made experiments that have no arms, and so no counts.
    experiments = [
        StoredExperiment(**structs.asdict(each), per="impression", goals={"clicks": 0})
        for each in old.experiments
        if each.slots
    ]
    old_salts = hash_ids([each.serial for each in old.experiments]).tolist()
    shard_counts = _shard_counts(old.dropped.unpacked(), old.skipped.pop("too_many_arms", 0))
    activity = old.experiment_activity.unpacked()
    tally = upgraded_tally({name: array.unpacked() for name, array in old.tally.items()})
    state = State(
        rules=old.rules,
        limit=old.limit,
        next_event=old.sources.next_event,
        next_skip=old.sources.next_skip,
        listed={source: _listing(each) for source, each in old.sources.listed.items()},
        experiments=experiments,
        serial=old.serial,
        slot_count=old.slot_count,
        ending={},
        ended=old.ended,
        closures=StoredClosures(),
        reached_ms=0,
        skipped=old.skipped,
        forgotten=0,
        evicted=old.evicted,
        held_since_ms=0,
        has_wide_impressions=False,
        shard_counts=shard_counts,
        experiment_counts=_table(**dict.fromkeys(JOIN_COUNTS, np.zeros(len(activity), np.int64))),
        version_1_salts={e.name: salt for e, salt in zip(old.experiments, old_salts, strict=True)},
        experiment_activity=_experiment_activity(activity, experiments, tally.experiments),
        arm_activity=_arm_activity(old.arm_activity.unpacked(), experiments),
        statistics={"clicks": statistics.store(tally)},
    )
    return state, _resalting(experiments, old.slot_count)


def _shard_counts(dropped: Table, too_many_arms: int) -> StoredTable:
    duplicate_impressions, duplicate_clicks, most_late, unmatched, still_late = dropped.tolist()
    now_and_highest = dict.fromkeys(JOIN_COUNTS, (0, 0)) | {
        "duplicate_impression": (duplicate_impressions, duplicate_impressions),
        "duplicate_click": (duplicate_clicks, duplicate_clicks),
        "late_click": (still_late, most_late),
        "unmatched_click": (unmatched, unmatched),
        "too_many_arms": (too_many_arms, too_many_arms),
    }
    return _table(**{name: np.array(pair, np.int64) for name, pair in now_and_highest.items()})


def _listing(old: _Listing) -> StoredListing:
    """One wrong clock could move these times, so none is taken to be safe."""
    watermarks = {side: schema.Watermark(time_ms, None) for side, time_ms in old.times_ms.items()}
    return StoredListing(old.listed_ms, schema.Progress(None, watermarks))


def _resalting(experiments: list[StoredExperiment], slot_count: int) -> Callable[[Table], None]:
    serials = [0] * (slot_count + 1)  # by slot
    for experiment in experiments:
        for slot in experiment.slots.values():
            serials[min(slot, slot_count)] = experiment.serial
    changes = hash_ids(serials) ^ salts(serials)

    def resalt(impressions: Table) -> None:
        impressions["key"] ^= changes.take(slots_of(impressions), mode="clip")

    return resalt


def _experiment_activity(
    old: Table, experiments: list[StoredExperiment], counts: Table
) -> StoredTable:
    started_ms = np.full(len(old), NOT_STARTED)
    started = [each.number for each in experiments if old["impressions"][each.number]]
    started_ms[started] = counts["start_ms"][started, 0]
    learnt = [each.number for each in experiments if not each.declaration]
    return _table(
        impressions=old["impressions"],
        last_ms=old["last_ms"],
        started_ms=started_ms,
        duration_ms=np.zeros(len(old), np.int64),
        learnt=np.isin(np.arange(len(old)), learnt),
    )


def _arm_activity(old: Table, experiments: list[StoredExperiment]) -> StoredTable:
    numbers = {slot: each.number for each in experiments for slot in each.slots.values()}
    return _table(
        experiment=np.array([numbers.get(slot, -1) for slot in range(len(old))], np.int64),
        last_ms=old["last_ms"],
        seen_at=old["marked_impressions"],
        in_play=old["in_play"],
    )


def _table(**columns: NDArray[Any]) -> StoredTable:
    rows = max(map(len, columns.values()))
    return StoredTable(rows, {name: column.tobytes() for name, column in columns.items()})
