"""A producer whose every send gives a receipt. `flush` only logs a failure, so none is offered."""

from contextlib import suppress
from typing import Any

from kafka import KafkaProducer, errors

from consumer.kafka.errors import translated
from consumer.kafka.log import Headers, Partition, UnavailableError

_CLOSE_TIMEOUT_S = 1.0


class KafkaReceipt:
    def __init__(self, future: Any, timeout_s: float) -> None:
        self._future = future
        self._timeout_s = timeout_s

    def done(self) -> bool:
        return bool(self._future.is_done)

    def offset(self) -> int:
        with translated():
            return int(self._future.get(self._timeout_s).offset)


class KafkaWriter:
    def __init__(self, producer: KafkaProducer) -> None:
        self._producer = producer
        self._timeout_s = producer.config["delivery_timeout_ms"] / 1000 + 1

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
            try:
                future = self._producer.send(
                    partition.topic, value, key, list(headers), partition.partition
                )
            except (AssertionError, ValueError) as error:  # its metadata lacks the partition
                raise UnavailableError(f"cannot write to {partition} yet ({error})") from error
        return KafkaReceipt(future, self._timeout_s)

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._producer.close(timeout=_CLOSE_TIMEOUT_S)
