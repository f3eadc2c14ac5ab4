"""Reading msgpack where it lies, in kernels.

A msgpack value starts with a tag. The tag gives its kind, and either its size or the width of the
size that follows. After that header come a scalar's bytes, an array's items, or a map's keys and
values in turn. Nothing here checks bounds.
"""

import numpy as np
from numpy.typing import NDArray

from consumer.core.native.jit import kernel

Bytes = NDArray[np.uint8]

# The kinds. Callers rely on their order. TEXT stands for both str and bin.
NIL, UNSIGNED, SIGNED, TEXT, BOOLEAN, FLOAT, EXTENSION, INVALID, ARRAY, MAP = range(10)


def _layouts() -> NDArray[np.int64]:
    """For each tag: the kind, the header's bytes, the size's width, and the size in the tag."""
    of = {0xC0: (NIL, 1, 0, 0), 0xC1: (INVALID, 1, 0, 1 << 40)}  # longer than any buffer
    # These hold their value in the tag, so they have no header.
    of |= dict.fromkeys(range(0x80), (UNSIGNED, 0, 0, 1))
    of |= dict.fromkeys(range(0xE0, 0x100), (SIGNED, 0, 0, 1))
    of |= dict.fromkeys([0xC2, 0xC3], (BOOLEAN, 0, 0, 1))
    for kind, first, sizes in [
        (MAP, 0x80, range(16)),
        (ARRAY, 0x90, range(16)),
        (TEXT, 0xA0, range(32)),
        (FLOAT, 0xCA, [4, 8]),
        (UNSIGNED, 0xCC, [1, 2, 4, 8]),
        (SIGNED, 0xD0, [1, 2, 4, 8]),
        (EXTENSION, 0xD4, [2, 3, 5, 9, 17]),  # an extension's first byte is its type
    ]:
        of |= {tag: (kind, 1, 0, size) for tag, size in enumerate(sizes, first)}
    for kind, first, widths in [
        (TEXT, 0xC4, [1, 2, 4]),
        (EXTENSION, 0xC7, [1, 2, 4]),
        (TEXT, 0xD9, [1, 2, 4]),
        (ARRAY, 0xDC, [2, 4]),
        (MAP, 0xDE, [2, 4]),
    ]:
        of |= {tag: (kind, 1 + w, w, kind == EXTENSION) for tag, w in enumerate(widths, first)}
    return np.array([of[tag] for tag in range(0x100)])


_LAYOUTS = _layouts()
KIND_OF_TAG = _LAYOUTS[:, 0]


def array_header(count: int) -> bytes:
    return b"\xdd" + count.to_bytes(4)


@kernel
def big_endian(data: Bytes, start: int, size: int) -> np.uint64:
    word = np.uint64(0)
    for i in range(size):
        word = word << np.uint64(8) | data[np.uint64(start + i)]
    return word


@kernel
def header(data: Bytes, at: int) -> tuple[int, int, int]:
    """The value's kind, where its content starts, and how many bytes, items or keys it has."""
    tag = np.int64(data[np.uint64(at)]).item()
    if 0xA0 <= tag <= 0xBF:  # by far the commonest, and quicker without the table
        return TEXT, at + 1, tag - 0xA0
    size = _LAYOUTS[tag, 3] + np.int64(big_endian(data, at + 1, _LAYOUTS[tag, 2]))
    return _LAYOUTS[tag, 0], at + _LAYOUTS[tag, 1], size


@kernel
def integer(data: Bytes, kind: int, start: int, size: int) -> tuple[np.uint64, bool]:
    """Its magnitude, and whether it is negative."""
    bits = big_endian(data, start, size)
    if kind == UNSIGNED or data[start] < 0x80:
        return bits, False
    return (~bits & ~np.uint64(0) >> np.uint64(64 - 8 * size)) + np.uint64(1), True
