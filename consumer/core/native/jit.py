"""The one way in which loops are compiled: once, cached on disk, with the GIL released."""

import inspect
import os
import stat
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, update_wrapper
from pathlib import Path
from typing import Any, cast

import numba
from numba.extending import overload

uncached: list[str] = []  # kernels that have nowhere to be kept, so that each process compiles them

_OPTIONS: Any = {"error_model": "numpy", "no_cfunc_wrapper": True}
_fingerprints: dict[str, int] = {}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use. Import other kernels by name, not through their module."""
    # Numba's cache watches only the function's own file, so an upgrade that changed just a callee
    # would run stale code. The cache file is named after `__qualname__`.
    function.__qualname__ += f"_{_fingerprint(function):08x}"
    call = update_wrapper(partial(_for_python(function)), function)
    # Called by another kernel, it becomes part of that one. It then needs no entry from Python, no
    # cache and no version for each constant that it is given, all of which take time to compile.
    overload(call, jit_options=_OPTIONS, strict=False)(lambda *_arguments, **_named: function)
    return cast(Function, call)


def _for_python(function: Callable[..., Any]) -> Callable[..., Any]:
    with suppress(RuntimeError):  # Numba found no folder that it can write to
        cached = numba.njit(function, cache=True, nogil=True, **_OPTIONS)
        # Under NUMBA_DISABLE_JIT the function comes back as it is.
        if cached is function or _is_private(cached.stats.cache_path):
            return cast(Callable[..., Any], cached)
    uncached.append(function.__name__)
    return cast(Callable[..., Any], numba.njit(function, nogil=True, **_OPTIONS))


@cache
def _is_private(folder: str) -> bool:
    """Cached code is run unchecked, so its folder must be no more open to others than this file.

    One under a shared home, such as /tmp, may have been made by someone else.
    """
    source, path = Path(__file__).stat(), Path(folder).resolve()
    strangers = {each.stat().st_uid for each in (path, *path.parents)} - {0, source.st_uid}
    open_to_all = path.stat().st_mode & ~source.st_mode & stat.S_IWOTH
    return not open_to_all and all(owner == os.geteuid() for owner in strangers)


def _fingerprint(function: Callable[..., Any]) -> int:
    """A checksum of the function's module and of each module whose kernels that one imports.

    Modules of ours that it imports whole, for their constants, count too.
    """
    module = function.__module__
    if module not in _fingerprints:
        homes = {getattr(value, "__module__", "") for value in function.__globals__.values()}
        imported = sorted(_fingerprints[home] for home in homes & _fingerprints.keys())
        source = inspect.getsource(inspect.getmodule(function) or function)
        for value in function.__globals__.values():
            if inspect.ismodule(value) and value.__name__.startswith("consumer."):
                source += inspect.getsource(value)
        _fingerprints[module] = zlib.crc32(f"{imported}{source}".encode())
    return _fingerprints[module]
