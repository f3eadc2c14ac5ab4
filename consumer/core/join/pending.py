"""Removes repeats, and credits each click to the arm of its impression.

Every verdict compares event times, never the order of arrival or whether an entry has expired
yet. So holding an entry for longer than is needed changes no count:

- An impression repeats one with the same id at most a window away. The earliest time stands.
- A click joins an impression when -grace <= its delay <= window. Further ones are duplicates.
- Any other click waits, even a late one: its id may be used again by an impression not yet read.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from consumer.core.events import CLICK, HOLDOUT, NO_DELAY, NO_ID, OUTCOME, STALE
from consumer.core.limits import MAX_SLOTS
from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.native.queue import (
    ENTRY,
    GONE,
    REWARDED_ENTRY,
    Handle,
    Queue,
    append,
    discard,
    entry,
    expect,
    newest,
    older,
)

# A row's experiment, as the join needs it. Salts keep each experiment's ids apart.
SCOPE = np.dtype(
    [
        ("salt", "u8"),  # of impressions: from a serial, so a deleted experiment's match nothing
        ("click_salt", "u8"),  # from the name, as a click may come before its experiment exists
        ("version_1_salt", "u8"),  # of clicks that were waiting in an old snapshot; otherwise 0
        ("window_ms", "i8"),
        ("number", "i8"),
    ]
)

# Entries that are due stay while their queue is this short. They cost little, and then even a
# straggler that nothing foretold finds its other half.
SPARE_ENTRIES = 100_000

REASONS = ("duplicate_impression", "duplicate_click", "late_click", "unmatched_click")
_DUPLICATE_IMPRESSION, _DUPLICATE_CLICK, _LATE_CLICK, _UNMATCHED_CLICK = range(len(REASONS))
# These two fall when a click joins after all. `late_click` and `unmatched_click` are their highest
# values so far, because to Prometheus a counter that falls has been reset.
_STILL_LATE, _STILL_UNMATCHED = len(REASONS), len(REASONS) + 1

# An entry's `packed` is its time, then its slot, then three flags: GONE, HOLDOUT, and one of these.
_CLICKED = 1  # of an impression
_LATE = 1  # of a waiting click
_SLOT_SHIFT = 3
_TIME_SHIFT = 22
_GIVEN_UP = 1 << _SLOT_SHIFT  # of a waiting click, which has no slot: it is counted as unmatched


def slots_of(impressions: Table) -> NDArray[np.int64]:
    slots: NDArray[np.int64] = impressions["packed"] >> _SLOT_SHIFT & MAX_SLOTS - 1
    return slots


class Join:
    def __init__(self) -> None:
        self.impressions = Queue(ENTRY)
        self.clicks = Queue(REWARDED_ENTRY)
        self.dropped = np.zeros(len(REASONS) + 2, np.int64)
        self.evicted = 0

    def __len__(self) -> int:
        return len(self.impressions) + len(self.clicks)

    @property
    def pending(self) -> int:
        return self.impressions.live + self.clicks.live

    def add(
        self, rows: Table, slots: NDArray[np.int32], scopes: Table, grace_ms: int, front_ms: int
    ) -> Table:
        """The outcomes of `rows`. Stale ones are held as if they had come at `front_ms`."""
        clicks = int(np.count_nonzero(rows["flags"] & CLICK))
        self.impressions.reserve(len(rows) - clicks)
        self.clicks.reserve(clicks)
        outcomes = np.empty(2 * len(rows), OUTCOME)  # an impression may bring a waiting click
        queues = self.impressions.handle, self.clicks.handle
        count = _join(rows, slots, scopes, *queues, grace_ms, front_ms, self.dropped, outcomes)
        self.dropped[_LATE_CLICK] = max(self.dropped[_LATE_CLICK], self.dropped[_STILL_LATE])
        return outcomes[:count]

    def restore(self, queue: Queue, entries: Table, slot_count: int) -> None:
        """Add stored entries to one of the two queues."""
        if queue is self.impressions and (slots_of(entries) >= slot_count).any():
            raise ValueError("a pending impression belongs to no arm")
        queue.extend(entries)

    def expire(self, safe_ms: int) -> None:
        now_s = safe_ms // 1000
        self.impressions.expire(now_s, SPARE_ENTRIES)
        for run in self.clicks.expire(now_s, SPARE_ENTRIES):
            self._give_up(run)
        self.count_unmatched(safe_ms)

    def count_unmatched(self, now_ms: int) -> None:
        """Give up on the oldest clicks that are due, though they stay and may still join."""
        for run in self.clicks.oldest(SPARE_ENTRIES):
            self._give_up(run, run["due_s"] < now_ms // 1000)

    def evict(self, limit: int, now_ms: int) -> list[tuple[NDArray[np.int64], NDArray[np.int64]]]:
        """Drop the oldest entries, of either kind, until `limit` are left.

        Gives the slots and times of the impressions that were not yet due, in runs.
        """
        early = []
        while (excess := min(len(self) - limit, 1 << 16)) > 0:
            dues = [run["due_s"] for run in self.impressions.oldest(excess)]
            impressions = sum(map(len, dues))
            dues += [run["due_s"] for run in self.clicks.oldest(excess)]
            earliest = np.argsort(np.concatenate(dues), kind="stable")[:excess]
            clicks = int(np.count_nonzero(earliest >= impressions))
            before = self.pending
            for run in self.impressions.pop(excess - clicks):
                lost = run[(run["packed"] & GONE == 0) & (run["due_s"] >= now_ms // 1000)]
                times_ms = lost["packed"] >> _TIME_SHIFT & (1 << 64 - _TIME_SHIFT) - 1
                early.append((slots_of(lost), times_ms))
            for run in self.clicks.pop(clicks):
                self._give_up(run)
            self.evicted += before - self.pending
        return early

    def _give_up(self, clicks: Table, due: NDArray[np.bool_] | bool = True) -> None:
        unmatched = due & (clicks["packed"] & (GONE | _LATE | _GIVEN_UP) == 0)
        clicks["packed"][unmatched] |= _GIVEN_UP
        self.dropped[_STILL_UNMATCHED] += np.count_nonzero(unmatched)
        self.dropped[_UNMATCHED_CLICK] = self.dropped[[_UNMATCHED_CLICK, _STILL_UNMATCHED]].max()


@kernel
def _time_ms(packed: int) -> int:
    return packed >> _TIME_SHIFT & (1 << 64 - _TIME_SHIFT) - 1


@kernel
def _emit(outcome: Any, scope: Any, packed: int, delay_ms: int, reward: float, kind: int) -> None:
    outcome.time_ms = _time_ms(packed)
    outcome.delay_ms = delay_ms
    outcome.reward = reward
    outcome.earlier_reward = outcome.bucket = 0
    outcome.experiment = scope.number
    outcome.slot = packed >> _SLOT_SHIFT & MAX_SLOTS - 1
    outcome.flags = packed & HOLDOUT | kind


@kernel
def _find(impressions: Handle, key: np.uint64, earliest_ms: int, latest_ms: int) -> int:
    """The number of an impression with this key and a time in this range, or 0."""
    number = newest(impressions, key)
    while number and not earliest_ms <= _time_ms(entry(impressions, number).packed) <= latest_ms:
        number = older(impressions, number)
    return number


@kernel
def _claim(
    clicks: Handle,
    key: np.uint64,
    shown: Any,
    window_ms: int,
    grace_ms: int,
    dropped: NDArray[np.int64],
    first: int,
) -> int:
    """Take the clicks that waited for `shown`. Returns the first that joins it, or else `first`."""
    number = newest(clicks, key)
    while number:
        click = entry(clicks, number)
        delay_ms = _time_ms(click.packed) - _time_ms(shown.packed)
        if -grace_ms <= delay_ms <= window_ms:
            dropped[_STILL_LATE] -= click.packed & _LATE
            dropped[_STILL_UNMATCHED] -= click.packed & _GIVEN_UP != 0
            dropped[_DUPLICATE_CLICK] += first != 0
            first = number
            discard(clicks, number)
        elif delay_ms > window_ms and not click.packed & (_LATE | _GIVEN_UP):
            dropped[_STILL_LATE] += 1
            click.packed |= _LATE
        number = older(clicks, number)
    return first


@kernel
def _join(
    rows: Table,
    slots: NDArray[np.int32],
    scopes: Table,
    impression_handle: Table,
    click_handle: Table,
    grace_ms: int,
    front_ms: int,
    dropped: NDArray[np.int64],
    outcomes: Table,
) -> int:
    impressions, clicks = impression_handle[0], click_handle[0]
    keys, click_keys = np.empty(len(rows), np.uint64), np.empty(len(rows), np.uint64)
    for i in range(len(rows)):
        keys[i] = rows[i].key ^ scopes[rows[i].experiment].salt
        click_keys[i] = rows[i].key ^ scopes[rows[i].experiment].click_salt

    count = 0
    for i in range(len(rows)):
        soon, later = min(i + 8, len(keys) - 1), min(i + 16, len(keys) - 1)
        expect(impressions, keys[soon], keys[later])
        expect(clicks, click_keys[soon], click_keys[later])
        row, key, click_key = rows[i], keys[i], click_keys[i]
        scope = scopes[row.experiment]
        time_ms, window_ms = row.time_ms, scope.window_ms
        packed = time_ms << _TIME_SHIFT | slots[i] << _SLOT_SHIFT | row.flags & HOLDOUT
        held_from_ms = max(time_ms, front_ms) if row.flags & STALE else time_ms
        due_s = (held_from_ms + max(window_ms, grace_ms) + grace_ms) // 1000

        if row.key == NO_ID:
            reward = row.reward if row.flags & CLICK else 0.0
            _emit(outcomes[count], scope, packed, NO_DELAY, reward, row.flags & CLICK)
            count += 1
            continue

        if row.flags & CLICK:
            number = _find(impressions, key, time_ms - window_ms, time_ms + grace_ms)
            if not number:
                late = _find(impressions, key, 0, time_ms) != 0
                dropped[_STILL_LATE] += late
                append(clicks, click_key, packed | late * _LATE, due_s).reward = row.reward
                continue
            shown = entry(impressions, number)
            click_ms, reward = time_ms, row.reward
        else:
            number = _find(impressions, key, time_ms - window_ms, time_ms + window_ms)
            if number:
                dropped[_DUPLICATE_IMPRESSION] += 1
                first = entry(impressions, number)
                if _time_ms(first.packed) <= time_ms:
                    continue
                packed = time_ms << _TIME_SHIFT | first.packed & (1 << _TIME_SHIFT) - 1
                due_s = max(due_s, first.due_s)
                discard(impressions, number)
            else:
                _emit(outcomes[count], scope, packed, NO_DELAY, 0.0, 0)
                count += 1
            shown = append(impressions, key, packed, due_s)
            number = 0
            if newest(clicks, click_key):
                number = _claim(clicks, click_key, shown, window_ms, grace_ms, dropped, number)
            if scope.version_1_salt:
                old_key = row.key ^ scope.version_1_salt
                number = _claim(clicks, old_key, shown, window_ms, grace_ms, dropped, number)
            if not number:
                continue
            click_ms, reward = _time_ms(entry(clicks, number).packed), entry(clicks, number).reward

        if shown.packed & _CLICKED:
            dropped[_DUPLICATE_CLICK] += 1
        else:
            shown.packed |= _CLICKED
            _emit(
                outcomes[count],
                scope,
                shown.packed,
                click_ms - _time_ms(shown.packed),
                reward,
                CLICK,
            )
            count += 1
    return count
