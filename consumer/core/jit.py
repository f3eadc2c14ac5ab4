"""The one way in which loops are compiled: once, cached on disk, with the GIL released."""

import inspect
import zlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_fingerprints: dict[str, int] = {}


def kernel(function: Function) -> Function:
    """Compile `function` on first use. Import other kernels by name, not through their module."""
    # Numba's cache watches only the function's own file, so an upgrade that changed just a callee
    # would run stale code. The cache file is named after `__qualname__`.
    function.__qualname__ += f"_{_fingerprint(function):08x}"
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def _fingerprint(function: Callable[..., Any]) -> int:
    """A checksum of the function's module and of each module whose kernels that one imports."""
    module = function.__module__
    if module not in _fingerprints:
        homes = {getattr(value, "__module__", "") for value in function.__globals__.values()}
        imported = sorted(_fingerprints[home] for home in homes & _fingerprints.keys())
        source = inspect.getsource(inspect.getmodule(function) or function)
        _fingerprints[module] = zlib.crc32(f"{imported}{source}".encode())
    return _fingerprints[module]
