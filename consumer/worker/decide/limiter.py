"""Chooses when each changed experiment is published.

Every client reads every decision, so decisions are paid for from a token bucket. The bucket is
deep, which lets thousands of experiments go out together after a backlog or a takeover.

An experiment may be published once a `decision_interval`. A *quiet* one, whose interval has already
passed when it changes, goes at once. The rest queue, and go in *rounds*: a few decisions that share
a request, those that have waited longest first. So when tokens are short, every interval stretches
evenly. Rounds are small, so that a quiet experiment is never long behind one.

Counting comes before publishing: each event puts off the next round a little. That is not felt
under a normal load. In a backlog it leaves only a few rounds a second, which saves both the time
and the tokens for decisions that are not already out of date.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from heapq import heappop, heappush

_TOKENS_PER_S = 1_000
_BUCKET_TOKENS = 10_000
_ARMS_PER_TOKEN = 25  # a larger decision counts as several
_TOKENS_TO_FIT = 15  # the model of segments takes as long as many plain decisions
_ROUND_TOKENS = 25
_QUIET_PER_ROUND = 5  # a round leaves these tokens in the bucket
_TICKS_PER_INTERVAL = 4  # intervals end on a tick, so that busy experiments share rounds
_DELAY_PER_EVENT_S = 1e-6
_LONGEST_DELAY_S = 0.2  # it must outlast the gap between two of a backlog's blocks
_DELAYED_ROUND_S = 0.125  # however many events come, rounds are no further apart than this


class Limiter:
    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._tick_s = max(interval_s / _TICKS_PER_INTERVAL, 1e-3)
        self._waiting: set[str] = set()
        self._quiet: list[str] = []
        self._quiet_left = _QUIET_PER_ROUND
        # Heaps, by when each name is allowed. They take turns, so that a flood starves no other.
        self._lanes: dict[Hashable, list[tuple[float, str]]] = defaultdict(list)
        self._allowed_s: dict[str, float] = {}
        self._empty_s = -math.inf  # the bucket holds what has flowed in since then
        self._last_round_s = self._delayed_until_s = -math.inf

    def __contains__(self, name: str) -> bool:
        return name in self._waiting

    def unqueued(self, names: set[str]) -> set[str]:
        return names - self._waiting

    def queue(self, name: str, lane: Hashable, now_s: float) -> None:
        if name in self._waiting:
            return
        self._waiting.add(name)
        allowed_s = self._allowed_s.get(name, -math.inf)
        ahead = self._lanes[lane]
        is_next = allowed_s <= now_s and (not ahead or allowed_s < ahead[0][0])
        if is_next and self._quiet_left and self._holds_s(len(self._quiet) + 1) <= now_s:
            self._quiet_left -= 1
            self._quiet.append(name)
        else:
            heappush(ahead, (allowed_s, name))

    def forget(self, name: str) -> None:
        self._allowed_s.pop(name, None)

    def note_events(self, count: int, now_s: float) -> None:
        until_s = max(self._delayed_until_s, now_s) + count * _DELAY_PER_EVENT_S
        self._delayed_until_s = min(until_s, now_s + _LONGEST_DELAY_S)

    def due(self, now_s: float) -> Iterator[str]:
        """The experiments to publish now: the quiet ones, and at most one round."""
        self._empty_s = max(self._empty_s, now_s - _BUCKET_TOKENS / _TOKENS_PER_S)
        allowed_s = math.ceil((now_s + self._interval_s) / self._tick_s) * self._tick_s
        for name in self._take(now_s):
            self._empty_s += 1 / _TOKENS_PER_S
            self._waiting.remove(name)
            self._allowed_s[name] = allowed_s
            yield name

    def charge(self, arms: int, segments: int = 0, goals: int = 1) -> None:
        """For the size of the decision that `due` has just named."""
        if segments:
            arms += goals * (arms * segments + _TOKENS_TO_FIT * _ARMS_PER_TOKEN)
        self._empty_s += max(0.0, arms / _ARMS_PER_TOKEN - 1) / _TOKENS_PER_S

    def wait_s(self, now_s: float) -> float:
        """Until `due` is worth calling again."""
        soonest_s = min((lane[0][0] for lane in self._lanes.values() if lane), default=math.inf)
        return 0.0 if self._quiet else max(0.0, max(soonest_s, self._next_round_s()) - now_s)

    def _holds_s(self, tokens: int) -> float:
        """From when the bucket holds that many."""
        return self._empty_s + tokens / _TOKENS_PER_S

    def _next_round_s(self) -> float:
        after_events_s = min(self._delayed_until_s, self._last_round_s + _DELAYED_ROUND_S)
        return max(after_events_s, self._holds_s(_ROUND_TOKENS + _QUIET_PER_ROUND))

    def _take(self, now_s: float) -> Iterator[str]:
        while self._quiet:
            yield self._quiet.pop()
        if now_s < self._next_round_s():
            return
        self._last_round_s, self._quiet_left = now_s, _QUIET_PER_ROUND
        spent_s = self._holds_s(_ROUND_TOKENS)
        while self._empty_s < spent_s and self._holds_s(1 + _QUIET_PER_ROUND) <= now_s:
            ready = (key for key, lane in self._lanes.items() if lane and lane[0][0] <= now_s)
            if (key := next(ready, None)) is None:
                return
            self._lanes[key] = self._lanes.pop(key)  # to the back
            yield heappop(self._lanes[key])[1]
