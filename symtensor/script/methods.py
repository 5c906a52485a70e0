"""NumPy's functions and methods, where arrays are objects: some give views, and some write."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from symtensor.expr.hooks import hooks
from symtensor.expr.leaves import as_expr
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import moveaxis, normalize_axes, stack
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.markers import copy
from symtensor.expr.primitives.maths import isnan
from symtensor.expr.primitives.promotion import astype
from symtensor.expr.primitives.shapes import replaced
from symtensor.expr.size import Size
from symtensor.script import counting, selections, tables
from symtensor.script.arrays import (
    Array,
    as_array,
    converted,
    current,
    is_symbolic,
    plain,
    read_only,
    true_positions,
    wrapped,
)
from symtensor.script.errors import is_located, refusal
from symtensor.script.lists import Rows
from symtensor.script.memory import Buffer
from symtensor.script.operators import fresh, reading_only, result_for, target_of
from symtensor.script.scalars import as_python
from symtensor.script.selections import Selection
from symtensor.script.state import tracer

#: Integers among these arguments of these functions are sizes.
_SIZED = {
    **dict.fromkeys(("zeros", "ones", "eye", "identity", "arange", "tri"), slice(None)),
    **dict.fromkeys(("reshape", "broadcast_to", "tile", "repeat"), slice(1, None)),
    **{"full": slice(1), "linspace": slice(2, 3)},
}
_SIZE_KEYWORDS = ("shape", "num", "N", "M")
#: These give views that NumPy lets nobody write.
_READ_ONLY = ("diagonal", "broadcast_to", "sliding_window_view")
#: These give views that no window describes, so their results are twins of their arguments.
_SHARING = (
    *("split", "array_split", "hsplit", "vsplit", "dsplit", "unstack", "rot90", "diag", "einsum"),
    *("broadcast_arrays", "real", "imag", "conj", "conjugate", "atleast_3d"),
)
#: These take an `order`. Their results, like those of the next, keep the C order of operands.
_CREATING = (
    *("copy", "array", "zeros", "ones", "full"),
    *("eye", "zeros_like", "ones_like", "full_like"),
)
_ORDERED = (*_CREATING, "identity", "where", "dot", "outer", "reshape", "clip")
#: The methods that differ from the functions of their names, and those that write their arrays.
_UNLIKE = ("partition", "resize", "put", "compress")
_WRITING_METHODS = ("fill", "sort", "partition", "put", "resize", "setfield", "setflags")
#: The functions that write their first arguments.
_WRITING = ("fill_diagonal", "copyto", "put", "putmask", "place", "put_along_axis", "at")


class Method(NamedTuple):
    """A method of an array or a symbolic number."""

    owner: Any
    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        owner = current(self.owner)
        tables.require_plain_call(owner, self.name, args, kwargs)
        return tables.like(self._call(owner, args, kwargs), [owner])

    def _call(self, owner: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = self.name
        is_whole = isinstance(owner, Selection) and not tables.skipping(name, owner)
        if is_whole and selections.is_reduction(name, args, kwargs):
            return getattr(owner, name)(**kwargs)
        owner = selections.gathered(owner)
        if isinstance(owner, np.ndarray):
            written = owner if name in _WRITING_METHODS else kwargs.get("out")
            if not is_symbolic((args, kwargs)) and _are_direct([written]):
                return fresh(reading_only(getattr(owner, name), args, kwargs), owner)
            owner = as_array(owner) if owner.ndim else as_expr(owner)
        if name in ("reshape", "transpose") and len(args) > 1:
            args = (args,)
        if name in _METHODS:
            return _METHODS[name](owner, *args, **kwargs)
        if hasattr(np.ndarray, name) and hasattr(np, name) and name not in _UNLIKE:
            return call_numpy(getattr(np, name), (owner, *args), kwargs)
        if not hasattr(Expr, name):
            raise refusal(f"`.{name}` cannot be compiled; compose it from NumPy's functions")
        return wrapped(getattr(as_expr(owner), name)(*plain(args), **plain(kwargs)))


def ufunc_of(function: Any) -> Any:
    """The ufunc that a function is, or is a method of. None if there is none."""
    candidates = (function, getattr(function, "__self__", None))
    return next((x for x in candidates if isinstance(x, np.ufunc)), None)


def is_direct(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether NumPy itself may write whatever a call of one of its functions writes."""
    out = kwargs.get("out")
    written = list(out) if isinstance(out, tuple) else [out]
    if getattr(function, "__name__", "") in _WRITING:
        written += args[:1]
    elif isinstance(function, np.ufunc) or function is np.dot:
        written += args[getattr(function, "nin", 2) :]
    return _are_direct(written)


def _are_direct(written: list[Any]) -> bool:
    return all(target_of(x) is x for x in written if isinstance(x, np.ndarray))


def attribute_of(owner: Any, name: str) -> Any:
    """An attribute of an array or a symbolic number."""
    if name in ("shape", "size") and isinstance(owner, Array):
        found = getattr(owner, name)
        return (
            counting.as_integer(found) if name == "size" else tuple(map(counting.as_integer, found))
        )
    if name in ("shape", "size", "ndim", "dtype") and not isinstance(owner, Size):
        return getattr(owner, name)
    if (table := tables.table_of(owner)) is not None and name in _OF_TABLES:
        return _OF_TABLES[name](owner, table)
    if name in _PROPERTIES:
        owner = selections.gathered(owner)
    if name in _PROPERTIES and isinstance(owner, Array):
        return tables.like(_PROPERTIES[name](owner), [owner])
    if name in _METHODS or callable(getattr(np.ndarray, name, None) or getattr(Expr, name, None)):
        return Method(owner, name)
    if hasattr(np.ndarray, name) and not hasattr(Expr, name):
        raise refusal(f"`.{name}` of an array is not known until the function runs")
    if table is not None and not hasattr(Expr, name):
        raise refusal(f"pandas' `.{name}` cannot be compiled; use it before the call, or use NumPy")
    return wrapped(getattr(as_expr(owner), name))


def _as_size(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(_as_size, value))
    is_integer = isinstance(value, Expr) and not value.shape and value.dtype.kind in "iu"
    return counting.as_size(value) if is_integer else value


def call_numpy(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """One of NumPy's functions, of which an argument is symbolic."""
    name = {"amax": "max", "amin": "min"}.get(function.__name__, function.__name__)
    first = current(args[0]) if args else None
    skipping = tables.skipping(name, first)
    result = _call_on_arrays(skipping or function, args, kwargs)
    if skipping and name in tables.RUNNING:
        result = wrapped(where(isnan(x := as_expr(first)), x, as_expr(result)))
    return tables.marked(result, tables.returned_by(name, first))


def _call_on_arrays(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    function = {np.empty_like: np.zeros_like}.get(function, function)
    name, items, kwargs = function.__name__, list(map(current, args)), dict(kwargs)
    if name in _SIZED:
        items[_SIZED[name]] = map(_as_size, items[_SIZED[name]])
    kwargs.update((key, _as_size(kwargs[key])) for key in _SIZE_KEYWORDS if key in kwargs)
    first = items[0] if items else None
    if name in _WRITERS:
        return _WRITERS[name](_as_target(first), *items[1:], **kwargs)
    if name in _FINDING and len(items) == 1 and not kwargs:
        return wrapped(_FINDING[name](as_expr(plain(first))))
    if isinstance(first, Rows) and name in _JOINING and kwargs.keys() <= {"axis"}:
        return wrapped(_JOINING[name](first.read(), *items[1:], **kwargs))
    if isinstance(first, Array | Selection):
        found = _without_copying(function, first, items[1:], kwargs)
        if found is not None:
            return found
    out = items.pop() if name == "dot" and len(items) == 3 else kwargs.pop("out", None)
    order = kwargs.pop("order", None) if name in _CREATING else None
    try:
        value = hooks.call_function(function, plain(tuple(items)), plain(kwargs))
    except TypeError as error:
        if is_located(error):
            raise
        raise refusal(f"np.{name} cannot be compiled with these arguments: {error}") from error
    if name in ("array", "asarray") and not value.shape:
        tracer().without_axes.add(value := copy(value))
    if out is not None:
        return _written(out, value)
    if name in _ORDERED and order != "F":
        return result_for(value, () if order == "C" else items)
    result = wrapped(value, is_ordered=False)
    if name in _SHARING:
        _share(result, [x.buffer for x in map(selections.gathered, items) if isinstance(x, Array)])
    return result


def _without_copying(function: Any, array: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """A view, a size, or a reduction of a selection. None if the function gives none of these."""
    name = {"amax": "max", "amin": "min"}.get(function.__name__, function.__name__)
    if name in ("shape", "size", "ndim") and not (args or kwargs):
        return attribute_of(array, name)
    if isinstance(array, Selection) and selections.is_reduction(name, args, kwargs):
        return getattr(array, name)(**kwargs)
    array = selections.gathered(array)
    if name in _READ_ONLY:
        return read_only(array, lambda x: hooks.call_function(function, (x, *plain(args)), kwargs))
    return _VIEWS[name](array, *args, **kwargs) if name in _VIEWS else None


def _concatenated(rows: Expr, axis: int | None = 0) -> Expr:
    if axis is None:
        return rows.ravel()
    (axis,) = normalize_axes(axis, rows.ndim - 1, rows)
    shape = rows.shape[1:]
    return moveaxis(rows, 0, axis).reshape(replaced(shape, axis, rows.shape[0] * shape[axis]))


#: The functions that join the items of a list, for a list that is stacked already.
_JOINING: dict[str, Callable[..., Expr]] = {
    "stack": lambda x, axis=0: moveaxis(x, 0, axis),
    "concatenate": _concatenated,
    "vstack": lambda x: _concatenated(x) if x.ndim > 2 else x if x.ndim == 2 else x[:, None],
    "hstack": lambda x: _concatenated(x, int(x.ndim > 2)) if x.ndim > 1 else x,
    "column_stack": lambda x: (
        _concatenated(x, 1) if x.ndim > 2 else x.T if x.ndim == 2 else x[None]
    ),
}


#: The functions that find where an array is not zero. Without a `size`, data gives their length.
_FINDING: dict[str, Callable[[Expr], Any]] = {
    **{"where": true_positions, "nonzero": true_positions},
    "flatnonzero": lambda x: true_positions(x.ravel())[0],
    "argwhere": lambda x: stack(true_positions(x), 1),
}


def _share(result: Any, buffers: list[Buffer]) -> None:
    for array in result if isinstance(result, tuple | list) else [result]:
        if isinstance(array, Array):
            array.buffer.may_be(y for x in buffers for y in (x, *x.twins))


def apply_ufunc(ufunc: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A ufunc or one of its methods, of which an argument is symbolic or is written."""
    items, kwargs = list(map(current, args)), dict(kwargs)
    if method == "at":
        return _at(ufunc, *items)
    out = kwargs.pop("out", None)
    if method == "__call__" and len(items) > ufunc.nin:
        out = items.pop()
    mask = kwargs.pop("where", True) if out is not None and method == "__call__" else True
    is_elementwise = method == "__call__" and ufunc.signature is None and ufunc.nout == 1
    if is_elementwise and out is None and selections.are_aligned(items):
        return selections.elementwise(
            lambda *xs: hooks.call_ufunc(ufunc, method, xs, kwargs), items
        )
    value = hooks.call_ufunc(ufunc, method, plain(tuple(items)), plain(kwargs))
    if out is None:
        return result_for(value, items)
    (out,) = out if isinstance(out, tuple) else (out,)
    return _written(out, value, mask)


def _as_target(value: Any) -> Any:
    return as_array(value) if isinstance(value, np.ndarray) else selections.gathered(value)


def _written(out: Any, value: Expr, mask: Any = True) -> Any:
    target = _as_target(out)
    if not isinstance(target, Array):
        raise refusal("`out` must be an array that this function has made or been given")
    if not np.can_cast(value.dtype, target.dtype, "same_kind"):
        raise located(
            TypeError, f"cannot cast a result of {value.dtype} into an array of {target.dtype}"
        )
    target.write(
        value if mask is True else where(plain(mask), converted(value, target.dtype), target.read())
    )
    return out


def _at(ufunc: Any, target: Any, index: Any, value: Any = None) -> None:
    target = _as_target(target)
    updates = {
        np.add: "add",
        np.subtract: "add",
        np.multiply: "multiply",
        np.minimum: "min",
        np.maximum: "max",
    }
    if ufunc not in updates:
        raise refusal(f"np.{ufunc.__name__}.at cannot be compiled; write it as a loop")
    change = -as_expr(plain(value)) if ufunc is np.subtract else plain(value)
    target.write(getattr(target.read().at[plain(index)], updates[ufunc])(change))


def _permuted(a: Array, order: Any) -> Array:
    return Array(a.store, a.window.permuted(order))


def _like(function: Callable[..., Any]) -> Callable[..., Array]:
    """A function that permutes axes. NumPy says how, on an array whose sizes number them."""

    def view(a: Array, *args: Any, **kwargs: Any) -> Array:
        model = np.broadcast_to(0, range(2, a.ndim + 2))
        return _permuted(a, [size - 2 for size in function(model, *args, **kwargs).shape])

    return view


def _reshape(a: Array, shape: Any, order: str = "C") -> Array:
    new = a.read().reshape(shape, order=order)
    return a.reshaped(new.shape) if order == "C" else a.perhaps_copied(new)


def _ravel(a: Array, order: str = "C") -> Array:
    is_view = order == "C" and a.is_contiguous
    a.buffer.is_reshaped |= is_view
    return a.reshaped((a.size,)) if is_view else a.perhaps_copied(a.read().ravel(order))


def _squeeze(a: Array, axis: Any = None) -> Any:
    tracer().needs_fixed_sizes |= axis is None
    axes = (
        [i for i, n in enumerate(a.shape) if n == 1]
        if axis is None
        else normalize_axes(axis, a.ndim, a.read())
    )
    a.read().squeeze(tuple(axes))
    return a.get(tuple(0 if i in axes else slice(None) for i in range(a.ndim)))


def _expand_dims(a: Array, axis: Any) -> Array:
    shape = np.expand_dims(np.broadcast_to(0, (2,) * a.ndim), axis).shape
    return a.get(tuple(None if size == 1 else slice(None) for size in shape))


def _flip(m: Array, axis: Any = None) -> Array:
    axes = range(m.ndim) if axis is None else normalize_axes(axis, m.ndim, m.read())
    return m.get(tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim)))


def _as_is(a: Array, dtype: Any = None, *, copy: Any = None, **rest: Any) -> Array | None:
    is_same = (dtype is None or np.dtype(dtype) == a.dtype) and not copy and not rest
    return a if is_same else None


def _contiguous(a: Array, dtype: Any = None) -> Array:
    if a.is_contiguous and _as_is(a, dtype) is a:
        return a
    return a.perhaps_copied(astype(a.read(), dtype or a.dtype))


_VIEWS: dict[str, Callable[..., Any]] = {
    **{f.__name__: _like(f) for f in (np.transpose, np.swapaxes, np.moveaxis, np.matrix_transpose)},
    **{"reshape": _reshape, "ravel": _ravel, "squeeze": _squeeze, "expand_dims": _expand_dims},
    **{"flip": _flip, "flipud": lambda m: _flip(m, 0), "fliplr": lambda m: _flip(m, 1)},
    **{"asarray": _as_is, "asanyarray": _as_is, "atleast_1d": lambda a, *more: None if more else a},
    "atleast_2d": lambda a, *more: None if more else a if a.ndim > 1 else a.get(None),
    "array": lambda *args, copy=True, **rest: _as_is(*args, copy=copy, **rest),
    "astype": lambda a, dtype, copy=True: _as_is(a, dtype, copy=copy),
    "real": lambda a: None if a.dtype.kind == "c" else a,
    "ascontiguousarray": _contiguous,
}


def _fill_diagonal(a: Array, val: Any) -> None:
    positions = hooks.call_function(np.arange, (functools.reduce(counting.minimum, a.shape),), {})
    a.set((positions,) * a.ndim, val)


def _copy_to(dst: Array, src: Any, where: Any = True) -> None:
    _written(dst, as_expr(plain(src)), where)


_WRITERS: dict[str, Callable[..., Any]] = {"fill_diagonal": _fill_diagonal, "copyto": _copy_to}
_PROPERTIES: dict[str, Callable[[Array], Any]] = {
    **{"T": _VIEWS["transpose"], "mT": _VIEWS["matrix_transpose"]},
    **{
        name: (lambda a, name=name: call_numpy(getattr(np, name), (a,), {}))
        for name in ("real", "imag")
    },  # type: ignore[misc]
    "itemsize": lambda a: a.dtype.itemsize,
    "nbytes": lambda a: counting.as_integer(a.size * a.dtype.itemsize),
    "flat": lambda a: a.rearranged((a.size,)),
}
#: The attributes of Series and frames that lead to their elements.
_OF_TABLES: dict[str, Callable[[Any, tables.Table], Any]] = {
    "values": lambda a, _: tables.marked(a, None),
    "to_numpy": lambda a, _: functools.partial(np.asarray, a),
    "iloc": lambda a, table: tables.marked(a, tables.Table(table.has_gaps)),
}


def _item(a: Any, *index: Any) -> Any:
    x = as_expr(a)
    x = x[index] if len(index) > 1 else x.ravel()[index[0]] if index else x.reshape(())
    return as_python(astype(x, {"f": "f8", "c": "c16", "b": "?"}.get(x.dtype.kind, "i8")))


def _to_list(a: Any) -> Any:
    return fresh([_to_list(x) for x in a]) if isinstance(a, Array) else _item(a)


_METHODS: dict[str, Callable[..., Any]] = {
    "copy": lambda a, order="C": wrapped(copy(a), order == "C"),
    "flatten": lambda a, order="C": wrapped(copy(as_expr(a).ravel(order))),
    "fill": lambda a, value: a.write(value),
    "sort": lambda a, *args, **kwargs: a.write(call_numpy(np.sort, (a, *args), kwargs)),
    "view": lambda a: a.get(...),
    "item": _item,
    "tolist": _to_list,
    "is_integer": lambda x: as_python(as_expr(x) % 1 == 0),
}
