"""What a shard remembers of the experiments that are over, so that they stay over.

A deleted experiment leaves its name and the time of its deletion. Otherwise one straggling
impression would start it again, with that impression's arm as the only one.

An experiment with a `duration` ends by itself, so nobody may ever delete it. Once a shard has many
of those it removes the ones that have been silent for longest, whose arms nobody is asking for.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from msgspec import Struct

from consumer.core import limits
from consumer.core.events import Events

FOR_GOOD = limits.MAX_TIME_MS  # no event starts it again, but a declaration does


class Closures(Struct):
    deleted: dict[str, int] = {}  # events before this time are dropped; the oldest entry first
    heard_ms: dict[str, int] = {}  # when each ended experiment with a duration last had an event

    def delete(self, name: str, before_ms: int) -> None:
        if before_ms := max(before_ms, self.deleted.pop(name, 0)):
            self.deleted[name] = before_ms
        if len(self.deleted) > limits.MAX_DELETED_NAMES:
            del self.deleted[next(iter(self.deleted))]

    def reopen(self, name: str) -> None:
        if self.deleted.get(name) == FOR_GOOD:
            del self.deleted[name]

    def admitted(
        self, events: Events, has_ended: Callable[[str], bool], front_ms: int
    ) -> tuple[Events, Counter[str]]:
        """The events that may count, and how many others there were, by reason."""
        names, rows = events.experiments, events.rows
        ended = np.array([has_ended(name) for name in names])
        before_ms = np.array([self.deleted.get(name, 0) for name in names], np.int64)
        if not ended.any() and not before_ms.any():
            return events, Counter()
        places = rows["experiment"]
        is_ended = ended[places]
        is_deleted = ~is_ended & (rows["time_ms"] < before_ms[places])
        for place in np.flatnonzero(np.bincount(places[is_ended])).tolist():
            if names[place] in self.heard_ms:
                self.heard_ms[names[place]] = max(self.heard_ms[names[place]], front_ms)
        dropped = Counter(
            ended_experiment=int(is_ended.sum()), deleted_experiment=int(is_deleted.sum())
        )
        return replace(events, rows=rows.compress(~(is_ended | is_deleted))), dropped

    def surplus(self, idle_since_ms: int) -> list[str]:
        """The ended experiments that are to go."""
        count = len(self.heard_ms)
        if count <= limits.KEPT_ENDED:
            return []
        spare = sorted(self.heard_ms, key=self.heard_ms.__getitem__)[: count - limits.KEPT_ENDED]
        return [
            name
            for place, name in enumerate(spare)
            if self.heard_ms[name] < idle_since_ms or place < count - limits.MAX_ENDED
        ]
