"""Tables in a snapshot: one string of little-endian bytes for each column."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from consumer.core.native import Table
from consumer.stored.schema import Count


class StoredTable(Struct):
    rows: Count
    columns: dict[str, bytes]


class Column(NamedTuple):
    field: str  # what the table calls it in memory
    dtype: str  # as it is stored, such as "<i8", or "(40,)<f8" for 40 numbers a row


Schema = Mapping[str, Column]  # by stored name


class Rows:
    """For a few rows of a table, which are quicker to store as one string, row after row."""

    def __init__(self, schema: Schema, dtype: np.dtype[Any]) -> None:
        self._fields, self._dtype = [field for field, _ in schema.values()], dtype
        self._stored = np.dtype(list(schema.values()))
        self._is_as_stored = dtype == self._stored
        assert set(self._fields) == set(dtype.names or ())

    def pack(self, table: Table) -> bytes:
        if self._is_as_stored:
            return table.tobytes()
        return table[self._fields].astype(self._stored).tobytes()

    def unpack(self, data: bytes, rows: int | None = None) -> Table:
        """Raises ValueError unless it holds whole rows, and so many. The table may be read-only."""
        stored = np.frombuffer(data, self._stored)
        if rows not in (None, len(stored)):
            raise ValueError("a table does not have the rows that it should")
        if self._is_as_stored:
            return np.frombuffer(data, self._dtype)  # numpy copies fastest within one dtype
        table = np.zeros(len(stored), self._dtype)
        table[self._fields] = stored
        return table


def pack(table: Table, schema: Schema) -> StoredTable:
    assert {field for field, _ in schema.values()} == set(table.dtype.names or ())
    columns = {
        name: table[field].astype(np.dtype(dtype).base).tobytes()
        for name, (field, dtype) in schema.items()
    }
    return StoredTable(len(table), columns)


def unpack(stored: StoredTable, schema: Schema, dtype: np.dtype[Any]) -> Table:
    """Raises ValueError unless it has just the schema's columns, each of the right length."""
    sizes = {name: stored.rows * np.dtype(column.dtype).itemsize for name, column in schema.items()}
    if sizes != {name: len(data) for name, data in stored.columns.items()}:
        raise ValueError("a table does not have the columns of its format version")
    table = np.zeros(stored.rows, dtype)
    for name, (field, stored_dtype) in schema.items():
        table[field] = np.frombuffer(stored.columns[name], stored_dtype)
    return table
