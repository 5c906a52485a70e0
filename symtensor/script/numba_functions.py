"""numba's functions: the Python behind each, with the types and the globals that numba gave it."""

from __future__ import annotations

import functools
import re
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from symtensor.expr.leaves import as_expr
from symtensor.expr.primitives.promotion import astype
from symtensor.script.arrays import is_symbolic
from symtensor.script.errors import refusal
from symtensor.script.scalars import is_number
from symtensor.script.state import is_unchanged

#: numba copies an array of up to this many bytes into its code, and points at a larger one.
_FROZEN_BYTES = 10**6
_DATA = re.compile(r'const\.array\.data[.\d]*"? = .*? \[(\d+) x i8\] (?:c"(.*)"|zeroinitializer)')
#: For each function, what it read from outside when it was first seen with compiled code.
_seen: weakref.WeakKeyDictionary[Any, tuple[Any, dict[str, Any]]] = weakref.WeakKeyDictionary()


def is_numba(value: Any) -> bool:
    """Whether it is a function under `@njit`."""
    return type(value).__module__.startswith("numba") and hasattr(value, "py_func")


def vectorized(value: Any) -> Any:
    """The function of numbers inside one under numba's `@vectorize`, or None."""
    return getattr(value, "_dispatcher", None) if type(value).__name__ == "DUFunc" else None


def counterpart(value: Any) -> Any:
    """What Python has for `prange`, a typed list, a type of number or a jitclass. Else `value`."""
    module = (value if isinstance(value, type) else type(value)).__module__
    if type(value).__name__ == "JitClassType":
        return _plain_class(value.class_type)
    if not module.startswith("numba"):
        return value
    return {"prange": range, "List": list}.get(getattr(value, "__name__", ""), dtype_of(value))


@functools.cache
def _plain_class(kind: Any) -> type:
    def set_field(self: Any, name: str, value: Any) -> None:
        vars(self)[name] = converted(value, kind.struct[name])

    members = dict(kind.jit_methods)
    members |= {name: property(x["get"].py_func) for name, x in kind.jit_props.items()}
    members |= {"__init__": kind.methods["__init__"], "__setattr__": set_field}
    return type(kind.class_name, (), {**members, "__module__": "jitclass"})


def method_of(method: types.MethodType) -> Any:
    """The numba function behind a method of an instance of a jitclass, or None."""
    kind = getattr(method.__self__, "_numba_type_", None)
    return getattr(kind, "jit_methods", {}).get(method.__name__)


def dtype_of(value: Any) -> Any:
    """NumPy's class for one of numba's types of number. Any other value stays as it is."""
    is_type = type(value).__module__ == "numba.core.types.scalars"
    return np.dtype(str(value)).type if is_type else value


def as_declared(function: Any, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
    """The arguments as a typed signature converts them, and the type that it returns."""
    if getattr(function, "_can_compile", True) or not hasattr(function, "nopython_signatures"):
        return args, None
    signatures = [x for x in function.nopython_signatures if len(x.args) == len(args)]

    if not signatures:
        return args, None
    best = min(signatures, key=lambda signature: sum(map(_distance, args, signature.args)))
    return tuple(map(converted, args, best.args)), best.return_type


def _distance(value: Any, wanted: Any) -> int:
    """How badly a value fits one of numba's types."""
    dtype = dtype_of(getattr(wanted, "dtype", wanted))
    if not isinstance(dtype, type) or not (is_number(value) or hasattr(value, "dtype")):
        return 0
    given = getattr(value, "dtype", None) or as_expr(value).dtype
    is_other_rank = getattr(wanted, "ndim", 0) != getattr(value, "ndim", 0)
    return (given != dtype) + 10 * (not np.can_cast(given, dtype)) + 100 * is_other_rank


def converted(value: Any, wanted: Any) -> Any:
    """A number in one of numba's types."""
    dtype = dtype_of(wanted)
    if not isinstance(dtype, type) or not is_number(value):
        return value
    if not is_symbolic(value):
        return np.asarray(value).astype(dtype)[()]
    return value if as_expr(value).dtype == dtype else astype(value, dtype)


def require_unchanged(function: Any) -> None:
    """Refuse a function that numba compiled with other values than it would read now."""
    overloads = list(getattr(function, "overloads", {}).values())
    present = dict(_read_by(function.py_func))
    key = tuple(map(id, overloads))
    if overloads and _seen.get(function, (None,))[0] != key:
        frozen = {
            name: np.copy(x) if isinstance(x, np.ndarray) else x for name, x in present.items()
        }
        for overload in overloads:
            frozen |= _compiled_in(function, overload, present)
        _seen[function] = key, frozen
    for name, old in _seen[function][1].items() if overloads else ():
        new = present.get(name, old)
        if not (
            np.array_equal(old, new, equal_nan=True)
            if isinstance(old, np.ndarray)
            else is_unchanged(old, new)
        ):
            raise refusal(
                f"`{name}` has changed since numba compiled `{function.__name__}`, which keeps the "
                f"old value; pass it as an argument, or call {function.__name__}.recompile()"
            )


def _read_by(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """The numbers, small arrays and numba functions that a function names."""
    code = function.__code__
    found = {
        name: function.__globals__[name] for name in code.co_names if name in function.__globals__
    }
    found.update(
        zip(code.co_freevars, (x.cell_contents for x in function.__closure__ or ()), strict=True)
    )
    for name, module in list(found.items()):
        if isinstance(module, types.ModuleType):
            found.update(
                (f"{name}.{x}", vars(module)[x]) for x in code.co_names if x in vars(module)
            )
    for name, value in found.items():
        is_small = (
            isinstance(value, np.ndarray)
            and value.nbytes <= _FROZEN_BYTES
            and value.dtype.kind in "biufc"
        )
        if is_small or is_number(value) or isinstance(value, tuple) or is_numba(value):
            yield name, value


def _compiled_in(function: Any, overload: Any, present: dict[str, Any]) -> dict[str, Any]:
    """The values in compiled code, as far as numba has kept a record of them."""
    blocks = getattr(overload.type_annotation, "blocks", {}).values()
    loads: Any = (getattr(x, "value", None) for block in blocks for x in block.body)
    found = {
        x.name: x.value
        for x in loads
        if type(x).__name__ in ("Global", "FreeVar") and x.name in present
    }
    arrays = {
        name: x for name, x in found.items() if isinstance(x, np.ndarray) and x is present[name]
    }
    data = _DATA.findall(overload.library.get_llvm_str()) if arrays else []
    for name, array in arrays.items():
        # An array may have been written since. Its old bytes are among those of its length.
        copies = [
            _unescaped(text) or bytes(array.nbytes)
            for size, text in data
            if int(size) == array.nbytes
        ]
        found[name] = None if copies and array.tobytes("A") not in copies else array.copy()
    return found


def _unescaped(text: str) -> bytes:
    return re.sub(
        rb"\\(\\|..)", lambda x: x[1] if x[1] == b"\\" else bytes([int(x[1], 16)]), text.encode()
    )
