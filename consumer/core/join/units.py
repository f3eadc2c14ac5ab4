"""Impressions in an experiment that counts each unit once a window, for the arm that it saw first.

"First" is by event time, and partitions are read in any order. So a unit's earlier impression may
come after a later one has been counted and credited. Everything that the unit did from then on is
withdrawn, and counted again in time order. That is why its repeats and its rewards are kept.
"""

import numpy as np

from consumer.core.events import WITHDRAWN
from consumer.core.experiment import HOUR_MS
from consumer.core.join.crediting import claim, withdraw_rewards
from consumer.core.join.entries import (
    DUPLICATE_IMPRESSION,
    SWITCHED,
    SWITCHED_ARM,
    Record,
    cohort_of,
    count,
    due_after,
    emit,
    find,
    queue_at,
    set_cohort,
    slot_of,
    time_of,
)
from consumer.core.limits import MAX_TIME_MS
from consumer.core.native.jit import kernel
from consumer.core.native.queue import Handle, append, discard, entry, newest, older


@kernel
def moves_window(context: Record, scope: Record, key: np.uint64, time_ms: int) -> bool:
    """Whether an impression of this time displaces one that has been counted."""
    impressions, reach_ms = queue_at(context.impressions), scope.window_ms + context.grace_ms
    if find(impressions, key, time_ms - scope.window_ms, time_ms):
        return False
    number = _earliest_after(impressions, key, time_ms)
    if not number:
        return False
    # A straggler from before what is still held cannot be put in its place.
    shown = entry(impressions, number)
    next_ms = time_of(shown.packed)
    # A slow clock's events are held from when they came, so they outlast others of their time.
    held_from_ms = max(next_ms, 1000 * (shown.due_s - due_after(context, 0, scope.window_ms) - 1))
    is_held = context.held_since_ms + context.grace_ms < held_from_ms
    return bool(is_held and next_ms <= time_ms + reach_ms)


@kernel
def add_unit(
    context: Record, scope: Record, key: np.uint64, packed: int, held_from_ms: int, cohort: int
) -> None:
    impressions, repeats = queue_at(context.impressions), queue_at(context.repeats)
    time_ms, window_ms = time_of(packed), scope.window_ms
    is_moved = moves_window(context, scope, key, time_ms)
    number = find(impressions, key, time_ms - window_ms, time_ms)
    if not number:
        number = find(impressions, key, time_ms, time_ms + window_ms)
    if is_moved:
        _withdraw_after(context, scope, key, time_ms, held_from_ms)
    elif number:
        _keep_repeat(context, scope, key, packed, held_from_ms, cohort)
        _note_arm(context, scope, entry(impressions, number), packed)
        return

    while True:
        number = append(impressions, key, packed, due_after(context, held_from_ms, window_ms))
        set_cohort(impressions, number, cohort)
        emit(context, scope, packed, cohort, 0)
        claim(context, scope, number)
        if not is_moved:
            return
        repeat, time_ms = newest(repeats, key), time_of(packed)
        while repeat:
            if 0 <= time_of(entry(repeats, repeat).packed) - time_ms <= window_ms:
                _note_arm(context, scope, entry(impressions, number), entry(repeats, repeat).packed)
            repeat = older(repeats, repeat)
        repeat = _earliest_after(repeats, key, time_ms + window_ms)
        if not repeat:
            return
        packed, cohort = entry(repeats, repeat).packed, cohort_of(repeats, repeat)
        held_from_ms = max(held_from_ms, time_of(packed))
        discard(repeats, repeat)
        count(context, scope.number, DUPLICATE_IMPRESSION, -1)


@kernel
def _withdraw_after(
    context: Record, scope: Record, key: np.uint64, time_ms: int, held_from_ms: int
) -> None:
    """Turn the unit's later impressions into repeats.

    The latest goes first, since a reward that two of them could have had belongs to the earlier.
    """
    impressions = queue_at(context.impressions)
    while _earliest_after(impressions, key, time_ms):
        number, later = 0, _earliest_after(impressions, key, time_ms)
        while later:
            number = later
            later = _earliest_after(impressions, key, time_of(entry(impressions, number).packed))
        packed, cohort = entry(impressions, number).packed, cohort_of(impressions, number)
        withdraw_rewards(context, scope, number)
        emit(context, scope, packed, cohort, WITHDRAWN)
        count(context, scope.number, SWITCHED_ARM, -(packed & SWITCHED))
        discard(impressions, number)
        from_ms = max(held_from_ms, time_of(packed))
        _keep_repeat(context, scope, key, packed & ~SWITCHED, from_ms, cohort)


@kernel
def _keep_repeat(
    context: Record, scope: Record, key: np.uint64, packed: int, held_from_ms: int, cohort: int
) -> None:
    """Repeats are many, and needed only until the input has passed them, so not for weeks."""
    repeats = queue_at(context.repeats)
    due_s = due_after(context, held_from_ms, min(scope.window_ms, HOUR_MS))
    set_cohort(repeats, append(repeats, key, packed, due_s), cohort)
    count(context, scope.number, DUPLICATE_IMPRESSION, 1)


@kernel
def _note_arm(context: Record, scope: Record, shown: Record, repeat_packed: int) -> None:
    if slot_of(repeat_packed) != slot_of(shown.packed) and not shown.packed & SWITCHED:
        shown.packed |= SWITCHED
        count(context, scope.number, SWITCHED_ARM, 1)


@kernel
def _earliest_after(queue: Handle, key: np.uint64, time_ms: int) -> int:
    found, found_ms = 0, MAX_TIME_MS
    number = newest(queue, key)
    while number:
        its_ms = time_of(entry(queue, number).packed)
        if time_ms < its_ms <= found_ms:
            found, found_ms = number, its_ms
        number = older(queue, number)
    return found
