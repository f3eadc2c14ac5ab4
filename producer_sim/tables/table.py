"""A file as rows of text, whatever its format. Polars does the parsing.

Which row is the header depends on what the table should hold, so that is left to the caller: it
looks at `top`, the first rows, and then asks for some columns from some row on.
"""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from reprlib import repr as brief
from typing import Any, Protocol

import msgspec
import polars as pl

from consumer import InputError
from consumer.settings import values

TOP_ROWS = 200  # a header is among these
NAMING_LINES = 10_000  # of JSON Lines, whose keys name the columns
MAX_COLUMNS = 5_000
SEPARATORS = "\t;|,"

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_BOM = b"\xef\xbb\xbf"
_PADDING = ' \t\r\n\xa0\u200b\ufeff"'


@dataclass(frozen=True)
class Cells:
    """Some columns of the rows that have anything in them. An empty cell is null."""

    columns: dict[int, pl.Series]
    places: pl.Series  # each row's number in the file
    noun: str  # what the format calls a row
    keys: Sequence[str] = ()  # in a format that has no order of columns

    def place(self, row: int) -> str:
        return f"{self.noun} {self.places[row]:,}"

    def heading(self, column: int) -> str:
        return f"column {brief(self.keys[column]) if self.keys else column + 1}"


class Table(Protocol):
    @property
    def top(self) -> list[list[str]]: ...

    def read(self, first: int, columns: Sequence[int], width: int) -> Cells:
        """These columns, from the row `top[first]` on. No row may be wider than `width`."""


@contextmanager
def open_table(path: Path, max_bytes: int) -> Iterator[Table]:
    """Within this, every `InputError` names the file."""
    with values.about(path):
        try:
            data = _contents(path, max_bytes)
            if data.startswith(b"PAR1"):
                yield _records(pl.scan_parquet(data), "row")
            elif _JSON_SUFFIXES.intersection(path.suffixes) or data[:100].lstrip()[:2] == b'{"':
                with _naming_the_bad_line(data):
                    yield _records(pl.scan_ndjson(data, schema=_json_schema(data)), "record")
            else:
                yield _Delimited(data)
        except UnicodeDecodeError:
            raise InputError("is not UTF-8 text; save it as CSV in UTF-8") from None
        except (csv.Error, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
            cause = str(error).partition("\n")[0][:200]
            raise InputError(f"is damaged, or has a stray quote: {cause!r}") from None


def _contents(path: Path, max_bytes: int) -> bytes:
    if path.stat().st_size <= max_bytes:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) <= max_bytes:
            return data.removeprefix(_BOM)
    raise InputError(f"is larger than {max_bytes >> 20:,} MiB")


class _Delimited:
    """CSV and its kin."""

    def __init__(self, data: bytes) -> None:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
        lines = list(islice(text, TOP_ROWS))
        if any("\0" in line for line in lines):
            raise InputError("is not UTF-8 text; save it as CSV in UTF-8")
        self._data = data
        self._line_end = "\r" if all(line[-1] == "\r" for line in lines[:-1] or ["\n"]) else "\n"
        self._separator = max(SEPARATORS, key=lambda mark: _rows_split(lines, mark))
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True)
        self.top: list[list[str]] = []
        self._lines_above = [0]
        for row in reader:
            self.top.append(_trimmed(row))
            self._lines_above.append(reader.line_num)
        if not any(self.top):
            raise InputError("is empty")
        _require_width(max(map(len, self.top)))

    def read(self, first: int, columns: Sequence[int], width: int) -> Cells:
        rows = pl.scan_csv(
            self._data,
            has_header=False,
            separator=self._separator,
            eol_char=self._line_end,
            skip_lines=self._lines_above[first],
            schema={str(column): pl.String for column in range(width + 1)},
            missing_columns="insert",
            truncate_ragged_lines=True,
            raise_if_empty=False,
        )
        try:
            cells = _collect(rows, [*columns, width], "line", self._lines_above[first] + 1)
        except pl.exceptions.ComputeError:
            self._data.decode()  # if that is the cause, it is the better message
            raise
        if len(wide := cells.columns.pop(width).is_not_null().arg_true()):
            raise InputError(f"{cells.place(wide[0])} has more than the table's {width} columns")
        return cells


def _rows_split(lines: list[str], separator: str) -> int:
    return sum(len(row) > 1 for row in csv.reader(lines, delimiter=separator))


def _trimmed(row: Sequence[str | None]) -> list[str]:
    cells = [(cell or "").strip(_PADDING) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


@dataclass(frozen=True)
class _Records:
    """A format that names its columns. The names stand in as the first row."""

    top: list[list[str]]
    rows: pl.LazyFrame
    noun: str

    def read(self, first: int, columns: Sequence[int], width: int) -> Cells:
        return replace(_collect(self.rows, columns, self.noun, 1), keys=self.top[0])


def _records(rows: pl.LazyFrame, noun: str) -> _Records:
    fields = dict(_fields(rows.collect_schema(), None, ""))
    _require_width(len(fields))
    rows = rows.select(
        field.cast(pl.String).alias(str(column)) for column, field in enumerate(fields.values())
    )
    top = [list(fields), *map(_trimmed, rows.head(TOP_ROWS).collect().rows())]
    return _Records(top, rows, noun)


def _fields(
    schema: Mapping[str, Any], parent: pl.Expr | None, prefix: str
) -> Iterator[tuple[str, pl.Expr]]:
    """Nested fields get dotted names. Lists and raw bytes are left out."""
    for place, (name, kind) in enumerate(schema.items()):
        field = pl.nth(place) if parent is None else parent.struct[place]
        if isinstance(kind, pl.Struct):
            yield from _fields(kind.to_schema(), field, f"{prefix}{name}.")
        elif not kind.is_nested() and kind not in (pl.Binary, pl.Duration):
            yield prefix + name, field


def _json_schema(data: bytes) -> dict[str, Any]:
    """Every value is read as text, since one key may hold 1, 1.5 and "1" in different lines."""

    def schema(objects: list[dict[str, Any]]) -> dict[str, Any]:
        held: dict[str, list[Any]] = {}
        for each in objects:
            for key, value in each.items():
                held.setdefault(key, []).extend([] if value is None else [value])
        return {
            key: pl.Struct(schema(items))
            if any(items) and all(isinstance(item, dict) for item in items)
            else pl.String()
            for key, items in held.items()
        }

    if not (found := schema(list(islice(_json_objects(data), NAMING_LINES)))):
        raise InputError("is empty")
    return found


def _json_objects(data: bytes) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(io.BytesIO(data), 1):
        if line.strip():
            try:
                yield msgspec.json.decode(line, type=dict[str, Any])
            except (msgspec.DecodeError, RecursionError) as error:
                raise InputError(
                    f"line {number:,}: {error}; JSON Lines has one whole object on each line"
                ) from None


@contextmanager
def _naming_the_bad_line(data: bytes) -> Iterator[None]:
    """Polars does not say where JSON is damaged."""
    try:
        yield
    except pl.exceptions.PolarsError:
        for _ in _json_objects(data):
            pass
        raise


def _collect(rows: pl.LazyFrame, columns: Sequence[int], noun: str, first_place: int) -> Cells:
    texts = [pl.col(str(column)).str.strip_chars(_PADDING) for column in dict.fromkeys(columns)]
    frame = (
        rows.select(pl.when(text != "").then(text) for text in texts)
        .with_row_index("place", first_place)
        .filter(pl.any_horizontal(pl.exclude("place").is_not_null()))
        .collect()
    )
    return Cells({column: frame[str(column)] for column in columns}, frame["place"], noun)


def _require_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")
