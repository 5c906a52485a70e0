"""Routines for any sizes, which are compiled once on their own and which kernels call by symbol.

A routine is built when a kernel first names it, and is cached on disk as a kernel is.
"""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types

from . import machine_code
from .routines import Argument, Code, passed_values

_VERSION = machine_code.version()

_routines: list["SharedRoutine"] = []


class _NotCachedError(Exception):
    """A routine was wanted only if it did not have to be built."""


class SharedRoutine:
    """Wraps `build(code, *arguments)`, which returns a truth value if `reports_failure`.

    A routine must be defined after the shared routines that it calls.
    """

    def __init__(self, build: Callable[..., Any], reports_failure: bool = False) -> None:
        self._build = build
        self._result = cgutils.bool_t if reports_failure else ir.VoidType()
        _routines.append(self)

    def __call__(self, code: Code, *arguments: Argument) -> Any:
        """Build a call of the routine."""
        values = passed_values(arguments)
        signature = ir.FunctionType(self._result, [value.type for value in values])

        def build_module(name: str) -> binding.ModuleRef:
            module = ir.Module(name)
            module.triple = machine_code.target_machine().triple
            module.data_layout = str(machine_code.target_machine().target_data)
            routine = ir.Function(module, signature, name)
            code.define(routine, self._build, arguments, [None] * len(values))
            return binding.parse_assembly(str(module))

        symbol = self.link(code.dtype, build_module)
        declaration = cgutils.get_or_insert_function(code.builder.module, signature, symbol)
        declaration.attributes.add("nounwind")
        return code.builder.call(declaration, values)

    def link(self, dtype: types.Float, build_module: Callable[[str], binding.ModuleRef]) -> str:
        """Load the routine's code for one dtype, and return the symbol that now names it."""
        symbol = f"symtensor_{self._build.__name__.strip('_')}_{dtype}_{_VERSION}"
        binding.add_symbol(symbol, machine_code.load(symbol, build_module))
        return symbol


def _refuse_to_build(name: str) -> binding.ModuleRef:
    raise _NotCachedError


class _CacheLinker:
    """Links the routines in the cache. A cached kernel that needs any other is built again."""

    def __init__(self) -> None:
        self._is_running = False

    def __call__(self) -> None:
        if self._is_running:  # a routine's own imports were missing
            return
        self._is_running = True
        try:
            for routine, dtype in itertools.product(_routines, (types.float32, types.float64)):
                with contextlib.suppress(_NotCachedError):
                    routine.link(dtype, _refuse_to_build)
        finally:
            self._is_running = False


machine_code.provide_symbols(_CacheLinker())
