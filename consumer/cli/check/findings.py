"""What `ucb check` has to say, and the shares at which it says so."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Real traffic has a little of everything. Above these shares, something is set up wrongly.
FEW = 0.01
MANY = 0.2


class Problem(NamedTuple):
    """The worker would give a wrong answer, or none."""

    text: str


class Note(NamedTuple):
    """It may be meant, so it fails nothing."""

    text: str


Finding = Problem | Note


def combined(*columns: NDArray[np.generic]) -> NDArray[np.uint64]:
    """A hash of each row of some columns of integers."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys = (keys ^ keys >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
        keys += column.astype(np.uint64)
    return keys


def distinct(*columns: NDArray[np.generic]) -> int:
    return len(np.unique(combined(*columns)))
