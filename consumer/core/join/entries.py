"""What the join's queues hold, and the record through which compiled code reaches them.

| queue | an entry is |
|---|---|
| impressions | a counted impression, held for its window |
| rewards | a reward that waits for an impression, or that may be needed for another |
| repeats | a later impression of a unit, in case an earlier one is read and moves the window |
| credits | an impression's total reward in one goal, or the receipt for one `reward_id` |
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from consumer.core.events import HOLDOUT, NO_DELAY, OUTCOME
from consumer.core.limits import MAX_SLOTS
from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.native.memory import record_at
from consumer.core.native.queue import ENTRY, HANDLE, Handle, address, entry, newest, older

Record = Any  # one element of a structured array

# An entry's `packed` is its time, then its slot, then three flags: GONE, HOLDOUT, and one of these.
CLICKED = 1  # of an impression: it has had a click with no reward_id
SWITCHED = 1  # of a unit's impression: the unit has since been shown another arm
LATE = 1  # of a reward: it is counted as late
SLOT_SHIFT = 3
TIME_SHIFT = 22
# A reward has no slot, which leaves room for more flags.
GIVEN_UP = 8  # it is counted as unmatched
CHARGED = 16  # and in its experiment's own drops too
CREDITED = 32  # it has found an impression
SHARED = 64  # it names no experiment

# An impression's cohort is its segment's tag, and then its unit's bucket. Impressions are widened
# by this field only once a shard has seen one with either.
TAG_SHIFT = 8
WIDE_ENTRY = np.dtype([*ENTRY.descr, ("cohort", "u4")])
CREDIT_ENTRY = np.dtype([*ENTRY.descr, ("amount", "f8")])
REWARD_ENTRY = np.dtype(
    [*CREDIT_ENTRY.descr, ("reward_id", "u8"), ("name_salt", "u8"), ("goal", "u1")]
)

# An experiment, as the join needs it. Salts keep each experiment's keys apart.
SCOPE = np.dtype(
    [
        ("salt", "u8"),  # of impressions: from a serial, so a deleted experiment's match nothing
        ("name_salt", "u8"),  # of rewards, which may come before their experiment exists
        ("version_1_salt", "u8"),  # of clicks that were waiting in an old snapshot; otherwise 0
        ("window_ms", "i8"),
        ("number", "i8"),  # or NO_EXPERIMENT, or EVERY_EXPERIMENT
        ("goals", "i8"),  # a bit for each goal that it counts
        ("per_unit", "i8"),
    ]
)
NO_EXPERIMENT = -1  # the name is not known
EVERY_EXPERIMENT = -2  # the scope of shared rewards
NO_SLOT = -2  # of a reward that does not count by its own arm
CLICKS_GOAL = 0

# What the join counts, for the shard and for each experiment. Any may fall again, as when a reward
# that was given up joins after all.
DROP_REASONS = (
    "duplicate_impression",
    "duplicate_click",
    "late_click",
    "unmatched_click",
    "unwatched_goal",
    "no_unit",
    "too_many_arms",
)
COUNTERS = (*DROP_REASONS, "switched_arm", "shared_read", "shared_matched")
(
    DUPLICATE_IMPRESSION,
    DUPLICATE_CLICK,
    LATE_CLICK,
    UNMATCHED_CLICK,
    UNWATCHED_GOAL,
    NO_UNIT,
    TOO_MANY_ARMS,
    SWITCHED_ARM,
    SHARED_READ,
    SHARED_MATCHED,
) = range(len(COUNTERS))
COUNTS = np.dtype([("counts", "i8", len(COUNTERS)), ("changed", "i8")])

# Arrays are passed by address, since Numba would count references at every call.
CONTEXT = np.dtype(
    [
        (field, "i8")
        for field in (
            *("impressions", "rewards", "repeats", "credits"),  # the queues' handles
            *("shard_counts", "experiment_counts", "scratch", "outcomes"),
            *("outcome_count", "outcome_limit", "grace_ms"),
            "front_ms",  # stale rows are held as if they had come at this time
            "held_since_ms",  # no reward or repeat that is later than this has been let go
        )
    ]
)
NUMBER = np.dtype([("value", "i8")])

_WIDE_BYTES, _COUNTS_BYTES, _OUTCOME_BYTES = WIDE_ENTRY.itemsize, COUNTS.itemsize, OUTCOME.itemsize


def slots_of(impressions: Table) -> NDArray[np.int64]:
    slots: NDArray[np.int64] = impressions["packed"] >> SLOT_SHIFT & MAX_SLOTS - 1
    return slots


def times_of(entries: Table) -> NDArray[np.int64]:
    times_ms: NDArray[np.int64] = entries["packed"] >> TIME_SHIFT & (1 << 64 - TIME_SHIFT) - 1
    return times_ms


@kernel
def queue_at(handle_address: int) -> Handle:
    return record_at(HANDLE, handle_address)


@kernel
def time_of(packed: int) -> int:
    return packed >> TIME_SHIFT & (1 << 64 - TIME_SHIFT) - 1


@kernel
def slot_of(packed: int) -> int:
    return packed >> SLOT_SHIFT & MAX_SLOTS - 1


@kernel
def cohort_of(queue: Handle, number: int) -> int:
    is_wide = queue.entry_size == _WIDE_BYTES
    return int(record_at(WIDE_ENTRY, address(queue, number)).cohort) if is_wide else 0


@kernel
def set_cohort(queue: Handle, number: int, cohort: int) -> None:
    if queue.entry_size == _WIDE_BYTES:
        record_at(WIDE_ENTRY, address(queue, number)).cohort = cohort


@kernel
def find(queue: Handle, key: np.uint64, earliest_ms: int, latest_ms: int) -> int:
    """The number of an entry with this key and a time in this range, or 0."""
    number = newest(queue, key)
    while number and not earliest_ms <= time_of(entry(queue, number).packed) <= latest_ms:
        number = older(queue, number)
    return number


@kernel
def due_after(context: Record, held_from_ms: int, window_ms: int) -> int:
    """The second after which nothing that is in time order can need the entry."""
    return int(held_from_ms + max(window_ms, context.grace_ms) + context.grace_ms) // 1000


@kernel
def count(context: Record, number: int, counter: int, change: int) -> None:
    record_at(COUNTS, context.shard_counts).counts[counter] += change
    if number >= 0:
        own = record_at(COUNTS, context.experiment_counts + number * _COUNTS_BYTES)
        own.counts[counter] += change
        own.changed = 1


@kernel
def emit(context: Record, scope: Record, packed: int, cohort: int, flags: int) -> Record:
    """An outcome for the impression that `packed` describes. The caller fills in any reward."""
    outcome = record_at(OUTCOME, context.outcomes + context.outcome_count * _OUTCOME_BYTES)
    context.outcome_count += 1
    outcome.time_ms, outcome.slot = time_of(packed), slot_of(packed)
    outcome.segment, outcome.bucket = cohort >> TAG_SHIFT, cohort & (1 << TAG_SHIFT) - 1
    outcome.experiment, outcome.flags = scope.number, packed & HOLDOUT | flags
    outcome.delay_ms, outcome.reward, outcome.earlier_reward, outcome.goal = NO_DELAY, 0.0, 0.0, 0
    return outcome
