"""An experiment apart from any shard: what an export holds, and what an import brings.

It has no number and no slots. Every list and table here is in the order of its arms.
"""

from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct

from consumer.core.decision import Decision
from consumer.core.experiment import Declaration, Per

if TYPE_CHECKING:
    from consumer.core.native import Table

Marks = dict[str, int]  # by source: the first offset whose events are not in the counts


class Totals(Struct, frozen=True):
    """In one goal."""

    impressions: tuple[int, ...]
    clicks: tuple[int, ...]
    reward: tuple[float, ...]
    squares: tuple[float, ...]  # the sum of the square of each impression's reward


class SegmentTotals(Struct, frozen=True):
    context: dict[str, str]
    impressions: tuple[int, ...]
    reward: tuple[float, ...]


class Portable(Struct, frozen=True):
    """All that people can read of it. One with no arms is only the memory of a deletion."""

    experiment: str
    arms: tuple[str, ...] = ()
    declaration: Declaration | None = None
    paused: tuple[str, ...] = ()
    ended: str | None = None  # the arm that it serves
    is_final: bool = False  # it comes with its final decision, and so takes no more counts
    deleted_ms: int = 0  # events from before this were deleted
    # Its counts. Without `per` or `goal`, they are of whatever the experiment counts.
    per: Per | None = None
    goal: str | None = None
    totals: Totals | None = None
    watched: dict[str, Totals] = {}
    segment_by: tuple[str, ...] = ()
    segments: tuple[SegmentTotals, ...] = ()
    started_ms: int | None = None
    # Where they came from: the totals that were imported, and the input that was read.
    origins: tuple[str, ...] = ()
    marks: int | None = None  # a place in a list of them, since many experiments have the same


class GoalRows(NamedTuple):
    """Its rows of one goal's tally and cells. Where those name a slot, these name a place."""

    since_ms: int
    experiment: Table
    arms: Table
    cells: Table
    cell_periods: Table  # no row if it has no cells


class Running(NamedTuple):
    """The statistics of an experiment that has not ended."""

    goals: dict[str, GoalRows]
    activity: Table
    arm_activity: Table
    dropped: dict[str, int]
    contexts: list[tuple[str, ...]]  # by the number of their segment
    merged: int


class Final(NamedTuple):
    decision: Decision
    heard_ms: int


Statistics = Running | Final | None


class Outcome(NamedTuple):
    """What an import does to one experiment. "known" and "ended" leave it as it is."""

    experiment: str
    kind: Literal["imported", "known", "ended", "refused"]
    remark: str | None = None  # why it was refused, or what was left out


def guessed_squares(clicks: int, reward: float) -> float:
    """Rewards that are not plain clicks are taken to scatter by as much as their mean."""
    if reward == clicks or not clicks:
        return float(clicks)
    size = min(abs(reward), 1e100)  # so that the square is finite
    return 2 * size * size / clicks
