"""The `kernel` decorator, and the names that the body of a compiled kernel uses."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_args, get_origin

import numpy as np
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numpy.typing import NDArray

from ..status import STOPPED
from . import machine_code
from .calling import Kernel, Parameter, as_kernel
from .fingerprint import fingerprint, named_values
from .intrinsics import fail, own_part, reserve, stop_requested
from .pipeline import build_module

__all__ = ["STOPPED", "Read", "Write", "fail", "kernel", "own_part", "reserve", "stop_requested"]

_Item = TypeVar("_Item", bound=np.generic)

if TYPE_CHECKING:
    Read = NDArray[_Item]
    Write = NDArray[_Item]
else:

    class Read(Generic[_Item]):
        """`Read[dtype]` marks a flat array that a kernel only reads."""

    class Write(Generic[_Item]):
        """`Write[dtype]` marks a flat array that a kernel may change."""


def kernel(function: Callable[..., Any]) -> Kernel:
    """Compile `function` for its annotations, or load the code that was compiled before.

    Each parameter is `Read[dtype]`, `Write[dtype]` or `int`, and the function returns an integer.
    """
    if not isinstance(function, FunctionType):
        raise TypeError(f"a kernel must be a Python function, not {type(function).__name__}")
    labelled = _parameters(function)
    parameters = tuple(parameter for _, parameter in labelled)
    allocates = any(value is reserve for value in named_values(function).values())
    if allocates:
        with machine_code.compiling():
            rtsys.initialize(cpu_target.target_context)
    body = fingerprint(function)
    description = None if body is None else body + "; ".join(map(str, parameters))
    build = functools.partial(build_module, function, parameters, allocates)
    compiled = as_kernel(function.__name__, machine_code.load(description, build), labelled)
    compiled.key = None if description is None else machine_code.key_of(description)
    functools.update_wrapper(compiled, function)
    return compiled


def _parameters(function: FunctionType) -> list[tuple[str, Parameter]]:
    code = function.__code__
    if code.co_kwonlyargcount or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise TypeError(f"kernel {function.__name__} must have positional parameters only")
    annotations = inspect.get_annotations(function, eval_str=True)
    parameters = []
    for name in code.co_varnames[: code.co_argcount]:
        parameter = _parameter(annotations.get(name))
        if parameter is None:
            raise TypeError(
                f"parameter {name} of kernel {function.__name__} must be marked int, Read[dtype] "
                "or Write[dtype], with a dtype of bool, an integer, float32 or float64"
            )
        parameters.append((name, parameter))
    return parameters


def _parameter(annotation: Any) -> Parameter | None:
    if annotation is int:
        return Parameter()
    if get_origin(annotation) not in (Read, Write):
        return None
    dtype = np.dtype(get_args(annotation)[0])
    if dtype.kind not in "biu" and dtype not in (np.float32, np.float64):
        return None
    return Parameter(dtype, writable=get_origin(annotation) is Write)
