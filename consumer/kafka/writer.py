"""A producer whose every send gives a receipt. `flush` only logs a failure, so none is offered.

After a failed send the library's producer may refuse all later ones, so it is replaced.
"""

from collections.abc import Callable
from typing import Any

from kafka import KafkaProducer, errors

from consumer.kafka.errors import translated
from consumer.kafka.log import Headers, Partition, UnavailableError

_CLOSE_TIMEOUT_S = 1.0


class _Producer:
    def __init__(self, client: KafkaProducer) -> None:
        self.client = client
        self.timeout_s = client.config["delivery_timeout_ms"] / 1000 + 1
        self.failed = False

    def close(self, timeout_s: float) -> None:
        try:
            self.client.close(timeout_s)
        except errors.KafkaError:
            # With sends unanswered, the library leaves its thread retrying them, and closes again,
            # with a traceback, when the process exits.
            self.client._sender.force_close()
            self.client._closed = True


class KafkaReceipt:
    def __init__(self, future: Any, producer: _Producer) -> None:
        self._future, self._producer = future, producer

    def done(self) -> bool:
        return bool(self._future.is_done or self._producer.failed)

    def offset(self) -> int:
        producer = self._producer
        # One timeout stands for all: the library does not always fail the sends that it holds.
        timeout_s = 0 if producer.failed else producer.timeout_s
        with translated():
            try:
                return int(self._future.get(timeout_s).offset)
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

    def close(self) -> None:
        self._producer.close(_CLOSE_TIMEOUT_S)
