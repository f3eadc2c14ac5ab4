"""A producer whose caller takes the steps of the library's sender thread.

That thread only stands by, as event_loop.py explains.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafka import TopicPartition, errors
from kafka.producer.future import FutureRecordMetadata
from kafka.producer.producer_batch import ProducerBatch
from kafka.record.memory_records import MemoryRecordsBuilder

from consumer.kafka.internals.event_loop import EventLoop
from consumer.kafka.port import Headers, Partition, Records
from consumer.kafka.records.encoding import encode
from consumer.kafka.writer import ClosingProducer, KafkaReceipt, KafkaWriter, Producer

log = logging.getLogger(__name__)

_TURN_S = 0.1


class _BatchFuture(FutureRecordMetadata):  # type: ignore[misc]
    def rebind(self, *_: Any) -> None:
        """The library is splitting a batch that was refused. One future cannot follow the parts."""
        if not self.is_done:
            self.failure(errors.MessageSizeTooLargeError())


class SteppedProducer(Producer):
    def __init__(self, client: ClosingProducer) -> None:
        super().__init__(client)
        self._loop: EventLoop = client._sender._client._net
        self._step = client._sender.run_once
        self._make_sender_stand_by()

    def send(self, at: Partition, value: bytes | None, key: bytes | None, headers: Headers) -> Any:
        if self._client._metadata.partitions_for_topic(at.topic) is None:
            self._loop.hand_over()  # the library is about to wait for its own thread
        return super().send(at, value, key, headers)

    def send_batch(self, at: Partition, records: Records) -> Any:
        """Queues a batch as the library's `send` would have built it. The future is its first's."""
        if self._client._metadata.partitions_for_topic(at.topic) is None:
            self._loop.hand_over()
            self._client.partitions_for(at.topic)
        config, count, now_ms = self._client.config, len(records.keys), int(time.time() * 1000)
        builder = MemoryRecordsBuilder(2, config["compression_attrs"], config["batch_size"])
        inner = builder._builder
        inner._buffer += encode(records)
        inner._first_timestamp = inner._max_timestamp = now_ms
        inner._num_records, inner._last_offset, builder._next_offset = count, count - 1, count

        partition, queues = TopicPartition(*at), self._client._accumulator
        batch = ProducerBatch(partition, builder)
        future = _BatchFuture(batch.produce_future, 0, now_ms, None, -1, -1, -1)
        batch._record_futures = [future] * count
        with queues._tp_lock(partition):
            queues._batches[partition].append(batch)
            queues._incomplete.add(batch)
        self._client._sender.wakeup()
        return future

    def push(self) -> None:
        with self._stepping(0):
            self._loop.catch_up()  # a partition's next batch waits for the last one's answer
            self._step()
            self._loop.catch_up()
            is_unfinished = self._client._accumulator.has_undrained() or self._loop.is_writing
        if not self.failed and is_unfinished:
            self._loop.hand_over()

    def wait(self, future: Any) -> None:
        deadline_s = time.monotonic() + self._timeout_s
        while not (future.is_done or self.failed or time.monotonic() > deadline_s):
            with self._stepping(_TURN_S):
                if not future.is_done:
                    self._step()

    def close(self, timeout_s: float) -> None:
        self._loop.hand_over()
        super().close(timeout_s)

    @contextmanager
    def _stepping(self, longest_wait_s: float) -> Iterator[None]:
        try:
            with self._loop.borrowed(longest_wait_s):
                yield
        except Exception as error:  # the library's thread would survive it, so the stage must too
            log.warning("replacing a Kafka producer, which failed with %s", type(error).__name__)
            self.fail()

    def _make_sender_stand_by(self) -> None:
        standing_by = threading.Event()

        def stand_by() -> None:
            standing_by.set()
            self._loop.stand_by(self._step)

        self._client._sender.run_once = stand_by
        self._loop.wakeup()
        standing_by.wait()


class SteppedWriter(KafkaWriter[SteppedProducer]):
    def send_batch(self, partition: Partition, records: Records) -> KafkaReceipt:
        return self._sending(partition, lambda by: by.send_batch(partition, records))
