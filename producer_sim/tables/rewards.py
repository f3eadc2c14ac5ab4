"""Reading a table of rewards: a row for each round, and a column for each arm."""

import re
from dataclasses import dataclass
from pathlib import Path
from reprlib import repr as brief

import numpy as np
from numpy.typing import NDArray

from consumer import InputError
from consumer.core import limits
from producer_sim.tables.cells import is_number, read_numbers, refuse
from producer_sim.tables.log import find_header
from producer_sim.tables.table import open_table

MAX_BYTES = 512 << 20
COUNTERS = {"", "#", "id", "index", "round", "row", "step", "t", "unnamed: 0"}

_NOTE = re.compile(r"\D*|\d+[-/.]\d+[-/.]\d+.*|(\d+[ -])?[^\W\d]{3,}\.?[ -]\d.*")  # words, dates
_ID_NAME = re.compile(r"(?i:.+[_ ]id)|.*[a-z]I[dD]")
_USE_BACKTEST = "for a log with a row for each impression, use `ucb-sim backtest`"


@dataclass(frozen=True)
class Rewards:
    arms: list[str]
    rounds: NDArray[np.float64]
    ignored: list[str]  # named columns that hold no rewards


def read_rewards(path: Path) -> Rewards:
    with open_table(path, MAX_BYTES) as table:
        if find_header(table.top, {}) is not None:
            raise InputError(f"has columns for an arm and its reward; {_USE_BACKTEST}")
        header, first = _layout(table.top)
        top = table.top[first:]
        width = max(len(header), len(top[0]))
        names = [*header, *[""] * (width - len(header))]
        columns = [
            c for c in range(width) if any(_is_meant_as_reward(r[c]) for r in top if c < len(r))
        ]
        if len(columns) > limits.MAX_ARMS + 1:
            raise InputError(f"has {width:,} columns, and the limit is {limits.MAX_ARMS:,} arms")
        notes = sorted(set(range(width)) - set(columns))
        if len(columns) == 1 and notes:
            raise InputError(f"has only one column of rewards; {_USE_BACKTEST}")

        cells = table.read(first, columns, width)
        numbers = read_numbers(cells, columns)
        for column, rewards in zip(columns, numbers, strict=True):
            why = "leaves a gap; every arm needs a reward in every round"
            refuse(cells, column, np.isnan(rewards), why)
        ignored = [names[column] for column in notes if names[column]]
        names = [names[column] for column in columns]
        if len(names) > 1 and _counts_rounds(names[0], numbers[0]):
            del names[0], numbers[0]
        _refuse_ids(names, numbers)
        rounds = np.column_stack(numbers)
        if _ends_in_totals(rounds):
            raise InputError(f"{cells.place(-1)} sums up the rounds; remove it")
    arms = [name or str(number) for number, name in enumerate(names, 1)]
    return Rewards(arms, rounds, ignored)


def _layout(rows: list[list[str]]) -> tuple[list[str], int]:
    """The header if there is one, and the place of the first round."""
    filled = [sum(map(bool, row)) for row in rows if row]
    width = max(filled[len(filled) // 2 :])
    # Titles and notes fill fewer cells than the table does.
    wide = [i for i, row in enumerate(rows) if sum(map(bool, row)) > min(width // 2, width - 1)]
    numeric = [i for i, row in enumerate(rows) if _is_round(row, i in wide)]
    if not numeric:
        raise InputError(
            "has no row of numbers; give a row for each round and a column for each arm, or, "
            + _USE_BACKTEST
        )
    first = numeric[0]
    above = [i for i in wide if i < first]
    if above:
        if any(map(is_number, rows[above[-1]])) and len(above) > 1:
            return rows[above[-2]], above[-1]  # a damaged round, to be named as such
        # A row of units repeats itself; names do not.
        return max((rows[i] for i in reversed(above)), key=lambda row: len(set(row))), first
    named = [cell for cell in rows[first] if cell]
    if all(map(is_number, named)):
        # pandas numbers the columns that have no names.
        if len(named) < 2 or named not in (_count(0, len(named)), _count(1, len(named))):
            return [], first
        if len(named) == 2 and rows[first][0]:
            raise InputError(f"line {first + 1} could be names or rewards; add a header of words")
    if len(numeric) < 2:
        raise InputError("has a header and no rounds")
    return rows[first], numeric[1]


def _is_round(row: list[str], wide: bool) -> bool:
    """A round with gaps or a stray word is still one, so that it is refused and not skipped."""
    numbers, filled = sum(map(is_number, row)), sum(map(bool, row))
    return numbers > 0 and (numbers == filled or (wide and 2 * numbers >= filled))


def _is_meant_as_reward(cell: str) -> bool:
    return is_number(cell) or not _NOTE.fullmatch(cell)


def _counts_rounds(name: str, column: NDArray[np.float64]) -> bool:
    """Whether the first column numbers the rows, as exports and people often have it do."""
    steps = np.diff(column)
    if name.lower() in COUNTERS and len(steps) > 1 and (steps == 1).all():
        return True
    if name.lower() in COUNTERS - {""} or (len(steps) > 8 and (steps > 0).all()):
        raise InputError(
            f"the first column, {brief(name)}, does not look like rewards; remove it, or, "
            + _USE_BACKTEST
        )
    return False


def _refuse_ids(names: list[str], columns: list[NDArray[np.float64]]) -> None:
    """Ids show by their name, or as large whole numbers beside a column of clicks."""
    has_clicks = any(((column == 0) | (column == 1)).all() for column in columns)
    for name, column in zip(names, columns, strict=True):
        suspect = _ID_NAME.fullmatch(name) or (has_clicks and column.mean() > 100)
        if suspect and (column % 1 == 0).all():
            raise InputError(f"the column {brief(name)} holds ids, not rewards; {_USE_BACKTEST}")


def _ends_in_totals(rounds: NDArray[np.float64]) -> bool:
    others, last = rounds[:-1], rounds[-1]
    sums = len(others) > 3 and np.allclose(others.sum(axis=0), last, rtol=1e-3)
    return bool(sums and last.max() > others.max())


def _count(start: int, size: int) -> list[str]:
    return [str(number) for number in range(start, start + size)]
