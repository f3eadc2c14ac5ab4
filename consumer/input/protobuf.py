"""Protobuf records, read by the `protobuf` package with the descriptors that the registry holds.

A record starts with a list of numbers, which says which of its file's messages it is. Records of
one message are parsed in one call, as a repeated field of a wrapper. Each has its length before it
there, so none can reach into the next. Fields are then taken out a column at a time.
"""

import base64
import binascii
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from itertools import chain, islice
from operator import attrgetter, methodcaller
from typing import Any

import msgspec
import numpy as np
from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from consumer.core.limits import MAX_PROTOBUF_BYTES
from consumer.input.shape import Shape
from consumer.kafka.records.values import Values

Column = list[Any]

_MAX_NESTING = 32  # of one message's definition within another's
_FIELD_HEADER = b"\x0a\x80\x80\x80\x00"  # field 1, and a length padded to four bytes of 7 bits
_WELL_KNOWN = (
    "any api descriptor duration empty field_mask source_context struct timestamp type wrappers"
)


class ProtobufLoader:
    def __init__(self, files: Sequence[tuple[str, str]], shape: Shape) -> None:
        """Each file's name and its descriptor in base64, with imports first."""
        self._shape, self._pool = shape, DescriptorPool()
        self._added: set[str] = set()
        self._classes: dict[bytes, tuple[Any, Any]] = {}
        try:
            for name, text in files:
                self._file = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
                self._file.name = name
                self._add(self._file)
        except binascii.Error, DecodeError:
            raise ValueError(
                "the registry gave no descriptor for this Protobuf schema; "
                "it must support format=serialized"
            ) from None
        except (TypeError, RecursionError) as error:
            raise ValueError(f"its Protobuf schema cannot be used: {error}") from None

    def load(self, value: bytes) -> Any:
        if len(value) > MAX_PROTOBUF_BYTES:
            raise ValueError(f"it is Protobuf of more than {MAX_PROTOBUF_BYTES >> 20} MiB")
        prefix, (message, _) = self._identify(value)
        parsed = _parse(message, value[len(prefix) :])
        return _messages([parsed], message.DESCRIPTOR, self._shape)[0]

    def load_all(self, values: Values) -> list[Any]:
        if values.sizes.max() > MAX_PROTOBUF_BYTES:
            raise ValueError("a record is too long")
        loaded, left = np.empty(len(values), object), np.arange(len(values))
        while len(left):
            prefix, (message, wrapper) = self._identify(values[left[0]])
            alike = values[left].start_with(prefix)
            wrapped = _parse(wrapper, _as_fields(values[left[alike]].without_first(len(prefix))))
            column = _messages(list(wrapped.records), message.DESCRIPTOR, self._shape)
            if len(column) == len(values):
                return column
            loaded[left[alike]] = np.fromiter(column, object, len(column))
            left = left[~alike]
        return list(loaded)

    def _add(self, file: FileDescriptorProto) -> None:
        """Google's own imports come from the package. Fields from any other that is missing, such
        as Confluent's, are read as bytes.
        """
        for name in file.dependency:
            stem = name.removeprefix("google/protobuf/").removesuffix(".proto")
            if name == f"google/protobuf/{stem}.proto" and stem in _WELL_KNOWN.split():
                descriptor = import_module(f"google.protobuf.{stem}_pb2").DESCRIPTOR
                self._add(FileDescriptorProto.FromString(descriptor.serialized_pb))
        if missing := [name for name in file.dependency if name not in self._added]:
            file.dependency[:] = [name for name in file.dependency if name not in missing]
            del file.public_dependency[:]
            file.public_dependency.extend(range(len(file.dependency)))
            packages = [name.rpartition("/")[0].replace("/", ".") + "." for name in missing]
            _make_opaque(file.message_type, tuple(packages))
        if file.name not in self._added:
            self._pool.Add(file)
            self._added.add(file.name)

    def _identify(self, value: bytes) -> tuple[bytes, tuple[Any, Any]]:
        """The record's leading numbers, and the classes of its message and of a list of them."""
        numbers, size = _leading_numbers(value)
        prefix = value[:size]
        if prefix not in self._classes:
            names, choices = [self._file.package], self._file.message_type
            for number in numbers:
                if not 0 <= number < len(choices) or choices[number].options.map_entry:
                    raise ValueError("it names a message that its Protobuf schema does not have")
                names.append(choices[number].name)
                choices = choices[number].nested_type
            self._classes[prefix] = self._classes_of(".".join(names).removeprefix("."))
        return prefix, self._classes[prefix]

    def _classes_of(self, name: str) -> tuple[Any, Any]:
        package = f"ucb_stream.wrapper{len(self._classes)}"
        file = FileDescriptorProto(name=package, package=package, dependency=[self._file.name])
        file.message_type.add(name="Records").field.add(
            name="records",
            number=1,
            label="LABEL_REPEATED",
            type="TYPE_MESSAGE",
            type_name=f".{name}",
        )
        self._pool.Add(file)
        found = map(self._pool.FindMessageTypeByName, [name, f"{package}.Records"])
        message, wrapper = map(message_factory.GetMessageClass, found)
        return message, wrapper


def _make_opaque(messages: Sequence[DescriptorProto], packages: tuple[str, ...]) -> None:
    for message in messages:
        _make_opaque(message.nested_type, packages)
        for field in message.field:
            if field.type_name.removeprefix(".").startswith(packages):
                field.ClearField("type_name")
                field.ClearField("default_value")
                field.type = FieldDescriptorProto.TYPE_BYTES


def _leading_numbers(value: bytes) -> tuple[list[int], int]:
    """They are zigzag varints: a count, and then that many. A lone 0 is short for [0]."""
    numbers, bits, shift = [], 0, 0
    for size, byte in enumerate(value[: 2 * _MAX_NESTING], 1):
        bits, shift = bits | (byte & 0x7F) << shift, shift + 7
        if not byte and shift > 7:  # padded, which would make countless prefixes
            break
        if byte < 0x80:
            numbers.append(bits >> 1 ^ -(bits & 1))
            if len(numbers) == numbers[0] + 1:
                return numbers[1:] or [0], size
            bits = shift = 0
    raise ValueError("it does not say which Protobuf message it is")


def _as_fields(values: Values) -> bytes:
    """As the items of a repeated field."""
    width = len(_FIELD_HEADER)
    fields = np.frombuffer(bytearray(_FIELD_HEADER) + values.joined(_FIELD_HEADER), np.uint8)
    headers_at = (values.sizes + width).cumsum() - values.sizes - width
    for place in range(1, width):
        fields[headers_at + place] |= (values.sizes >> 7 * (place - 1) & 0x7F).astype(np.uint8)
    return fields[:-width].tobytes()


def _parse(message: Any, data: bytes) -> Any:
    try:
        return message.FromString(data)
    except DecodeError:
        raise ValueError("it does not fit its Protobuf schema") from None


def _messages(messages: Column, descriptor: Any, shape: Shape) -> Column:
    """Each as a map, or as the plain value that a well-known type stands for."""
    if not messages:
        return []
    name, by_name = descriptor.full_name, descriptor.fields_by_name
    if name == "google.protobuf.Timestamp":
        return [time.seconds + time.nanos / 1e9 for time in messages]
    if name == "google.protobuf.Value":
        kinds = map(methodcaller("WhichOneof", "kind"), messages)
        return [
            None if kind in (None, "null_value") else _field([value], by_name[kind], shape)[0]
            for value, kind in zip(messages, kinds, strict=True)
        ]
    if descriptor.file.name in ("google/protobuf/wrappers.proto", "google/protobuf/struct.proto"):
        return _field(messages, descriptor.fields[0], shape)
    columns = {
        field.name: _field(messages, field, inner)
        for field in descriptor.fields
        if (inner := shape.under(field.name))
    }
    if not columns:
        return [{}] * len(messages)
    return list(map(_map_type(tuple(columns)), *columns.values(), strict=True))


def _field(messages: Column, field: Any, shape: Shape) -> Column:
    values = list(map(attrgetter(field.name), messages))
    if field.message_type and field.message_type.GetOptions().map_entry:
        flat = [held[key] for held in values for key in held]
        items = iter(_plain(flat, field.message_type.fields_by_name["value"], shape.under_any()))
        return [dict(zip(map(str, held), items, strict=False)) for held in values]
    if field.is_repeated:
        items = iter(_plain(list(chain.from_iterable(values)), field, shape))
        return [list(islice(items, len(held))) for held in values]
    if not field.has_presence:
        return _plain(values, field, shape)
    present = list(map(methodcaller("HasField", field.name), messages))
    items = iter(
        _plain([v for v, is_set in zip(values, present, strict=True) if is_set], field, shape)
    )
    return [next(items) if is_set else None for is_set in present]


def _plain(values: Column, field: Any, shape: Shape) -> Column:
    if field.message_type:
        return _messages(values, field.message_type, shape)
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return list(map(names.get, values, values, strict=True))
    return values


@lru_cache(maxsize=1024)
def _map_type(keys: tuple[str, ...]) -> Callable[..., Any]:
    """msgspec writes it as a map, and makes it much sooner than Python makes a dict."""
    names = {f"field{number}": key for number, key in enumerate(keys)}
    return msgspec.defstruct("Map", list(names), rename=names, gc=False)
