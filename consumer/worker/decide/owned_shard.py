"""One shard in this worker's hands: restored, then caught up, then live.

It is *restored* once its snapshot is loaded, and *caught up* once it has folded the journal as far
as that reached then, and past all that this owner has written. Only a *live* shard is published, so
that clients never see counts go back.
"""

import logging
from collections.abc import Generator, Sequence

from consumer.core.expiry import Expiry
from consumer.core.records import Block, End
from consumer.core.retirement import Retirement
from consumer.core.shard import Forgotten, Shard
from consumer.errors import StateError
from consumer.kafka.port import Record, UnavailableError, Writer
from consumer.monitor.view import ShardView
from consumer.recovery.store import Restored, SnapshotStore
from consumer.stored import blocks, snapshot
from consumer.worker.clock import Clock

log = logging.getLogger(__name__)

_LONGEST_RETRY_S = 15.0
_SAVE_AGAIN_S = 1.0
_MAX_LOGGED = 20


class OwnedShard:
    def __init__(self, store: SnapshotStore, clock: Clock) -> None:
        self.store, self.journal = store, store.journal
        self.shard: Shard | None = None
        self.offset = 0  # the next in the journal
        self.end = 0  # of the journal, when last asked
        self.live = False
        self.idle: set[str] = set()
        self.retirement, self.expiry = Retirement(), Expiry()
        self.ended_at: dict[str, int] = {}  # the offset of each `End` that awaits its conclusion
        self.written = -1  # the offset of the last record that this owner wrote
        self.failures = 0  # of restoring, in a row
        self.view = ShardView(restore_remaining=1)
        self._clock = clock
        self._live_at = 0
        self._retry_s = 0.0
        self._restoring: Generator[int, None, Restored] | None = None
        self._saving: Generator[int] | None = None
        self.saved_s = clock.elapsed_s()
        self._unsaved_bytes = self._bytes_being_saved = 0
        self._snapshots = 0
        self._is_only_copy = False

    @property
    def saving(self) -> bool:
        return self._saving is not None

    @property
    def caught_up(self) -> bool:
        return self.shard is not None and self.offset >= max(self._live_at, self.written + 1)

    @property
    def can_restore(self) -> bool:
        return self.shard is None and self._clock.elapsed_s() >= self._retry_s

    @property
    def held(self) -> int:
        return len(self.shard.join) if self.shard else 0

    def go_live(self) -> None:
        self.live = True
        self._show()

    def refresh(self, end: int) -> None:
        """Note where the journal now ends, and which experiments have gone idle."""
        assert self.shard is not None
        self.end, self.idle = end, self.shard.idle()
        self._show()

    def restore_some(self) -> bool:
        """Returns whether the snapshot is in, so that the journal can be read from `offset`."""
        task, self._restoring = self._restoring or self.store.restore(), None
        try:
            self.view = ShardView(restore_remaining=next(task) + 1)
        except StopIteration as done:
            self.shard, replay = done.value
            self.offset, self._live_at, self.end = replay.start, replay.stop, replay.stop
            self.failures = 0
            self._show()
            return True
        except UnavailableError as error:
            # Each try may block for seconds, which the other shards' decisions wait for.
            self._retry_s = self._clock.elapsed_s() + min(2**self.failures / 4, _LONGEST_RETRY_S)
            self.failures = min(self.failures + 1, 10)
            if self.failures == 1:
                log.warning("%s cannot be restored yet: %s", self.journal, error)
            return False
        self._restoring = task
        return False

    def apply(self, records: Sequence[Record]) -> int:
        """Returns how many events they held."""
        assert self.shard is not None
        events = 0
        for record in records:
            try:
                decoded = blocks.decode(record.value)
            except StateError as error:
                raise StateError(f"{self.journal} offset {record.offset}: {error}") from None
            was_ending = isinstance(decoded, End) and decoded.experiment in self.shard.ending
            self.shard.apply(decoded)
            if isinstance(decoded, End) and not was_ending:
                self.ended_at[decoded.experiment] = record.offset
            self.offset = record.offset + 1
            self._unsaved_bytes += len(record.value or b"")
            events += len(decoded.events.rows) if isinstance(decoded, Block) else 0
        self.ended_at = {n: at for n, at in self.ended_at.items() if n in self.shard.ending}
        self._log_forgotten(self.shard.take_forgotten())
        self._show()
        return events

    def note_snapshots_lost(self) -> None:
        """Take another at once. One that is under way may have gone with them."""
        if self._saving:
            self._saving.close()
        self._saving, self._is_only_copy = None, self.shard is not None

    def wants_snapshot(self, interval_s: float) -> bool:
        """Snapshots then cost a bounded multiple of the journal, and a restore of the state."""
        since_s = self._clock.elapsed_s() - self.saved_s
        if self._is_only_copy:
            return self.live and since_s >= _SAVE_AGAIN_S
        return (
            self.live
            and self.shard is not None
            and since_s >= interval_s
            and 2 * self._unsaved_bytes > snapshot.size_of(self.shard)
        )

    def save_some(self, writer: Writer) -> None:
        assert self.shard is not None
        if self._saving is None:
            self._saving = self.store.save(writer, self.shard, self.offset, self._clock.nonce())
            self._bytes_being_saved = self._unsaved_bytes
        try:
            next(self._saving)
            return
        except StopIteration:
            self._unsaved_bytes -= self._bytes_being_saved
            self._snapshots += 1
            self._is_only_copy = False
        except UnavailableError as error:
            log.warning("the snapshot of %s will be tried again: %s", self.journal, error)
        self._saving, self.saved_s = None, self._clock.elapsed_s()
        self._show()

    def _log_forgotten(self, forgotten: list[Forgotten]) -> None:
        if forgotten:
            log.warning(
                "%s is full, so it forgot %d dormant experiments; the first, with impressions: %s",
                self.journal,
                len(forgotten),
                ", ".join(f"{name!r} {count:,}" for name, count in forgotten[:_MAX_LOGGED]),
            )

    def _show(self) -> None:
        if shard := self.shard:
            self.view = ShardView(
                restore_remaining=None if self.live else max(0, self._live_at - self.offset),
                lag=max(0, self.end - self.offset),
                stream_time_ms=shard.stream_time().safe_ms,
                pending=shard.join.pending,
                shared_read=shard.join.counts["shared_read"],
                shared_matched=shard.join.counts["shared_matched"],
                evicted=shard.join.evicted,
                dropped=shard.dropped,
                experiments=len(shard.roster.experiments),
                forgotten=shard.forgotten,
                snapshots=self._snapshots,
                trim_denied=self.store.trim_denied,
            )

    def close(self) -> None:
        for task in self._restoring, self._saving:
            if task:
                task.close()
