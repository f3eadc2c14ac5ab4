"""`Join`: it owns the queues and the counters, makes room in them, and lets entries go."""

from collections import Counter
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from consumer.core.events import OUTCOME, UNIT_BUCKETS
from consumer.core.join.entries import (
    CHARGED,
    CONTEXT,
    COUNTERS,
    COUNTS,
    CREDIT_ENTRY,
    CREDITED,
    GIVEN_UP,
    LATE,
    REWARD_ENTRY,
    SHARED,
    TAG_SHIFT,
    UNMATCHED_CLICK,
    WIDE_ENTRY,
    slots_of,
    times_of,
)
from consumer.core.join.matching import census, match
from consumer.core.native import Table
from consumer.core.native.growth import grown
from consumer.core.native.queue import ENTRY, GONE, Queue

# Entries that are due stay while their queue is this short. They cost little, and then even a
# straggler that nothing foretold finds its other half.
SPARE_ENTRIES = 100_000

_USUAL_ROOM = 256  # beyond an entry for each row
_EVICTED_AT_ONCE = 1 << 16


class Join:
    def __init__(self, number_of: Callable[[int], int | None]) -> None:
        """`number_of` finds an experiment by the salt of its name."""
        self.impressions = Queue(ENTRY)
        self.rewards = Queue(REWARD_ENTRY, page_bits=14)
        self.repeats = Queue(WIDE_ENTRY, page_bits=14)
        self.credits = Queue(CREDIT_ENTRY, page_bits=14)
        self.shard_counts = np.zeros(1, COUNTS)
        self.experiment_counts = np.zeros(0, COUNTS)  # by number
        # To Prometheus a counter that falls has been reset, so it is given these.
        self.highest_counts = np.zeros(len(COUNTERS), np.int64)
        self.evicted = 0
        self.held_since_ms = 0
        self._number_of = number_of
        self._in_hand = np.zeros(1, REWARD_ENTRY)

    def __len__(self) -> int:
        return sum(map(len, self.queues.values()))

    @property
    def queues(self) -> dict[str, Queue]:
        names = "impressions", "rewards", "repeats", "credits"
        return {name: getattr(self, name) for name in names}

    @property
    def pending(self) -> int:
        return sum(queue.live for queue in self.queues.values())

    @property
    def counts(self) -> Counter[str]:
        return Counter(dict(zip(COUNTERS, self.shard_counts["counts"][0].tolist(), strict=True)))

    def open_experiment(self, number: int) -> None:
        self.experiment_counts = grown(self.experiment_counts, number + 1)
        self.experiment_counts[number] = 0

    def widen(self) -> None:
        """Give impressions room for more than a time and an arm."""
        if self.impressions.dtype != WIDE_ENTRY:
            self.impressions = self.impressions.widened(WIDE_ENTRY)

    def add(
        self,
        rows: Table,
        slots: NDArray[np.int32],
        tags: NDArray[np.int32],
        scopes: Table,
        goals: NDArray[np.uint8],
        running: Table,
        grace_ms: int,
        front_ms: int,
    ) -> list[Table]:
        """The outcomes of `rows`, in one part or more. See `match`."""
        parts, room = [], _USUAL_ROOM
        while len(rows):
            rewards, has_units = census(rows)
            if has_units or (len(tags) and tags.max() > 0):
                self.widen()
            self.impressions.reserve(len(rows) - rewards + room)
            self.repeats.reserve((len(rows) - rewards) * bool(scopes["per_unit"].any()) + room)
            self.rewards.reserve(2 * rewards + room)
            self.credits.reserve(2 * rewards + room)
            size = len(rows) + room
            outcomes, scratch = np.empty(size, OUTCOME), np.empty(size, np.int64)
            context = self._context(outcomes, scratch, grace_ms, front_ms)
            taken, needed = match(context, rows, slots, tags, scopes, goals, running, self._in_hand)
            parts.append(outcomes[: context["outcome_count"][0]])
            rows, slots, tags = rows[taken:], slots[taken:], tags[taken:]
            room = 2 * max(room, needed)
        self._note_highest()
        return parts

    def count(self, counter: int, numbers: NDArray[np.int64]) -> None:
        """Add one for each of these experiments. A negative number is the shard's alone."""
        self.shard_counts["counts"][0, counter] += len(numbers)
        np.add.at(self.experiment_counts["counts"][:, counter], numbers[numbers >= 0], 1)
        self.experiment_counts["changed"][numbers[numbers >= 0]] = 1
        self._note_highest()

    def restore(self, queue: Queue, entries: Table, slot_count: int) -> None:
        """Add stored entries to one of the queues."""
        if queue in (self.impressions, self.repeats) and (slots_of(entries) >= slot_count).any():
            raise ValueError("a pending impression belongs to no arm")
        is_wide = "cohort" in (entries.dtype.names or ())
        if is_wide and (entries["cohort"] % (1 << TAG_SHIFT) > UNIT_BUCKETS).any():
            raise ValueError("a pending impression is in no bucket")
        if queue is self.rewards and not np.isfinite(entries["amount"]).all():
            raise ValueError("a waiting reward is not a number")
        queue.extend(entries)

    def expire(self, safe_ms: int) -> None:
        for queue in self.queues.values():
            self._let_go(queue, queue.expire(safe_ms // 1000, SPARE_ENTRIES))
        self.count_unmatched(safe_ms)

    def count_unmatched(self, now_ms: int) -> None:
        """Give up on the oldest rewards that are due, though they stay and may still join."""
        for run in self.rewards.oldest(SPARE_ENTRIES):
            self._give_up(run, run["due_s"] < now_ms // 1000)

    def evict(self, limit: int) -> list[Table]:
        """Drop the entries that are due first until `limit` are left. Returns the impressions."""
        queues, impressions = list(self.queues.values()), []
        while (excess := min(len(self) - limit, _EVICTED_AT_ONCE)) > 0:
            runs = [(q, run) for q, queue in enumerate(queues) for run in queue.oldest(excess)]
            homes = np.concatenate([np.full(len(run), q) for q, run in runs])
            dues_s = np.concatenate([run["due_s"] for _, run in runs])
            shares = np.bincount(homes[np.argsort(dues_s, kind="stable")[:excess]])
            before = self.pending
            for queue, share in zip(queues, shares.tolist(), strict=False):
                evicted = queue.pop(share)
                self._let_go(queue, evicted)
                impressions += evicted if queue is self.impressions else []
            self.evicted += before - self.pending
        return impressions

    def _let_go(self, queue: Queue, runs: list[Table]) -> None:
        if queue is self.rewards or queue is self.repeats:
            for run in runs:
                times_ms = times_of(run)[run["packed"] & GONE == 0]
                self.held_since_ms = int(times_ms.max(initial=self.held_since_ms))
                if queue is self.rewards:
                    self._give_up(run)

    def _give_up(self, rewards: Table, due: NDArray[np.bool_] | bool = True) -> None:
        """No one shard can tell whether a shared reward is unmatched."""
        accounted_for = GONE | LATE | GIVEN_UP | CREDITED | SHARED
        unmatched = np.flatnonzero(due & (rewards["packed"] & accounted_for == 0))
        if len(unmatched):
            salts, places = np.unique(rewards["name_salt"][unmatched], return_inverse=True)
            found = [self._number_of(salt) for salt in salts.tolist()]
            numbers = np.array([-1 if number is None else number for number in found])[places]
            rewards["packed"][unmatched] |= np.where(numbers < 0, GIVEN_UP, GIVEN_UP | CHARGED)
            self.count(UNMATCHED_CLICK, numbers)

    def _note_highest(self) -> None:
        np.maximum(self.highest_counts, self.shard_counts["counts"][0], out=self.highest_counts)

    def _context(self, outcomes: Table, scratch: Table, grace_ms: int, front_ms: int) -> Table:
        handles = (queue.handle for queue in self.queues.values())
        arrays = *handles, self.shard_counts, self.experiment_counts, scratch, outcomes
        addresses = [array.ctypes.data for array in arrays]
        return np.array(
            [(*addresses, 0, len(outcomes), grace_ms, front_ms, self.held_since_ms)], CONTEXT
        )
