"""Reading a table of rewards as people save it: a row a round, a column an arm."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from reprlib import repr as brief

import numpy as np
from numpy.typing import NDArray

from consumer import InputError
from consumer.settings import values

MAX_BYTES = 512 << 20
MAX_ARMS = 1_000
MAX_REWARD = 1e100
TOP_LINES = 100  # the header is among these
CHUNK_LINES = 20_000
SEPARATORS = "\t;|,"
COUNTERS = {"", "#", "id", "index", "round", "row", "step", "t", "unnamed: 0"}

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NOTE = re.compile(r"\D*|\d+[-/.]\d+[-/.]\d+.*")  # nothing, words or a date
_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


@dataclass(frozen=True)
class Rewards:
    arms: list[str]
    rounds: NDArray[np.float64]
    ignored: list[str]  # named columns that hold no rewards


def read_rewards(path: Path) -> Rewards:
    with values.about(path):
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"is larger than {MAX_BYTES >> 20} MiB")
        try:
            return _parse(data.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise InputError("is not UTF-8 text; save it as CSV in UTF-8") from None
        except csv.Error as error:
            raise InputError(f"is not CSV: {error}") from None


def _parse(text: str) -> Rewards:
    lines = text.splitlines()
    separator, header, first = _layout(lines[:TOP_LINES])
    top = [_cells(line, separator) for line in lines[first : first + TOP_LINES]]
    width = max(len(header), len(top[0]))
    if width > MAX_ARMS + 1:
        raise InputError(f"has {width:,} columns, and the limit is {MAX_ARMS:,} arms")
    names = [*header, *[""] * (width - len(header))]
    columns = [
        column
        for column in range(width)
        if any(_is_meant_as_reward(row[column]) for row in top if column < len(row))
    ]
    notes = [column for column in range(width) if column not in columns]
    ignored = [names[column] for column in notes if names[column]]
    reader = _Reader(separator, columns, set(notes))
    rounds = np.concatenate(
        [reader.read(lines, start) for start in range(first, len(lines), CHUNK_LINES)]
    )
    reader.refuse_doubt()
    names = [names[column] for column in columns]
    if len(names) > 1 and _counts_rounds(names[0], rounds[:, 0]):
        names, rounds = names[1:], rounds[:, 1:]
    arms = [name or str(number) for number, name in enumerate(names, 1)]
    return Rewards(arms, np.ascontiguousarray(rounds), ignored)


def _layout(lines: list[str]) -> tuple[str, list[str], int]:
    """The separator, the header if there is one, and the place of the first round."""
    filled = [line for line in lines if line.strip(f' "{SEPARATORS}')]
    if not filled:
        raise InputError("is empty")
    middle = filled[len(filled) // 2 :]
    separator = max(SEPARATORS, key=lambda mark: sum(mark in line for line in middle))
    rows = [_cells(line, separator) for line in lines]
    width = max(sum(map(bool, _cells(line, separator))) for line in middle)
    # Titles and notes fill fewer cells than the table does.
    wide = [i for i, row in enumerate(rows) if sum(map(bool, row)) > min(width // 2, width - 1)]
    numeric = [i for i, row in enumerate(rows) if _is_round(row, i in wide)]
    if not numeric:
        raise InputError("has no row of numbers; give a row for each round, a column for each arm")
    first = numeric[0]
    above = [i for i in wide if i < first]
    if above:
        if any(map(_is_number, rows[above[-1]])) and len(above) > 1:
            return separator, rows[above[-2]], above[-1]  # a damaged round, to be named as such
        # A row of units repeats itself; names do not.
        return separator, max((rows[i] for i in reversed(above)), key=lambda r: len(set(r))), first
    named = [cell for cell in rows[first] if cell]
    if not all(map(_is_number, named)):
        header = rows[first]
    elif len(named) > 1 and any(named == _count(start, len(named)) for start in (0, 1)):
        if len(named) == 2 and rows[first][0]:
            raise InputError(f"line {first + 1} could be names or rewards; add a header of words")
        header = rows[first]  # as pandas writes columns that have no names
    else:
        return separator, [], first
    if len(numeric) < 2:
        raise InputError("has a header and no rounds")
    return separator, header, numeric[1]


def _is_round(row: list[str], wide: bool) -> bool:
    """A round with gaps or a stray word is still one, so that it is refused and not skipped."""
    numbers, filled = sum(map(_is_number, row)), sum(map(bool, row))
    return numbers > 0 and (numbers == filled or (wide and 2 * numbers >= filled))


class _Reader:
    """Reads plain lines at numpy's speed, and others a cell at a time."""

    def __init__(self, separator: str, columns: list[int], notes: set[int]) -> None:
        self._separator = separator
        self._columns = columns
        self._notes = notes
        self._decimal_commas = False
        self._doubt: str | None = None

    def read(self, lines: list[str], start: int) -> NDArray[np.float64]:
        chunk = lines[start : start + CHUNK_LINES]
        if any(chunk):
            try:
                rounds = np.loadtxt(
                    chunk, delimiter=self._separator, quotechar='"', comments=None, ndmin=2
                )
                fits = list(range(rounds.shape[1])) == self._columns
                if fits and np.abs(rounds).max() <= MAX_REWARD:
                    return rounds
            except ValueError:
                pass
        rewards = np.fromiter(self._rewards(chunk, start + 1), np.float64)
        return rewards.reshape(-1, len(self._columns))

    def refuse_doubt(self) -> None:
        if self._doubt and not self._decimal_commas:
            raise InputError(self._doubt)

    def _rewards(self, lines: list[str], first_line: int) -> Iterator[float]:
        known: dict[str, float] = {}
        for line, text in enumerate(lines, first_line):
            cells = _cells(text, self._separator)
            filled = [
                column
                for column, cell in enumerate(cells)
                if cell and (column not in self._notes or _is_number(cell))
            ]
            if filled and filled != self._columns:
                raise InputError(
                    f"line {line}: {brief(text)} does not fill just the table's "
                    f"{len(self._columns)} columns; every arm needs a reward in every round"
                )
            for column in filled:
                cell = cells[column]
                if cell not in known:
                    known[cell] = self._reward(cell, f"line {line}, column {column + 1}")
                yield known[cell]

    def _reward(self, cell: str, place: str) -> float:
        if not _is_number(cell):
            raise InputError(f"{place}: {brief(cell)} is not a plain number, such as 1 or 0.25")
        if "," in cell and _THOUSANDS.fullmatch(cell):
            self._doubt = self._doubt or f"{place}: the comma in {cell!r} could mark thousands"
        elif "," in cell:
            self._decimal_commas = True
        reward = float(_plain(cell).replace(",", "."))
        if abs(reward) > MAX_REWARD:
            raise InputError(f"{place}: {brief(cell)} is beyond the limit of {MAX_REWARD:g}")
        return reward


def _counts_rounds(name: str, column: NDArray[np.float64]) -> bool:
    """Whether the first column numbers the rows, as exports and people often have it do."""
    steps = np.diff(column)
    if name.lower() in COUNTERS and len(steps) > 1 and (steps == 1).all():
        return True
    if name.lower() in COUNTERS - {""} or (len(steps) > 8 and (steps > 0).all()):
        raise InputError(f"the first column, {brief(name)}, does not look like rewards; remove it")
    return False


def _cells(line: str, separator: str) -> list[str]:
    row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _plain(cell: str) -> str:
    return _WORDS.get(cell.lower(), cell).replace("−", "-")


def _is_meant_as_reward(cell: str) -> bool:
    return cell.lower() in _WORDS or not _NOTE.fullmatch(cell)


def _is_number(cell: str) -> bool:
    return len(cell) < 400 and bool(_NUMBER.fullmatch(_plain(cell)))


def _count(start: int, size: int) -> list[str]:
    return [str(number) for number in range(start, start + size)]
