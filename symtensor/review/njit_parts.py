"""What compiled code needs in place of `Function`: launches, conversions, state and errors."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from symtensor.codegen.cpu.support.jit.calling import WORDS_PER_ARGUMENT, Kernel
from symtensor.codegen.cpu.support.jit.intrinsics import WORD, buffer_field
from symtensor.expr import state
from symtensor.expr.conversion import to_array
from symtensor.expr.leaves import Shared
from symtensor.expr.node import Expr
from symtensor.review.wrapper import label, wrong_rank


class _Formatting(Exception):
    """numba is slow to compile the formatting of a number, so the exception does that itself."""

    def __init__(self, template: str, *values: Any) -> None:
        super().__init__(template.format(*values) if values else template)


# numba pickles the class of an exception, so each needs a name of its own.
class CompiledValueError(_Formatting, ValueError):
    pass


class CompiledIndexError(_Formatting, IndexError):
    pass


class CompiledRuntimeError(_Formatting, RuntimeError):
    pass


class CompiledMemoryError(_Formatting, MemoryError):
    pass


class CompiledLinAlgError(_Formatting, np.linalg.LinAlgError):
    pass


#: For each error of a kernel, its subclass that takes a format string and the values for it.
FORMATTING = {kind.__bases__[1]: kind for kind in _Formatting.__subclasses__()}


def internal(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls."""
    return numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def launcher(kernel: Kernel) -> Any:
    """An intrinsic that runs a kernel on integers and contiguous arrays, and gives its outcome."""

    @intrinsic
    def launch(typing_context: Any, *kinds: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            frame = cgutils.alloca_once(builder, WORD, size=WORDS_PER_ARGUMENT * len(kinds))
            for i, value in enumerate(cgutils.unpack_tuple(builder, arguments[0])):
                words = _words(context, builder, kinds[i], value)
                for position, word in enumerate(words, WORDS_PER_ARGUMENT * i):
                    builder.store(word, builder.gep(frame, [WORD(position)]))
            # Declared as dynamic, the address keeps numba from caching a caller on disk.
            address = context.add_dynamic_addr(builder, kernel.entry, info="symtensor kernel")
            entry = ir.FunctionType(WORD, [frame.type, frame.type])
            return builder.call(builder.bitcast(address, entry.as_pointer()), [frame, frame])

        return types.int64(types.StarArgTuple.from_types(kinds)), build

    return launch


def _words(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    """One argument as it stands in a kernel's frame."""
    if not isinstance(kind, types.Array):
        return [context.cast(builder, value, kind, types.int64)]
    data, count = (buffer_field(context, builder, kind, value, x) for x in ("data", "nitems"))
    parts = 2 if isinstance(kind.dtype, types.Complex) else 1
    return [builder.ptrtoint(data, WORD), builder.mul(count, WORD(parts))]


def _array_type(x: Expr) -> Any:
    return types.Array(numba.from_dtype(x.dtype), x.ndim, "C")


def converter(x: Expr) -> Callable[[Any], np.ndarray]:
    """Makes a clean array of an argument. Compiled code asks Python only about other types."""
    wanted, dtype = _array_type(x), x.dtype.type

    def convert(value: Any) -> np.ndarray:
        array = to_array(value, x.dtype, label(x))
        if array.ndim != x.ndim:
            raise ValueError(wrong_rank(x).format(array.shape, array.ndim))
        return array if array.flags.writeable else array.copy()

    def by_python(value):  # type: ignore[no-untyped-def]
        with numba.objmode(array=wanted):
            array = convert(value)
        return array

    @overload(convert)
    def choose(value):  # type: ignore[no-untyped-def]
        if isinstance(value, types.Array) and value.aligned and value.ndim == wanted.ndim:
            if value.dtype == wanted.dtype and value.layout == "C":
                return lambda value: value
            if value.dtype == wanted.dtype:
                return lambda value: value.copy()
        if types.unliteral(value) == wanted.dtype and not wanted.ndim:
            return lambda value: np.full((), value, dtype)
        return by_python

    return convert


class SharedAccess:
    """Compiled functions that read `shared` and assign `updated`, each to be called in that order.

    Compiled code could not give up a turn when it raises. So it takes none, and starts again if
    another thread has assigned what it read.
    """

    def __init__(self, shared: Sequence[Shared], updated: Sequence[Shared]) -> None:
        self._shared, self._updated = shared, updated
        #: For each thread, the values of its call.
        self._old: dict[int, dict[Shared, Any]] = {}
        self._new: dict[int, dict[Shared, Any]] = {}

    def reader(self, x: Shared) -> Any:
        """Gives the value that `x` had when the first variable was read."""
        wanted, shared = _array_type(x), self._shared

        def current() -> np.ndarray:
            thread = threading.get_ident()
            if x is shared[0]:
                self._old[thread] = dict(zip(shared, state.read(shared), strict=True))
            is_last_use = x is shared[-1] and not self._updated
            return np.asarray((self._old.pop(thread) if is_last_use else self._old[thread])[x])

        def read() -> np.ndarray:
            with numba.objmode(array=wanted):
                array = current()
            return array

        return internal(read)

    def writer(self, x: Shared) -> Any:
        """Takes the new value of `x`, and says whether to go on. The last one assigns them all."""

        def stage(array: np.ndarray) -> bool:
            self._new.setdefault(threading.get_ident(), {})[x] = array
            return x is not self._updated[-1] or self._commit()

        def write(array: np.ndarray) -> bool:
            with numba.objmode(is_done="boolean"):
                is_done = stage(array)
            return is_done

        return internal(write)

    def _commit(self) -> bool:
        old, new = self._old.pop(threading.get_ident(), {}), self._new.pop(threading.get_ident())
        with state.Turn(frozenset(old), frozenset(new)):
            is_current = all(x.array is array for x, array in old.items())
            if is_current:
                state.commit(new, new.values())
        return is_current
