"""What the worker's decoder and shards make of the sample, under some settings."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from consumer.cli.check.sample import Sample, TopicSample
from consumer.core.decision import Decision
from consumer.core.events import ROW, Events
from consumer.core.experiment import HOUR_MS, Declaration
from consumer.core.native import Table
from consumer.core.progress import VOTERS, RecentTimes
from consumer.core.records import Declare
from consumer.core.shard import Shard
from consumer.input.decoder import Decoder
from consumer.settings import Settings
from consumer.topics import shard_of

_STEP = 1 << 15  # rows at a time
_NEIGHBOURS = 15


@dataclass
class Reading:
    """What became of one topic's records."""

    records: int
    ignored: int = 0
    malformed: Counter[str] = field(default_factory=Counter)
    events: Counter[str] = field(default_factory=Counter)  # by side
    gains: Counter[str] = field(default_factory=Counter)  # those with a positive amount
    retimed: int = 0  # events from the future, or with no time
    ahead: int = 0  # events far ahead of their neighbours
    behind: int = 0  # events that come when their partition has passed their whole window
    starts_ms: list[int] = field(default_factory=list)  # of partitions with more than the sample


class Trial:
    def __init__(
        self, settings: Settings, sample: Sample, declarations: Mapping[str, Declaration]
    ) -> None:
        self.settings, self.sample = settings, sample
        self._decoder, self._parts = Decoder(settings), [np.zeros(0, ROW)]
        self.readings = {t: self._read(t, sample.topics[t]) for t in settings.input_topics}
        rows = np.concatenate(self._parts, dtype=ROW)
        self._parts.clear()
        self.rows: Table = rows.take(np.argsort(rows["time_ms"], kind="stable"))
        self.names, self.arms = self._decoder.experiments.known, self._decoder.arms.known  # by code

        defaults = settings.rules.defaults
        self.declarations = declarations
        self.configs = [
            self.declarations[name].over(defaults) if name in self.declarations else defaults
            for name in self.names
        ]
        self.per_unit = np.array([config.per == "unit" for config in self.configs])
        self._shards: dict[int, Shard] = defaultdict(lambda: Shard(settings.rules))
        self._count()

    def rows_of(self, side: str) -> Table:
        return self.rows.compress(self.rows["side"] == self.settings.sides.index(side))

    def counting(self, goal: str) -> NDArray[np.bool_]:
        """By experiment, whether it counts this goal."""
        return np.array([goal in (config.goal, *config.watch) for config in self.configs])

    @cached_property
    def experiments(self) -> list[int]:
        """Those that have impressions, busiest first."""
        counts = np.bincount(self.rows["experiment"][self.rows["side"] == 0])
        return [code for code in np.argsort(-counts, kind="stable").tolist() if counts[code]]

    @cached_property
    def dropped(self) -> Counter[str]:
        return sum((Counter(shard.dropped) for shard in self._shards.values()), Counter())

    @property
    def whole_since_ms(self) -> int | None:
        """The sample has every impression since then, or with None since the first."""
        readings = [self.readings[topic] for topic in self.settings.impression_topics]
        return max((ms for reading in readings for ms in reading.starts_ms), default=None)

    def decide(self, name: str) -> Decision | None:
        return self._shards[shard_of(name, self.settings.shards)].decide(name, "", 0, 0)

    def _read(self, topic: str, sample: TopicSample) -> Reading:
        settings, reading = self.settings, Reading(sample.records)
        for chunks in sample.partitions:
            parts = []
            for chunk in chunks:
                reading.malformed.update(batch.reason for batch in chunk.unreadable)
                if chunk.values:
                    sides = settings.sides_of(topic)
                    decoded = self._decoder.decode(chunk.values, chunk.times_ms, sides)
                    reading.ignored += len(decoded.ignored)
                    reading.malformed.update(decoded.malformed.values())
                    parts.append(decoded.rows)
            if not any(map(len, parts)):
                continue
            rows = np.concatenate(parts, dtype=ROW)
            self._time(rows, reading)
            if next(chunk.offsets[0] for chunk in chunks if chunk.values):
                reading.starts_ms.append(int(np.median(rows["time_ms"][:3])))
            for counts, some in (reading.events, rows), (reading.gains, rows[rows["reward"] > 0]):
                counts.update(
                    dict(zip(settings.sides, np.bincount(some["side"]).tolist(), strict=False))
                )
            self._parts.append(rows)
        return reading

    def _time(self, rows: Table, reading: Reading) -> None:
        """Follows one partition's time as ingest does, which replaces times in the future."""
        rules, sides = self.settings.rules, range(len(self.settings.sides))
        times, now_ms = RecentTimes(len(sides)), time.time_ns() // 1_000_000
        expired_ms = np.zeros(len(sides), np.int64)
        for start in range(0, len(rows), VOTERS // 4):
            part = rows[start : start + VOTERS // 4]
            reading.retimed += times.add(part, now_ms, rules.grace_ms)[0]
            reading.behind += int((part["time_ms"] < expired_ms[part["side"]]).sum())
            safe_ms = np.array([times.watermark(side).safe_ms or 0 for side in sides])
            expired_ms = np.maximum(expired_ms, safe_ms - rules.defaults.window_ms - rules.grace_ms)
        padded = np.pad(rows["time_ms"], _NEIGHBOURS // 2, "edge")
        usual_ms = np.median(sliding_window_view(padded, _NEIGHBOURS), axis=1)
        reading.ahead += int((rows["time_ms"] > usual_ms + max(rules.grace_ms, HOUR_MS)).sum())

    def _count(self) -> None:
        """No time passes in these shards, so they let no id go."""
        settings, contexts = self.settings, self._decoder.contexts.known
        for name in filter(self.declarations.__contains__, self.names):
            declare = Declare(name, self.declarations[name])
            self._shards[shard_of(name, settings.shards)].apply(declare)
        route = np.array([shard_of(name, settings.shards) for name in self.names])
        homes, is_shared = route[self.rows["experiment"]], self.rows["experiment"] == 0
        for number in np.unique(homes[~is_shared]).tolist():
            rows = self.rows.compress(is_shared | (homes == number))
            for start in range(0, len(rows), _STEP):
                part = rows[start : start + _STEP]
                events = Events(
                    self.names, self.arms, part, settings.sides, contexts, settings.segment_by
                )
                self._shards[number].count(events, int(part["time_ms"][-1]))
