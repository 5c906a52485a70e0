"""Wraps a user's numba function so that kernels call it without the GIL.

An entry takes the address of a frame (see frames.py) and returns 1 once it has written the
result. It returns 0 if the function raised or gave another shape, and Python then repeats the call
in order to report that.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils, errors
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

from ..jit import machine_code
from ..jit.intrinsics import WORD
from .frames import ARRAY_HEADER, Layout

_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def native_entry(function: Any, layouts: tuple[Layout, ...]) -> int:
    """Return the address of an entry for the arrays of a frame, or 0 if there can be none."""
    with machine_code.compiling():
        compiled = _compiled_entry(function, layouts)
    return 0 if compiled is None else compiled.address


def run_native(entry: int, frame: int) -> bool:
    """Call an entry, and say whether it wrote the result."""
    return bool(_Entry(entry)(frame))


@functools.cache  # which also keeps the machine code alive
def _compiled_entry(function: Any, layouts: tuple[Layout, ...]) -> Any:
    *inputs, output = layouts
    kinds = [_array_type(x, readonly=True) if x.rank else numba.from_dtype(x.dtype) for x in inputs]
    try:
        context = function.typingctx
        call = context.resolve_function_type(numba.typeof(function), tuple(kinds), {})
        if call is None or not _fits(call.return_type, output):
            return None
        entry = _array_entry if output.rank else _scalar_entry
        wrapper = entry(function, _reader(inputs, kinds), _reader([output], [_array_type(output)]))
        return numba.cfunc(types.int64(types.int64))(wrapper)
    except errors.NumbaError:
        return None  # It may write to its arguments, for instance, and Python gives it copies.


def _fits(returned: types.Type, output: Layout) -> bool:
    """Say whether every value of the type that a function returns is a valid result."""
    if output.rank:
        if not isinstance(returned, types.Array) or returned.ndim != output.rank:
            return False
        returned = returned.dtype
    returned = types.unliteral(returned)
    if not isinstance(returned, types.Number | types.Boolean):
        return False
    dtype = as_dtype(returned)
    return np.can_cast(dtype, output.dtype, "same_kind" if dtype.kind == "f" else "safe")


def _scalar_entry(function: Any, read_inputs: Any, read_output: Any) -> Callable[[int], int]:
    def entry(frame: int) -> int:
        try:
            result = function(*read_inputs(frame))
        except Exception:
            return 0
        read_output(frame)[0].flat[0] = result
        return 1

    return entry


def _array_entry(function: Any, read_inputs: Any, read_output: Any) -> Callable[[int], int]:
    def entry(frame: int) -> int:
        try:
            result = function(*read_inputs(frame))
        except Exception:
            return 0
        (output,) = read_output(frame)
        if result.shape != output.shape:
            return 0
        # Assigning the whole array would take numba a second longer to compile.
        for position, value in enumerate(result.flat):
            output.flat[position] = value
        return 1

    return entry


def _array_type(layout: Layout, readonly: bool = False) -> types.Array:
    return types.Array(numba.from_dtype(layout.dtype), layout.rank, "C", readonly=readonly)


def _reader(layouts: list[Layout], kinds: list[types.Type]) -> Any:
    """Return an intrinsic that gives a tuple of some of a frame's arrays, as `kinds`."""
    result = types.Tuple(kinds)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        frame = builder.inttoptr(arguments[0], WORD.as_pointer())
        values = [
            _read(context, builder, frame, *pair) for pair in zip(layouts, kinds, strict=True)
        ]
        return context.make_tuple(builder, result, values)

    @intrinsic
    def read(typing_context: Any, frame: types.Type) -> Any:
        return result(types.int64), build

    return read


def _read(context: Any, builder: Any, frame: Any, layout: Layout, kind: types.Type) -> Any:
    def word(position: int) -> Any:
        return builder.load(builder.gep(frame, [WORD(layout.start + position)]))

    item = numba.from_dtype(layout.dtype)
    data = builder.inttoptr(word(0), context.get_data_type(item).as_pointer())
    if not isinstance(kind, types.Array):
        return context.unpack_value(builder, item, data)
    shape = [word(ARRAY_HEADER + axis) for axis in range(layout.rank)]
    strides, stride = [], WORD(layout.dtype.itemsize)
    for size in reversed(shape):
        strides.append(stride)
        stride = builder.mul(stride, size)
    array = context.make_array(kind)(context, builder)
    populate_array(
        array,
        data=data,
        shape=cgutils.pack_array(builder, shape, WORD),
        strides=cgutils.pack_array(builder, strides[::-1], WORD),
        itemsize=WORD(layout.dtype.itemsize),
        meminfo=None,
    )
    return array._getvalue()
