"""Sends so that the journal may repeat rows but never skips any.

A lane's next record goes out only when the one before it has been acknowledged. After a failure,
the caller starts again from its committed offsets with a new outbox.
"""

from collections import defaultdict, deque
from collections.abc import Hashable

from consumer.kafka.port import BatchWriter, Partition, Receipt, Records

_MAX_UNORDERED = 1_000
_MAX_UNORDERED_BYTES = 8 << 20


class Outbox:
    def __init__(self, writer: BatchWriter) -> None:
        self._writer = writer
        self._lanes: dict[Hashable, deque[tuple[Partition, bytes]]] = defaultdict(deque)
        self._in_flight: list[Receipt] = []
        self._unordered_bytes = 0

    def put(self, lane: Hashable, partition: Partition, value: bytes) -> None:
        self._lanes[lane].append((partition, value))

    def send_unordered(self, partition: Partition, records: Records, size: int) -> None:
        if len(self._in_flight) >= _MAX_UNORDERED or self._unordered_bytes > _MAX_UNORDERED_BYTES:
            self._wait()
        self._in_flight.append(self._writer.send_batch(partition, records))
        self._unordered_bytes += size

    def flush(self) -> None:
        """Send everything. Each lane's last record stays in flight while the caller works on."""
        while self._lanes:
            self._wait()
            self._in_flight = [self._writer.send(*lane.popleft()) for lane in self._lanes.values()]
            self._lanes = defaultdict(deque, {k: lane for k, lane in self._lanes.items() if lane})
            self._writer.push()

    def drain(self) -> None:
        """Returns when everything has been acknowledged."""
        self.flush()
        self._wait()

    def _wait(self) -> None:
        for receipt in self._in_flight:
            receipt.offset()
        self._in_flight, self._unordered_bytes = [], 0
