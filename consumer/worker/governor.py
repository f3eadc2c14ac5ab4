"""Keeps each live shard on this worker's rules, and within its share of the memory."""

from collections.abc import Collection
from contextlib import suppress

from consumer.core.commands import Configure, Control, Limit
from consumer.kafka.log import Cluster, Commit, Member, Partition, Record, UnavailableError, Writer
from consumer.layout import Layout
from consumer.settings import Settings
from consumer.wire import journal
from consumer.worker.budget import fair_share, needs_new_limit
from consumer.worker.custody import Custody


class Governor:
    """It changes a shard only by writing to the journal, so that a replay does the same."""

    def __init__(self, cluster: Cluster, writer: Writer, settings: Settings) -> None:
        self._cluster, self._writer = cluster, writer
        self._rules, self._shards = settings.rules, settings.shards
        self._group = Layout(settings.name).decide_group
        self._committed: dict[Partition, Commit] = {}

    def configure(self, custody: Custody) -> int | None:
        """If the shard is on other rules, the journal offset from which it will be on ours."""
        if custody.shard is None or custody.shard.rules == self._rules:
            return None
        return self._append(custody, Configure(self._rules))

    def govern(self, member: Member[Record], live: Collection[Custody]) -> None:
        # The offsets are only for tools that show lag. The metadata tells other workers the size.
        commits = {each.journal: Commit(each.offset, str(each.held)) for each in live}
        if commits and commits != self._committed:
            with suppress(UnavailableError):
                member.commit(commits)
                self._committed = commits
        for custody in live:
            self.configure(custody)
        if crowded := [custody for custody in live if self._is_crowded(custody)]:
            everyone = self._cluster.commits(self._group) | commits
            sizes = {at: int(c.metadata) for at, c in everyone.items() if c.metadata.isdecimal()}
            for custody in crowded:
                self._limit(custody, [size for at, size in sizes.items() if at != custody.journal])

    def _is_crowded(self, custody: Custody) -> bool:
        assert custody.shard is not None
        even_share = self._rules.max_pending // self._shards
        return custody.held > min(even_share, custody.shard.capacity // 2)

    def _limit(self, custody: Custody, others: list[int]) -> None:
        assert custody.shard is not None
        share = fair_share(self._rules.max_pending, others)
        if needs_new_limit(custody.held, custody.shard.capacity, share):
            self._append(custody, Limit(share))

    def _append(self, custody: Custody, command: Control) -> int:
        return self._writer.send(custody.journal, journal.encode(command)).offset()
