"""Sends the records that are no events to the dead-letter topic."""

from consumer.core.limits import MAX_DEAD_LETTER_BYTES
from consumer.core.records import Source
from consumer.kafka.port import Partition
from consumer.worker.clock import Clock
from consumer.worker.ingest.occasional import OccasionalWarning
from consumer.worker.ingest.outbox import Outbox


class DeadLetters:
    def __init__(self, topic: str, outbox: Outbox, clock: Clock) -> None:
        self._topic, self._outbox = topic, outbox
        self._warning = OccasionalWarning(clock)

    def send(
        self, origin: Partition, source: Source, offset: int, reason: str, value: bytes | None
    ) -> None:
        headers = {"reason": reason, **origin._asdict(), "offset": offset}
        if value and len(value) > MAX_DEAD_LETTER_BYTES:
            value, headers["truncated"] = value[:MAX_DEAD_LETTER_BYTES], "true"
        # A compacted topic refuses a record with no key, and keeps only one record of each key.
        key = f"{source}/{offset}".encode()
        encoded = [(name, str(text).encode()) for name, text in headers.items()]
        self._outbox.send_unordered(Partition(self._topic, 0), value, key, encoded)
        self._warning.log("%s offset %d went to %s: %r", origin, offset, self._topic, reason)
