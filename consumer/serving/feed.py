"""The newest decision of every experiment, kept up from the decisions topic."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing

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
from consumer.kafka.scan import Scan, readable
from consumer.stored.decisions import decode

log = logging.getLogger(__name__)

TOPIC_CHECK_INTERVAL_S = 3.0
_KEPT_DELETIONS = 100_000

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
        self._scan: Scan[Record] | None = None  # of what the topic held at the start, and on
        self._newest: dict[str, Decision] = {}
        self._versions: dict[str, tuple[str, int]] = {}  # also of deleted experiments
        self._warned = False

    def poll(self, timeout_s: float) -> int:
        """Returns how many records were read."""
        if not self._scan or time.monotonic() - self._checked_s > TOPIC_CHECK_INTERVAL_S:
            self._check_topic()
        if not self._scan:
            time.sleep(timeout_s)
            return 0
        read = 0
        try:
            for records in self._scan.poll(timeout_s).values():
                read += len(records)
                for record in records:
                    self._take(record)
        except OutOfRangeError:
            self.close()
        else:
            if not self._scan.unread:
                self.decisions, self.caught_up = self._newest, True
        return read

    def close(self) -> None:
        reader, self._reader, self._scan = self._reader, None, None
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
        if self._scan and topic == self._topic:
            return
        self.close()
        self._topic = topic
        if topic:
            partitions = [Partition(self._name, number) for number in range(topic.partitions)]
            spans = readable(self._cluster, partitions)
            self._newest, self._versions = {}, {}
            self._reader = self._cluster.reader()
            self._scan = Scan(self._reader, spans)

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
        self._versions.pop(name, None)  # so that they are in the order of their last records
        self._versions[name] = epoch, version
        if decision:
            self._newest[name] = decision
        else:
            self._newest.pop(name, None)
            self._forget_old_deletions()

    def _forget_old_deletions(self) -> None:
        """A stale decision follows its deletion by moments, so the older half can go."""
        if len(self._versions) - len(self._newest) > _KEPT_DELETIONS:
            deleted = [name for name in self._versions if name not in self._newest]
            for name in deleted[: _KEPT_DELETIONS // 2]:
                del self._versions[name]


def read_decisions(cluster: Cluster, topic: str) -> dict[str, Decision]:
    """The decisions as they stand now, from a topic that exists."""
    with closing(Feed(cluster, topic)) as feed:
        while not feed.caught_up:
            feed.poll(0.02)
            if feed.problem:
                raise UnavailableError(feed.problem)
        return feed.decisions
