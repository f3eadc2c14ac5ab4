"""Three things that Numba lacks. None checks its addresses."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _record_at(_typing: Any, dtype: Any, address: Any) -> Any:
    """In a kernel, `record_at(dtype, address)` is the record that lies at `address`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[1], context.get_value_type(signature.return_type))

    return dtype.dtype(dtype, types.int64), generate


def _prefetch(_typing: Any, address: Any) -> Any:
    """In a kernel, `prefetch(address)` starts to load a cache line that will soon be needed."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        int32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        for_reading, keep_close, as_data = int32(0), int32(3), int32(1)
        builder.call(function, [pointer, for_reading, keep_close, as_data])

    return types.void(types.int64), generate


def _copy(_typing: Any, target: Any, at: Any, source: Any, start: Any, size: Any) -> Any:
    """In a kernel, `copy(target, at, source, start, size)` is memcpy between arrays of bytes."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        to = context.make_array(target)(context, builder, arguments[0]).data
        origin = context.make_array(source)(context, builder, arguments[2]).data
        to, origin = builder.gep(to, [arguments[1]]), builder.gep(origin, [arguments[3]])
        cgutils.raw_memcpy(builder, to, origin, arguments[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), generate


copy: Any = intrinsic(_copy)
record_at: Any = intrinsic(_record_at)
prefetch: Any = intrinsic(_prefetch)
