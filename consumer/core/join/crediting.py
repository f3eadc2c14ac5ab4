"""A reward meets its impression, whichever of the two was read first.

An impression may have many rewards, so two things are remembered in the queue of credits: its
total in each goal, which the statistics need, and a receipt for each reward, which stops a retry.
The commonest case, one click with no reward_id, needs neither: a flag on the impression does.
"""

import numpy as np

from consumer.core.events import CLICK, FURTHER, NO_ID, WITHDRAWN
from consumer.core.ids import mix
from consumer.core.join.entries import (
    CHARGED,
    CLICKED,
    CLICKS_GOAL,
    CREDIT_ENTRY,
    CREDITED,
    DUPLICATE_CLICK,
    GIVEN_UP,
    LATE,
    LATE_CLICK,
    NO_EXPERIMENT,
    NUMBER,
    REWARD_ENTRY,
    SHARED,
    SHARED_MATCHED,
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
    time_of,
)
from consumer.core.native.jit import kernel
from consumer.core.native.memory import record_at
from consumer.core.native.queue import address, append, discard, entry, newest, older

# Shared rewards wait under these salts, which keep the id 7 apart from the unit 7.
SHARED_ID_SALT = np.uint64(0x9E3779B97F4A7C15)
SHARED_UNIT_SALT = np.uint64(0xD1B54A32D192ED03)
WAITING_KEYS = 3


@kernel
def waiting_key(scope: Record, key: np.uint64, which: int) -> np.uint64:
    """The keys under which rewards may wait for an impression that has this one."""
    shared_salt = SHARED_UNIT_SALT if scope.per_unit else SHARED_ID_SALT
    salt = scope.version_1_salt if which == 0 else scope.name_salt if which == 1 else shared_salt
    return np.uint64(key ^ scope.salt ^ salt)


@kernel
def impression_for(context: Record, scope: Record, key: np.uint64, time_ms: int, but: int) -> int:
    """The earliest impression, other than `but`, that a reward of this time joins, or 0."""
    impressions, found, found_ms = queue_at(context.impressions), 0, 0
    number = newest(impressions, key)
    while number:
        shown_ms = time_of(entry(impressions, number).packed)
        joins = number != but and -context.grace_ms <= time_ms - shown_ms <= scope.window_ms
        if joins and (not found or shown_ms < found_ms):
            found, found_ms = number, shown_ms
        number = older(impressions, number)
    return found


@kernel
def is_counted(scope: Record, reward: Record) -> bool:
    return bool(scope.goals >> reward.goal & 1)


@kernel
def credit(context: Record, scope: Record, number: int, reward: Record) -> None:
    """Add a reward to the impression with this number, unless it is a repeat."""
    impressions, credits = queue_at(context.impressions), queue_at(context.credits)
    shown = entry(impressions, number)
    has_flag = reward.goal == CLICKS_GOAL and not scope.per_unit
    was_clicked = has_flag and shown.packed & CLICKED != 0
    needs_receipt = reward.reward_id != NO_ID or not has_flag
    shown_ms, due_s, is_repeat = time_of(shown.packed), int(shown.due_s), was_clicked
    if needs_receipt:
        is_repeat = take_receipt(context, scope, shown.key, shown_ms, due_s, reward)
    if is_repeat:
        count(context, scope.number, DUPLICATE_CLICK, 1)
        return

    total = _total(context, scope, shown, reward.goal)
    earlier = _amount(context, total).amount if total else 1.0 * was_clicked
    if total:
        discard(credits, total)
    if total or needs_receipt:
        total_key = _total_key(shown.key, reward.goal)
        added = append(credits, total_key, shown_ms << TIME_SHIFT, due_s)
        _amount(context, added).amount = earlier + reward.amount
    if not needs_receipt:
        shown.packed |= CLICKED

    flags = CLICK | FURTHER if total or was_clicked else CLICK
    outcome = emit(context, scope, shown.packed, cohort_of(impressions, number), flags)
    outcome.delay_ms = time_of(reward.packed) - shown_ms
    outcome.reward, outcome.earlier_reward, outcome.goal = reward.amount, earlier, reward.goal


@kernel
def take_receipt(
    context: Record, scope: Record, shown_key: np.uint64, shown_ms: int, due_s: int, reward: Record
) -> bool:
    """Returns whether the reward had one already."""
    credits = queue_at(context.credits)
    key, time_ms = _receipt_key(shown_key, reward), _receipt_ms(shown_ms, reward)
    # Retries of one order may be stamped at the two ends of a window.
    reach_ms = scope.window_ms + (context.grace_ms if reward.reward_id != NO_ID else 0)
    if find(credits, key, time_ms - reach_ms, time_ms + reach_ms):
        return True
    due_s = max(due_s, due_after(context, time_ms, reach_ms))
    _amount(context, append(credits, key, time_ms << TIME_SHIFT, due_s)).amount = 0.0
    return False


@kernel
def claim(context: Record, scope: Record, number: int) -> None:
    """Credit a new impression with the rewards that have waited for it, oldest first."""
    rewards = queue_at(context.rewards)
    for place in range(_gather(context, scope, number) - 1, -1, -1):
        waiting = _scratch(context, place).value
        reward = record_at(REWARD_ENTRY, address(rewards, waiting))
        if is_counted(scope, reward):
            credit(context, scope, number, reward)
            note_matched(context, scope, reward)
            # A unit's rewards stay, in case its impressions have to be counted again.
            if not (scope.per_unit or reward.packed & SHARED):
                discard(rewards, waiting)
        elif not reward.packed & SHARED:
            count(context, scope.number, UNWATCHED_GOAL, 1)
            note_matched(context, scope, reward)
            discard(rewards, waiting)


@kernel
def note_matched(context: Record, scope: Record, reward: Record) -> None:
    """It no longer counts as dropped."""
    if reward.packed & LATE:
        count(context, scope.number, LATE_CLICK, -1)
    if reward.packed & GIVEN_UP:
        number = scope.number if reward.packed & CHARGED else NO_EXPERIMENT
        count(context, number, UNMATCHED_CLICK, -1)
    if reward.packed & (SHARED | CREDITED) == SHARED:
        count(context, NO_EXPERIMENT, SHARED_MATCHED, 1)
    reward.packed = reward.packed & ~(LATE | GIVEN_UP | CHARGED) | CREDITED


@kernel
def withdraw_rewards(context: Record, scope: Record, number: int) -> None:
    """Undo all that `credit` has done for a unit's impression. Its rewards wait again."""
    impressions, credits = queue_at(context.impressions), queue_at(context.credits)
    shown = entry(impressions, number)
    for place in range(_gather(context, scope, number)):
        waiting = _scratch(context, place).value
        reward = record_at(REWARD_ENTRY, address(queue_at(context.rewards), waiting))
        if not is_counted(scope, reward):
            continue
        if not reward.packed & SHARED:
            reward.packed &= ~CREDITED
        time_ms = _receipt_ms(time_of(shown.packed), reward)
        receipt = find(credits, _receipt_key(shown.key, reward), time_ms, time_ms)
        if receipt:
            discard(credits, receipt)
        else:
            count(context, scope.number, DUPLICATE_CLICK, -1)
        total = _total(context, scope, shown, reward.goal)
        if total:
            cohort = cohort_of(impressions, number)
            outcome = emit(context, scope, shown.packed, cohort, CLICK | WITHDRAWN)
            outcome.reward, outcome.goal = _amount(context, total).amount, reward.goal
            discard(credits, total)


@kernel
def _gather(context: Record, scope: Record, number: int) -> int:
    """List in the scratch space, newest first, the rewards that join this impression and no other
    that is held. Returns how many. Those that are too late for it are counted as late."""
    impressions, rewards = queue_at(context.impressions), queue_at(context.rewards)
    shown, found = entry(impressions, number), 0
    for which in range(WAITING_KEYS - 1, -1, -1):
        waiting = newest(rewards, waiting_key(scope, shown.key, which))
        while waiting:
            reward = entry(rewards, waiting)
            time_ms = time_of(reward.packed)
            delay_ms = time_ms - time_of(shown.packed)
            if delay_ms > scope.window_ms:
                if not reward.packed & (LATE | GIVEN_UP | CREDITED | SHARED):
                    count(context, scope.number, LATE_CLICK, 1)
                    reward.packed |= LATE
            elif delay_ms >= -context.grace_ms:  # noqa: SIM102 (the search is the slow part)
                if not impression_for(context, scope, shown.key, time_ms, number):
                    _scratch(context, found).value = waiting
                    found += 1
            waiting = older(rewards, waiting)
    return found


@kernel
def _scratch(context: Record, place: int) -> Record:
    return record_at(NUMBER, context.scratch + 8 * place)


@kernel
def _amount(context: Record, number: int) -> Record:
    return record_at(CREDIT_ENTRY, address(queue_at(context.credits), number))


@kernel
def _total(context: Record, scope: Record, shown: Record, goal: int) -> int:
    """The number of the impression's total, or 0. A repeat may have given it an earlier time."""
    shown_ms, key = time_of(shown.packed), _total_key(shown.key, goal)
    return find(queue_at(context.credits), key, shown_ms, shown_ms + scope.window_ms)


@kernel
def _total_key(key: np.uint64, goal: int) -> np.uint64:
    return mix(mix(key) + np.uint64(goal))


@kernel
def _receipt_key(shown_key: np.uint64, reward: Record) -> np.uint64:
    """A refund is not its order again, even if it carries the order's id."""
    is_refund = reward.reward_id != NO_ID and reward.amount < 0
    return mix(mix(_total_key(shown_key, reward.goal) + np.uint64(is_refund)) + reward.reward_id)


@kernel
def _receipt_ms(shown_ms: int, reward: Record) -> int:
    """An order counts once whichever window it falls in. A reward with no id, once in each."""
    return shown_ms if reward.reward_id == NO_ID else time_of(reward.packed)
