"""Memory for large tables that are read at random."""

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

_HUGE_PAGE_BYTES = 2 << 20


def on_huge_pages(count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Zeros. On small pages, finding an entry's page costs more than reading the entry."""
    size = count * dtype.itemsize
    if size < _HUGE_PAGE_BYTES or not hasattr(mmap, "MADV_HUGEPAGE"):
        return np.zeros(count, dtype)
    memory = mmap.mmap(-1, size + _HUGE_PAGE_BYTES, mmap.MAP_PRIVATE)
    start = -np.frombuffer(memory, np.uint8).ctypes.data % _HUGE_PAGE_BYTES
    memory.madvise(mmap.MADV_HUGEPAGE, start, size)
    return np.frombuffer(memory, dtype, count, start)
