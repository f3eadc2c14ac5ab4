"""Events as columns: what goes into the join, and what comes out of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from consumer.core.experiment import CLICKS, IMPRESSIONS
from consumer.core.native import Table

# The flags of a row and of an outcome.
CLICK = 1
HOLDOUT = 2
STALE = 4  # far behind its partition, so it is held from when it came and not from its own time

FURTHER = 8  # a further reward of an impression that already had one
WITHDRAWN = 16  # undoes an impression; with CLICK, all of its rewards, whose total is `reward`

Context = tuple[str, ...]  # a value for each attribute, or "" if it is missing

UNIT_BUCKETS = 64
NO_ID = 0
NO_DELAY = np.iinfo(np.int64).min

ROW = np.dtype(
    [
        ("key", "u8"),  # the hash of the impression's id, or NO_ID
        ("unit", "u8"),  # the hash of the user or device, or NO_ID
        ("reward_id", "u8"),  # the hash of an order's id or the like, or NO_ID
        ("time_ms", "i8"),
        ("offset", "i8"),
        ("reward", "f8"),
        ("experiment", "i4"),  # an index into Events.experiments
        ("arm", "i4"),  # an index into Events.arms
        ("flags", "u1"),
        ("side", "u1"),  # an index into Events.sides: 0 for an impression, or a reward's goal
        ("context", "u4"),  # an index into Events.contexts; 0 for a reward
    ],
    align=True,
)

# A counted impression or a credited click.
OUTCOME = np.dtype(
    [
        ("time_ms", "i8"),  # of the impression; a click without an id has only its own
        ("delay_ms", "i8"),  # from impression to click, at least -grace; otherwise NO_DELAY
        ("reward", "f8"),  # 0 for an impression
        ("earlier_reward", "f8"),  # what the impression had already earned
        ("experiment", "i4"),  # the experiment's number in its shard
        ("slot", "i4"),  # the arm's number in its shard
        ("segment", "u4"),  # the impression's; see segments/directory.py
        ("flags", "u1"),  # CLICK, FURTHER and WITHDRAWN, and the impression's HOLDOUT
        ("bucket", "u1"),  # 1 to UNIT_BUCKETS by the hash of the impression's unit, or 0
        ("goal", "u1"),  # a reward's goal, by its number in the shard
    ],
    align=True,
)


@dataclass(frozen=True, slots=True)
class Events:
    """Rows, and the names that they point to.

    A reward with an id or a unit may have "" as its arm, and as its experiment too.
    """

    experiments: list[str]
    arms: list[str]
    rows: Table
    sides: Sequence[str] = (IMPRESSIONS, CLICKS)
    contexts: Sequence[Context] = ((),)  # the first has no values
    attributes: Sequence[str] = ()  # what a context's values are values of
