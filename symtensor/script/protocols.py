"""Array's special methods, for code that has not been rewritten: a library's, or a decorator's."""

from __future__ import annotations

from typing import Any

from symtensor.script.access import Items
from symtensor.script.arrays import Array
from symtensor.script.methods import apply_ufunc, attribute_of, call_numpy
from symtensor.script.operators import binary, unary, updated
from symtensor.script.scalars import COMPARISONS

_ARITHMETIC = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
    *("and", "or", "xor", "lshift", "rshift"),
)


def _attribute(array: Array, name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return attribute_of(array, name)


def _define() -> None:
    methods: dict[str, Any] = {
        "getattr": _attribute,
        "getitem": lambda a, index: Items(a)[index],
        "setitem": lambda a, index, value: Items(a).__setitem__(index, value),
        "array_ufunc": lambda _, ufunc, method, *args, **kwargs: apply_ufunc(
            ufunc, method, args, kwargs
        ),
        "array_function": lambda _, function, types, args, kwargs: call_numpy(
            function, args, kwargs
        ),
        # An expression says why it has no value.
        "array": lambda a, *_, **__: a.read().__array__(),
        "bool": lambda a: bool(a.read()),
        "float": lambda a: float(a.read()),
        "pandas_priority": 5000,
    }
    for name in (*_ARITHMETIC, *COMPARISONS):
        methods[name] = lambda a, b, name=name: binary(name, a, b)
    for name in _ARITHMETIC:
        methods[f"r{name}"] = lambda a, b, name=name: binary(name, b, a)
        methods[f"i{name}"] = lambda a, b, name=name: updated(name, a, b)
    for name in ("neg", "pos", "abs", "invert"):
        methods[name] = lambda a, name=name: unary(name, a)
    for name, method in methods.items():
        setattr(Array, f"__{name}__", method)


_define()
