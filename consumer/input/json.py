"""JSON records, many to one call of msgspec, whose cost is mostly per call.

The records are written as the items of one array. A damaged one could then swallow its neighbour,
or hold two items and pass the second off as the next record. So a marker follows each record: a
number drawn at random for this call, which no record can contain. If every second item of the
result is the marker, then each item between them is exactly one record.
"""

import re
import secrets
from functools import lru_cache
from typing import Any

import msgspec

from consumer.core.limits import MAX_RECORD_VALUES
from consumer.input.shape import Shape
from consumer.kafka.records.values import Values

_BACKSLASH = ord("\\")
_SCALAR = str | int | float | bool | None
_NOT_IN_A_FIELD_NAME = re.compile(r'["\\\x00-\x1f]')  # to msgspec
# Any escape. Half of a surrogate pair, as JavaScript leaves when it cuts a string, is group 1.
_ESCAPE = re.compile(rb"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f][0-9a-f]{2})|.)", re.I)


class JsonLoader:
    def __init__(self, shape: Shape) -> None:
        self._decode = msgspec.json.Decoder(_type(shape)).decode
        self._decode_list = msgspec.json.Decoder(list[_type(shape)]).decode  # type: ignore[misc]

    def load(self, value: bytes) -> Any:
        if len(value) > MAX_RECORD_VALUES and sum(map(value.count, b",:[{")) > MAX_RECORD_VALUES:
            raise ValueError(f"it holds more than {MAX_RECORD_VALUES:,} values")
        try:
            return self._decode(value)
        except msgspec.DecodeError as error:
            if _BACKSLASH in value and (mended := _ESCAPE.sub(_whole_character, value)) != value:
                return self.load(mended)
            raise ValueError(_reason(str(error))) from None

    def load_all(self, values: Values) -> list[Any]:
        if values.sizes.max() > MAX_RECORD_VALUES:
            raise ValueError("a record is so long that its values must be counted first")
        marker = secrets.randbits(56)
        try:
            items: list[Any] = self._decode_list(
                b"".join([b"[", values.joined(b",%d," % marker)[:-1], b"]"])
            )
        except msgspec.DecodeError as error:
            raise ValueError(error) from None
        if len(items) != 2 * len(values) or items[1::2].count(marker) != len(values):
            raise ValueError("a record is not exactly one value")
        return items[::2]


@lru_cache(maxsize=1024)
def _reason(fault: str) -> str:
    fault = fault.removeprefix("JSON is malformed: ")
    return "not valid JSON: " + fault.replace("Input data was truncated", "it is truncated")


def _whole_character(escape: re.Match[bytes]) -> bytes:
    return rb"\ufffd" if escape[1] else escape[0]


def _type(shape: Shape) -> Any:
    """It takes any JSON, so that only bad syntax fails. But it skips the keys that are not read."""
    if not shape.keys or any(map(_NOT_IN_A_FIELD_NAME.search, shape.keys)):
        return Any
    keys = {f"field{number}": key for number, key in enumerate(shape.keys)}
    fields = [(name, _type(shape.keys[key]), None) for name, key in keys.items()]
    struct = msgspec.defstruct("Map", fields, rename=keys, omit_defaults=True, gc=False)
    return struct | list[struct | list[Any] | _SCALAR] | _SCALAR  # type: ignore[valid-type]
