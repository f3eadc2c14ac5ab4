"""Brings records of any format into one buffer of msgpack. The first byte tells the format.

A registry's serializers write a zero byte, the schema's id in four bytes, and then the event.
"""

import codecs
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from io import BytesIO
from typing import Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

from consumer.core.limits import MAX_RECORD_VALUES
from consumer.core.native.packed import ARRAY, KIND_OF_TAG, Bytes
from consumer.input import navigation
from consumer.input.json import JsonLoader
from consumer.input.loader import Converter, to_msgpack
from consumer.input.registry import UnknownSchemaError
from consumer.input.scalars import Positions
from consumer.input.schemas import Schemas
from consumer.input.shape import Shape
from consumer.kafka.records.values import Values
from consumer.settings.paths import Path

Indexes = NDArray[np.int64]

_FRAME_BYTES = 5
_MAX_CONVERTERS = 1_000

_MSGPACK, _JSON, _MARKED_JSON, _FRAMED, _UNKNOWN = range(5)
_FORMAT_OF_BYTE = np.where(KIND_OF_TAG >= ARRAY, _MSGPACK, _UNKNOWN).astype(np.uint8)
_FORMAT_OF_BYTE[list(b"{[ \t\r\n")] = _JSON
_FORMAT_OF_BYTE[codecs.BOM_UTF8[0]] = _MARKED_JSON
_FORMAT_OF_BYTE[0] = _FRAMED
_LEAST_BYTES = np.array([1, 1, len(codecs.BOM_UTF8) + 1, _FRAME_BYTES + 1, 0])  # by format

_MSGPACK_FAULTS = {
    navigation.CUT_SHORT: "not valid msgpack: it is truncated or damaged",
    navigation.TRAILING: "not valid msgpack: it has trailing bytes",
    navigation.TOO_MANY_VALUES: f"it holds more than {MAX_RECORD_VALUES:,} values",
}
_FOREIGN_FORMATS = {
    rb"Obj\x01": "an Avro container file",
    rb"\xc3\x01": "Avro's single-object encoding",
    rb"\x03[\x00\x05]": "AWS Glue framing",
    rb"\x1f\x8b": "gzip within the record",
    rb"\xac\xed": "Java serialization",
    rb"<": "XML",
    rb"[\x08\x10\x12]|\x0a(?!\s*(?:\[\s*)?\{\s*\")": "Protobuf without a registry's framing",
}
_FOREIGN = re.compile(b"|".join(b"(%b)" % start for start in _FOREIGN_FORMATS))
_FOREIGN_REASONS = [f"looks like {name}, which is not read" for name in _FOREIGN_FORMATS.values()]


class Documents(NamedTuple):
    """The records that could be read, as msgpack, and by index the reasons of the others."""

    data: Bytes
    records: Indexes
    roots: Positions
    malformed: dict[int, str]


class Transcoder:
    def __init__(self, paths: Collection[Path] | None, schemas: Schemas) -> None:
        """What no path reaches may be left out. With None, nothing is."""
        shape = Shape(paths)
        self._json = partial(to_msgpack, JsonLoader(shape))
        self._converter = lru_cache(_MAX_CONVERTERS)(
            partial(schemas.converter, shape=shape, json=self._json)
        )

    def read(self, values: Values) -> Documents:
        formats, malformed = _formats(values), dict[int, str]()
        buffers, roots = [navigation.PREFIX], values.starts + len(navigation.PREFIX)
        if len(packed := (formats == _MSGPACK).nonzero()[0]):
            buffers.append(values.data)
        converted, arrays = [], []
        if len(packed) < len(values):
            for indexes, convert, payloads, about in self._by_converter(values, formats, malformed):
                array, reasons = convert(payloads)
                faulty = indexes[list(reasons)].tolist()
                malformed |= zip(faulty, map(about.__add__, reasons.values()), strict=True)
                converted.append(indexes)
                arrays.append(sum(map(len, buffers)))
                buffers.append(np.frombuffer(array, np.uint8))
            _name_unknown(values, formats, malformed)

        data = np.concatenate([*buffers, navigation.PADDING])
        if converted:
            roots[np.concatenate(converted)] = navigation.items(data, np.array(arrays))[1]
        verdicts = navigation.check(data, roots[packed], values.sizes[packed])
        if np.count_nonzero(verdicts):
            for verdict, reason in _MSGPACK_FAULTS.items():
                malformed |= dict.fromkeys(packed[verdicts == verdict].tolist(), reason)
        if not malformed:
            return Documents(data, np.arange(len(values)), roots, malformed)
        records = np.delete(np.arange(len(values)), list(malformed))
        return Documents(data, records, roots[records], malformed)

    def _by_converter(
        self, values: Values, formats: NDArray[np.uint8], malformed: dict[int, str]
    ) -> Iterator[tuple[Indexes, Converter, Values, str]]:
        """Records that one converter reads: their indexes, their payloads, and how to name them."""
        for kind, skipped in (_JSON, 0), (_MARKED_JSON, len(codecs.BOM_UTF8)):
            if len(indexes := (formats == kind).nonzero()[0]):
                yield indexes, self._json, values[indexes].without_first(skipped), ""
        framed = (formats == _FRAMED).nonzero()[0]
        if not len(framed):
            return
        id_bytes = values.data[values.starts[framed, np.newaxis] + np.arange(1, _FRAME_BYTES)]
        schema_ids = id_bytes.view(">i4")[:, 0].astype(np.int64)
        order = np.argsort(schema_ids, kind="stable")
        distinct, firsts = np.unique(schema_ids[order], return_index=True)
        groups = np.split(framed[order], firsts[1:])
        for schema_id, indexes in zip(distinct.tolist(), groups, strict=True):
            about = f"Schema Registry event with schema {schema_id}: "
            try:
                convert = self._converter(schema_id)
            except UnknownSchemaError as error:
                malformed |= dict.fromkeys(indexes.tolist(), f"{about}{error}")
            else:
                yield indexes, convert, values[indexes].without_first(_FRAME_BYTES), about


def whole_records(values: Sequence[bytes | None], schemas: Schemas) -> list[Any]:
    """Each record that can be read, as Python's maps and lists, for showing it to people."""
    documents = Transcoder(None, schemas).read(Values.of(values))
    stream, records = BytesIO(documents.data.data), []
    for root in documents.roots.tolist():
        stream.seek(root)
        unpacker = msgpack.Unpacker(stream, read_size=4096, unicode_errors="replace", timestamp=3)
        with suppress(ValueError, OverflowError, msgpack.UnpackException):
            records.append(unpacker.unpack())
    return records


def _formats(values: Values) -> NDArray[np.uint8]:
    if not len(values.data):
        return np.full(len(values), _UNKNOWN, np.uint8)
    formats: NDArray[np.uint8] = _FORMAT_OF_BYTE.take(values.data.take(values.starts, mode="clip"))
    if np.count_nonzero(values.sizes <= _FRAME_BYTES):
        formats[values.sizes < _LEAST_BYTES[formats]] = _UNKNOWN
    return formats


def _name_unknown(values: Values, formats: NDArray[np.uint8], malformed: dict[int, str]) -> None:
    if len(unknown := (formats == _UNKNOWN).nonzero()[0]):
        malformed |= zip(unknown.tolist(), map(_why_unknown, values[unknown]), strict=True)
    if malformed:  # Protobuf often starts with a line feed, and is then tried as JSON
        for index in malformed.keys() & np.flatnonzero(values.start_with(b"\n")).tolist():
            if _FOREIGN.match(values[index]):
                malformed[index] = _why_unknown(values[index])


def _why_unknown(value: bytes | None) -> str:
    if not value:
        return "the value is null" if value is None else "the value is empty"
    if (found := _FOREIGN.match(value)) and found.lastindex:
        return _FOREIGN_REASONS[found.lastindex - 1]
    return "not a msgpack map or a JSON object, nor a list of them"
