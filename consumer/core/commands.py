"""The records of the journal. A shard is a fold over these and nothing else."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from consumer.core.experiment import Declaration, Rules
from consumer.core.limits import MAX_TIME_MS

if TYPE_CHECKING:
    from consumer.core.events import Events

Source = str  # an input partition: its topic's id and its number
SideName = Literal["impressions", "clicks"]
SkipReason = Literal["malformed", "ignored_type", "unreadable_batch", "lost_to_retention"]

_Offset = Annotated[int, Meta(ge=0)]
_Count = Annotated[int, Meta(ge=1)]
_Time = Annotated[int, Meta(ge=0, le=MAX_TIME_MS)]


@dataclass(frozen=True, slots=True)
class Block:
    """Events for one shard. Each run is so many rows from one source, in offset order."""

    events: Events
    runs: list[tuple[Source, int]]
    front_ms: int  # the highest progress among the writer's partitions


class Command(Struct, frozen=True, tag=str.lower):
    pass


class Skip(Command, frozen=True):
    """Input records that gave no event, as (first offset, count, reason) in offset order."""

    source: Source
    spans: list[tuple[_Offset, _Count, SkipReason]]


class Progress(Struct, frozen=True, array_like=True):
    """How far a source has been journalled. A side that it does not carry is left out."""

    offset: _Offset | None
    times_ms: dict[SideName, _Time | None]


class Report(Command, frozen=True):
    """Every input partition that existed at `listed_ms`, by the reporter's clock."""

    listed_ms: int
    sources: dict[Source, Progress]


class Configure(Command, frozen=True):
    rules: Rules


class Limit(Command, frozen=True):
    """This shard's part of `max_pending`."""

    entries: _Count


class Declare(Command, frozen=True):
    experiment: str
    declaration: Declaration


class End(Command, frozen=True):
    experiment: str
    arm: str | None = None


class Delete(Command, frozen=True):
    experiment: str


Control = Skip | Report | Configure | Limit | Declare | End | Delete
