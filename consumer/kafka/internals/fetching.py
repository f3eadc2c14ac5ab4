"""Fetching on the caller's thread, and without a Python object for each record.

Groups, positions, pausing and leader changes stay with the library.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kafka import KafkaConsumer
from kafka.consumer.fetcher import Fetcher
from kafka.errors import KafkaTimeoutError
from kafka.future import Future

from consumer.kafka.port import Partition
from consumer.kafka.reader import ALL_RECORDS, KafkaReader
from consumer.kafka.records.batches import Batches
from consumer.kafka.records.framing import Framer

_RETRY_S = 0.1  # with no fetch in flight, as when a leader is unknown


class TunedReader(KafkaReader):
    def position(self, partition: Partition) -> int:
        """Without the library's requests."""
        return int(self._consumer._subscription.assignment[partition].position.offset)

    def _fetch(self, timeout_s: float) -> dict[Any, list[Any]]:
        return fetch(self._consumer, timeout_s)


def fetch(consumer: KafkaConsumer, timeout_s: float) -> dict[Any, list[Any]]:
    """`poll`, less the group's upkeep and the search for positions.

    `poll` would start to join a group under its short timeout, and a join that completes between
    two calls is thrown away.
    """
    fetcher, loop = consumer._fetcher, consumer._net
    with loop.borrowed():
        fetcher.maybe_validate_positions()
        fetcher.validate_offsets_if_needed()
        records, _ = fetcher.fetched_records(ALL_RECORDS)
        if not records:
            waiting = loop.call_soon_with_future(_await_answer, fetcher, timeout_s)
            loop.poll(future=waiting)
            if waiting.failed():
                raise waiting.exception
            loop.catch_up()
            records, _ = fetcher.fetched_records(ALL_RECORDS)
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


def yield_chunks(consumer: KafkaConsumer) -> None:
    """Make a partition's fetch come out as one iterator of chunks, in place of its records."""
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
