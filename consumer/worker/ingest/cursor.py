"""How far ingest has come in one input partition, and how that is stored with its offset.

Besides the offset there is a watermark for each side, which comes from the times of the partition's
own events. A quiet partition has none to go by, so `catch_up` gives it those of its topic. The
watermarks are committed as the offset's metadata, which is how other workers learn them.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from consumer.core.native import Table
from consumer.core.progress import RecentTimes
from consumer.core.records import Progress, SideName, Source, Watermark
from consumer.core.sources import later
from consumer.kafka.port import Commit
from consumer.stored import commits

_UNKNOWN = Watermark(None, None)


@dataclass
class Cursor:
    source: Source
    sides: tuple[int, ...]  # those that its topic carries, as indexes into `side_names`
    side_names: Sequence[SideName]
    offset: int | None = None  # the next to read; None if nobody has read the partition
    fields: int | None = None  # the checksum of the `[fields]` with which it was last committed
    watermarks: dict[SideName, Watermark] = field(init=False)
    odd_times: Counter[str] = field(default_factory=Counter)  # until they are collected

    def __post_init__(self) -> None:
        self.watermarks = {self.side_names[side]: _UNKNOWN for side in self.sides}
        self._own = dict(self.watermarks)  # what the partition's own events last said

    @cached_property
    def times(self) -> RecentTimes:
        """Only the worker that reads the partition has these."""
        times = RecentTimes(len(self.side_names))
        for side in self.sides:
            times.resume(side, self.watermarks[self.side_names[side]].latest_ms or 0)
        return times

    def resume(self, commit: Commit, epoch: str) -> None:
        stored = commits.decode(commit.metadata)
        if stored is None:  # an operator has set the offset
            self.offset = commit.offset
        # An offset in an earlier topic of this name, or for an earlier journal, means nothing.
        elif (stored.epoch, stored.source) == (epoch, self.source):
            self.offset, self.fields = commit.offset, stored.fields
            for side in self.watermarks.keys() & stored.watermarks.keys():
                self.watermarks[side] = Watermark(*stored.watermarks[side])

    def commit(self, epoch: str, fields: int) -> Commit:
        assert self.offset is not None
        return Commit(self.offset, commits.encode(epoch, self.source, fields, self.watermarks))

    def note_times(self, rows: Table, now_ms: int, grace_ms: int) -> None:
        retimed, straggling = self.times.add(rows, now_ms, grace_ms)
        self.odd_times.update(retimed=retimed, straggling=straggling)

    def update_watermarks(self) -> None:
        """Where the partition's own events say something new, that stands, even if it is lower."""
        for side in self.sides:
            name, own = self.side_names[side], self.times.watermark(side)
            if own != self._own[name]:
                safe_ms = self.watermarks[name].safe_ms if own.safe_ms is None else own.safe_ms
                self._own[name], self.watermarks[name] = own, Watermark(own.latest_ms, safe_ms)

    def catch_up(self, leading: dict[SideName, Watermark], now_s: float) -> None:
        """It has been read to an end that was asked for when its topic had come this far."""
        self.times.reached_end(now_s)
        self.update_watermarks()
        for side in self.sides:
            name = self.side_names[side]
            own, lead = self.watermarks[name], leading[name]
            # A partition with events of its own may simply be behind the others.
            safe_ms = later(own.safe_ms, lead.safe_ms) if self.times.is_quiet(side) else own.safe_ms
            self.watermarks[name] = Watermark(later(own.latest_ms, lead.latest_ms), safe_ms)

    def progress(self) -> Progress:
        return Progress(self.offset, dict(self.watermarks))

    @property
    def safe_ms(self) -> int | None:
        """Of the side that has come furthest."""
        return later(*(watermark.safe_ms for watermark in self.watermarks.values()))
