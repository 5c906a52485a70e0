"""Subroutines: the one way to write a support routine that kernels call.

A `subroutine` is compiled once for each set of argument types, is cached on disk, and is called by
symbol. An `inlined` function is copied into each subroutine that uses it. Their buffers are bare
addresses: they have no length, and a negative index counts back from their start.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.types.containers import BaseTuple
from numba.extending import intrinsic

from . import machine_code
from .intrinsics import WORD, buffer_field, call_c, make_buffer
from .ir_builder import INT32, Argument, Code, Int, Matrix, are_integers, is_buffer, passed_values
from .pipeline import lower_function

_Function = TypeVar("_Function", bound=Callable[..., Any])

_PREFIX = f"symtensor_{machine_code.version()}"
_INTEGER = "int"
_RESULT_TYPES = {None: types.none, bool: types.boolean}
_subroutines: dict[str, Callable[..., Any]] = {}


def _buffer_type(dtype: types.Type) -> types.Array:
    return types.Array(dtype, 1, "C")


def _is_place(kind: types.Type) -> bool:
    is_pair = isinstance(kind, BaseTuple) and len(kind) == 2
    return is_pair and is_buffer(kind[0]) and are_integers(kind[1])


def address_of(context: Any, builder: Any, kind: types.Type, value: Any) -> Any:
    """Return where a buffer, or the pair (buffer, offset), starts."""
    if is_buffer(kind):
        return buffer_field(context, builder, kind, value, "data")
    buffer, offset = cgutils.unpack_tuple(builder, value, 2)
    offset = context.cast(builder, offset, kind[1], types.int64)
    return builder.gep(address_of(context, builder, kind[0], buffer), [offset])


def _spelling(kind: types.Type) -> str | None:
    """Name the type in which a subroutine receives an argument."""
    if isinstance(kind, types.Integer | types.Boolean):
        return _INTEGER
    buffer = kind[0] if _is_place(kind) else kind
    return str(buffer.dtype) if is_buffer(buffer) else None


def _named_intrinsic(typer: Callable[..., Any], function: _Function) -> _Function:
    for attribute in ("__name__", "__qualname__", "__doc__"):
        setattr(typer, attribute, getattr(function, attribute))
    return cast(_Function, intrinsic(typer))


def subroutine(function: _Function) -> _Function:
    """Make `function`, which returns nothing, callable from kernels and other subroutines.

    It takes integers and buffers. A caller may pass (buffer, offset) for the rest of a buffer.

    Its body is the same Python as a kernel's. Where that cannot say how to use the registers, the
    function may take a `Code` first and write its body as LLVM IR. It is then called from other
    such IR, and may return a truth value.
    """
    _subroutines[function.__name__] = function
    if _writes_ir(function):
        return cast(_Function, functools.partial(_call_from_ir, function))

    def typer(typing_context: Any, *kinds: types.Type) -> Any:
        spellings = [text for text in map(_spelling, kinds) if text]
        if not len(spellings) == len(kinds) == function.__code__.co_argcount:
            return None

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            words = [
                context.cast(builder, value, kind, types.int64)
                if _spelling(kind) == _INTEGER
                else builder.bitcast(address_of(context, builder, kind, value), cgutils.voidptr_t)
                for kind, value in zip(
                    kinds, cgutils.unpack_tuple(builder, arguments[0]), strict=True
                )
            ]
            symbol = ".".join([_PREFIX, function.__name__, *spellings])
            call_c(builder, symbol, ir.VoidType(), *words)
            return context.get_dummy_value()

        return types.none(types.StarArgTuple.from_types(kinds)), build

    return _named_intrinsic(typer, function)


def _find(symbol: str) -> int | None:
    """Load or compile the subroutine that some code calls. The symbol says all about it."""
    if not symbol.startswith(f"{_PREFIX}."):
        return None
    _, name, *spellings = symbol.split(".")
    build = _ir_module if _writes_ir(_subroutines[name]) else _python_module
    return machine_code.load(symbol, functools.partial(build, _subroutines[name], spellings))


machine_code.provide_finder(_find)


def _writes_ir(function: Callable[..., Any]) -> bool:
    return function.__code__.co_varnames[0] == "code"


def _result_type(function: Callable[..., Any]) -> ir.Type:
    is_void = inspect.signature(function).return_annotation is None
    return ir.VoidType() if is_void else cgutils.bool_t


def _call_from_ir(function: Callable[..., Any], code: Code, *arguments: Argument) -> Any:
    def spelling(x: Any) -> str:
        return type(x).__name__ if isinstance(x, Int | Matrix) else str(x.type.pointee)

    symbol = ".".join([_PREFIX, function.__name__, str(code.dtype), *map(spelling, arguments)])
    machine_code.link(symbol)
    call = call_c(code.builder, symbol, _result_type(function), *passed_values(arguments))
    call.callee.attributes.add("nounwind")
    return call


def _ir_module(function: Callable[..., Any], spellings: Sequence[str], name: str) -> llvm.ModuleRef:
    code = Code(cpu_target.target_context, None, getattr(types, spellings[0]))
    # Only the types of these stand-ins matter. An address is of floats, or of pivots.
    zero, floats = code.integer(0), code.element.as_pointer()(None)
    stand_ins = {"Int": zero, "Matrix": Matrix(floats, zero, zero), "i32": INT32.as_pointer()(None)}
    arguments = [stand_ins.get(text, floats) for text in spellings[1:]]
    kinds = [value.type for value in passed_values(arguments)]
    module = ir.Module(name)
    module.triple = machine_code.target_machine().triple
    module.data_layout = str(machine_code.target_machine().target_data)
    routine = ir.Function(module, ir.FunctionType(_result_type(function), kinds), name)
    code.define(routine, function, arguments, [None] * len(kinds))
    return llvm.parse_assembly(str(module))


def _python_module(
    function: Callable[..., Any], spellings: Sequence[str], name: str
) -> llvm.ModuleRef:
    kinds = tuple(
        types.int64 if text == _INTEGER else _buffer_type(getattr(types, text))
        for text in spellings
    )
    context, library, body, descriptor = lower_function(function, kinds, types.none, name)
    words = [cgutils.voidptr_t if is_buffer(kind) else WORD for kind in kinds]
    entry = ir.Function(body.module, ir.FunctionType(ir.VoidType(), words), name)
    builder = ir.IRBuilder(entry.append_basic_block())
    # With a length of 0, the test for a negative index folds away.
    arguments = [
        make_buffer(context, builder, kind, word, WORD(0)) if is_buffer(kind) else word
        for kind, word in zip(kinds, entry.args, strict=True)
    ]
    context.call_conv.call_function(builder, body, descriptor.restype, kinds, arguments)
    builder.ret_void()
    return library.link()


def inlined(function: _Function) -> _Function:
    """Make `function`, of numbers, buffers and tiles, callable from subroutines."""
    # A function compiles sooner if its result need not be inferred.
    result = _RESULT_TYPES.get(inspect.signature(function).return_annotation)

    @functools.cache
    def lowered(kinds: tuple[types.Type, ...]) -> tuple[Any, Any]:
        name = f"{function.__module__}.{function.__name__}{kinds}"
        _, library, body, descriptor = lower_function(function, kinds, result, name)
        body.linkage = "linkonce_odr"  # several of a subroutine's parts may bring a copy
        return library, descriptor

    def typer(typing_context: Any, *given: types.Type) -> Any:
        if len(given) != function.__code__.co_argcount:
            return None
        kinds = tuple(map(types.unliteral, given))
        library, descriptor = lowered(kinds)

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            context.add_linking_libs([library])
            body = context.declare_function(builder.module, descriptor)
            values = cgutils.unpack_tuple(builder, arguments[0])
            call = context.call_conv.call_function
            return call(builder, body, descriptor.restype, kinds, values)[1]

        return descriptor.restype(types.StarArgTuple.from_types(kinds)), build

    return _named_intrinsic(typer, function)


@intrinsic
def after(typing_context: Any, buffer: types.Type, offset: types.Type) -> Any:
    """Return the rest of a subroutine's buffer, from `offset` on."""
    if not is_buffer(buffer) or not are_integers(offset):
        return None

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = builder.gep(address_of(context, builder, buffer, arguments[0]), [arguments[1]])
        return make_buffer(context, builder, buffer, start, WORD(0))

    return buffer(buffer, types.int64), build


@intrinsic(prefer_literal=True)
def on_stack(typing_context: Any, count: types.Type) -> Any:
    """Return a buffer of a fixed number of float64s, which lasts until its function returns."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = _buffer_type(types.float64)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(ir.DoubleType(), count.literal_value)
        return make_buffer(context, builder, kind, room, WORD(0))

    return kind(count), build
