"""The newest decision of every experiment, kept up from the decisions topic."""

import logging
import math
import time
from collections.abc import Callable

from consumer.core.decision import Decision
from consumer.errors import UcbError
from consumer.kafka.port import (
    Cluster,
    OutOfRangeError,
    Partition,
    Reader,
    Record,
    Topic,
    UnavailableError,
)
from consumer.stored.decisions import decode

log = logging.getLogger(__name__)

TOPIC_CHECK_INTERVAL_S = 3.0
STALL_TIMEOUT_S = 30.0

# Told of every record, even a stale one: experiment, epoch, version, whether deleted, offset.
OnRecord = Callable[[str, str, int, bool, int], None]


class Feed:
    """One thread calls `poll`; any may read `decisions`.

    While the topic is read from its start, as after `ucb reset`, `decisions` stays as it was, so
    that nobody is served the topic's history.
    """

    def __init__(self, cluster: Cluster, topic: str, on_record: OnRecord | None = None) -> None:
        self.decisions: dict[str, Decision] = {}
        self.caught_up = False
        self.problem: str | None = None  # what the last look for the topic met with
        self._cluster = cluster
        self._on_record = on_record
        self._name = topic
        self._topic: Topic | None = None
        self._checked_s = -math.inf
        self._reader: Reader[Record] | None = None
        self._unread: dict[Partition, int] = {}  # where each partition ended at the start
        self._newest: dict[str, Decision] = {}
        self._versions: dict[str, tuple[str, int]] = {}  # also of deleted experiments
        self._warned = False

    def poll(self, timeout_s: float) -> int:
        """Returns how many records were read."""
        if not self._reader or time.monotonic() - self._checked_s > TOPIC_CHECK_INTERVAL_S:
            self._check_topic()
        if not self._reader:
            time.sleep(timeout_s)
            return 0
        read = 0
        try:
            for records in self._reader.poll(timeout_s).values():
                read += len(records)
                for record in records:
                    self._take(record)
        except OutOfRangeError:
            self.close()
        else:
            self._note_progress(self._reader)
        return read

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    def _check_topic(self) -> None:
        self._checked_s = time.monotonic()
        try:
            topic = self._cluster.topics([self._name]).get(self._name)
        except UcbError as error:
            self.problem = str(error)
            raise
        self.problem = None if topic else f"there is no topic {self._name} yet"
        if self._reader and topic == self._topic:
            return
        self.close()
        self._topic = topic
        if topic:
            partitions = [Partition(self._name, number) for number in range(topic.partitions)]
            starts = self._cluster.offsets(partitions, "start")
            self._unread = self._cluster.offsets(partitions, "stable")
            self._newest, self._versions = {}, {}
            self._reader = self._cluster.reader()
            for partition, start in starts.items():
                self._reader.seek(partition, start)

    def _note_progress(self, reader: Reader[Record]) -> None:
        self._unread = {p: end for p, end in self._unread.items() if reader.position(p) < end}
        if not self._unread:
            self.decisions, self.caught_up = self._newest, True

    def _take(self, record: Record) -> None:
        try:
            if record.value is None:
                decision, name = None, (record.key or b"").decode()
                headers = dict(record.headers)
                epoch, version = headers["epoch"].decode(), int(headers["version"])
            else:
                decision = decode(record.value)
                name, epoch, version = decision.experiment, decision.epoch, decision.version
        except (UcbError, ValueError, KeyError) as error:
            if not self._warned:
                log.warning("%s holds a record that is no decision: %r", self._name, error)
            self._warned = True
            return
        if self._on_record:
            self._on_record(name, epoch, version, decision is None, record.offset)
        seen_epoch, seen_version = self._versions.get(name, (None, 0))
        if epoch == seen_epoch and version < seen_version:
            return  # from a worker that has lost its shard
        self._versions[name] = epoch, version
        if decision:
            self._newest[name] = decision
        else:
            self._newest.pop(name, None)


def read_decisions(cluster: Cluster, topic: str) -> dict[str, Decision]:
    """The decisions as they stand now, from a topic that exists."""
    feed = Feed(cluster, topic)
    try:
        moved_s = time.monotonic()
        while not feed.caught_up:
            if feed.poll(0.02):
                moved_s = time.monotonic()
            elif time.monotonic() - moved_s > STALL_TIMEOUT_S:
                raise UnavailableError(f"could not read {topic} to its end")
        return feed.decisions
    finally:
        feed.close()
