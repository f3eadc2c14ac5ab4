"""Reading the last records of some partitions, outside any group."""

import time
from collections.abc import Collection, Iterator
from typing import TypeVar

from consumer.kafka.port import Cluster, OutOfRangeError, Partition, Reader, UnavailableError

Item = TypeVar("Item")

STALL_TIMEOUT_S = 30


def read_tails(
    cluster: Cluster, reader: Reader[Item], partitions: Collection[Partition], length: int
) -> Iterator[tuple[Partition, Item]]:
    """The last `length` offsets of each partition, and perhaps a few that came meanwhile."""
    ends = cluster.offsets(partitions, "stable")

    def seek(partitions: Collection[Partition]) -> None:
        for partition, start in cluster.offsets(partitions, "start").items():
            reader.seek(partition, max(start, ends[partition] - length))

    seek(partitions)
    moved_s = time.monotonic()
    while unread := [p for p in partitions if reader.position(p) < ends[p]]:
        if time.monotonic() - moved_s > STALL_TIMEOUT_S:
            raise UnavailableError(f"could not read {unread[0]} to its end")
        reader.pause(set(partitions).difference(unread))
        try:
            polled = reader.poll(0.05)
        except OutOfRangeError as error:  # trimmed meanwhile
            seek(error.partitions)
            continue
        for partition, items in polled.items():
            for item in items:
                yield partition, item
                moved_s = time.monotonic()
