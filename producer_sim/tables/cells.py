"""Cells of text as numbers and times. What could be read in two ways is refused."""

import re
from collections.abc import Sequence
from reprlib import repr as brief

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from consumer import InputError
from consumer.core import limits
from consumer.input.times import Times
from producer_sim.tables.table import Cells

MAX_NUMBER = 1e100
WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}

_NUMBER = re.compile(r"(?i)[-+−]?(\d+([.,'\s]\d{3})*[.,]?\d*|[.,]\d+)(e[-+]?\d+)?\s?%?")
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}({}\d{{3}})+{}$"  # by the group mark and what follows
_ONE_GROUP = r"^[-+]?[1-9]\d{{0,2}}[{}]\d{{3}}$"
_TIMES_AT_ONCE = 1 << 18


def is_number(cell: str) -> bool:
    """Whether the cell is meant as one. `read_numbers` has the last word."""
    return cell.lower() in WORDS or (len(cell) < 400 and bool(_NUMBER.fullmatch(cell)))


def refuse(cells: Cells, column: int, wrong: pl.Series | NDArray[np.bool_], why: str) -> None:
    """Raise for the first of the column's cells that is wrong, if any is."""
    if len(rows := pl.Series(wrong).arg_true()):
        text = cells.columns[column][rows[0]]
        cell = "the empty cell" if text is None else brief(text)
        raise InputError(f"{cells.place(rows[0])}, {cells.heading(column)}: {cell} {why}")


def read_numbers(cells: Cells, columns: Sequence[int]) -> list[NDArray[np.float64]]:
    """An empty cell is NaN. The columns go together, as one may show what a comma means in all."""
    texts = [cells.columns[column] for column in columns]
    numbers = [text.cast(pl.Float64, strict=False) for text in texts]
    unusual = [t.filter(n.is_null()).drop_nulls() for t, n in zip(texts, numbers, strict=True)]
    spelt = pl.concat(unusual).unique()
    plain = _in_plain_digits(spelt)
    decimal_commas = bool(
        (spelt.str.contains(r",[^.]*$") & ~spelt.str.contains(_GROUPED.format(",", ""))).any()
    )
    doubtful = _ONE_GROUP.format("." if decimal_commas else ",")
    results = []
    for column, text, number, odd in zip(columns, texts, numbers, unusual, strict=True):
        if len(odd):
            number = number.fill_null(text.replace_strict(spelt, plain, default=None))
        wrong = text.is_not_null() & ~number.is_finite().fill_null(False)
        refuse(cells, column, wrong, "is not a plain number, such as 1 or 0.25")
        if len(odd) or decimal_commas:
            why = "could have decimals or thousands; save numbers without thousands marks"
            refuse(cells, column, text.str.contains(doubtful), why)
        refuse(cells, column, number.abs() > MAX_NUMBER, f"is beyond the limit of {MAX_NUMBER:g}")
        results.append(number.to_numpy())
    return results


def _in_plain_digits(spelt: pl.Series) -> pl.Series:
    """TRUE, 0,5, 12% and 1,234.50 as numbers, and anything else as null."""
    cell = pl.col("cell")
    text = cell.str.to_lowercase().replace(WORDS).str.replace("−", "-").str.replace(r"\s?%$", "")
    ungrouped = (
        pl.when(text.str.contains(_GROUPED.format(",", r"\.\d+")))
        .then(text.str.replace_all(",", ""))
        .when(text.str.contains(_GROUPED.format(r"\.", r",\d+")))
        .then(text.str.replace_all(r"\.", ""))
        .when(text.str.contains(_GROUPED.format(r"[\s'’]", r"([.,]\d+)?")))
        .then(text.str.replace_all(r"[\s'’]", ""))
        .otherwise(text)
    )
    number = ungrouped.str.replace(",", ".").cast(pl.Float64, strict=False)
    scale = pl.when(cell.str.ends_with("%")).then(100).otherwise(1)
    return spelt.to_frame("cell").select(number / scale).to_series()


def read_times_ms(cells: Cells, column: int, time_format: str | None) -> NDArray[np.int64]:
    """Times as the worker reads them."""
    values, reader = cells.columns[column], Times(time_format or "")
    if time_format:
        why = f"is not a time in the format {time_format!r}"
    else:
        why = "is not an ISO or epoch time; give --time-format, such as '%d/%m/%Y %H:%M'"
        epochs = values.cast(pl.Float64, strict=False)
        values = values if epochs.has_nulls() else epochs  # numbers are read far faster than text
    times = np.empty(len(values))
    for start in range(0, len(values), _TIMES_AT_ONCE):
        packed = list(map(msgspec.msgpack.encode, values.slice(start, _TIMES_AT_ONCE).to_list()))
        sizes = np.fromiter(map(len, packed), np.int64)
        data = np.frombuffer(b"".join(packed), np.uint8)
        times[start : start + len(packed)] = reader.read(data, np.cumsum(sizes) - sizes)
    refuse(cells, column, np.isnan(times), why)
    outside = (times < 0) | (times >= limits.MAX_TIME_MS)
    refuse(cells, column, outside, "is not a time between 1970 and 2100")
    return times.astype(np.int64)
