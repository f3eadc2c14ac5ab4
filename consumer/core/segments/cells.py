"""The counts of each arm in each segment, beside one tally and in that tally's periods.

An experiment has cells from its first impression with an attribute. What its tally had counted by
then is *unassigned*, as is whatever finds the table of cells full.
"""

import numpy as np
from numpy.typing import NDArray

from consumer.core import limits
from consumer.core.events import CLICK, NO_DELAY, WITHDRAWN
from consumer.core.native import Table
from consumer.core.native.growth import grown
from consumer.core.native.jit import kernel
from consumer.core.native.lookup import MISSING, Lookup
from consumer.core.segments.directory import OUTDATED
from consumer.core.stats.caps import clip, current_cap
from consumer.core.stats.periods import period_at
from consumer.core.stats.records import PERIODS, Floats, Integers
from consumer.core.stats.tally import LARGEST_TOTAL, Tally

CELL = np.dtype(
    [
        ("experiment", "i4"),
        ("slot", "i4"),
        ("segment", "i8"),
        ("impressions", "i8"),
        ("reward", "f8"),  # whole; the other sums are of capped rewards, as in the tally
        ("squares", "f8"),
        ("shown", "f8", PERIODS),
        ("earned", "f8", PERIODS),
    ]
)
EXPERIMENT = np.dtype(
    [
        ("has_cells", "i8"),
        ("restarted", "i8"),  # whether its unassigned counts were served by other attributes
        ("unplaced", "i8"),  # impressions of a segment that found the table of cells full
        ("periods", "i8"),  # the tally's, as they were when the cells were last added to
        ("start_ms", "i8", PERIODS),
    ]
)

_NO_ROWS = np.zeros(0, np.int64)
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Cells:
    def __init__(self, table: Table | None = None, experiments: Table | None = None) -> None:
        self.experiments: Table = np.zeros(0, EXPERIMENT) if experiments is None else experiments
        self._table: Table = np.zeros(0, CELL) if table is None else table  # with room to grow
        self._size, self._places = len(self._table), Lookup()
        self._rows: dict[int, Integers] = {}  # by experiment, in order
        self._index(np.arange(self._size))

    @property
    def table(self) -> Table:
        return self._table[: self._size]

    @property
    def used_experiments(self) -> Table:
        """Without the room to grow."""
        return self.experiments[: np.flatnonzero(self.experiments["has_cells"]).max(initial=-1) + 1]

    def has(self, number: int) -> bool:
        return number < len(self.experiments) and bool(self.experiments["has_cells"][number])

    def of(self, number: int) -> Table:
        """A copy of an experiment's cells."""
        return self._table.take(self._rows.get(number, _NO_ROWS))

    def places(self, number: int, slots: Table, segments: Table) -> NDArray[np.int32]:
        """Where some distinct cells are in `table`. They are opened, while there is room."""
        self.experiments = grown(self.experiments, number + 1)
        self.experiments["has_cells"][number] = 1
        keys = _keys(slots, segments)
        new = self._find(keys) == MISSING
        self._open(np.full(len(slots), number)[new], slots[new], segments[new])
        return self._find(keys)

    def adopt(self, number: int, cells: Table, periods: Table) -> Table:
        """Copy in the rows of an experiment that has none. Returns the cells' part of `table`."""
        self.experiments = grown(self.experiments, number + 1)
        self.experiments[number] = periods[0]
        start, self._size = self._size, self._size + len(cells)
        self._table = grown(self._table, self._size)
        own = self._table[start : self._size]
        own[:] = cells
        own["experiment"] = number
        if len(own):
            self._rows[number] = np.arange(start, self._size)
        return own

    def close(self, number: int) -> None:
        """The table's last rows fill the gaps, so that closing many in a row is quick."""
        if not self.has(number):
            return
        self.experiments[number] = 0
        own, end = self._rows.pop(number, _NO_ROWS), self._size
        self._size, self._places = end - len(own), Lookup()
        gaps, last = own[own < self._size], np.setdiff1d(np.arange(self._size, end), own)
        self._table[gaps] = self._table[last]
        self._table[self._size : end] = 0
        for other in np.unique(self._table["experiment"][gaps]).tolist():
            self._rows[other] = self._rows[other][self._rows[other] < self._size]
        self._index(gaps)

    def restart(self, number: int) -> None:
        """Drop the cells of attributes that no longer apply."""
        if self.has(number):
            self.close(number)
            self.experiments["has_cells"][number] = self.experiments["restarted"][number] = 1

    def add(self, outcomes: Table, tally: Tally) -> None:
        """Call it once the tally has had the same outcomes, whose tags have been resolved."""
        numbers, segments = outcomes["experiment"], outcomes["segment"]
        if not (self._rows or segments.any() or self.experiments["has_cells"].any()):
            return
        self.experiments = grown(self.experiments, len(tally.experiments))
        keys = _keys(outcomes["slot"], segments)
        places = self._find(keys)
        new = np.flatnonzero(places == MISSING)
        new = new[(segments[new] != OUTDATED) & (outcomes["flags"][new] & WITHDRAWN == 0)]
        if len(new):
            has_cells = self.experiments["has_cells"]
            has_cells[numbers[new[segments[new] != 0]]] = 1
            new = new[has_cells[numbers[new]] != 0]
            firsts = new[np.sort(np.unique(keys[new], return_index=True)[1])]
            self._open(numbers[firsts], outcomes["slot"][firsts], segments[firsts])
            places = self._find(keys)
            unplaced = new[(places[new] == MISSING) & (segments[new] != 0)]
            is_shown = outcomes["flags"][unplaced] & CLICK == 0
            np.add.at(self.experiments["unplaced"], numbers[unplaced], is_shown)
        for number in _find_merged(outcomes, self.experiments, tally.experiments).tolist():
            self._follow(number, tally)
        _book(outcomes, places, self._table, tally.experiments)

    def _find(self, keys: NDArray[np.uint64]) -> NDArray[np.int32]:
        """New cells get their keys only now, since an import brings thousands a few at a time."""
        if (known := len(self._places)) < self._size:
            new = self._table[known : self._size]
            self._places.add(_keys(new["slot"], new["segment"]), np.arange(known, self._size))
        return self._places.get(keys)

    def _open(self, numbers: Table, slots: Table, segments: Table) -> None:
        start = self._size
        size = min(len(slots), limits.MAX_SHARD_CELLS - start)
        self._size += size
        self._table = grown(self._table, start + size)
        for field, values in ("experiment", numbers), ("slot", slots), ("segment", segments):
            self._table[field][start : start + size] = values[:size]
        self._index(np.arange(start, start + size))

    def _index(self, rows: Integers) -> None:
        owners = self._table["experiment"][rows]
        order = np.argsort(owners)
        numbers, firsts = np.unique(owners[order], return_index=True)
        for number, own in zip(numbers.tolist(), np.split(rows[order], firsts)[1:], strict=True):
            self._rows[number] = np.sort(np.concatenate([self._rows.get(number, _NO_ROWS), own]))

    def _follow(self, number: int, tally: Tally) -> None:
        """Merge the periods that the tally has merged."""
        known, rows = self.experiments[number], self._rows.get(number, _NO_ROWS)
        _merge(self._table, rows, known["start_ms"][: known["periods"]], tally.experiments, number)
        known["periods"] = tally.experiments["periods"][number]
        known["start_ms"] = tally.experiments["start_ms"][number]


def _keys(slots: Table, segments: Table) -> NDArray[np.uint64]:
    keys: NDArray[np.uint64] = slots.astype(np.uint64) << np.uint64(16) | segments.astype(np.uint64)
    keys *= _ODD
    return keys ^ keys >> np.uint64(32)


@kernel
def _find_merged(outcomes: Table, known: Table, experiments: Table) -> Integers:
    """The experiments with cells whose periods are not as they were."""
    seen, found, count = np.zeros(len(known), np.bool_), np.zeros(len(known), np.int64), 0
    for outcome in outcomes:
        number = outcome["experiment"]
        if known[number]["has_cells"] and not seen[number]:
            seen[number], before, now = True, known[number], experiments[number]
            is_same = before["periods"] == now["periods"]
            for period in range(now["periods"]):
                is_same &= before["start_ms"][period] == now["start_ms"][period]
            found[count] = number
            count += not is_same
    return found[:count]


@kernel
def _merge(
    cells: Table, rows: Integers, old_starts_ms: Integers, experiments: Table, number: int
) -> None:
    for old in range(len(old_starts_ms)):
        new = min(period_at(experiments[number], old_starts_ms[old]), old)
        if new != old:
            for row in rows:
                _move(cells[row]["shown"], old, new)
                _move(cells[row]["earned"], old, new)


@kernel
def _move(counts: Floats, old: int, new: int) -> None:
    counts[new] += counts[old]
    counts[old] = 0.0


@kernel
def _book(outcomes: Table, places: NDArray[np.int32], cells: Table, experiments: Table) -> None:
    for i in range(len(outcomes)):
        if places[i] == MISSING:
            continue
        outcome, cell = outcomes[i], cells[places[i]]
        experiment, is_withdrawn = experiments[outcome["experiment"]], outcome["flags"] & WITHDRAWN
        period = period_at(experiment, outcome["time_ms"])
        if not outcome["flags"] & CLICK:
            change = -1 if is_withdrawn else 1
            cell["impressions"] += change
            cell["shown"][period] = max(cell["shown"][period] + change, 0.0)
        elif is_withdrawn or outcome["delay_ms"] != NO_DELAY:  # or else its segment is unknown
            before, added = outcome["earlier_reward"], outcome["reward"]
            if is_withdrawn:
                before, added = added, -added
            cell["reward"] = clip(cell["reward"] + added, LARGEST_TOTAL)
            cap = current_cap(experiment)
            before, after = clip(before, cap), clip(before + added, cap)
            cell["earned"][period] += after - before
            cell["squares"] = max(cell["squares"] + after**2 - before**2, 0.0)
