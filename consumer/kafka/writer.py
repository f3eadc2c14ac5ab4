"""A producer whose every send gives a receipt. `flush` only logs a failure, so none is offered.

After a failed send the library's producer may refuse all later ones, so it is replaced.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

from kafka import KafkaProducer, errors

from consumer.kafka.errors import translated
from consumer.kafka.log import Headers, Partition, UnavailableError
from consumer.kafka.turns import EventLoop

_CLOSE_TIMEOUT_S = 1.0
_TURN_S = 0.1


class _Producer:
    def __init__(self, client: KafkaProducer) -> None:
        self.client = client
        self.failed = False
        self._timeout_s = client.config["delivery_timeout_ms"] / 1000 + 1
        self._loop: EventLoop = client._sender._client._net
        self._step = client._sender.run_once
        self._make_sender_stand_by()

    def push(self) -> None:
        with self._loop.borrowed(0):
            self._loop.catch_up()  # a partition's next batch waits for the last one's answer
            self._step()
            self._loop.catch_up()
            is_unfinished = self._loop.is_writing or self.client._accumulator.has_undrained()
        if is_unfinished:
            self._loop.hand_over()

    def wait(self, future: Any) -> None:
        # One timeout stands for all: the library does not always fail the sends that it holds.
        deadline_s = time.monotonic() + self._timeout_s
        while not (future.is_done or self.failed or time.monotonic() > deadline_s):
            with self._loop.borrowed(_TURN_S):
                if not future.is_done:
                    self._step()

    def close(self, timeout_s: float) -> None:
        self._loop.hand_over()
        try:
            self.client.close(timeout_s)
        except errors.KafkaError:
            # With sends unanswered, the library leaves its thread retrying them, and closes again,
            # with a traceback, when the process exits.
            self.client._sender.force_close()
            self.client._closed = True

    def _make_sender_stand_by(self) -> None:
        standing_by = threading.Event()

        def stand_by() -> None:
            standing_by.set()
            self._loop.stand_by(self._step)

        self.client._sender.run_once = stand_by
        self._loop.wakeup()
        standing_by.wait()


class KafkaReceipt:
    def __init__(self, future: Any, producer: _Producer) -> None:
        self._future, self._producer = future, producer

    def done(self) -> bool:
        return bool(self._future.is_done or self._producer.failed)

    def offset(self) -> int:
        producer = self._producer
        with translated():
            try:
                producer.wait(self._future)
                return int(self._future.get(0).offset)
            except errors.KafkaError:
                producer.failed = True
                producer.close(0)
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
        # The library wants a key or a value, and a dead letter may have neither.
        key = b"" if key is None and value is None else key
        with translated():
            if self._producer.failed:
                self._producer = _Producer(self._connect())
            try:
                future = self._producer.client.send(
                    partition.topic, value, key, list(headers), partition.partition
                )
            except (AssertionError, ValueError) as error:  # its metadata lacks the partition
                raise UnavailableError(f"cannot write to {partition} yet ({error})") from error
        return KafkaReceipt(future, self._producer)

    def push(self) -> None:
        if not self._producer.failed:
            self._producer.push()

    def close(self) -> None:
        self._producer.close(_CLOSE_TIMEOUT_S)
