"""Chooses when each changed experiment is published.

A quiet experiment goes at once, a busy one once an interval. When even that is too much for the
worker's rate, those that have waited longest go first, which stretches the interval evenly.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from heapq import heappop, heappush

# Together: never more than 1,000 in any second.
_PER_SECOND = 890
_BURST = 105
_OVERDRAFT = 5  # for quiet experiments, between rounds
_ROUND_S = 0.025  # once the tokens run out, they gather this long, so that decisions share requests
# Decisions about a backlog are out of date anyway. With the longest pause for a table to grow,
# this must stay under a second.
_BACKLOG_ROUND_S = 0.2
_ARMS_PER_TOKEN = 25  # every client reads every decision, so a large one counts as several
# When events pour in, counting them comes first: they take up to this share of the tokens.
_EVENTS_PER_TOKEN = 2_000
_EVENTS_SHARE = 0.8
_MOST_OWED = 50
_TICKS_PER_INTERVAL = 4  # busy experiments wait for a tick, and so share requests


class Limiter:
    def __init__(self, interval_s: float) -> None:
        self.has_backlog = False
        self._interval_s = interval_s
        self._tick_s = max(interval_s / _TICKS_PER_INTERVAL, 1e-3)
        self._waiting: set[str] = set()
        # Lanes take turns, so that a flood in one cannot starve another.
        self._lanes: dict[Hashable, list[tuple[float, str]]] = defaultdict(list)
        self._next_allowed_s: dict[str, float] = {}
        self._tokens, self._refilled_s = float(_BURST), -math.inf
        self._owed = 0.0
        self._last_round_s = self._next_round_s = -math.inf
        self._quiet: list[str] = []
        self._quiet_left = _OVERDRAFT  # until the next round

    def __contains__(self, name: str) -> bool:
        return name in self._waiting

    def unqueued(self, names: set[str]) -> set[str]:
        return names - self._waiting

    def queue(self, name: str, lane: Hashable, now_s: float) -> None:
        if name in self._waiting:
            return
        self._waiting.add(name)
        allowed_s = self._next_allowed_s.get(name, -math.inf)
        ahead = self._lanes[lane]
        is_next = allowed_s <= now_s and (not ahead or allowed_s < ahead[0][0])
        has_credit = self._quiet_left and self._tokens - len(self._quiet) >= 1 - _OVERDRAFT
        if is_next and has_credit:
            self._quiet_left -= 1
            self._quiet.append(name)
        else:
            heappush(ahead, (allowed_s, name))

    def forget(self, name: str) -> None:
        self._next_allowed_s.pop(name, None)

    def due(self, now_s: float) -> Iterator[str]:
        refill = (now_s - self._refilled_s) * _PER_SECOND
        paid = min(self._owed, _EVENTS_SHARE * refill)
        self._tokens = min(_BURST, self._tokens + refill - paid)
        self._owed = min(self._owed - paid, _MOST_OWED)
        self._refilled_s = now_s
        next_allowed_s = math.ceil((now_s + self._interval_s) / self._tick_s) * self._tick_s
        for name in self._next(now_s):
            self._tokens -= 1
            self._waiting.remove(name)
            self._next_allowed_s[name] = next_allowed_s
            yield name

    def charge(self, arms: int) -> None:
        """For the size of the decision that `due` has just named."""
        self._tokens -= max(0.0, arms / _ARMS_PER_TOKEN - 1)

    def note_events(self, count: int) -> None:
        self._owed += count / _EVENTS_PER_TOKEN

    def wait_s(self, now_s: float) -> float:
        """Until `due` is worth calling again."""
        soonest_s = min((lane[0][0] for lane in self._lanes.values() if lane), default=math.inf)
        least_s = _ROUND_S if self.has_backlog else self._next_round_s - now_s
        return 0.0 if self._quiet else max(soonest_s - now_s, least_s, 0.0)

    def _next(self, now_s: float) -> Iterator[str]:
        while self._quiet:
            yield self._quiet.pop()
        if now_s < self._next_round_s:
            return
        if self.has_backlog and now_s < self._last_round_s + _BACKLOG_ROUND_S:
            return
        self._last_round_s, self._quiet_left = now_s, _OVERDRAFT
        while ready := [key for key, lane in self._lanes.items() if lane and lane[0][0] <= now_s]:
            for key in ready:
                if self._tokens < 1:
                    self._next_round_s = now_s + _ROUND_S
                    return
                self._lanes[key] = self._lanes.pop(key)  # to the back
                yield heappop(self._lanes[key])[1]
