"""Reads chosen fields out of records, through msgspec types made to measure.

Each record is decoded by itself, so a bad one cannot spoil its neighbours.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from consumer.errors import InputError
from consumer.settings.paths import Path

# The type of an id: a string, an integer or bytes. msgspec has no union for that in msgpack, so
# there the value stays encoded until it is hashed.
ID = object()

Decode = Callable[[Any], Any]

_MSGPACK_MAPS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_JSON_STARTS = frozenset(b"{ \t\r\n")
_FAILURES = (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError)


class Schema:
    def __init__(self, types: Mapping[Path, Any]) -> None:
        self._attributes: dict[Path, str] = {}
        for path in types:
            for depth in range(1, len(path) + 1):
                self._attributes.setdefault(path[:depth], f"field{len(self._attributes)}")
            if any(path != other and other[: len(path)] == path for other in types):
                raise InputError(f"fields: {'.'.join(path)} cannot be both a value and a map")
        self._msgpack: Decode = msgspec.msgpack.Decoder(self._struct(types, msgspec.Raw)).decode
        self._json: Decode = msgspec.json.Decoder(self._struct(types, str | int | None)).decode
        # Stands in for a map that is absent or could not be read.
        self._blank = type("Blank", (), dict.fromkeys(self._attributes.values()))
        self._columns = {path: self._compile_column(path) for path in types}

    def read(self, values: Sequence[bytes | None]) -> tuple[list[Any], dict[int, str]]:
        """An object for each value, and by index the reasons why some are blank."""
        objects: list[Any] = []
        failures: dict[int, str] = {}
        remaining = iter(values)
        decode = self._msgpack
        while len(objects) < len(values):
            try:
                objects.extend(map(decode, remaining))
            except _FAILURES:
                # Either the format has changed or the record is bad.
                value = values[len(objects)]
                try:
                    decode = self._decoder_for(value)
                    objects.append(decode(value))
                except _FAILURES as error:
                    nested = isinstance(error, RecursionError)
                    failures[len(objects)] = "nested too deeply" if nested else str(error)[:200]
                    objects.append(self._blank)
        return objects, failures

    def column(self, objects: list[Any], path: Path) -> list[Any]:
        """The value at `path` in each object, or None."""
        return self._columns[path](objects)

    def _compile_column(self, path: Path) -> Callable[[list[Any]], list[Any]]:
        """A comprehension is over twice as fast as `attrgetter`. No user's text goes into it."""
        value = f"each.{self._attributes[path[:1]]}"
        for depth in range(2, len(path) + 1):
            value = f"({value} or blank).{self._attributes[path[:depth]]}"
        source = f"lambda objects: [{value} for each in objects]"
        column: Callable[[list[Any]], list[Any]] = eval(source, {"blank": self._blank})
        return column

    def _decoder_for(self, value: bytes | None) -> Decode:
        if not value:
            raise ValueError("the value is null" if value is None else "the value is empty")
        if value[0] in _MSGPACK_MAPS:
            return self._msgpack
        if value[0] in _JSON_STARTS:
            return self._json
        raise ValueError("not a msgpack map or a JSON object")

    def _struct(self, types: Mapping[Path, Any], id_type: Any, at: Path = ()) -> Any:
        children = [path for path in self._attributes if path[:-1] == at]
        fields = []
        for path in children:
            kind = types[path] if path in types else self._struct(types, id_type, path) | None
            fields.append((self._attributes[path], id_type if kind is ID else kind, None))
        keys = {self._attributes[path]: path[-1] for path in children}
        return msgspec.defstruct("Event", fields, rename=keys, gc=False)
