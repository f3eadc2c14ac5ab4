"""The segments' part of a snapshot, format version 2."""

from typing import Annotated

from msgspec import Meta, Struct

from consumer.core.segments import cells
from consumer.core.segments.directory import GENERATIONS, MOST_NUMBERS, Segments
from consumer.core.shard import Shard
from consumer.core.stats.records import PERIODS
from consumer.stored.columns import Column, StoredTable, pack, unpack
from consumer.stored.schema import Attributes, Count, converted

CELLS = {
    "experiment": Column("experiment", "<i4"),
    "slot": Column("slot", "<i4"),
    "segment": Column("segment", "<i2"),
    "impressions": Column("impressions", "<i8"),
    "reward": Column("reward", "<f8"),
    "squares": Column("squares", "<f8"),
    "shown": Column("shown", "(32,)<f8"),
    "earned": Column("earned", "(32,)<f8"),
}
EXPERIMENTS = {
    "has_cells": Column("has_cells", "?"),
    "restarted": Column("restarted", "?"),
    "unplaced": Column("unplaced", "<i8"),
    "periods": Column("periods", "u1"),
    "start_ms": Column("start_ms", "(32,)<i8"),
}


class StoredSegments(Struct):
    attributes: Attributes
    generation: Annotated[int, Meta(ge=0, lt=GENERATIONS)]
    contexts: Annotated[list[tuple[str, ...]], Meta(min_length=1, max_length=MOST_NUMBERS)]
    merged: int


class StoredCells(Struct):
    cells: StoredTable
    experiments: StoredTable


class Segmenting(Struct):
    experiments: dict[Count, StoredSegments]  # by number
    goals: dict[str, StoredCells]


def store(shard: Shard) -> Segmenting | None:
    if not (experiments := shard.roster.segments.experiments):
        return None
    goals = {
        goal: StoredCells(pack(each.table, CELLS), pack(each.used_experiments, EXPERIMENTS))
        for goal, each in shard.goals.cells.items()
    }
    return Segmenting(
        converted(dict(sorted(experiments.items())), dict[int, StoredSegments]), goals
    )


def restore(stored: Segmenting, shard: Shard) -> None:
    """Raises ValueError for anything that compiled code could not trust."""
    for number, segments in stored.experiments.items():
        is_whole = set(map(len, segments.contexts)) == {len(segments.attributes)}
        if number not in shard.roster.by_number or not is_whole:
            raise ValueError("a segment fits no experiment")
        shard.roster.segments.restore(number, converted(segments, Segments))
    for goal, tables in stored.goals.items():
        experiments = unpack(tables.experiments, EXPERIMENTS, cells.EXPERIMENT)
        if goal not in shard.goals.tallies or (experiments["periods"] > PERIODS).any():
            raise ValueError("cells fit no tally")
        shard.goals.cells[goal] = cells.Cells(unpack(tables.cells, CELLS, cells.CELL), experiments)
