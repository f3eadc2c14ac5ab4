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
