"""What a shard's owner resolves: its rules, its share of the memory, retirements and endings."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from msgspec import structs

from consumer.core.decision import Decision, final
from consumer.core.records import Conclude, Configure, Control, Limit
from consumer.kafka.port import Cluster, Commit, Member, Partition, Record, UnavailableError, Writer
from consumer.settings import Settings
from consumer.stored import journal
from consumer.stored.decisions import fitted
from consumer.topics import Layout
from consumer.worker.decide.budget import fair_share, needs_new_limit
from consumer.worker.decide.owned_shard import OwnedShard


class ControlWriter:
    """It changes a shard only by writing to the journal, so that a replay does the same."""

    def __init__(self, cluster: Cluster, writer: Writer, settings: Settings, epoch: str) -> None:
        self._cluster, self._writer, self._epoch = cluster, writer, epoch
        self._rules, self._shards = settings.rules, settings.shards
        self._group = Layout(settings.name).decide_group
        self._committed: dict[Partition, Commit] = {}

    def configure(self, owned: OwnedShard) -> None:
        if owned.shard and owned.shard.rules != self._rules:
            self._append(owned, Configure(self._rules))

    def conclude(self, owned: OwnedShard, published: Mapping[str, Decision]) -> None:
        """Write the final decision of each experiment that has been told to end."""
        shard, conclusions = owned.shard, []
        assert shard is not None
        for name, arm in shard.ending.items():
            serial, decision = structs.astuple(shard.conclusion(name))
            # Format version 1 did not journal the leader, but clients may be serving it already.
            earlier = published.get(name)
            if arm is None and earlier and self._is_ending_of(owned, earlier):
                decision = final(decision, earlier.best_arm)
            conclusions.append(Conclude(serial, fitted(decision, "msgpack")))
        self._append(owned, *conclusions)

    def maintain(self, member: Member[Record], live: Collection[OwnedShard], now_s: float) -> None:
        # The offsets are only for tools that show lag. The metadata tells other workers the size.
        commits = {each.journal: Commit(each.offset, str(each.held)) for each in live}
        if commits and commits != self._committed:
            with suppress(UnavailableError):
                member.commit(commits)
                self._committed = commits
        for owned in live:
            self.configure(owned)
            self._retire_arms(owned)
            self._expire(owned, now_s)
        if crowded := [owned for owned in live if self._is_crowded(owned)]:
            everyone = self._cluster.commits(self._group) | commits
            sizes = {at: int(c.metadata) for at, c in everyone.items() if c.metadata.isdecimal()}
            for owned in crowded:
                self._limit(owned, [size for at, size in sizes.items() if at != owned.journal])

    def _is_ending_of(self, owned: OwnedShard, decision: Decision) -> bool:
        """And not that of an earlier experiment with the same name."""
        ended_at = owned.ended_at.get(decision.experiment, owned.offset)
        return decision.ended and decision.epoch == self._epoch and decision.version >= ended_at

    def _retire_arms(self, owned: OwnedShard) -> None:
        assert owned.shard is not None
        if (now_ms := owned.shard.stream_time().impressions.safe_ms) is not None:
            self._append(owned, *owned.retirement.review(owned.shard, now_ms))

    def _expire(self, owned: OwnedShard, now_s: float) -> None:
        assert owned.shard is not None
        if owned.caught_up:
            self._append(owned, *owned.expiry.review(owned.shard, now_s))

    def _is_crowded(self, owned: OwnedShard) -> bool:
        assert owned.shard is not None
        even_share = self._rules.max_pending // self._shards
        return owned.held > min(even_share, owned.shard.capacity // 2)

    def _limit(self, owned: OwnedShard, others: list[int]) -> None:
        assert owned.shard is not None
        share = fair_share(self._rules.max_pending, others)
        if needs_new_limit(owned.held, owned.shard.capacity, share):
            self._append(owned, Limit(share))

    def _append(self, owned: OwnedShard, *records: Control) -> None:
        receipts = [self._writer.send(owned.journal, journal.encode(each)) for each in records]
        for receipt in receipts:
            owned.written = receipt.offset()
