"""Reads one partition through, a little at a time."""

from collections.abc import Iterator, Sequence

from consumer.kafka.port import Cluster, OutOfRangeError, Partition, Record, UnavailableError

_POLL_S = 0.01
_PATIENCE_POLLS = 2_000


def extent(cluster: Cluster, partition: Partition) -> range:
    start = cluster.offsets([partition], "start")[partition]
    return range(start, cluster.offsets([partition], "end")[partition])


def scan(
    cluster: Cluster, partition: Partition, offsets: range | None = None
) -> Iterator[Sequence[Record]]:
    """The records at `offsets`, by default all. Yields after each short poll, even an empty one."""
    offsets = extent(cluster, partition) if offsets is None else offsets
    if not offsets:
        return
    reader = cluster.reader()
    try:
        reader.seek(partition, offsets.start)
        empty_polls = 0
        while reader.position(partition) < offsets.stop:
            records = reader.poll(_POLL_S).get(partition, ())
            empty_polls = 0 if records else empty_polls + 1
            if empty_polls > _PATIENCE_POLLS:
                raise UnavailableError(f"cannot read {partition}")
            yield [record for record in records if record.offset < offsets.stop]
    except OutOfRangeError:
        raise UnavailableError(f"{partition} was trimmed while it was read") from None
    finally:
        reader.close()
