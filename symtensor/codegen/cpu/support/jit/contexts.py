"""Private numba contexts that know only what kernels use: numbers, ranges, tuples and intrinsics.

numba's own contexts import all of its NumPy support, and SciPy, before the first compilation.
That takes longer than compiling a typical kernel. Users' own numba functions never meet these.
"""

import functools
import importlib
import operator
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils, cpu, fastmathpass, imputils, typing
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing import templates

from .intrinsics import WORD, buffer_field

_NUMBA_MODULES = (
    "numba.core.typing.builtins",
    "numba.core.typing.arraydecl",
    "numba.cpython.builtins",
    "numba.cpython.iterators",
    "numba.cpython.numbers",
    "numba.cpython.rangeobj",
    "numba.cpython.slicing",
    "numba.cpython.tupleobj",
)
# These compile their implementations in numba's own contexts.
_OVERLOADS = {templates._OverloadFunctionTemplate, templates._OverloadAttributeTemplate}

_declarations = templates.Registry()
_implementations = imputils.Registry("kernels")


def _lean_templates(candidates: Any) -> list[type]:
    """Drop overloads, and have intrinsics register their code here rather than with numba."""
    kept = []
    for template in candidates:
        # issubclass would visit every template there is, as these are abstract base classes.
        if templates._IntrinsicTemplate in template.__mro__:
            members = {
                "_get_target_registry": lambda self, reason: _implementations,
                "_impl_cache": {},
                "_overload_cache": {},
            }
            kept.append(type(template)(template.__name__, (template,), members))
        elif _OVERLOADS.isdisjoint(template.__mro__):
            kept.append(template)
    return kept


class _TypingContext(typing.BaseContext):
    def init(self) -> None:
        self._loader = templates.RegistryLoader(templates.builtin_registry)
        self._signatures: dict[Any, Any] = {}

    def refresh(self) -> None:
        for kind in ("functions", "attributes"):
            new = self._loader.new_registrations(kind)
            getattr(_declarations, kind).extend(_lean_templates(new))
        for value, value_type in self._loader.new_registrations("globals"):
            if type(value_type) is not types.Function:
                _declarations.register_global(value, value_type)
            elif kept := _lean_templates(value_type.templates):
                _declarations.register_global(value, types.Function(kept))
        self.install_registry(_declarations)

    def resolve_value_type(self, value: Any) -> types.Type:
        # numba's own answer for a class begins by importing its typed containers.
        if isinstance(value, type) and issubclass(value, np.number | np.bool_):
            return types.NumberClass(from_dtype(np.dtype(value)))
        return self._lookup_global(value) or super().resolve_value_type(value)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        # Inference asks the same few questions for every statement, on each of its rounds.
        if keywords or not all(isinstance(argument, types.Type) for argument in arguments):
            return super().resolve_function_type(function, arguments, keywords)
        question = (function, tuple(arguments))
        if self._signatures.get(question) is None:
            self._signatures[question] = super().resolve_function_type(function, arguments, {})
        return self._signatures[question]


class _TargetContext(cpu.CPUContext):
    def init(self) -> None:
        self.is32bit = False
        self._internal_codegen = cpu_target.target_context.codegen()

    def load_additional_registries(self) -> None:
        self.install_registry(_implementations)

    def make_array(self, array_type: types.Array) -> Any:
        return cgutils.create_struct_proxy(array_type)

    def post_lowering(self, module: Any, library: Any) -> None:
        if self.fastmath:
            fastmathpass.rewrite_module(module, self.fastmath)
        if self.enable_nrt:
            library.add_linking_library(rtsys.library)


@functools.cache
def minimal_contexts() -> tuple[Any, Any]:
    """Return the typing context and the target context."""
    for name in _NUMBA_MODULES:
        importlib.import_module(name)
    typing_context = _TypingContext()
    return typing_context, _TargetContext(typing_context)


def _element_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    buffer_type, index_type = signature.args[:2]
    if buffer_type.ndim != 1 or buffer_type.layout != "C":
        raise NotImplementedError("a kernel's buffers are flat")
    index = context.cast(builder, arguments[1], index_type, types.int64)
    if index_type.signed:
        length = buffer_field(context, builder, buffer_type, arguments[0], "nitems")
        from_end = builder.icmp_signed("<", index, WORD(0))
        index = builder.select(from_end, builder.add(index, length), index)
    data = buffer_field(context, builder, buffer_type, arguments[0], "data")
    return builder.gep(data, [index], inbounds=True)


# numba's general indexing builds some forty instructions for each access.
@_implementations.lower(operator.getitem, types.Array, types.Integer)
def _read_element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = _element_address(context, builder, signature, arguments)
    return context.unpack_value(builder, signature.args[0].dtype, address)


@_implementations.lower(operator.setitem, types.Array, types.Integer, types.Any)
def _write_element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    dtype = signature.args[0].dtype
    value = context.cast(builder, arguments[2], signature.args[2], dtype)
    address = _element_address(context, builder, signature, arguments)
    context.pack_value(builder, dtype, value, address)
    return context.get_dummy_value()


@_implementations.lower(len, types.Array)
def _length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    shape = buffer_field(context, builder, signature.args[0], arguments[0], "shape")
    return builder.extract_value(shape, 0)


def _define_choice(function: Any, comparison: str) -> None:
    """Define `min` or `max` of int64s, which recent numbas define by overloads."""

    @_declarations.register_global(function)
    class Choice(templates.AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            if len(arguments) > 1 and all(argument == types.int64 for argument in arguments):
                return types.int64(*arguments)
            return None

    @_implementations.lower(function, types.int64, types.VarArg(types.int64))
    def choose(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        best, *others = arguments
        for other in others:
            best = builder.select(builder.icmp_signed(comparison, other, best), other, best)
        return best


_define_choice(min, "<")
_define_choice(max, ">")
