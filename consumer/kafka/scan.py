"""Reading partitions up to ends that were asked for beforehand, outside any group."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing

from consumer.kafka.port import (
    Cluster,
    OutOfRangeError,
    Partition,
    Reader,
    Record,
    UnavailableError,
)

_POLL_S = 0.01
_STALL_S = 20.0


class Scan[Item]:
    """Follows a reader from the start of each partition's span, and knows when it is through."""

    def __init__(self, reader: Reader[Item], spans: Mapping[Partition, range]) -> None:
        self._reader = reader
        self._stalled_s = 0.0
        self.unread = {partition: span for partition, span in spans.items() if span}
        for partition, span in spans.items():
            reader.seek(partition, span.start)

    def poll(self, timeout_s: float) -> Mapping[Partition, Sequence[Item]]:
        """One fetch, which may go past the end of a span."""
        fetched, before = self._reader.poll(timeout_s), self.unread
        # By position: the last offsets may be transaction markers, which give no record.
        rests = {at: range(self._reader.position(at), span.stop) for at, span in before.items()}
        self.unread = {partition: rest for partition, rest in rests.items() if rest}
        self._stalled_s = self._stalled_s + timeout_s if before and rests == before else 0.0
        if self._stalled_s > _STALL_S:
            self._stalled_s = 0.0
            raise UnavailableError(f"could not read {min(self.unread)} to its end")
        return fetched


def extent(cluster: Cluster, partition: Partition) -> range:
    start = cluster.offsets([partition], "start")[partition]
    return range(start, cluster.offsets([partition], "end")[partition])


def readable(cluster: Cluster, partitions: Collection[Partition]) -> dict[Partition, range]:
    """The offsets of each partition that come before any open transaction."""
    starts, ends = cluster.offsets(partitions, "start"), cluster.offsets(partitions, "stable")
    return {partition: range(starts[partition], ends[partition]) for partition in partitions}


def scan(
    cluster: Cluster, partition: Partition, offsets: range | None = None
) -> Iterator[Sequence[Record]]:
    """The records at `offsets`, by default all. Yields after each short poll, even an empty one."""
    offsets = extent(cluster, partition) if offsets is None else offsets
    if not offsets:
        return
    try:
        with closing(cluster.reader()) as reader:
            reading = Scan(reader, {partition: offsets})
            while reading.unread:
                records = reading.poll(_POLL_S).get(partition, ())
                yield [record for record in records if record.offset < offsets.stop]
    except OutOfRangeError:
        raise UnavailableError(f"{partition} was trimmed while it was read") from None


def read_tails[Item](
    cluster: Cluster, reader: Reader[Item], partitions: Collection[Partition], length: int
) -> Iterator[tuple[Partition, Item]]:
    """The last `length` offsets of each partition, and perhaps a few that came meanwhile."""
    tails = {at: span[-length:] for at, span in readable(cluster, partitions).items() if span}
    reading = Scan(reader, tails)
    while reading.unread:
        reader.pause(tails.keys() - reading.unread.keys())
        try:
            fetched = reading.poll(_POLL_S)
        except OutOfRangeError as error:  # trimmed meanwhile
            for partition, start in cluster.offsets(error.partitions, "start").items():
                reader.seek(partition, start)
            continue
        yield from ((partition, item) for partition, items in fetched.items() for item in items)
