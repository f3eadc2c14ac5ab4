"""The records of the journal. A shard is a fold over these and nothing else."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from consumer.core.decision import Decision
from consumer.core.experiment import Declaration, Rules

if TYPE_CHECKING:
    from consumer.core.events import Events
    from consumer.core.native import Table
    from consumer.core.portable import Marks, Portable, Statistics

Source = str  # an input partition: its topic's id and its number
SideName = str  # impressions, or a goal
SkipReason = Literal[
    "malformed", "ignored_type", "unreadable_batch", "lost_to_retention", "lost_to_compaction"
]


@dataclass(frozen=True, slots=True)
class Block:
    """Events for one shard. Each run is so many rows from one source, in offset order."""

    events: Events
    runs: list[tuple[Source, int]]
    front_ms: int  # the time of the newest events that the writer was reading


class Skip(Struct, frozen=True):
    """Input records that gave no event, as (first offset, count, reason) in offset order."""

    source: Source
    spans: list[tuple[int, int, SkipReason]]


class Watermark(Struct, frozen=True):
    """How far in event time one side has come, as progress.py explains. None is unknown."""

    latest_ms: int | None
    safe_ms: int | None


class Progress(Struct, frozen=True):
    """How far a source has been journalled. A side that it does not carry is left out."""

    offset: int | None
    watermarks: dict[SideName, Watermark]


class Report(Struct, frozen=True):
    """Every input partition that existed at `listed_ms`, by the reporter's clock."""

    listed_ms: int
    sources: dict[Source, Progress]


class Configure(Struct, frozen=True):
    rules: Rules


class Limit(Struct, frozen=True):
    """This shard's part of `max_pending`."""

    entries: int


class Declare(Struct, frozen=True):
    experiment: str
    declaration: Declaration


class End(Struct, frozen=True):
    """Stops an experiment's counts. Without an arm, its owner will choose the leader."""

    experiment: str
    arm: str | None = None


class Pause(Struct, frozen=True):
    """Takes an arm out of play, or puts it back."""

    experiment: str
    arm: str
    paused: bool = True


class Delete(Struct, frozen=True):
    """Events from before `before_ms` will not start the experiment again."""

    experiment: str
    before_ms: int = 0


class Expire(Struct, frozen=True):
    """From the shard's owner: ends each experiment whose duration was over by this time."""

    time_ms: int


class Retire(Struct, frozen=True):
    """From the shard's owner: an arm is out of play, unless it has been shown since `seen_at`."""

    experiment: str
    arm: str
    seen_at: int


class Conclude(Struct, frozen=True):
    """From the shard's owner, after an `End`: the experiment's final decision."""

    serial: int
    decision: Decision


@dataclass(frozen=True, slots=True)
class Import:
    """From `Admin`: some experiments of a file, each with its statistics if it has any."""

    time_ms: int
    experiments: list[tuple[Portable, Statistics]]
    marks: list[Marks]
    priors: dict[str, Table]  # by goal: what the experiments of their old shard had in common


Command = Declare | End | Pause | Delete  # from `Admin`
Control = Skip | Report | Configure | Limit | Retire | Expire | Conclude | Command
