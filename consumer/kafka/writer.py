"""A producer whose every send gives a receipt. `flush` only logs a failure, so none is offered.

After a failed send the library's producer may refuse all later ones, so it is replaced.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kafka import KafkaProducer, errors

from consumer.kafka.errors import translated
from consumer.kafka.port import Headers, Partition, RefusedError, UnavailableError

_CLOSE_TIMEOUT_S = 1.0


class ClosingProducer(KafkaProducer):  # type: ignore[misc]
    """One that always ends its thread when it is closed."""

    def flush(self, timeout: float | None = None) -> None:
        """`close` begins with this, and an error would leave the thread retrying for ever."""
        with suppress(errors.KafkaTimeoutError):
            super().flush(timeout)

    def __del__(self) -> None:
        """The library's would silence the log of every producer in the process."""


class Producer:
    """One of the library's producers, until its first failure."""

    def __init__(self, client: ClosingProducer) -> None:
        self.failed = False
        self._client = client
        # One timeout stands for all: the library does not always fail the sends that it holds.
        self._timeout_s = client.config["delivery_timeout_ms"] / 1000 + 1

    def send(self, at: Partition, value: bytes | None, key: bytes | None, headers: Headers) -> Any:
        return self._client.send(at.topic, value, key, list(headers), at.partition)

    def push(self) -> None:
        """The library's thread sends without being asked."""

    def wait(self, future: Any) -> None:
        with suppress(errors.KafkaError):  # the future keeps it
            future.get(0 if self.failed else self._timeout_s)

    def fail(self) -> None:
        self.failed = True
        self.close(0)

    def close(self, timeout_s: float) -> None:
        self._client.close(timeout_s)


@contextmanager
def _writing_to(topic: str) -> Iterator[None]:
    """Kafka's refusals of a record do not name its topic."""
    try:
        with translated():
            yield
    except RefusedError as error:
        raise RefusedError(f"cannot write to {topic}: {error}") from error


class KafkaReceipt:
    def __init__(self, future: Any, producer: Producer, topic: str) -> None:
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


class KafkaWriter[Sender: Producer]:
    def __init__(self, connect: Callable[[], Sender]) -> None:
        self._connect = connect
        self._producer = connect()

    def send(
        self,
        partition: Partition,
        value: bytes | None,
        key: bytes | None = None,
        headers: Headers = (),
    ) -> KafkaReceipt:
        return self._sending(partition, lambda by: by.send(partition, value, key, headers))

    def _sending(self, partition: Partition, send: Callable[[Sender], Any]) -> KafkaReceipt:
        with _writing_to(partition.topic):
            if self._producer.failed:
                self._producer = self._connect()
            try:
                future = send(self._producer)
            except (AssertionError, ValueError) as error:  # its metadata lacks the partition
                raise UnavailableError(f"cannot write to {partition} yet ({error})") from error
        return KafkaReceipt(future, self._producer, partition.topic)

    def push(self) -> None:
        if not self._producer.failed:
            self._producer.push()

    def close(self) -> None:
        self._producer.close(_CLOSE_TIMEOUT_S)
