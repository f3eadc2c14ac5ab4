"""What a Kafka cluster holds, in memory, and the things that producers and operators do to it."""

import random
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from consumer.kafka.port import Commit, Partition, UnavailableError

DEFAULT_CONFIGS = {"cleanup.policy": "delete", "retention.ms": "604800000", "retention.bytes": "-1"}


class Record(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None
    headers: tuple
    time_ms: int


@dataclass
class Log:
    """One partition. `history` also keeps what readers can no longer see, for the checks."""

    history: list[Record] = field(default_factory=list)
    hidden: set[int] = field(default_factory=set)  # markers, aborted and compacted records
    compacted: set[int] = field(default_factory=set)
    damaged: set[int] = field(default_factory=set)  # each stands for a batch that is unreadable
    start: int = 0
    transaction: int | None = None  # the first offset of an open one

    @property
    def end(self):
        return len(self.history)

    @property
    def stable(self):
        return self.end if self.transaction is None else self.transaction

    def append(self, value, key=None, headers=(), time_ms=0):
        self.history.append(Record(self.end, key, value, tuple(headers), time_ms))
        return self.end - 1

    def read(self, start, stop):
        return [record for record in self.history[start:stop] if record.offset not in self.hidden]

    def trim(self, offset):
        self.start = max(self.start, offset)

    def begin(self):
        self.transaction = self.stable

    def finish(self, commit=True):
        if not commit:
            self.hidden.update(range(self.transaction, self.end))
        self.hidden.add(self.append(None))
        self.transaction = None

    def compact(self):
        last = {record.key: record.offset for record in self.history}
        self.remove(r.offset for r in self.history if r.offset != last[r.key])

    def remove(self, offsets):
        """As compaction does."""
        self.compacted.update(set(offsets) - self.hidden)
        self.hidden |= self.compacted


@dataclass
class StoredTopic:
    id: str
    configs: dict[str, str]
    logs: list[Log]


@dataclass
class Group:
    members: list = field(default_factory=list)
    generation: int = 0
    owners: dict = field(default_factory=dict)  # by partition
    commits: dict[Partition, Commit] = field(default_factory=dict)


class MemoryKafka:
    def __init__(self, rng=None):
        self.topics = {}
        self.groups = defaultdict(Group)
        self.rng = rng or random.Random(0)
        self.assign = lambda partition, members: self.rng.choice(members)
        self.may_trim = True
        self.writes = 0  # by clients, to topics or groups
        self._created = 0

    def log(self, partition):
        topic = self.topics.get(partition.topic)
        if topic is None or partition.partition >= len(topic.logs):
            raise UnavailableError(f"there is no {partition}")
        return topic.logs[partition.partition]

    def partitions(self, *names):
        present = (name for name in names if name in self.topics)
        return [Partition(name, n) for name in present for n in range(len(self.topics[name].logs))]

    def create(self, name, partitions, configs=()):
        self._created += 1
        self.topics[name] = StoredTopic(f"id{self._created}", DEFAULT_CONFIGS | dict(configs), [])
        self.add_partitions(name, partitions)

    def add_partitions(self, name, count):
        self.topics[name].logs += [Log() for _ in range(count)]
        for group in self.groups.values():
            if any(name in member.topics for member in group.members):
                self.rebalance(group)

    def delete(self, name):
        del self.topics[name]
        for group in self.groups.values():
            group.commits = {at: each for at, each in group.commits.items() if at.topic != name}

    def rebalance(self, group):
        """Harsher than Kafka: it waits for nobody, so each member is a zombie until it asks."""
        group.generation += 1
        names = sorted({name for member in group.members for name in member.topics})
        group.owners = {
            at: self.assign(at, [member for member in group.members if at.topic in member.topics])
            for at in self.partitions(*names)
        }

    def expel(self, member):
        if member in member.group.members:
            member.group.members.remove(member)
            self.rebalance(member.group)
