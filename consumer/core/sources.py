"""What a shard knows of the input: which offsets it has applied, and how far time has come."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from consumer.core.events import Events
from consumer.core.experiment import IMPRESSIONS
from consumer.core.portable import Marks
from consumer.core.records import Block, Progress, Report, SideName, Skip, Source, Watermark

# Workers learn of new partitions at slightly different times, and their clocks differ.
RETIRE_AFTER_MS = 10_000


class Listing(Struct):
    listed_ms: int
    progress: Progress


class StreamTime(NamedTuple):
    """How far the input has come. None means that nothing can be said yet."""

    # Each side's leading topic. A silent topic must not stop the statistics.
    impressions: Watermark
    rewards: Mapping[str, Watermark]  # by goal
    safe_ms: int | None  # of the partition that is furthest behind, in any topic that is awaited


class Sources:
    def __init__(self) -> None:
        # The first offsets not yet seen. Events and skips travel apart, so each has its own mark.
        self.next_event: dict[Source, int] = {}
        self.next_skip: dict[Source, int] = {}
        self.listed: dict[Source, Listing] = {}
        # How far imported counts had read. An experiment names its own by their place.
        self.imported: list[Marks] = []
        self._stream_times: dict[frozenset[str], StreamTime] = {}  # since the last report

    def new_events(self, block: Block, marks_of: Callable[[str], int | None]) -> Events:
        """The block's events, less those that an earlier block or an import has brought."""
        events = block.events
        offsets = events.rows["offset"]
        repeated = []
        end = 0
        for source, count in block.runs:
            start, end = end, end + count
            mark = self.next_event.get(source, 0)
            if any(offsets[start] < marks.get(source, 0) for marks in self.imported):
                firsts = [self._imported(marks_of(n)).get(source, 0) for n in events.experiments]
                own = np.maximum(firsts, mark).take(events.rows["experiment"][start:end])
                repeated.append(start + np.flatnonzero(offsets[start:end] < own))
            elif offsets[start] < mark:
                repeated.append(start + np.flatnonzero(offsets[start:end] < mark))
            self.next_event[source] = max(mark, int(offsets[end - 1]) + 1)
        if not repeated:
            return events
        rows = np.delete(events.rows, np.concatenate(repeated))
        return replace(events, rows=rows)

    def read_by(self, place: int | None) -> Marks:
        """How far the counts of an experiment with these imported marks reach."""
        return _furthest(self.next_event, self._imported(place))

    def note_import(self, place: int | None, marks: Marks) -> int:
        """The place of an experiment's marks once it has also been given these."""
        merged = _furthest(self._imported(place), marks)
        if merged not in self.imported:
            self.imported.append(merged)
        return self.imported.index(merged)

    def _imported(self, place: int | None) -> Marks:
        return {} if place is None else self.imported[place]

    def new_skips(self, skip: Skip) -> list[tuple[str, int]]:
        """How many records are newly dropped, by reason."""
        counts: list[tuple[str, int]] = []
        for first, count, reason in skip.spans:
            end = first + count
            # What retention took before a source was first read was never ours to count.
            mark = self.next_skip.get(skip.source, end if reason == "lost_to_retention" else 0)
            if end > mark:
                counts.append((reason, end - max(first, mark)))
            self.next_skip[skip.source] = max(mark, end)
        return counts

    def report(self, report: Report) -> None:
        self._stream_times.clear()
        for source, progress in report.sources.items():
            if progress.offset is not None:
                self.next_skip[source] = max(self.next_skip.get(source, 0), progress.offset)
            before = self.listed.get(source, Listing(0, progress))
            self.listed[source] = Listing(
                max(before.listed_ms, report.listed_ms), _newer(before.progress, progress)
            )
        self.listed = {
            source: listing
            for source, listing in self.listed.items()
            if listing.listed_ms >= report.listed_ms - RETIRE_AFTER_MS
        }

    def stream_time(self, awaited_goals: Iterable[str]) -> StreamTime:
        if (goals := frozenset(awaited_goals)) not in self._stream_times:
            self._stream_times[goals] = self._stream_time(goals)
        return self._stream_times[goals]

    def _stream_time(self, awaited_goals: Container[str]) -> StreamTime:
        partitions: dict[tuple[SideName, str], list[Watermark]] = defaultdict(list)
        for source, listing in self.listed.items():
            for side, watermark in listing.progress.watermarks.items():
                partitions[side, topic_of(source)].append(watermark)
        topics = {key: slowest(watermarks) for key, watermarks in partitions.items()}
        sides = {IMPRESSIONS: leading([])}
        for (side, _), watermark in topics.items():
            sides[side] = leading([watermark, sides.get(side, watermark)])
        awaited = [
            watermark
            for (side, _), watermark in topics.items()
            if side == IMPRESSIONS or side in awaited_goals
        ]
        return StreamTime(sides.pop(IMPRESSIONS), sides, slowest(awaited).safe_ms)


def _furthest(some: Marks, others: Marks) -> Marks:
    return {s: max(some.get(s, 0), others.get(s, 0)) for s in sorted(some.keys() | others.keys())}


def topic_of(source: Source) -> str:
    return source.rpartition("/")[0]


def later(*times_ms: int | None) -> int | None:
    return max((time_ms for time_ms in times_ms if time_ms is not None), default=None)


def earliest(*times_ms: int | None) -> int | None:
    """None if any is unknown."""
    known = [time_ms for time_ms in times_ms if time_ms is not None]
    return min(known, default=None) if len(known) == len(times_ms) else None


def leading(watermarks: Iterable[Watermark]) -> Watermark:
    marks = list(watermarks)
    return Watermark(later(*(m.latest_ms for m in marks)), later(*(m.safe_ms for m in marks)))


def slowest(watermarks: Iterable[Watermark]) -> Watermark:
    marks = list(watermarks)
    return Watermark(earliest(*(m.latest_ms for m in marks)), earliest(*(m.safe_ms for m in marks)))


def _newer(known: Progress, reported: Progress) -> Progress:
    """Workers relay each other's progress a little late. Times may go back, but offsets do not."""
    known_offset, offset = known.offset or 0, reported.offset or 0
    watermarks = {}
    for side, new in reported.watermarks.items():
        old = known.watermarks.get(side, new)
        if offset == known_offset:
            watermarks[side] = leading([old, new])
        else:
            watermarks[side] = new if offset > known_offset else old
    return Progress(later(known.offset, reported.offset), watermarks)
