"""What a shard knows of the input: which offsets it has applied, and how far time has come."""

import numpy as np
from msgspec import Struct

from consumer.core.commands import Block, Report, Skip, Source
from consumer.core.events import Events

# Workers learn of new partitions at slightly different times, and their clocks differ.
RETIRE_AFTER_MS = 10_000


class Listing(Struct):
    listed_ms: int
    times_ms: dict[str, int | None]


class Sources(Struct):
    # The first offsets not yet seen. Events and skips travel apart, so each has its own mark.
    next_event: dict[Source, int] = {}
    next_skip: dict[Source, int] = {}
    listed: dict[Source, Listing] = {}

    def new_events(self, block: Block) -> Events:
        """The block's events, less those that an earlier block has brought."""
        events = block.events
        offsets = events.rows["offset"]
        repeated = []
        end = 0
        for source, count in block.runs:
            start, end = end, end + count
            mark = self.next_event.get(source, 0)
            if offsets[start] < mark:
                repeated.append(start + np.flatnonzero(offsets[start:end] < mark))
            self.next_event[source] = max(mark, int(offsets[end - 1]) + 1)
        if not repeated:
            return events
        rows = np.delete(events.rows, np.concatenate(repeated))
        return Events(events.experiments, events.arms, rows)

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
        for source, progress in report.sources.items():
            if progress.offset is not None:
                self.next_skip[source] = max(self.next_skip.get(source, 0), progress.offset)
            before = self.listed.get(source, Listing(0, {}))
            self.listed[source] = Listing(
                max(before.listed_ms, report.listed_ms),
                {
                    side: later(time_ms, before.times_ms.get(side))
                    for side, time_ms in progress.times_ms.items()
                },
            )
        self.listed = {
            source: listing
            for source, listing in self.listed.items()
            if listing.listed_ms >= report.listed_ms - RETIRE_AFTER_MS
        }

    def time_ms(self, side: str | None = None) -> int | None:
        """The time up to which a side, or all, is complete: None while a partition has none."""
        times = [
            time_ms
            for listing in self.listed.values()
            for its_side, time_ms in listing.times_ms.items()
            if side in (its_side, None)
        ]
        known = [time_ms for time_ms in times if time_ms is not None]
        return min(known, default=None) if len(known) == len(times) else None


def later(*times_ms: int | None) -> int | None:
    return max((time_ms for time_ms in times_ms if time_ms is not None), default=None)
