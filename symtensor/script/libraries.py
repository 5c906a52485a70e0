"""Whose code a function calls. Known libraries give equal results for equal arguments."""

from __future__ import annotations

import re
import sys
import types
from typing import Any

_PURE = {
    *("symtensor", "numpy", "scipy", "pandas", "sympy", "mpmath", "numba", "mpi4py"),
    *("abc", "bisect", "builtins", "cmath", "collections", "contextlib", "copy", "dataclasses"),
    *("decimal", "enum", "fractions", "functools", "heapq", "itertools", "logging", "math"),
    *("numbers", "operator", "re", "statistics", "string", "types", "typing", "warnings"),
    *("_bisect", "_collections", "_functools", "_heapq", "_operator", "_warnings", "argparse"),
}
#: The functions of those libraries that read files, fresh entropy or variables by computed names.
_IMPURE = re.compile(
    r"load.*|read_.*|.*read|from(file|regex)|genfromtxt|(open_)?memmap|open|input|eval|exec"
    r"|globals|__import__|default_rng"
)
_HEAP_TYPE, _NO_INSTANCES, _IMMUTABLE = 1 << 9, 1 << 7, 1 << 8


class Unwatchable(Exception):
    """The function can reach something whose changes cannot be seen, such as a file or a clock."""


def module_of(value: Any) -> str:
    """The name of the module that defines a function or a class, or that of a module itself."""
    if isinstance(value, types.FunctionType):
        # A decorator copies `__module__` from the function that it wraps.
        return str(value.__globals__.get("__name__"))
    return value.__name__ if isinstance(value, types.ModuleType) else str(value.__module__)


def is_library(value: Any) -> bool:
    """Whether a function, class or module is a library's, so that its code is not looked into."""
    package = module_of(value).partition(".")[0]
    return package in _PURE or package in sys.stdlib_module_names or package == "torch"


def require_pure(value: Any) -> None:
    """Raise unless calling this function or class of a library depends on its arguments alone."""
    if not is_pure(module_of(value), value.__name__):
        raise Unwatchable


def is_pure(module: str, name: str) -> bool:
    """Whether the function of this name in a library depends on its arguments alone."""
    is_known = module.partition(".")[0] in _PURE and not module.startswith("numpy.random")
    return is_known and not _IMPURE.fullmatch(name)


def is_published(function: types.FunctionType) -> bool:
    """Whether a library defines this function once and for all, and not around one of a user's."""
    module = module_of(function)
    owners = (sys.modules.get(name) for name in (module, module.partition(".")[0]))
    return any(getattr(x, "__dict__", {}).get(function.__name__) is function for x in owners)


def is_native(kind: type) -> bool:
    """Whether a class is written in C, so that its objects may hold more than their attributes."""
    if kind.__flags__ & (_HEAP_TYPE | _NO_INSTANCES | _IMMUTABLE) != _HEAP_TYPE:
        return True
    return isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)


def global_generator() -> Any:
    """The generator behind `np.random.normal`, SciPy's `rvs` and pandas' `sample`, if it exists."""
    module = sys.modules.get("numpy.random")
    return module and module.normal.__self__


def global_draws() -> Any:
    """Something that changes whenever that generator is drawn from."""
    generator = global_generator()
    return generator and generator.get_state(legacy=False)
