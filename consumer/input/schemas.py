"""From a schema's id to the converter of its records."""

import time
from functools import cache, partial
from importlib.util import find_spec

import numpy as np

from consumer.core.native.packed import array_header
from consumer.input.avro import avro_to_msgpack
from consumer.input.avro_schema import compile_schema
from consumer.input.loader import Converted, Converter, to_msgpack
from consumer.input.registry import Registry, Schema, UnknownSchemaError
from consumer.input.shape import Shape
from consumer.kafka.records.values import Values
from consumer.settings import Settings

MAX_SCHEMAS = 10_000
UNKNOWN_FOR_S = 1.0  # a registry's replica may learn of a schema a little late


class Schemas:
    """Remembers what the registry has said."""

    def __init__(self, registry: Registry | None) -> None:
        self._registry = registry
        self._known: dict[int, Schema] = {}
        self._unknown: dict[int, tuple[float, str]] = {}  # since when, and why

    def converter(self, schema_id: int, shape: Shape, json: Converter) -> Converter:
        """Raises UnknownSchemaError, or an error that is no fault of the event."""
        if self._registry is None:
            return partial(_json_alone, json)
        kind, files = self._schema(self._registry, schema_id)
        try:
            return json if kind == "JSON" else _binary_converter(kind, files, shape)
        except ValueError as error:
            return partial(_refuse_all, str(error))

    def _schema(self, registry: Registry, schema_id: int) -> Schema:
        if schema_id not in self._known:
            if len(self._known) + len(self._unknown) > MAX_SCHEMAS:
                self._known.clear()
                self._unknown.clear()
            since_s, reason = self._unknown.get(schema_id, (None, ""))
            if since_s is not None and time.monotonic() - since_s < UNKNOWN_FOR_S:
                raise UnknownSchemaError(reason)
            try:
                self._known[schema_id] = registry.schema(schema_id)
            except UnknownSchemaError as error:
                self._unknown[schema_id] = time.monotonic(), str(error)
                raise
        return self._known[schema_id]


def schemas_for(settings: Settings) -> Schemas:
    return _schemas(frozenset(settings.schema_registry.items()))


@cache  # decoders come and go with rebalances, and a registry's outage should not matter to them
def _schemas(options: frozenset[tuple[str, str]]) -> Schemas:
    return Schemas(Registry(dict(options)) if options else None)


def _binary_converter(kind: str, files: list[tuple[str, str]], shape: Shape) -> Converter:
    if kind == "AVRO":
        return partial(avro_to_msgpack, compile_schema([text for _, text in files], shape))
    if kind != "PROTOBUF":
        raise ValueError(f"its schema is of the type {kind[:50]}, which is not read")
    if not (find_spec("google") and find_spec("google.protobuf")):
        raise ValueError("it is Protobuf, which needs: pip install 'ucb-stream[protobuf]'")
    from consumer.input.protobuf import ProtobufLoader

    return partial(to_msgpack, ProtobufLoader(files, shape))


def _refuse_all(reason: str, values: Values) -> Converted:
    nils = array_header(len(values)) + b"\xc0" * len(values)
    return nils, dict.fromkeys(range(len(values)), reason)


def _json_alone(json: Converter, values: Values) -> Converted:
    packed, reasons = json(values)
    binary = np.flatnonzero(~values.start_with(b"{") & ~values.start_with(b"[")).tolist()
    return packed, reasons | dict.fromkeys(binary, "Avro and Protobuf need [schema_registry]")
