"""Reading a log: a row for each impression, with the arm that was shown and what it earned."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from reprlib import repr as brief

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consumer import InputError
from consumer.core import limits
from producer_sim.tables.cells import read_numbers, read_times_ms, refuse
from producer_sim.tables.table import Cells, open_table

MAX_BYTES = 4 << 30
MIN_PROBABILITY = 1e-12

# What each column is commonly called, without regard to case, spaces or underscores.
NAMES = {
    "arm": "arm variant variant_id variation variation_id treatment action item_id",
    "reward": "reward click clicked converted conversion revenue",
    "time": "time timestamp time_ms event_time datetime ts date",
    "probability": "probability propensity propensity_score pscore prob",
    "unit": "unit user_id user visitor_id anonymous_id device_id",
    "experiment": "experiment experiment_id experiment_name",
    "event": "event event_name event_type type",
}
REQUIRED = ("arm", "reward")


@dataclass(frozen=True)
class Log:
    """Each array has an entry for each impression, in the order of time."""

    arms: list[str]
    shown: NDArray[np.int64]  # a place among `arms`
    rewards: NDArray[np.float64]
    probabilities: NDArray[np.float64] | None = None  # with which that arm was chosen
    times_ms: NDArray[np.int64] | None = None
    units: NDArray[np.int64] | None = None  # numbered from 0


def read_log(
    path: Path,
    named: Mapping[str, str],
    time_format: str | None = None,
    only: str | None = None,
) -> tuple[Log, dict[str, str]]:
    """The log, and the name of the column that each role was read from.

    `named` gives columns by role, where the usual names will not do; "" means that there is none.
    `only` picks one experiment.
    """
    with open_table(path, MAX_BYTES) as table:
        first = find_header(table.top, named)
        if first is None:
            first = max(range(len(table.top)), key=lambda row: sum(map(bool, table.top[row])))
        header = table.top[first]
        columns = _columns(header, named)
        cells = table.read(first + 1, list(columns.values()), len(header))
        cells = _one_experiment(cells, columns.get("experiment"), only)
        if cells.places.is_empty():
            raise InputError("has a header and no rows")
        log = _log(cells, columns, time_format)
    return log, {role: header[column] for role, column in columns.items()}


def find_header(top: list[list[str]], named: Mapping[str, str]) -> int | None:
    """The first row that names both an arm and a reward."""
    for place, row in enumerate(top):
        if all(_candidates(row, role, named) for role in REQUIRED):
            return place
    return None


def _candidates(header: list[str], role: str, named: Mapping[str, str]) -> list[int]:
    """The columns that could have this role, the likeliest first."""
    if named.get(role) in header:
        return [column for column, name in enumerate(header) if name and name == named[role]]
    keys = list(map(_key, header))
    wanted = list(filter(None, map(_key, [named[role]] if role in named else NAMES[role].split())))
    if wanted and wanted[0] in keys:
        del wanted[1:]
    return [column for want in wanted for column, key in enumerate(keys) if key == want]


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _columns(header: list[str], named: Mapping[str, str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for role in NAMES:
        found = _candidates(header, role, named)
        if len(found) > 1 and role in (*REQUIRED, "probability"):
            names = " or ".join(brief(header[column]) for column in found[:5])
            raise InputError(f"the {role} could be {names}; name one column with --{role}")
        if found:
            columns[role] = found[0]
        elif named.get(role) or role in REQUIRED:
            lacking = brief(named[role]) if role in named else f"for the {role}"
            names = ", ".join(map(brief, header[:30]))
            raise InputError(f"has no column {lacking}; name one of {names} with --{role}")
    if columns["arm"] == columns["reward"]:
        raise InputError("the arm and the reward cannot be the same column")
    return columns


def _one_experiment(cells: Cells, column: int | None, only: str | None) -> Cells:
    if column is None:
        if only is not None:
            raise InputError("has no column for the experiment; name it with --experiment")
        return cells
    found = cells.columns[column].drop_nulls().unique().sort()
    if only is None and len(found) <= 1:
        return cells
    if only not in found:
        raise InputError(f"holds the experiments {brief(found.to_list())}; pick one with --only")
    kept = cells.columns[column] == only
    columns = {place: text.filter(kept) for place, text in cells.columns.items()}
    return replace(cells, columns=columns, places=cells.places.filter(kept))


def _log(cells: Cells, columns: dict[str, int], time_format: str | None) -> Log:
    arms, shown = _arms(cells, columns["arm"])
    numeric = [columns[role] for role in ("reward", "probability") if role in columns]
    rewards, *given = read_numbers(cells, numeric)
    if "event" in columns:
        _require_one_kind(cells.columns[columns["event"]], rewards)
    # A join of impressions to orders leaves gaps and no zeros. Beside zeros, a gap is unknown.
    if (rewards == 0).any():
        refuse(cells, columns["reward"], np.isnan(rewards), "needs a reward; write 0 for none")
    for chances in given:
        wrong = ~((chances >= MIN_PROBABILITY) & (chances <= 1))
        refuse(cells, columns["probability"], wrong, "is not a probability above 0 and at most 1")
    times_ms = read_times_ms(cells, columns["time"], time_format) if "time" in columns else None
    order = slice(None) if times_ms is None else np.argsort(times_ms, kind="stable")
    return Log(
        arms,
        shown[order],
        np.nan_to_num(rewards[order]),
        given[0][order] if given else None,
        None if times_ms is None else times_ms[order],
        _units(cells.columns[columns["unit"]])[order] if "unit" in columns else None,
    )


def _require_one_kind(events: pl.Series, rewards: NDArray[np.float64]) -> None:
    """A reward in a row of its own would be taken for one more impression."""
    paid = np.nan_to_num(rewards) != 0
    kinds = pl.DataFrame({"kind": events, "paid": paid}).drop_nulls().group_by("kind").mean()
    shares: dict[str, float] = dict(kinds.sort("kind").iter_rows())
    paying, others = [k for k in shares if shares[k]], [k for k in shares if not shares[k]]
    if paying and others and all(shares[kind] > 0.5 for kind in paying):
        raise InputError(
            f"has rewards in rows of their own ({brief(paying[0])} beside {brief(others[0])}); "
            'join each to its impression, or, if every row is an impression, give --event ""'
        )


def _arms(cells: Cells, column: int) -> tuple[list[str], NDArray[np.int64]]:
    text = cells.columns[column].str.normalize("NFC")
    refuse(cells, column, text.is_null(), "needs the arm that was shown")
    if re.fullmatch(r"(grand )?totals?:?|sum", text[-1].lower()):
        refuse(cells, column, (text == text[-1]) & text.is_unique(), "sums up rows; remove it")
    arms = text.unique(maintain_order=True)
    if not 2 <= len(arms) <= limits.MAX_ARMS:
        raise InputError(
            f"a backtest needs 2 to {limits.MAX_ARMS:,} arms, and {cells.heading(column)} has "
            f"{len(arms):,}: {brief(arms.head(10).to_list())}"
        )
    return arms.to_list(), text.cast(pl.Enum(arms)).to_physical().to_numpy().astype(np.int64)


def _units(text: pl.Series) -> NDArray[np.int64]:
    """A row that names no unit is one of its own."""
    units = text.hash().rank("dense").to_numpy().astype(np.int64) - 1
    nameless = text.is_null().to_numpy()
    units[nameless] = units.max() + 1 + np.arange(nameless.sum())
    return units
