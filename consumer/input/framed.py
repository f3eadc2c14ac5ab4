"""Events that are not plain msgpack or JSON: a Schema Registry's, and those we can only name.

A registry's serializers write a zero byte, the schema's id in four bytes, and then the event.
"""

import codecs
import re
import time
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from consumer.input.events import Decoded, Decoder
from consumer.settings.paths import Fields

# A schema's type and texts by its id, or None. What it raises is no fault of the event.
Lookup = Callable[[int], tuple[str, list[str]] | None]
Convert = Callable[[bytes], bytes]

HEADER_BYTES = 5
MAX_SCHEMAS = 10_000
UNKNOWN_FOR_S = 1.0  # a registry's replica may learn of a schema a little late

_FORMATS = {
    rb"Obj\x01": "an Avro container file",
    rb"\xc3\x01": "Avro's single-object encoding",
    rb"\x03[\x00\x05]": "AWS Glue framing",
    rb"\x1f\x8b": "gzip within the record",
    rb"\xac\xed": "Java serialization",
    rb"<": "XML",
    rb"[\x08\x10\x12]|\x0a(?!\s*\{\s*\")": "Protobuf",
}
_FOREIGN = re.compile(b"|".join(b"(%b)" % start for start in _FORMATS))


class Framing:
    """Takes the framing off values, and remembers the schemas that it has met."""

    def __init__(self, lookup: Lookup | None = None) -> None:
        self._lookup = lookup
        self._converters: dict[bytes, Convert] = {}
        self._unknown_since_s: dict[bytes, float] = {}

    def unframe(self, value: bytes) -> bytes:
        """msgpack or JSON, or else a ValueError that says why not."""
        if value.startswith(codecs.BOM_UTF8):
            return value[len(codecs.BOM_UTF8) :]
        header, payload = value[:HEADER_BYTES], value[HEADER_BYTES:]
        try:
            return (self._converters.get(header) or self._converter(header))(payload)
        except ValueError as error:
            schema_id = _schema_id(header)
            raise ValueError(f"Schema Registry event with schema {schema_id}: {error}") from None

    def _converter(self, header: bytes) -> Convert:
        if self._lookup is None:
            return _json_alone
        if _schema_id(header) < 0:  # a registry's answer to that looks like an outage
            raise ValueError("no schema has a negative id")
        if len(self._converters) + len(self._unknown_since_s) > MAX_SCHEMAS:
            self._converters.clear()
            self._unknown_since_s.clear()
        since_s = self._unknown_since_s.get(header)
        if since_s is None or time.monotonic() - since_s > UNKNOWN_FOR_S:
            if found := self._lookup(_schema_id(header)):
                converter = self._converters[header] = _converter_for(*found)
                return converter
            self._unknown_since_s[header] = time.monotonic()
        raise ValueError("the registry has no such schema")


class FramedDecoder(Decoder):
    """Looks for framing only among the values that failed, until it has found some."""

    def __init__(self, fields: Fields, default_experiment: str | None, framing: Framing) -> None:
        super().__init__(fields, default_experiment)
        self.framing = framing
        self._expects_framing = False

    def decode(
        self, values: Sequence[bytes | None], times_ms: NDArray[np.int64], sides: Sequence[int]
    ) -> Decoded:
        if not self._expects_framing:
            decoded = super().decode(values, times_ms, sides)
            if not any(is_framed(values[index]) for index in decoded.malformed):
                return _with_formats_named(decoded, values)

        plain, reasons, self._expects_framing = list(values), {}, False
        for index, value in enumerate(values):
            if value and is_framed(value):
                self._expects_framing = True
                try:
                    plain[index] = self.framing.unframe(value)
                except ValueError as error:
                    plain[index], reasons[index] = None, str(error)[:300]
        decoded = super().decode(plain, times_ms, sides)
        decoded.malformed |= reasons
        return _with_formats_named(decoded, values)


def is_framed(value: bytes | None) -> bool:
    starts = b"\0", codecs.BOM_UTF8
    return value is not None and len(value) > HEADER_BYTES and value.startswith(starts)


def _schema_id(header: bytes) -> int:
    return int.from_bytes(header[1:], signed=True)


def _with_formats_named(decoded: Decoded, values: Sequence[bytes | None]) -> Decoded:
    for index in decoded.malformed:
        if (found := _FOREIGN.match(values[index] or b"")) and found.lastindex:
            name = list(_FORMATS.values())[found.lastindex - 1]
            decoded.malformed[index] = f"looks like {name}, which is not read"
    return decoded


def _json_alone(payload: bytes) -> bytes:
    if payload.startswith(b"{"):
        return payload
    raise ValueError("it is Avro, which needs [schema_registry], or Protobuf, which is not read")


def _converter_for(schema_type: str, texts: list[str]) -> Convert:
    if schema_type == "JSON":
        return bytes
    reason = f"it is {schema_type.capitalize()}, which is not read"
    if schema_type == "AVRO":
        from consumer.input import avro  # an optional extra

        try:
            return avro.converter(texts)
        except ValueError as error:
            reason = str(error)

    def refuse(payload: bytes) -> bytes:
        raise ValueError(reason)

    return refuse
