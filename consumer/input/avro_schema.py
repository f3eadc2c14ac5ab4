"""Compiles an Avro schema to a program that rewrites its records as msgpack.

Avro's bytes are bare values in the schema's order, so a schema is in effect a list of steps: read a
number, read some bytes, choose a branch. Steps for fields that no path reaches only pass over their
bytes. Defaults, aliases and the logical types of such fields therefore never matter.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

from consumer.core.native.packed import Bytes
from consumer.input.shape import Shape

MAX_DEPTH = 32
MAX_PARTS = 100_000  # of a schema, with each use of a named type written out

# A step is an operation and two operands.
EMIT = 0  # write the constants from the first operand to the second
JUMP = 1  # go to a step
BRANCH = 2  # read which of so many jumps to take; they are the next steps
LONG = 3  # read an integer, and write it times the operand unless that is 0
BYTES = 4  # read so many bytes, or a length and then its bytes; write them as the second operand
OPEN = 5  # start an array or a map, and write this tag for it unless that is 0
NEXT = 6  # go on with its next item, or close it and go to a step
STOP = 7

# How BYTES are written. DECIMAL + n is a decimal with n digits after the point.
SKIPPED, BINARY, BOOLEAN, FLOAT, DECIMAL = range(5)
PREFIXED = -1  # in place of a size

_PRIMITIVES = {
    "boolean": (1, BOOLEAN),
    "float": (4, FLOAT),
    "double": (8, FLOAT),
    "string": (PREFIXED, BINARY),
    "bytes": (PREFIXED, BINARY),
}
_TAGS = {"array": 0xDD, "map": 0xDF}
_SECONDS_A_DAY = 86_400


class Program(NamedTuple):
    steps: NDArray[np.int64]
    constants: Bytes


def compile_schema(texts: Sequence[str], shape: Shape) -> Program:
    """For the last schema, which may refer to those before it. Raises only ValueError."""
    compiler = _Compiler()
    try:
        schemas = [compiler.resolve(json.loads(text), "") for text in texts]
        compiler.add(schemas[-1], shape, 0)
        steps = np.array([*compiler.steps, [STOP, 0, 0]], np.int64)
    except (KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"its Avro schema is not valid ({error!r})") from None
    except ValueError as error:
        raise ValueError(f"its Avro schema cannot be used: {error}") from None
    return Program(steps, np.frombuffer(compiler.constants, np.uint8))


class _Compiler:
    def __init__(self) -> None:
        self.steps: list[list[int]] = []
        self.constants = bytearray()
        self._named: dict[str, Any] = {}
        self._parts = 0

    def resolve(self, schema: Any, namespace: str) -> Any:
        """The schema with every type as a map or a union, and each name replaced by its type."""
        if isinstance(schema, list):
            return [self.resolve(branch, namespace) for branch in schema]
        if isinstance(schema, str):
            schema = {"type": schema}
        kind = schema["type"]
        if not isinstance(kind, str):
            return self.resolve(kind, namespace)
        if kind in ("record", "error", "enum", "fixed"):
            inner, _, name = schema["name"].rpartition(".")
            namespace = inner or schema.get("namespace", namespace) or ""
            self._named[f"{namespace}.{name}".removeprefix(".")] = schema
            for field in schema["fields"] if kind in ("record", "error") else ():
                field["type"] = self.resolve(field["type"], namespace)
        elif kind in _TAGS:
            key = "items" if kind == "array" else "values"
            schema["items"] = self.resolve(schema[key], namespace)
        elif kind not in (*_PRIMITIVES, "null", "int", "long"):
            if found := self._named.get(f"{namespace}.{kind}") or self._named.get(kind):
                return found
            raise ValueError(f"it has the unknown type {kind[:100]!r}")
        return schema

    def add(self, schema: Any, shape: Shape | None, depth: int) -> None:
        """With no shape, the value is passed over."""
        self._parts += 1
        if depth >= MAX_DEPTH:
            raise ValueError("it is recursive or nested too deeply")
        if self._parts > MAX_PARTS:
            raise ValueError(f"it has more than {MAX_PARTS:,} parts")
        match "union" if isinstance(schema, list) else schema["type"]:
            case "union":
                self._add_branches(schema, shape, depth)
            case "enum" if shape:
                symbols = [{"type": "null", "as": symbol} for symbol in schema["symbols"]]
                self._add_branches(symbols, shape, depth)
            case "null" if shape:
                self._emit(msgpack.packb(schema.get("as")))
            case "null":
                pass
            case "int" | "long" | "enum":
                factor = _SECONDS_A_DAY if schema.get("logicalType") == "date" else 1
                self.steps.append([LONG, factor if shape else 0, 0])
            case "record" | "error":
                self._add_record(schema["fields"], shape, depth)
            case "array" | "map":
                self._add_collection(schema, shape, depth)
            case _:
                self._add_bytes(schema, shape)

    def _add_record(self, fields: list[Any], shape: Shape | None, depth: int) -> None:
        shapes = [shape and shape.under(field["name"]) for field in fields]
        if shape:
            self._emit(msgpack.Packer().pack_map_header(sum(map(bool, shapes))))
        for field, inner in zip(fields, shapes, strict=True):
            if inner:
                self._emit(msgpack.packb(field["name"]))
            self.add(field["type"], inner, depth + 1)

    def _add_branches(self, branches: list[Any], shape: Shape | None, depth: int) -> None:
        entries, exits = [[JUMP, 0, 0] for _ in branches], [[JUMP, 0, 0] for _ in branches]
        self.steps += [[BRANCH, len(branches), 0], *entries]
        for branch, entry, leaving in zip(branches, entries, exits, strict=True):
            entry[1] = len(self.steps)
            self.add(branch, shape, depth + 1)
            self.steps.append(leaving)
        for leaving in exits:
            leaving[1] = len(self.steps)

    def _add_collection(self, schema: Any, shape: Shape | None, depth: int) -> None:
        head, start = [NEXT, 0, 0], len(self.steps) + 1
        self.steps += [[OPEN, _TAGS[schema["type"]] if shape else 0, 0], head]
        if schema["type"] == "map":
            self._add_bytes({"type": "string"}, shape)
            shape = shape and shape.under_any()
        self.add(schema["items"], shape, depth + 1)
        # A few bytes could otherwise claim any number of them.
        if all(step[0] == EMIT for step in self.steps[start + 1 :]):
            raise ValueError("it has an array of empty items")
        self.steps.append([JUMP, start, 0])
        head[1] = len(self.steps)

    def _add_bytes(self, schema: Any, shape: Shape | None) -> None:
        size, form = _PRIMITIVES.get(schema["type"]) or (max(0, int(schema["size"])), BINARY)
        if schema.get("logicalType") == "decimal" and schema["type"] in ("bytes", "fixed"):
            form = DECIMAL + max(0, int(schema.get("scale", 0)))
        if size:
            self.steps.append([BYTES, size, form if shape else SKIPPED])
        elif shape:
            self._emit(msgpack.packb(None))

    def _emit(self, packed: bytes) -> None:
        self.steps.append([EMIT, len(self.constants), len(self.constants) + len(packed)])
        self.constants += packed
