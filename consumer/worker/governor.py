"""What a shard's owner resolves: its rules, its share of the memory, retirements and endings."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from consumer.core.commands import Conclude, Configure, Control, Limit
from consumer.core.decision import Decision, final
from consumer.kafka.log import Cluster, Commit, Member, Partition, Record, UnavailableError, Writer
from consumer.layout import Layout
from consumer.settings import Settings
from consumer.wire import journal
from consumer.worker.budget import fair_share, needs_new_limit
from consumer.worker.custody import Custody


class Governor:
    """It changes a shard only by writing to the journal, so that a replay does the same."""

    def __init__(self, cluster: Cluster, writer: Writer, settings: Settings, epoch: str) -> None:
        self._cluster, self._writer, self._epoch = cluster, writer, epoch
        self._rules, self._shards = settings.rules, settings.shards
        self._group = Layout(settings.name).decide_group
        self._committed: dict[Partition, Commit] = {}

    def configure(self, custody: Custody) -> None:
        if custody.shard and custody.shard.rules != self._rules:
            self._append(custody, Configure(self._rules))

    def conclude(self, custody: Custody, published: Mapping[str, Decision]) -> None:
        """Write the final decision of each experiment that has been told to end."""
        shard, conclusions = custody.shard, []
        assert shard is not None
        for name, arm in shard.ending.items():
            decision = shard.decide(name, "", 0, 0)
            assert decision is not None
            # Format version 1 did not journal the leader, but clients may be serving it already.
            earlier = published.get(name)
            if arm is None and earlier and self._is_ending_of(custody, earlier):
                decision = final(decision, earlier.best_arm)
            conclusions.append(Conclude(shard.roster.experiments[name].serial, decision))
        self._append(custody, *conclusions)

    def govern(self, member: Member[Record], live: Collection[Custody]) -> None:
        # The offsets are only for tools that show lag. The metadata tells other workers the size.
        commits = {each.journal: Commit(each.offset, str(each.held)) for each in live}
        if commits and commits != self._committed:
            with suppress(UnavailableError):
                member.commit(commits)
                self._committed = commits
        for custody in live:
            self.configure(custody)
            self._retire_arms(custody)
        if crowded := [custody for custody in live if self._is_crowded(custody)]:
            everyone = self._cluster.commits(self._group) | commits
            sizes = {at: int(c.metadata) for at, c in everyone.items() if c.metadata.isdecimal()}
            for custody in crowded:
                self._limit(custody, [size for at, size in sizes.items() if at != custody.journal])

    def _is_ending_of(self, custody: Custody, decision: Decision) -> bool:
        """And not that of an earlier experiment with the same name."""
        ended_at = custody.ended_at.get(decision.experiment, custody.offset)
        return decision.ended and decision.epoch == self._epoch and decision.version >= ended_at

    def _retire_arms(self, custody: Custody) -> None:
        assert custody.shard is not None
        if (now_ms := custody.shard.sources.stream_time().impressions.safe_ms) is not None:
            self._append(custody, *custody.retirement.review(custody.shard, now_ms))

    def _is_crowded(self, custody: Custody) -> bool:
        assert custody.shard is not None
        even_share = self._rules.max_pending // self._shards
        return custody.held > min(even_share, custody.shard.capacity // 2)

    def _limit(self, custody: Custody, others: list[int]) -> None:
        assert custody.shard is not None
        share = fair_share(self._rules.max_pending, others)
        if needs_new_limit(custody.held, custody.shard.capacity, share):
            self._append(custody, Limit(share))

    def _append(self, custody: Custody, *commands: Control) -> None:
        receipts = [self._writer.send(custody.journal, journal.encode(each)) for each in commands]
        for receipt in receipts:
            custody.written = receipt.offset()
