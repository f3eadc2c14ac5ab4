"""The loop over a block's rows.

One row may give any number of outcomes and entries, and compiled code cannot grow the queues. So
before each row the loop works out the most that it could need, and stops if there is less room.
"""

import numpy as np
from numpy.typing import NDArray

from consumer.core.events import CLICK, HOLDOUT, NO_ID, STALE, UNIT_BUCKETS
from consumer.core.experiment import HOUR_MS
from consumer.core.join.crediting import (
    SHARED_ID_SALT,
    SHARED_UNIT_SALT,
    WAITING_KEYS,
    claim,
    credit,
    impression_for,
    is_counted,
    note_matched,
    take_receipt,
    waiting_key,
)
from consumer.core.join.entries import (
    COUNTS,
    CREDITED,
    DUPLICATE_CLICK,
    DUPLICATE_IMPRESSION,
    EVERY_EXPERIMENT,
    LATE,
    LATE_CLICK,
    NO_EXPERIMENT,
    NO_SLOT,
    NO_UNIT,
    REWARD_ENTRY,
    SHARED,
    SHARED_READ,
    SLOT_SHIFT,
    TAG_SHIFT,
    TIME_SHIFT,
    UNMATCHED_CLICK,
    UNWATCHED_GOAL,
    Record,
    cohort_of,
    count,
    due_after,
    emit,
    find,
    queue_at,
    set_cohort,
    time_of,
)
from consumer.core.join.units import add_unit, moves_window
from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.native.memory import record_at
from consumer.core.native.queue import (
    Handle,
    address,
    append,
    discard,
    entry,
    newest,
    older,
    prefetch_searches,
)

_PREFETCHED_ROWS = 128


@kernel
def match(
    contexts: Table,
    rows: Table,
    slots: NDArray[np.int32],
    tags: NDArray[np.int32],
    scopes: Table,
    goals: NDArray[np.uint8],
    running: Table,
    in_hand: Table,
) -> tuple[int, int]:
    """Returns how many rows were taken, and the room that the next one needs.

    `scopes` is by a row's experiment and `goals` by its side. `running` has the scopes in which to
    look for shared rewards. `tags` are of the rows' segments, if there are any. `in_hand`
    is room for one reward.
    """
    context, reward = contexts[0], in_hand[0]
    shard = record_at(COUNTS, context.shard_counts)
    impressions, rewards = queue_at(context.impressions), queue_at(context.rewards)
    keys, room = np.empty((3, len(rows)), np.uint64), 0
    for i in range(len(rows)):
        scope = scopes[rows[i].experiment]
        key = key_of(rows[i], scope) ^ scope.salt
        keys[0, i], keys[1, i], keys[2, i] = (
            key,
            waiting_key(scope, key, 1),
            waiting_key(scope, key, 2),
        )

    for i in range(len(rows)):
        has_shared = shard.counts[SHARED_READ] > 0
        if i % _PREFETCHED_ROWS == 0:
            for which in range(2 + has_shared):
                coming = keys[which, i : i + _PREFETCHED_ROWS]
                prefetch_searches(rewards if which else impressions, coming)
        row, key = rows[i], keys[0, i]
        scope = scopes[row.experiment]
        is_shared, has_key = scope.number == EVERY_EXPERIMENT, key_of(row, scope) != NO_ID
        waiting = 0
        if has_key and not row.flags & CLICK:
            is_awaited = scope.version_1_salt or newest(rewards, keys[1, i])
            if is_awaited or (has_shared and newest(rewards, keys[2, i])):
                waiting = _count_waiting(context, scope, key, row.time_ms)
        needed = 3 * (len(running) if is_shared else waiting) + 2
        if (
            scope.per_unit
            and not row.flags & CLICK
            and moves_window(context, scope, key, row.time_ms)
        ):
            needed += 2 * (_count(impressions, key) + _count(queue_at(context.repeats), key))
        if needed > room:  # which only counts down, and so is a low guess
            room = _room(context)
            if needed > room:
                return i, needed
        room -= needed

        packed = row.time_ms << TIME_SHIFT | slots[i] << SLOT_SHIFT | row.flags & HOLDOUT
        held_from_ms = max(row.time_ms, context.front_ms) if row.flags & STALE else row.time_ms
        cohort = 0 if row.unit == NO_ID else 1 + (np.int64(row.unit).item() >> 32) % UNIT_BUCKETS
        if len(tags) and not row.flags & CLICK:
            cohort |= tags[i] << TAG_SHIFT
        if row.flags & CLICK:
            reward.packed = row.time_ms << TIME_SHIFT
            # Every shard holds a shared reward, and needs it only until the input has passed it.
            held_ms = min(scope.window_ms, HOUR_MS) if is_shared else scope.window_ms
            reward.due_s = due_after(context, held_from_ms, held_ms)
            reward.amount, reward.reward_id = row.reward, row.reward_id
            reward.name_salt, reward.goal = scope.name_salt, goals[row.side]
            if is_shared:
                _add_shared(context, running, row, reward)
            elif scope.number != NO_EXPERIMENT and not is_counted(scope, reward):
                count(context, scope.number, UNWATCHED_GOAL, 1)
            elif has_key:
                _add_reward(context, scope, key, reward)
            else:
                _add_reward_without_key(context, scope, slots[i], packed, cohort, reward)
        elif scope.per_unit and has_key:
            add_unit(context, scope, key, packed, held_from_ms, cohort)
        elif scope.per_unit:
            count(context, scope.number, NO_UNIT, 1)
        elif has_key:
            _add_impression(context, scope, key, packed, held_from_ms, cohort, waiting > 0)
        else:
            emit(context, scope, packed, cohort, 0)
    return len(rows), 0


@kernel
def census(rows: Table) -> tuple[int, bool]:
    """How many of the rows are rewards, and whether any has a unit."""
    rewards, has_units = 0, False
    for i in range(len(rows)):
        rewards += rows[i].flags & CLICK
        has_units |= rows[i].unit != NO_ID
    return rewards, has_units


@kernel
def key_of(row: Record, scope: Record) -> np.uint64:
    """Before it is salted."""
    return np.uint64(row.unit if scope.per_unit else row.key)


@kernel
def _add_impression(
    context: Record,
    scope: Record,
    key: np.uint64,
    packed: int,
    held_from_ms: int,
    cohort: int,
    is_awaited: bool,
) -> None:
    impressions, time_ms = queue_at(context.impressions), time_of(packed)
    due_s = due_after(context, held_from_ms, scope.window_ms)
    repeated = find(impressions, key, time_ms - scope.window_ms, time_ms + scope.window_ms)
    if repeated:
        count(context, scope.number, DUPLICATE_IMPRESSION, 1)
        first = entry(impressions, repeated)
        if time_of(first.packed) <= time_ms:
            return
        # An entry's time cannot change, so a copy with the earlier one takes its place.
        packed = time_ms << TIME_SHIFT | first.packed & (1 << TIME_SHIFT) - 1
        due_s, cohort = max(due_s, first.due_s), cohort_of(impressions, repeated)
    else:
        emit(context, scope, packed, cohort, 0)
    number = append(impressions, key, packed, due_s)
    set_cohort(impressions, number, cohort)
    if is_awaited:
        claim(context, scope, number)
    if repeated:  # only now, so that the copy does not claim what the first has had
        discard(impressions, repeated)


@kernel
def _add_reward(context: Record, scope: Record, key: np.uint64, reward: Record) -> None:
    time_ms = time_of(reward.packed)
    number = impression_for(context, scope, key, time_ms, 0)
    if number:
        credit(context, scope, number, reward)
        reward.packed |= CREDITED
    elif find(queue_at(context.impressions), key, 0, time_ms):
        count(context, scope.number, LATE_CLICK, 1)
        reward.packed |= LATE  # it waits all the same: its key may be used again
    if scope.per_unit or not number:
        _hold(context, key ^ scope.salt ^ scope.name_salt, reward)


@kernel
def _add_shared(context: Record, running: Table, row: Record, reward: Record) -> None:
    impressions = queue_at(context.impressions)
    count(context, NO_EXPERIMENT, SHARED_READ, 1)
    reward.packed |= SHARED
    keys = np.empty(len(running), np.uint64)
    for i in range(len(running)):
        keys[i] = key_of(row, running[i]) ^ running[i].salt
    prefetch_searches(impressions, keys)
    for i in range(len(running)):
        scope = running[i]
        key = key_of(row, scope)
        if key != NO_ID and is_counted(scope, reward):
            number = impression_for(context, scope, key ^ scope.salt, row.time_ms, 0)
            if number:
                credit(context, scope, number, reward)
                note_matched(context, scope, reward)
    if row.key != NO_ID:
        _hold(context, row.key ^ SHARED_ID_SALT, reward)
    if row.unit != NO_ID:
        _hold(context, row.unit ^ SHARED_UNIT_SALT, reward)


@kernel
def _add_reward_without_key(
    context: Record, scope: Record, slot: int, packed: int, cohort: int, reward: Record
) -> None:
    """It counts as it comes, if it names an arm."""
    if slot == NO_SLOT:
        count(context, scope.number, NO_UNIT if scope.per_unit else UNMATCHED_CLICK, 1)
        return
    # With no impression, its receipt goes by its experiment.
    if reward.reward_id != NO_ID and take_receipt(context, scope, scope.salt, 0, 0, reward):
        count(context, scope.number, DUPLICATE_CLICK, 1)
        return
    outcome = emit(context, scope, packed, cohort, CLICK)
    outcome.reward, outcome.goal = reward.amount, reward.goal


@kernel
def _hold(context: Record, key: np.uint64, reward: Record) -> None:
    rewards = queue_at(context.rewards)
    held = record_at(
        REWARD_ENTRY, address(rewards, append(rewards, key, reward.packed, reward.due_s))
    )
    held.amount, held.reward_id = reward.amount, reward.reward_id
    held.name_salt, held.goal = reward.name_salt, reward.goal


@kernel
def _count_waiting(context: Record, scope: Record, key: np.uint64, time_ms: int) -> int:
    """A repeat claims nothing, which matters when all guests are one unit with countless orders."""
    waiting = 0
    if not find(queue_at(context.impressions), key, time_ms - scope.window_ms, time_ms):
        for which in range(WAITING_KEYS):
            waiting += _count(queue_at(context.rewards), waiting_key(scope, key, which))
    return waiting


@kernel
def _count(queue: Handle, key: np.uint64) -> int:
    number, found = newest(queue, key), 0
    while number:
        number, found = older(queue, number), found + 1
    return found


@kernel
def _room(context: Record) -> int:
    room = context.outcome_limit - context.outcome_count
    for handle_address in context.impressions, context.rewards, context.repeats, context.credits:
        queue = queue_at(handle_address)
        room = min(room, queue.limit - queue.head)
    return int(room)
