"""A producer whose every send gives a receipt. `flush` only logs a failure, so none is offered.

After a failed send the library's producer may refuse all later ones, so it is replaced.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kafka import KafkaProducer, errors

from consumer.kafka.errors import translated
from consumer.kafka.internals.event_loop import EventLoop
from consumer.kafka.port import Headers, Partition, RefusedError, UnavailableError

log = logging.getLogger(__name__)

_CLOSE_TIMEOUT_S = 1.0
_TURN_S = 0.1


class _Producer:
    """The caller takes the steps of the library's sender, as turns.py explains."""

    def __init__(self, client: KafkaProducer) -> None:
        self.failed = False
        self._client = client
        self._timeout_s = client.config["delivery_timeout_ms"] / 1000 + 1
        self._loop: EventLoop = client._sender._client._net
        self._step = client._sender.run_once
        self._make_sender_stand_by()

    def send(self, at: Partition, value: bytes | None, key: bytes | None, headers: Headers) -> Any:
        if self._client._metadata.partitions_for_topic(at.topic) is None:
            self._loop.hand_over()  # the library is about to wait for its own thread
        return self._client.send(at.topic, value, key, list(headers), at.partition)

    def push(self) -> None:
        with self._stepping(0):
            self._loop.catch_up()  # a partition's next batch waits for the last one's answer
            self._step()
            self._loop.catch_up()
            is_unfinished = self._client._accumulator.has_undrained() or self._loop.is_writing
        if not self.failed and is_unfinished:
            self._loop.hand_over()

    def wait(self, future: Any) -> None:
        # One timeout stands for all: the library does not always fail the sends that it holds.
        deadline_s = time.monotonic() + self._timeout_s
        while not (future.is_done or self.failed or time.monotonic() > deadline_s):
            with self._stepping(_TURN_S):
                if not future.is_done:
                    self._step()

    def fail(self) -> None:
        self.failed = True
        self.close(0)

    def close(self, timeout_s: float) -> None:
        self._loop.hand_over()
        try:
            self._client.close(timeout_s)
        except errors.KafkaError:
            # With sends unanswered, the library leaves its thread retrying them, and closes again,
            # with a traceback, when the process exits.
            self._client._sender.force_close()
            self._client._closed = True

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


@contextmanager
def _writing_to(topic: str) -> Iterator[None]:
    """Kafka's refusals of a record do not name its topic."""
    try:
        with translated():
            yield
    except RefusedError as error:
        raise RefusedError(f"cannot write to {topic}: {error}") from error


class KafkaReceipt:
    def __init__(self, future: Any, producer: _Producer, topic: str) -> None:
        self._future, self._producer, self._topic = future, producer, topic

    def done(self) -> bool:
        return bool(self._future.is_done or self._producer.failed)

    def offset(self) -> int:
        self._producer.wait(self._future)
        with _writing_to(self._topic):
            try:
                return int(self._future.get(0).offset)
            except errors.KafkaError:
                self._producer.fail()
                raise


class KafkaWriter:
    def __init__(self, connect: Callable[[], KafkaProducer]) -> None:
        self._connect = connect
        self._producer = _Producer(connect())

    def send(
        self,
        partition: Partition,
        value: bytes | None,
        key: bytes | None = None,
        headers: Headers = (),
    ) -> KafkaReceipt:
        with _writing_to(partition.topic):
            if self._producer.failed:
                self._producer = _Producer(self._connect())
            try:
                future = self._producer.send(partition, value, key, headers)
            except (AssertionError, ValueError) as error:  # its metadata lacks the partition
                raise UnavailableError(f"cannot write to {partition} yet ({error})") from error
        return KafkaReceipt(future, self._producer, partition.topic)

    def push(self) -> None:
        if not self._producer.failed:
            self._producer.push()

    def close(self) -> None:
        self._producer.close(_CLOSE_TIMEOUT_S)
