"""The second stage: folds the journal of each shard that it owns, and publishes decisions."""

import logging
from contextlib import suppress

from consumer.core.commands import Configure, Control, Limit
from consumer.kafka.log import (
    Cluster,
    Commit,
    Member,
    OutOfRangeError,
    Partition,
    Record,
    UnavailableError,
)
from consumer.layout import Layout
from consumer.settings import Settings
from consumer.wire import journal
from consumer.wire.charter import Charter
from consumer.worker.budget import fair_share, needs_new_limit
from consumer.worker.clock import Clock
from consumer.worker.custody import Custody
from consumer.worker.founding import check_epoch
from consumer.worker.publisher import Publisher
from consumer.worker.recovery import Archive
from consumer.worker.watchdog import Watchdog

log = logging.getLogger(__name__)

SURVEY_INTERVAL_S = 1.0


class Decide:
    def __init__(
        self, cluster: Cluster, settings: Settings, charter: Charter, clock: Clock
    ) -> None:
        self.custodies: dict[int, Custody] = {}
        # Until its first shards have been read through, the worker writes nothing: they may be
        # in a format that it does not know.
        self.started = False
        self.watchdog = Watchdog()
        self._cluster, self._settings, self._charter = cluster, settings, charter
        self._clock = clock
        self._layout = Layout(settings.name)
        self._writer = cluster.writer()
        self.publisher = Publisher(self._writer, settings, charter.epoch, self.custodies, clock)
        self._member: Member[Record] | None = None
        self._committed: dict[Partition, Commit] = {}
        self._next_survey_s = 0.0

    def step(self) -> None:
        if self._member is None:
            group = self._layout.decide_group
            self._member = self._cluster.record_member(group, self._layout.journal)
        member = self._member
        if (assigned := member.rebalanced()) is not None:
            self._take(member, {partition.partition for partition in assigned})
        for custody in self.custodies.values():
            if custody.shard is None and custody.restore_some():
                member.seek(custody.archive.journal, custody.offset)
        self._go_live()
        self._read(member)
        self.publisher.publish()
        self._save()
        if self.started and self._clock.elapsed_s() >= self._next_survey_s:
            self._next_survey_s = self._clock.elapsed_s() + SURVEY_INTERVAL_S
            self._survey(member)

    def close(self) -> None:
        if self._member:
            self._member.close()
        for custody in self.custodies.values():
            custody.close()
        self._writer.close()

    def _take(self, member: Member[Record], numbers: set[int]) -> None:
        log.info("deciding for shards: %s", ", ".join(map(str, sorted(numbers))) or "none")
        for number in self.custodies.keys() - numbers:
            self.custodies.pop(number).close()
            self.publisher.release(number)
        for number in sorted(numbers):
            custody = self.custodies.get(number) or self._restart(number)
            # State depends only on the journal, so it holds even if another worker had the shard.
            if custody.shard:
                member.seek(custody.archive.journal, custody.offset)
        self._committed = {}

    def _restart(self, number: int) -> Custody:
        if number in self.custodies:
            self.custodies[number].close()
            self.publisher.release(number)
        archive = Archive(self._cluster, self._layout, self._charter.epoch, number)
        self.custodies[number] = Custody(archive, self._clock)
        return self.custodies[number]

    def _go_live(self) -> None:
        waiting = {number: each for number, each in self.custodies.items() if not each.live}
        self.started = self.started or all(custody.caught_up for custody in waiting.values())
        for number, custody in waiting.items():
            if not (self.started and custody.caught_up and custody.shard):
                continue
            # Its first decisions must already follow this worker's settings.
            if custody.shard.rules != self._settings.rules:
                custody.live_after(self._append(custody, Configure(self._settings.rules)))
                continue
            custody.live = True
            custody.show()
            self.publisher.take_over(number, custody)
            if all(each.live for each in self.custodies.values()):
                log.info("all shards are restored")

    def _read(self, member: Member[Record]) -> None:
        now_s = self._clock.elapsed_s()
        wait_s = min(self.publisher.pacer.wait_s(now_s), self._next_survey_s - now_s)
        if any(each.shard is None or each.saving for each in self.custodies.values()):
            wait_s = 0.0
        elif not all(each.live for each in self.custodies.values()):
            wait_s = 0.01
        try:
            fetched = member.poll(max(0.0, wait_s))
        except OutOfRangeError as error:
            # Another owner has trimmed the journal, so its snapshot is the way on.
            check_epoch(self._cluster.topics([self._layout.journal]), self._layout, self._charter)
            for partition in error.partitions:
                custody = self.custodies[partition.partition]
                custody.archive.check_end(custody.offset)
                self._restart(partition.partition)
                member.drop(partition)
            return
        for partition, records in fetched.items():
            custody = self.custodies[partition.partition]
            custody.apply(records)
            if custody.live and custody.shard:
                self.publisher.mark(custody, custody.shard.take_changed())

    def _save(self) -> None:
        """One shard at a time, to bound the memory that snapshots take."""
        interval_s = self._settings.snapshot_interval_ms / 1000
        custodies = list(self.custodies.values())
        chosen = [custody for custody in custodies if custody.saving] or [
            custody for custody in custodies if custody.wants_snapshot(interval_s)
        ]
        if chosen:
            min(chosen, key=lambda custody: custody.saved_s).save_some(self._writer)

    def _survey(self, member: Member[Record]) -> None:
        self.publisher.audit()
        check_epoch(self._cluster.topics([self._layout.journal]), self._layout, self._charter)
        reading = {each.archive.journal: each for each in self.custodies.values() if each.shard}
        unread = {at: each.offset for at, each in reading.items() if each.offset < each.end}
        for partition, end in self._cluster.offsets(reading, "end").items():
            reading[partition].end = end
            reading[partition].show()
        self._govern(member)
        if self.watchdog.should_reconnect(unread, self._clock.elapsed_s()):
            self._member = None
            member.close()

    def _govern(self, member: Member[Record]) -> None:
        """Keep each live shard on this worker's rules, and within its share of the memory."""
        rules = self._settings.rules
        live = [(each, each.shard) for each in self.custodies.values() if each.live and each.shard]
        # The offsets are only for tools that show lag. The metadata tells other workers the size.
        commits = {
            custody.archive.journal: Commit(custody.offset, str(len(shard.join)))
            for custody, shard in live
        }
        if commits and commits != self._committed:
            with suppress(UnavailableError):
                member.commit(commits)
                self._committed = commits

        group: dict[Partition, Commit] | None = None
        for custody, shard in live:
            custody.idle = shard.idle()
            if shard.rules != rules:
                self._append(custody, Configure(rules))
            held = len(shard.join)
            if held > rules.max_pending // self._settings.shards or 2 * held > shard.capacity:
                group = group or self._cluster.commits(self._layout.decide_group) | commits
                others = [
                    int(commit.metadata)
                    for partition, commit in group.items()
                    if partition != custody.archive.journal and commit.metadata.isdecimal()
                ]
                share = fair_share(rules.max_pending, others)
                if needs_new_limit(held, shard.capacity, share):
                    self._append(custody, Limit(share))

    def _append(self, custody: Custody, command: Control) -> int:
        return self._writer.send(custody.archive.journal, journal.encode(command)).offset()
