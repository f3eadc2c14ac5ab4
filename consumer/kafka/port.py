"""What the program needs of Kafka. The fault simulation supplies the same in memory.

Every method may raise `UnavailableError`, which passes, or `RefusedError`, which does not.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from consumer.errors import UcbError
from consumer.topics import TopicSpec

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Headers = Sequence[tuple[str, bytes]]

# "stable" is where read_committed readers must stop; "end" is the high watermark.
Edge = Literal["start", "stable", "end"]


class Partition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]"


class Topic(NamedTuple):
    id: str
    partitions: int


class Commit(NamedTuple):
    offset: int
    metadata: str = ""


class Record(Protocol):
    @property
    def offset(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Headers: ...


class Unreadable(NamedTuple):
    """A batch whose records cannot be told apart."""

    first_offset: int
    last_offset: int
    reason: str
    data: bytes


@dataclass(frozen=True, slots=True)
class Chunk:
    """Consecutive committed records of one partition, as columns."""

    offsets: NDArray[np.int64]
    times_ms: NDArray[np.int64]
    values: Sequence[bytes | None]
    next_offset: int  # also past any markers and aborted records
    unreadable: list[Unreadable] = field(default_factory=list)
    # The offsets since the last chunk that compaction has emptied, as (first, count).
    gaps: list[tuple[int, int]] = field(default_factory=list)


class Records(NamedTuple):
    """Records to write, as columns of equal length. Each has the time at which it is sent."""

    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Mapping[str, Sequence[bytes | None]]

    def part(self, span: slice) -> Records:
        headers = {name: column[span] for name, column in self.headers.items()}
        return Records(self.keys[span], self.values[span], headers)


class UnavailableError(UcbError):
    """Trying again may work. A write that failed so may still land, even later."""


class RefusedError(UcbError):
    """Credentials, certificates, ACLs or a broker's policy stand in the way."""


class OutOfRangeError(UcbError):
    """A reader's position is not in the log."""

    def __init__(self, partitions: Collection[Partition]) -> None:
        super().__init__(f"no such offset in {', '.join(map(str, partitions))}")
        self.partitions = partitions


class Reader[Item](Protocol):
    """Reads only partitions that it was told to `seek`, and never moves by itself."""

    def poll(self, timeout_s: float) -> Mapping[Partition, Sequence[Item]]: ...
    def seek(self, partition: Partition, offset: int) -> None: ...
    def position(self, partition: Partition) -> int: ...
    def pause(self, partitions: Collection[Partition]) -> None:
        """Pause these, and resume the others that have been sought."""

    def close(self) -> None: ...


class Member[Item](Reader[Item], Protocol):
    """A reader whose partitions come from a consumer group."""

    def rebalanced(self) -> list[Partition] | None:
        """Keep up membership. After a rebalance, return the partitions: each needs a `seek`."""

    def drop(self, partition: Partition) -> None:
        """Stop reading it until the next `seek`."""

    def commit(self, commits: Mapping[Partition, Commit]) -> None: ...


class Receipt(Protocol):
    def done(self) -> bool: ...
    def offset(self) -> int:
        """Wait until every in-sync replica has the record."""


class Writer(Protocol):
    def send(
        self,
        partition: Partition,
        value: bytes | None,
        key: bytes | None = None,
        headers: Headers = (),
    ) -> Receipt:
        """The record may be held back for a while, until `push` or a wait for any receipt."""

    def push(self) -> None:
        """Put what has been sent on its way, without waiting."""

    def close(self) -> None: ...


class BatchWriter(Writer, Protocol):
    def send_batch(self, partition: Partition, records: Records) -> Receipt:
        """They must fit one batch, and land together or not at all."""


class Cluster(Protocol):
    def topics(self, names: Collection[str]) -> dict[str, Topic]:
        """Those that exist, asked afresh."""

    def configs(self, topic: str) -> dict[str, str]: ...
    def create(self, specs: Mapping[str, TopicSpec], replication_factor: int | None) -> None:
        """Topics that exist are left alone."""

    def offsets(self, partitions: Collection[Partition], edge: Edge) -> dict[Partition, int]: ...
    def commits(self, group: str) -> dict[Partition, Commit]: ...
    def trim(self, partition: Partition, offset: int) -> None:
        """Delete the records below `offset`."""

    def reader(self) -> Reader[Record]: ...
    def writer(self) -> Writer: ...
    def close(self) -> None: ...


class WorkerCluster(Cluster, Protocol):
    """One whose consumer groups can be joined."""

    def writer(self) -> BatchWriter: ...
    def record_member(self, group: str, topic: str) -> Member[Record]: ...
    def chunk_member(self, group: str, topics: Collection[str]) -> Member[Iterator[Chunk]]: ...
