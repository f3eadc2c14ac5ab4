"""Avro records to msgpack, by running the program that avro_schema.py makes of their schema.

fastavro builds every field of every record in Python, and would alone take five times as long as
the rest of the worker. The tests hold this module to its results.

The bytes come from users' producers and Numba checks no bounds, so every length is checked here.
"""

import numpy as np
from numpy.typing import NDArray

from consumer.core.limits import MAX_BATCH_BYTES, MAX_RECORD_VALUES
from consumer.core.native.jit import kernel
from consumer.core.native.memory import copy
from consumer.core.native.packed import Bytes
from consumer.input.avro_schema import (
    BINARY,
    BOOLEAN,
    BRANCH,
    BYTES,
    DECIMAL,
    EMIT,
    FLOAT,
    JUMP,
    LONG,
    MAX_DEPTH,
    NEXT,
    OPEN,
    PREFIXED,
    SKIPPED,
    Program,
)
from consumer.input.loader import Converted
from consumer.kafka.records.framing import varint
from consumer.kafka.records.values import Values

_SOUND, _MISFIT, _TOO_LONG, _TOO_LARGE = range(4)
_REASONS = {
    _MISFIT: "it does not fit its Avro schema",
    _TOO_LONG: "it is longer than its Avro schema allows",
    _TOO_LARGE: f"it holds more than {MAX_RECORD_VALUES:,} values, or expands too much",
}
_GROWTH, _ALLOWANCE = 64, 1024  # a record's msgpack may take so many times its bytes, and so many
_STEP_BYTES = 9  # the most that a step writes, besides the bytes that it copies
_TAG, _TAG_AT, _ITEMS, _LEFT_IN_BLOCK = range(4)  # what is kept of an open array or map


def avro_to_msgpack(program: Program, values: Values) -> Converted:
    rooms = np.minimum(_GROWTH * values.sizes + _ALLOWANCE, 2 * MAX_BATCH_BYTES)
    packed, faults = np.empty(rooms.sum() + _STEP_BYTES, np.uint8), np.empty(len(values), np.uint8)
    size = _run(*program, values.data, values.starts, values.sizes, rooms, packed, faults)
    faulty = np.flatnonzero(faults)
    reasons = map(_REASONS.__getitem__, faults[faulty].tolist())
    return packed[:size].tobytes(), dict(zip(faulty.tolist(), reasons, strict=True))


@kernel
def _put(packed: Bytes, to: int, tag: int, bits: int, size: int) -> int:
    packed[to] = tag
    for i in range(size):
        packed[np.uint64(to + size - i)] = bits >> 8 * i & 0xFF
    return to + 1 + size


@kernel
def _put_bytes(packed: Bytes, to: int, form: int, data: Bytes, at: int, size: int) -> int:
    if form == BINARY:
        to = _put(packed, to, 0xDB, size, 4)
        copy(packed, to, data, at, size)
        return to + size
    if form == BOOLEAN:
        packed[to] = 0xC3 if data[at] else 0xC2
        return to + 1
    bits = 0
    if form == FLOAT:
        for i in range(size):
            bits |= np.int64(data[at + i]).item() << 8 * i
        return _put(packed, to, 0xCA if size == 4 else 0xCB, bits, size)
    unscaled = -1.0 if size and data[at] >= 0x80 else 0.0
    for i in range(size):
        unscaled = 256 * unscaled + data[at + i]
    bits = np.float64(unscaled / 10.0 ** (form - DECIMAL)).view(np.int64).item()
    return _put(packed, to, 0xCB, bits, 8)


@kernel
def _next_item(
    state: NDArray[np.int64], data: Bytes, at: int, end: int, packed: Bytes
) -> tuple[bool, int]:
    """Whether an array or map has another. Its items come in blocks, and the last is empty."""
    if not state[_LEFT_IN_BLOCK]:
        count, at = varint(data, at, end)
        if count < 0:  # the block's size in bytes follows
            _, at = varint(data, at, end)
        state[_LEFT_IN_BLOCK] = abs(count)
    if state[_LEFT_IN_BLOCK]:
        state[_LEFT_IN_BLOCK] -= 1
        state[_ITEMS] += 1
        return True, at
    if state[_TAG]:
        _put(packed, state[_TAG_AT], state[_TAG], state[_ITEMS], 4)
    return False, at


@kernel
def _run(
    steps: NDArray[np.int64],
    constants: Bytes,
    data: Bytes,
    starts: NDArray[np.int64],
    sizes: NDArray[np.int64],
    rooms: NDArray[np.int64],
    packed: Bytes,
    faults: NDArray[np.uint8],
) -> int:
    """Writes an array of the records, with nil for each faulty one. Returns its size."""
    opened = np.empty((MAX_DEPTH + 1, 4), np.int64)
    to = _put(packed, 0, 0xDD, len(starts), 4)
    for i in range(len(starts)):
        at, end, first, last = starts[i], starts[i] + sizes[i], to, to + rooms[i] - _STEP_BYTES
        step, depth, items, stopped = 0, 0, 0, False
        # A step that fails moves `at` past `end`, or `to` past `last`.
        while not stopped and at <= end and to <= last and items <= MAX_RECORD_VALUES:
            operation, operand, second = steps[step, 0], steps[step, 1], steps[step, 2]
            step += 1
            if operation == EMIT:
                if second - operand <= last - to:
                    copy(packed, to, constants, operand, second - operand)
                to += second - operand
            elif operation == BYTES:
                size = operand
                if operand == PREFIXED:
                    size, at = varint(data, at, end)
                if not 0 <= size <= end - at:
                    at = end + 1
                elif second != SKIPPED and size > last - to:
                    to = last + 1
                else:
                    to = to if second == SKIPPED else _put_bytes(packed, to, second, data, at, size)
                    at += size
            elif operation == LONG:
                number, at = varint(data, at, end)
                to = _put(packed, to, 0xD3, number * operand, 8) if operand else to
            elif operation == BRANCH:
                branch, at = varint(data, at, end)
                at = at if 0 <= branch < operand else end + 1
                step += branch
            elif operation == JUMP:
                step = operand
            elif operation == OPEN:
                depth += 1
                opened[depth, _TAG], opened[depth, _TAG_AT] = operand, to
                opened[depth, _ITEMS] = opened[depth, _LEFT_IN_BLOCK] = 0
                to += 5 if operand else 0
            elif operation == NEXT:
                more, at = _next_item(opened[depth], data, at, end, packed)
                items += 1
                if not more:
                    step, depth = operand, depth - 1
            else:
                stopped = True
        faults[i] = _MISFIT if at > end else _TOO_LONG * (at < end) if stopped else _TOO_LARGE
        if faults[i]:
            packed[first], to = 0xC0, first + 1
    return to
