"""The input as a whole: this worker's partitions as they stand, the rest as last committed.

No partition is ever left out as idle, because "caught up" goes stale in an outage. A quiet one is
lifted to its side's progress only once it has been read to an end that was asked for afterwards.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from consumer.core.commands import Progress, Source
from consumer.core.events import CLICK
from consumer.core.progress import UNKNOWN
from consumer.kafka.log import Cluster, Commit, Partition, Topic
from consumer.layout import Layout
from consumer.settings import Settings
from consumer.wire.charter import Charter
from consumer.worker.cursor import Cursor
from consumer.worker.founding import sources

# A partition is behind when it has not reached an end this old. Commits alone lag by a second.
_SETTLE_S = 2.0


class Inputs:
    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        charter: Charter,
        topics: Mapping[str, Topic],
        assigned: list[Partition],
    ) -> None:
        """Starts from the group's commits."""
        self._cluster, self._settings, self._charter = cluster, settings, charter
        self._group = Layout(settings.name).ingest_group
        self.own: dict[Partition, Cursor] = {}
        self._all = self._committed(topics)
        self.own = {partition: self._all[partition] for partition in assigned}
        self._starts = cluster.offsets(self._all, "start")
        self.ends: dict[Partition, int] = {}
        self._settled_ends: dict[Partition, int] = {}
        self._settling: tuple[float, dict[Partition, int]] | None = None
        self._lifts: dict[Partition, tuple[int, NDArray[np.int64]]] = {}
        for partition, cursor in self.own.items():
            if cursor.offset is None:
                cursor.offset = self._starts[partition]
            # Not even a rewind goes before the start: only some shards would take those rows.
            cursor.offset = max(cursor.offset, charter.starts.get(cursor.source, 0))

    @property
    def log_starts(self) -> Mapping[Partition, int]:
        return self._starts

    def survey(self, topics: Mapping[str, Topic], now_s: float) -> None:
        self._all = self._committed(topics) | self.own
        highest_ms = np.max([cursor.tracks[:, 0] for cursor in self._all.values()], axis=0)
        # The high watermark, so that an open transaction holds its partition's progress.
        for partition, end in self._cluster.offsets(self.own, "end").items():
            cursor = self.own[partition]
            earlier = self._lifts.pop(partition, None)
            for lift in filter(None, (earlier, (end, highest_ms))):
                if self._offset(partition) >= lift[0]:
                    sides = list(cursor.sides)
                    cursor.tracks[sides, 0] = np.maximum(cursor.tracks[sides, 0], lift[1][sides])
                else:
                    self._lifts.setdefault(partition, lift)

        self.ends = self._cluster.offsets(self._all, "stable")
        if self._settling is None or now_s - self._settling[0] >= _SETTLE_S:
            self._settled_ends = self._settling[1] if self._settling else self.ends
            self._settling = now_s, self.ends

    def behind(self, partition: Partition) -> bool:
        return self._offset(partition) < self._settled_ends.get(partition, 0)

    def too_far_ahead(self) -> set[Partition]:
        """Own partitions whose entries would only pile up. A silent partition holds up nobody."""
        slowest_ms = min(
            (cursor.front_ms for partition, cursor in self._all.items() if self.behind(partition)),
            default=None,
        )
        if slowest_ms is None:
            return set()
        rules = self._settings.rules
        lead_ms = 0 if slowest_ms == UNKNOWN else max(rules.defaults.window_ms // 2, rules.grace_ms)
        return {at for at, cursor in self.own.items() if cursor.front_ms > slowest_ms + lead_ms}

    def progress(self) -> dict[Source, Progress]:
        return {cursor.source: cursor.progress() for cursor in self._all.values()}

    def commits(self) -> dict[Partition, Commit]:
        return {at: cursor.commit(self._charter.epoch) for at, cursor in self.own.items()}

    def lag(self) -> dict[tuple[str, int], int]:
        return {at: max(0, self.ends.get(at, 0) - self._offset(at)) for at in self.own}

    def _offset(self, partition: Partition) -> int:
        offset = self._all[partition].offset
        return self._starts.get(partition, 0) if offset is None else offset

    def _committed(self, topics: Mapping[str, Topic]) -> dict[Partition, Cursor]:
        commits = self._cluster.commits(self._group)
        carried = {0: self._settings.impression_topics, CLICK: self._settings.click_topics}
        cursors = {}
        for partition, source in sources(topics):
            sides = tuple(side for side, names in carried.items() if partition.topic in names)
            cursors[partition] = Cursor(source, sides)
            if partition in commits:
                cursors[partition].resume(commits[partition], self._charter.epoch)
        return cursors
