"""Columns of attributes, as the distinct contexts and an index into them for each row."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from consumer.core import limits
from consumer.core.events import Context
from consumer.core.spelling import spelling
from consumer.errors import InputError


def encode_contexts(
    columns: Mapping[str, Any], attributes: Sequence[str], size: int
) -> tuple[list[Context], NDArray[np.uint32] | int]:
    """Columns that are not among the attributes are ignored, as the worker ignores other fields."""
    if not attributes:
        return [()], 0
    rows = list(zip(*(_values(columns, attribute, size) for attribute in attributes), strict=True))
    try:
        codes = {row: code for code, row in enumerate(dict.fromkeys(rows))}
    except TypeError:
        raise InputError("context: a value is a string, a number, a boolean or None") from None
    contexts = [tuple(map(_spelt, row)) for row in codes]
    return contexts, np.fromiter(map(codes.__getitem__, rows), np.uint32, size)


def _values(columns: Mapping[str, Any], attribute: str, size: int) -> list[Any]:
    if attribute not in columns:
        return [None] * size
    column = columns[attribute]
    if isinstance(column, str | bytes) or not hasattr(column, "__len__") or len(column) != size:
        raise InputError(
            f"context: {attribute!r} must have one value for each of the {size} events"
        )
    return list(column.tolist() if isinstance(column, np.ndarray) else column)


def _spelt(value: object) -> str:
    if value is None or value != value:  # NaN is how data frames say that it is missing
        return ""
    text = spelling(value.item() if isinstance(value, np.generic) else value)
    if text is None:
        raise InputError(
            f"context: a value is a string, a number, a boolean or None, not {value!r}"
        )
    if not limits.name_fits(text):
        raise InputError(f"context: a value has at most {limits.MAX_NAME_BYTES} bytes")
    return text
