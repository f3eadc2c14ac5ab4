"""Avro records to msgpack, which the event decoder reads."""

import json
from collections.abc import Callable, Mapping, Sequence
from io import BytesIO
from typing import Any

import fastavro
import msgspec

MAX_SCHEMA_DEPTH = 32

_encode = msgspec.msgpack.Encoder(decimal_format="number").encode


def converter(texts: Sequence[str]) -> Callable[[bytes], bytes]:
    """For the last schema, which may refer to those before it. Raises only ValueError."""
    named: dict[str, Any] = {}
    try:
        schema = [fastavro.parse_schema(json.loads(text), named) for text in texts][-1]
        _check(schema, named, {}, 0)
    except Exception as error:  # fastavro raises many kinds
        raise ValueError(f"its Avro schema cannot be used: {error}") from None

    def convert(payload: bytes) -> bytes:
        stream = BytesIO(payload)
        try:
            record = _encode(fastavro.schemaless_reader(stream, schema))
        except Exception as error:
            raise ValueError(f"it does not fit its Avro schema: {error!r}") from None
        if stream.tell() < len(payload):
            raise ValueError("it is longer than its Avro schema allows")
        return record

    return convert


def _check(schema: Any, named: Mapping[str, Any], checked: dict[str, bool], depth: int) -> bool:
    """Whether every value takes at least a byte.

    Refuses the schemas under which a few bytes could overflow the stack or fill the memory.
    """
    if depth > MAX_SCHEMA_DEPTH:
        raise ValueError("it is recursive or nested too deeply")
    if isinstance(schema, str):
        if schema in named and schema not in checked:
            checked[schema] = _check(named[schema], named, checked, depth)
        return checked.get(schema, schema != "null")

    def inner(part: Any) -> bool:
        return _check(part, named, checked, depth + 1)

    if isinstance(schema, list):
        for branch in schema:
            inner(branch)
        return True
    match schema["type"]:
        case "record" | "error":
            return sum(inner(field["type"]) for field in schema["fields"]) > 0
        case "array" if not inner(schema["items"]):
            raise ValueError("it has an array of empty items")
        case "map":
            inner(schema["values"])
        case "fixed":
            return bool(schema["size"])
    return bool(schema["type"] != "null")
