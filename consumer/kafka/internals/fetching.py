"""Fetching through kafka-python's private parts; test_seam.py fails if they move.

Groups, positions, pausing and leader changes stay with the library.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kafka import KafkaConsumer
from kafka.consumer.fetcher import Fetcher
from kafka.errors import KafkaTimeoutError
from kafka.future import Future
from kafka.protocol import parser

from consumer.kafka.port import Partition

_ALL = 1 << 30
_RETRY_S = 0.1  # with no fetch in flight, as when a leader is unknown


def fetch(consumer: KafkaConsumer, timeout_s: float) -> dict[Any, list[Any]]:
    """`poll`, less the group's upkeep and the search for positions.

    `poll` would start to join a group under its short timeout, and a join that completes between
    two calls is thrown away.
    """
    fetcher, loop = consumer._fetcher, consumer._net
    with loop.borrowed():
        fetcher.maybe_validate_positions()
        fetcher.validate_offsets_if_needed()
        records, _ = fetcher.fetched_records(_ALL)
        if not records:
            waiting = loop.call_soon_with_future(_await_answer, fetcher, timeout_s)
            loop.poll(future=waiting)
            if waiting.failed():
                raise waiting.exception
            loop.catch_up()
            records, _ = fetcher.fetched_records(_ALL)
        states = map(consumer._subscription.assignment.get, records)
        is_behind = any(state.position.offset < (state.highwater or 0) for state in states)
    # Only a backlog is fetched ahead: any other answer would be stale by the time it was read.
    if is_behind:
        loop.call_soon_with_future(fetcher._send_fetches_async)
        loop.hand_over()
    return dict(records)


async def _await_answer(fetcher: Any, timeout_s: float) -> None:
    await fetcher._send_fetches_async()
    if fetcher._completed_fetches:
        return
    answered = Future()
    for request in fetcher._fetch_futures:
        request.add_both(lambda _: answered.is_done or answered.success(None))
    wait_s = timeout_s if fetcher._fetch_futures else min(timeout_s, _RETRY_S)
    with suppress(KafkaTimeoutError):
        await fetcher._manager.wait_for(answered, 1000 * wait_s)


def keep_membership(consumer: KafkaConsumer, timeout_s: float) -> bool:
    """Join the group again if it asks. False if that did not finish in time."""
    coordinator = consumer._coordinator
    if coordinator.need_rejoin() or coordinator.coordinator_unknown():
        return bool(coordinator.poll(timeout_ms=1000 * timeout_s))
    coordinator.poll_heartbeat()  # all that `poll` would do, but for a trip to the other thread
    return True


def position(consumer: KafkaConsumer, partition: Partition) -> int:
    """`position`, without its requests."""
    return int(consumer._subscription.assignment[partition].position.offset)


def fetch_partitions_together(consumer: KafkaConsumer) -> None:
    """Send no fetch while an answer is unread.

    It would leave out the partitions of that answer, and they would wait behind it for as long
    as the others stayed empty.
    """
    fetcher = consumer._fetcher
    create = fetcher._create_fetch_requests
    fetcher._create_fetch_requests = lambda: {} if fetcher._completed_fetches else create()


def yield_chunks(consumer: KafkaConsumer) -> None:
    """Make a partition's fetch come out as one iterator of chunks, in place of its records."""
    # Imported here, so that a client that only reads decisions does not load Numba.
    from consumer.kafka.records.batches import Batches
    from consumer.kafka.records.framing import Framer

    framer = Framer()

    class RawRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
        def _maybe_skip_record(self, _record: object) -> bool:
            return False

        def _unpack_records(self, _partition: object, records: Any, *_: object) -> Iterator[Any]:
            try:
                if records.has_next() and len(batches := Batches(records._buffer)):
                    aborted = [(t.first_offset, t.producer_id) for t in self.aborted_transactions]
                    end_offset = int(batches.last_offsets[-1]) + 1
                    self.next_fetch_offset = max(self.fetch_offset, end_offset)
                    if batches.current[-1]:
                        self.leader_epoch = int(batches.headers["leader_epoch"][-1])
                    yield framer.chunks(batches, self.fetch_offset, aborted)
            finally:
                self.drain()  # or the next poll would spin for ever

    consumer._fetcher.PartitionRecords = RawRecords


def copy_responses_once() -> None:
    """For the whole process."""
    parser.KafkaBytes = _Frame


class _Frame:
    """A response as it arrives. The library's own copies each byte four times, and this once."""

    def __init__(self, size: int) -> None:
        self._size, self._at = size, 0
        self._parts: list[bytes] = []

    def __len__(self) -> int:
        return self._size

    def tell(self) -> int:
        return self._at

    def write(self, data: bytes) -> None:
        if not self._at:  # the frame that holds a response's length is used again
            self._parts = []
        self._parts.append(data)
        self._at += len(data)

    def seek(self, at: int) -> None:
        self._parts, self._at = [b"".join(self._parts)], at

    def read(self, size: int | None = None) -> bytes | memoryview:
        start, self._at = self._at, self._size if size is None else self._at + size
        return (
            memoryview(self._parts[0])[start:] if size is None else self._parts[0][start : self._at]
        )
