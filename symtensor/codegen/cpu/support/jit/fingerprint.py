"""Describes a kernel by all that decides its machine code, and by nothing else."""

import math
import struct
import sys
from types import CodeType, FunctionType
from typing import Any

import numpy as np

_PACKAGE = __name__.rsplit(".", 2)[0] + "."


class _UnknownValueError(Exception):
    """A kernel names something whose meaning in another process cannot be known."""


def named_values(function: FunctionType) -> dict[str, Any]:
    """Return the globals and enclosed variables that `function` may name."""
    code = function.__code__
    scope = function.__globals__
    values = {name: scope[name] for name in code.co_names if name in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        values[f"enclosed {name}"] = cell.cell_contents
    return values


def fingerprint(function: FunctionType) -> str | None:
    """Describe the body of `function`, or return None if it names something unknown.

    Line numbers, comments, the file and the names of the function and its variables are left out.
    """
    code: CodeType = function.__code__
    constants = list(code.co_consts)
    if function.__doc__ is not None and constants[0] is function.__doc__:
        constants[0] = None
    support_names = _support_names()
    try:
        described = [_describe(value, support_names) for value in constants]
        for name, value in named_values(function).items():
            described.append(f"{name}={_describe(value, support_names)}")
    except _UnknownValueError:
        return None
    return repr((code.co_code, code.co_exceptiontable, code.co_names, described))


def _support_names() -> dict[int, str]:
    """Map the id of every top-level object in the support code to its name."""
    names: dict[int, str] = {}
    for module_name in sorted(name for name in list(sys.modules) if name.startswith(_PACKAGE)):
        for name, value in list(vars(sys.modules[module_name]).items()):
            names.setdefault(id(value), f"{module_name.removeprefix(_PACKAGE)}.{name}")
    return names


def _describe(value: Any, support_names: dict[int, str]) -> str:
    if value is None or value is Ellipsis or type(value) in (bool, int, str):
        return repr(value)
    if type(value) is float:
        return f"float {struct.pack('d', value).hex()}"  # repr hides the sign of a NaN
    if isinstance(value, np.number | np.bool_):
        return f"{value.dtype.name} {value.tobytes().hex()}"
    if type(value) is tuple:
        return repr([_describe(item, support_names) for item in value])
    if type(value) is slice:
        return "slice " + _describe((value.start, value.stop, value.step), support_names)
    if isinstance(value, type) and issubclass(value, np.generic):
        return f"type {np.dtype(value).name}"
    if value is np or value is math:
        return f"module {value.__name__}"
    if callable(value) and id(value) in support_names:
        return support_names[id(value)]
    if callable(value) and str(getattr(value, "__module__", "")).startswith(_PACKAGE):
        return f"made by {value.__module__.removeprefix(_PACKAGE)}: {value.__name__}"
    raise _UnknownValueError
