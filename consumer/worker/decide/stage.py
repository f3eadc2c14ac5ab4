"""The second stage: folds the journal of each shard that it owns, and publishes decisions."""

import logging
from collections.abc import Collection, Mapping

from consumer.core.decision import Decision
from consumer.kafka.port import Member, OutOfRangeError, Partition, Record, WorkerCluster
from consumer.recovery.store import SnapshotStore
from consumer.settings import Settings
from consumer.stored.charter import Charter
from consumer.topics import Layout
from consumer.worker.bootstrap import check_epoch, create_again
from consumer.worker.clock import Clock
from consumer.worker.decide.control import ControlWriter
from consumer.worker.decide.owned_shard import OwnedShard
from consumer.worker.decide.publisher import Publisher
from consumer.worker.timer import Timer
from consumer.worker.watchdog import Watchdog

log = logging.getLogger(__name__)

_CATCHING_UP_WAIT_S = 0.01


class Decide:
    def __init__(
        self, cluster: WorkerCluster, settings: Settings, charter: Charter, clock: Clock
    ) -> None:
        self.shards: dict[int, OwnedShard] = {}
        # Until its first shards have been read through, the worker writes nothing: they may be
        # in a format that it does not know.
        self.started = False
        self.watchdog = Watchdog()
        self._cluster, self._charter, self._clock = cluster, charter, clock
        self._settings, self._layout = settings, Layout(settings.name)
        self._snapshots_topic = cluster.topics([self._layout.snapshots]).get(self._layout.snapshots)
        self._snapshot_interval_s = settings.snapshot_interval_ms / 1000
        self._writer = cluster.writer()
        self.publisher = Publisher(self._writer, settings, charter.epoch, self.shards, clock)
        self._control = ControlWriter(cluster, self._writer, settings, charter.epoch)
        self._member: Member[Record] | None = None
        self._timer = Timer(clock)  # for the next upkeep
        self._timer.restart()

    def step(self, published: Mapping[str, Decision] | None) -> None:
        """`published` is what the decisions topic holds, once that has been read."""
        # First, since all that follows may fail for as long as a topic is gone.
        if self._timer.is_due:
            self._timer.restart()
            self._check_topics()
            if self.started and self._member:
                self._upkeep(self._member)
        member = self._member or self._join()
        if (assigned := member.rebalanced()) is not None:
            self._take(member, {partition.partition for partition in assigned})
        self._restore(member)
        self._go_live()
        self._read(member)
        if published is not None:
            self._conclude(published)
        self.publisher.publish()
        self._save()

    def close(self) -> None:
        if self._member:
            self._member.close()
        for owned in self.shards.values():
            owned.close()
        self._writer.close()

    def _join(self) -> Member[Record]:
        self._member = self._cluster.record_member(self._layout.decide_group, self._layout.journal)
        return self._member

    def _take(self, member: Member[Record], numbers: set[int]) -> None:
        log.info("deciding for shards: %s", ", ".join(map(str, sorted(numbers))) or "none")
        for number in self.shards.keys() - numbers:
            self._release(number)
        for number in sorted(numbers):
            owned = self.shards.get(number) or self._admit(number)
            # State depends only on the journal, so it holds even if another worker had the shard.
            if owned.shard:
                member.seek(owned.journal, owned.offset)

    def _admit(self, number: int) -> OwnedShard:
        store = SnapshotStore(self._cluster, self._layout, self._charter.epoch, number)
        self.shards[number] = OwnedShard(store, self._clock)
        return self.shards[number]

    def _release(self, number: int) -> None:
        self.shards.pop(number).close()
        self.publisher.release(number)

    def _restore(self, member: Member[Record]) -> None:
        for owned in self.shards.values():
            if owned.can_restore and owned.restore_some():
                member.seek(owned.journal, owned.offset)

    def _go_live(self) -> None:
        waiting = {number: each for number, each in self.shards.items() if not each.live}
        # A shard that cannot be restored holds up no other, unless none can be.
        readable = [owned for owned in waiting.values() if not owned.failures]
        if all(owned.caught_up for owned in readable) and (readable or not waiting):
            self.started = True
        for number, owned in waiting.items():
            if not (self.started and owned.caught_up):
                continue
            # Its first decisions must already follow this worker's settings.
            self._control.configure(owned)
            if not owned.caught_up:
                continue
            owned.go_live()
            self.publisher.take_over(number, owned)
            if all(each.live for each in self.shards.values()):
                log.info("all shards are restored")

    def _read(self, member: Member[Record]) -> None:
        try:
            fetched = member.poll(self._wait_s())
        except OutOfRangeError as error:
            self._restore_again(member, error.partitions)
            return
        if fetched:
            self._timer.bring_forward()
        for partition, records in fetched.items():
            owned = self.shards[partition.partition]
            events = owned.apply(records)
            self.publisher.limiter.note_events(events, self._clock.elapsed_s())
            if owned.live and owned.shard:
                self.publisher.mark(owned, owned.shard.take_changed())

    def _conclude(self, published: Mapping[str, Decision]) -> None:
        for owned in self.shards.values():
            if owned.live and owned.caught_up and owned.shard and owned.shard.ending:
                self._control.conclude(owned, published)

    def _wait_s(self) -> float:
        """How long the journal may be waited for before something else is due."""
        if any(each.can_restore or each.saving for each in self.shards.values()):
            return 0.0
        if not all(each.live for each in self.shards.values()):
            return _CATCHING_UP_WAIT_S
        now_s = self._clock.elapsed_s()
        return max(0.0, min(self.publisher.limiter.wait_s(now_s), self._timer.due_s - now_s))

    def _restore_again(self, member: Member[Record], partitions: Collection[Partition]) -> None:
        """Another owner has trimmed the journal, so its snapshot is the way on."""
        self._check_topics()
        for partition in partitions:
            owned = self.shards[partition.partition]
            owned.store.check_end(owned.offset)
            member.drop(partition)
            self._release(partition.partition)
            self._admit(partition.partition)

    def _save(self) -> None:
        """One shard at a time, to bound the memory that snapshots take."""
        shards = self.shards.values()
        chosen = [owned for owned in shards if owned.saving] or [
            owned for owned in shards if owned.wants_snapshot(self._snapshot_interval_s)
        ]
        if chosen:
            min(chosen, key=lambda owned: owned.saved_s).save_some(self._writer)

    def _upkeep(self, member: Member[Record]) -> None:
        """All that asks the brokers something, or looks at every experiment."""
        self.publisher.audit()
        reading = {each.journal: each for each in self.shards.values() if each.shard}
        unread = {at: each.offset for at, each in reading.items() if each.offset < each.end}
        unread |= {each.journal: 0 for each in self.shards.values() if each.failures}
        for partition, end in self._cluster.offsets(reading, "end").items():
            reading[partition].refresh(end)
        live = [each for each in reading.values() if each.live]
        self._control.maintain(member, live, self._clock.elapsed_s())
        if self.watchdog.should_reconnect(unread, self._clock.elapsed_s()):
            self._member = None
            member.close()

    def _check_topics(self) -> None:
        layout = self._layout
        topics = self._cluster.topics([layout.journal, layout.snapshots])
        check_epoch(topics, layout, self._charter)
        if layout.snapshots not in topics:
            create_again(self._cluster, self._settings, layout.snapshots)
        found = topics.get(layout.snapshots)
        if found is None or found != self._snapshots_topic:
            # The journal has been trimmed, so memory holds the only copy of these shards.
            self._snapshots_topic = found
            for owned in self.shards.values():
                owned.note_snapshots_lost()
