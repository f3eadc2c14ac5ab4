"""The input as a whole: this worker's partitions as they stand, the rest as last committed.

No partition is ever left out as idle, because "caught up" goes stale in an outage. A quiet one is
raised to its topic's progress only once it has been read to an end that was asked for afterwards.
Topics never raise each other, since one may run hours behind another.
"""

import logging
from collections import Counter, defaultdict
from typing import NamedTuple

from consumer.core.records import Progress, SideName, Source, Watermark
from consumer.core.sources import earliest, leading
from consumer.kafka.port import Cluster, Commit, Partition, UnavailableError
from consumer.kafka.scan import extent
from consumer.settings import Settings
from consumer.stored.charter import Charter
from consumer.topics import Layout
from consumer.worker.bootstrap import InputTopics, sources
from consumer.worker.ingest.cursor import Cursor

log = logging.getLogger(__name__)

# A partition is behind when it has not reached an end this old. Commits alone lag by a second.
_BEHIND_AFTER_S = 2.0


class _Target(NamedTuple):
    """A partition that is read up to `end` has come as far as the others had before that."""

    end: int
    leading: dict[SideName, Watermark]


class Inputs:
    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        charter: Charter,
        topics: InputTopics,
        assigned: list[Partition],
    ) -> None:
        """Starts from the group's commits."""
        self.topics = topics
        self._cluster, self._settings, self._epoch = cluster, settings, charter.epoch
        self._fields = settings.fields_checksum()
        self._commits: dict[Partition, Commit] = {}
        self._all = self._committed()
        if not self._all.keys() >= set(assigned):
            raise UnavailableError("waiting for the brokers to agree on new partitions")
        if any(cursor.fields not in (None, self._fields) for cursor in self._all.values()):
            log.warning(
                "the input was last read with other [fields]; unless that worker was stopped with "
                "SIGTERM, records that it had not committed may count twice"
            )
        self.own = {partition: self._all[partition] for partition in assigned}
        self.log_starts = cluster.offsets(self._all, "start")
        for partition, cursor in self.own.items():
            # Not even a rewind goes before the start: only some shards would take those rows.
            cursor.offset = max(self._offset(partition), charter.starts.get(cursor.source, 0))
        self._targets: dict[Partition, _Target] = {}
        self._ends: dict[Partition, int] = {}
        self._old_ends: dict[Partition, int] = {}
        self._aging: tuple[float, dict[Partition, int]] | None = None
        self._reachable = True

    def refresh(self, now_s: float) -> None:
        """Learn which partitions there are, where they end and how far the others have read."""
        self._all = self._committed() | self.own
        try:
            self._raise_quiet(now_s)
            self._ends = self._cluster.offsets(self._all, "stable")
        except UnavailableError as error:  # one partition without a leader must not stop the rest
            if self._reachable:
                log.warning("quiet partitions will hold stream time: %s", error)
            self._reachable = False
            return
        self._reachable = True
        if self._aging is None or now_s - self._aging[0] >= _BEHIND_AFTER_S:
            self._old_ends = self._aging[1] if self._aging else self._ends
            self._aging = now_s, self._ends

    def too_far_ahead(self) -> set[Partition]:
        """Own partitions whose entries would only pile up. A silent partition holds up nobody."""
        times_ms = [cursor.safe_ms for at, cursor in self._all.items() if self._behind(at)]
        if not times_ms:
            return set()
        rules, slowest_ms = self._settings.rules, earliest(*times_ms)
        lead_ms = max(rules.defaults.window_ms // 2, rules.grace_ms)
        limit_ms = 0 if slowest_ms is None else slowest_ms + lead_ms
        return {at for at, cursor in self.own.items() if (cursor.safe_ms or 0) > limit_ms}

    def unread(self) -> dict[Partition, int]:
        """The position of each own partition that should be moving."""
        moving = self.own.keys() - self.too_far_ahead() if self._reachable else ()
        return {at: self._offset(at) for at in sorted(moving) if self._behind(at)}

    def progress(self) -> dict[Source, Progress]:
        return {cursor.source: cursor.progress() for cursor in self._all.values()}

    def uncommitted(self) -> dict[Partition, Commit]:
        """Judged by what the group had at the refresh, so offsets that it lost are put back."""
        commits = {at: cursor.commit(self._epoch, self._fields) for at, cursor in self.own.items()}
        return {at: commit for at, commit in commits.items() if commit != self._commits.get(at)}

    def lag(self) -> dict[tuple[str, int], int]:
        return {at: max(0, self._ends.get(at, 0) - self._offset(at)) for at in self.own}

    def take_odd_times(self) -> Counter[str]:
        """How many events have been re-timed, or were straggling, since the last call."""
        total = Counter[str]()
        for cursor in self.own.values():
            total += cursor.odd_times
            cursor.odd_times.clear()
        return total

    def extent(self, partition: Partition) -> range:
        held = extent(self._cluster, partition)
        self.topics.confirm()  # or those may be the offsets of another topic
        return held

    def _raise_quiet(self, now_s: float) -> None:
        leaders: dict[str, dict[SideName, Watermark]] = defaultdict(dict)  # by topic
        for (topic, _), cursor in self._all.items():
            for side, watermark in cursor.watermarks.items():
                leaders[topic][side] = leading([watermark, leaders[topic].get(side, watermark)])
        # The high watermark, so that an open transaction holds its partition's progress.
        for partition, end in self._cluster.offsets(self.own, "end").items():
            # A busy partition never reaches the newest end, so it keeps an earlier one to aim for.
            newest = _Target(end, leaders[partition.topic])
            for target in filter(None, (self._targets.pop(partition, None), newest)):
                if self._offset(partition) >= target.end:
                    self.own[partition].catch_up(target.leading, now_s)
                else:
                    self._targets.setdefault(partition, target)

    def _behind(self, partition: Partition) -> bool:
        return self._offset(partition) < self._old_ends.get(partition, 0)

    def _offset(self, partition: Partition) -> int:
        offset = self._all[partition].offset
        return self.log_starts.get(partition, 0) if offset is None else offset

    def _committed(self) -> dict[Partition, Cursor]:
        topics = self.topics.confirm()
        self._commits = self._cluster.commits(Layout(self._settings.name).ingest_group)
        cursors = {}
        for partition, source in sources(topics):
            sides = self._settings.sides_of(partition.topic)
            cursors[partition] = Cursor(source, sides, self._settings.sides)
            if partition in self._commits:
                cursors[partition].resume(self._commits[partition], self._epoch)
        return cursors
