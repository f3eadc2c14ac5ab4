"""Keeps the last record of each experiment on the decisions topic current.

That takes more than publishing every change: a worker that has lost a shard may write a stale
decision afterwards, and compaction would keep that one.
"""

import logging
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from consumer.core.decision import Decision
from consumer.kafka.port import Partition, Receipt, UnavailableError, Writer
from consumer.settings import Settings
from consumer.stored.decisions import encode, tombstone_headers
from consumer.topics import Layout, shard_of
from consumer.worker.clock import Clock
from consumer.worker.decide.limiter import Limiter
from consumer.worker.decide.owned_shard import OwnedShard

log = logging.getLogger(__name__)

_MAX_IN_FLIGHT = 2_000
_REFRESHED_AT_ONCE = 100


class SeenRecord(NamedTuple):
    """A record on the decisions topic, whoever wrote it."""

    epoch: str
    version: int
    deleted: bool
    offset: int


@dataclass(slots=True)
class _Sent:
    number: int
    version: int
    decision: Decision | None
    last_seen_ms: int
    offset: int | None = None  # once acknowledged


class Publisher:
    def __init__(
        self,
        writer: Writer,
        settings: Settings,
        epoch: str,
        shards: Mapping[int, OwnedShard],
        clock: Clock,
    ) -> None:
        self.published = 0
        self.limiter = Limiter(settings.decision_interval_ms / 1000)
        self._writer, self._epoch, self._owned, self._clock = writer, epoch, shards, clock
        self._topic, self._shards = Layout(settings.name).decisions, settings.shards
        self._format = settings.decision_format
        self._sent: dict[str, _Sent] = {}
        self._in_flight: deque[tuple[str, _Sent, Receipt]] = deque()
        # Experiments of shards just taken over, the most recently active last.
        self._to_refresh: list[tuple[int, str]] = []
        self._refreshing: set[str] = set()
        self._unchecked: dict[str, SeenRecord] = {}
        self._on_topic: dict[str, SeenRecord] = {}

    def note_seen(self, name: str, epoch: str, version: int, deleted: bool, offset: int) -> None:
        """For the thread that follows the topic."""
        self._unchecked[name] = SeenRecord(epoch, version, deleted, offset)

    def owned(self) -> list[Decision]:
        """For any thread: the decisions that have metrics, declared and then recent ones first."""
        shards = dict(self._owned)
        sent = sorted(
            self._sent.copy().values(),
            key=lambda each: (bool(each.decision and each.decision.declared), each.last_seen_ms),
            reverse=True,
        )
        return [
            each.decision
            for each in sent
            if each.decision and not each.decision.ended and each.number in shards
            if each.decision.experiment not in shards[each.number].idle
        ]

    def take_over(self, number: int, owned: OwnedShard) -> None:
        """The shard has gone live: publish all that it has, and withdraw what it has not."""
        assert owned.shard is not None
        theirs = (name for name in self._on_topic if shard_of(name, self._shards) == number)
        names = {*owned.shard.names(), *theirs}
        self._to_refresh += [(owned.shard.last_seen_ms(name), name) for name in names]
        self._to_refresh.sort()

    def release(self, number: int) -> None:
        self._sent = {name: sent for name, sent in self._sent.items() if sent.number != number}

    def mark(self, owned: OwnedShard, names: set[str]) -> None:
        assert owned.shard is not None
        now_s = self._clock.elapsed_s()
        for name in sorted(self.limiter.unqueued(names)):
            lane = owned.shard.is_declared(name), name in owned.shard.ended
            self.limiter.queue(name, lane, now_s)

    def publish(self) -> None:
        while self._in_flight and (
            self._in_flight[0][2].done() or len(self._in_flight) > _MAX_IN_FLIGHT
        ):
            self._confirm(*self._in_flight.popleft())
        for name in self.limiter.due(self._clock.elapsed_s()):
            try:
                self._send(name)
            except UnavailableError:
                self._again(name)
                raise
        self._refresh_some()
        if self._in_flight:
            self._writer.push()

    def audit(self) -> None:
        """Publish again wherever the topic's last word is stale."""
        undecided = {}
        while self._unchecked:
            name, seen = self._unchecked.popitem()
            self._on_topic[name] = seen
            if seen.deleted:
                del self._on_topic[name]
            owned, sent = self._live(name), self._sent.get(name)
            if owned is None or name in self.limiter:
                continue
            version = seen.version if seen.epoch == self._epoch else -1
            if version >= owned.offset or (sent and sent.offset is None):
                undecided[name] = seen
            elif sent is None or sent.offset is None:
                if not seen.deleted:
                    self._again(name)
            elif seen.offset > sent.offset and version < sent.version:
                self._again(name)
        for name, seen in undecided.items():
            self._unchecked.setdefault(name, seen)

    def _refresh_some(self) -> None:
        """A few at a time, so that thousands of dormant experiments do not delay a live one."""
        self._refreshing = {name for name in self._refreshing if name in self.limiter}
        while self._to_refresh and len(self._refreshing) < _REFRESHED_AT_ONCE:
            _, name = self._to_refresh.pop()
            self._refreshing.add(name)
            self._again(name)

    def _live(self, name: str) -> OwnedShard | None:
        owned = self._owned.get(shard_of(name, self._shards))
        return owned if owned and owned.live else None

    def _again(self, name: str) -> None:
        if owned := self._live(name):
            self.mark(owned, {name})

    def _send(self, name: str) -> None:
        owned = self._live(name)
        # An ending is published once it has been concluded.
        if owned is None or owned.shard is None or name in owned.shard.ending:
            self.limiter.forget(name)
            return
        number, version = owned.journal.partition, owned.offset - 1
        decision = owned.shard.decide(name, self._epoch, version, self._clock.wall_ms())
        target, key = Partition(self._topic, number), name.encode()
        if decision:
            segments, goals = len(decision.segments or ()), 1 + len(decision.watched or ())
            self.limiter.charge(len(decision.arms), segments, goals)
            receipt = self._writer.send(target, encode(decision, self._format), key)
        else:
            self.limiter.forget(name)
            if name not in self._sent and name not in self._on_topic:
                return
            if (last := self._sent.get(name)) and last.decision and last.decision.ended:
                log.info("removed %r, which had ended on %r", name, last.decision.best_arm)
            receipt = self._writer.send(target, None, key, tombstone_headers(self._epoch, version))
        self._sent[name] = sent = _Sent(number, version, decision, owned.shard.last_seen_ms(name))
        self._in_flight.append((name, sent, receipt))
        self.published += 1

    def _confirm(self, name: str, sent: _Sent, receipt: Receipt) -> None:
        try:
            sent.offset = receipt.offset()
        except UnavailableError as error:
            log.debug("the decision of %r will be sent again: %s", name, error)
            self._again(name)
            return
        if sent.decision is None and self._sent.get(name) is sent:
            del self._sent[name]
