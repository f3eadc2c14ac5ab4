"""What the worker shows of itself. A view is never changed, so any thread may read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from consumer.core.decision import Decision


@dataclass(frozen=True)
class ShardView:
    restore_remaining: int | None  # journal and snapshot records to read; None once it is live
    lag: int = 0  # journal records
    stream_time_ms: int | None = None
    pending: int = 0
    shared_read: int = 0  # rewards that name no experiment
    shared_matched: int = 0
    evicted: int = 0
    dropped: Mapping[str, int] = field(default_factory=dict)  # by reason, since the epoch began
    experiments: int = 0
    forgotten: int = 0  # dormant experiments, removed to make room
    snapshots: int = 0  # taken by this worker
    trim_denied: bool = False


@dataclass(frozen=True)
class View:
    problem: str | None = None  # why /healthz fails
    waiting_for: str | None = None  # why /readyz fails
    outage: str | None = None  # why Kafka cannot be used just now; it fails neither probe
    shards: Mapping[int, ShardView] = field(default_factory=dict)  # those that this worker owns
    lag: Mapping[tuple[str, int], int] = field(default_factory=dict)  # its input partitions
    records_read: int = 0  # from the input, by this process
    retimed: int = 0  # of those, with a time in the future or before 1970
    straggling: int = 0  # and behind their partition's safe time
    decisions_published: int = 0  # by this process


class Watched(Protocol):
    """A worker, as the monitor sees it."""

    def view(self) -> View: ...

    def owned(self) -> list[Decision]:
        """The last decision of each experiment that this worker runs, declared ones first.

        Then come the most recently active. Ended and idle experiments are left out.
        """

    def published(self) -> Mapping[str, Decision]:
        """The newest decision of every experiment, whichever worker owns it."""
