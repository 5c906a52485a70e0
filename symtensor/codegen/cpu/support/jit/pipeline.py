"""Takes a kernel from Python to an LLVM module.

Most are translated from their syntax tree. The others go through the few numba passes they need.
"""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils, codegen, compiler, errors, lowering, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.cpu_options import FastMathOptions
from numba.core.funcdesc import ExternalFunctionDescriptor
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack

from ..status import RAISED
from .assignments import AssignItems
from .calling import OWN_ARGUMENTS, WORDS_PER_ARGUMENT, Parameter
from .contexts import minimal_contexts
from .intrinsics import WORD, make_buffer
from .statements import Statements
from .syntax import tree_of
from .variables import UnsupportedError, Value

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,  # finds the literal indices of tiles
    AssignItems,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
)
_TWO = types.literal(2)
_REFUSALS = (errors.NumbaError, NotImplementedError)


class _Lower(lowering.Lower):
    def lower_binop(self, result_type: types.Type, expression: Any, operation: Any) -> Any:
        """Resolve an operator once, from the memo. numba would do so four times, afresh."""
        context, builder = self.context, self.builder
        signature = self.fndesc.calltypes[expression]
        operands = [
            context.cast(builder, self.loadvar(operand.name), self.typeof(operand.name), wanted)
            for operand, wanted in zip(
                (expression.lhs, expression.rhs), signature.args, strict=True
            )
        ]
        is_square = operation is operator.pow and self.typeof(expression.rhs.name) == _TWO
        if is_square and isinstance(result_type, types.Float) and result_type == signature.args[0]:
            return builder.fmul(operands[0], operands[0])  # numba would compile a general power
        function = context.typing_context.resolve_value_type(operation)
        call = context.typing_context.resolve_function_type(function, signature.args, {})
        result = context.get_function(function, call)(builder, operands)
        return context.cast(builder, result, signature.return_type, result_type)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = f"{__name__}.lowering"  # an exported copy of this package registers its own
    lowering_class = _Lower


class _Compiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("kernel")
        for step in _PASSES:
            manager.add_pass(step)
        if self.state.flags.nrt:
            manager.add_pass(typed_passes.IRLegalization)  # adds the `del`s that free memory
        manager.add_pass(_Lowering)
        manager.finalize()
        return [manager]


class _Library(codegen.JITCodeLibrary):
    """Collects what numba lowers, without optimising or compiling it."""

    module: ir.Module

    def add_ir_module(self, module: ir.Module) -> None:
        self.module = module

    def link(self) -> llvm.ModuleRef:
        linked = llvm.parse_assembly(cgutils.normalize_ir_text(str(self.module)))
        for library in dict.fromkeys(self._linking_libraries):
            linked.link_in(library._get_module_for_linking(), preserve=True)
        return linked

    # These let one such library be linked into another.
    _get_module_for_linking = link

    def _ensure_finalized(self) -> None:
        pass


def build_module(
    function: Callable[..., Any], parameters: Sequence[Parameter], allocates: bool, name: str
) -> llvm.ModuleRef:
    """Return a module in which `name` is the entry (see calling.py) of `function`."""
    kinds = tuple(map(_numba_type, parameters))
    context, library, body, descriptor = lower_function(
        function, kinds, types.int64, name, allocates
    )
    _add_entry(context, body, descriptor, name)
    return library.link()


def lower_function(
    function: Callable[..., Any],
    argument_types: tuple[types.Type, ...],
    result_type: types.Type | None,
    name: str,
    allocates: bool = False,
) -> tuple[Any, _Library, ir.Function, Any]:
    """Return the context that lowered `function`, its library, its code and numba's descriptor."""
    # Only numba's passes infer a result's type, and know when to free memory.
    if result_type is not None and not allocates:
        with contextlib.suppress(UnsupportedError, RecursionError, *_REFUSALS):
            return translate(function, argument_types, result_type, name)
    request = (function, argument_types, result_type, allocates, name)
    with contextlib.suppress(*_REFUSALS):
        return _lower(*request, *minimal_contexts())
    # The kernel uses more of numba than the minimal contexts know, or it has a mistake, which
    # numba's own contexts will report.
    return _lower(*request, cpu_target.typing_context, cpu_target.target_context)


def translate(
    function: Any, argument_types: tuple[types.Type, ...], result_type: types.Type, name: str
) -> tuple[Any, _Library, ir.Function, Any]:
    """Lower `function` straight from its syntax tree."""
    tree, flags = tree_of(function), _flags(allocates=False)
    for context in minimal_contexts():
        context.refresh()
    context = compiler._make_subtarget(context, flags)
    library = _Library(context.codegen(), name)
    library.add_ir_module(context.create_module(name))
    descriptor = ExternalFunctionDescriptor(f"{name}_body", result_type, argument_types)
    body = context.declare_function(library.module, descriptor)
    body.attributes.add("alwaysinline")
    builder = ir.IRBuilder(body.append_basic_block())
    with ConfigStack().enter(flags), context.push_code_library(library):
        values = context.call_conv.decode_arguments(builder, argument_types, body)
        arguments = list(map(Value, argument_types, values))
        Statements(function, context, builder, result_type).body(tree, arguments)
    context.post_lowering(library.module, library)
    return context, library, body, descriptor


def _flags(allocates: bool) -> compiler.Flags:
    flags = compiler.Flags()
    flags.nrt = allocates
    flags.error_model = "numpy"
    flags.fastmath = FastMathOptions({"contract"})
    flags.no_compile = True
    flags.no_cpython_wrapper = True
    flags.no_cfunc_wrapper = True
    return flags


def _numba_type(parameter: Parameter) -> types.Type:
    if parameter.dtype is None:
        return types.int64
    return types.Array(from_dtype(parameter.dtype), 1, "C", readonly=not parameter.writable)


def _lower(
    function: Callable[..., Any],
    argument_types: tuple[types.Type, ...],
    result_type: types.Type | None,
    allocates: bool,
    name: str,
    typing_context: Any,
    context: Any,
) -> tuple[Any, _Library, ir.Function, Any]:
    library, flags = _Library(context.codegen(), name), _flags(allocates)
    pipeline = _Compiler(typing_context, context, library, argument_types, result_type, flags, {})
    lowered = pipeline.compile_extra(function)
    body = library.module.get_global(lowered.fndesc.mangled_name)
    body.attributes.add("alwaysinline")
    return context, library, body, lowered.fndesc


def _add_entry(context: Any, body: ir.Function, descriptor: Any, name: str) -> None:
    frame_type = WORD.as_pointer()
    entry = ir.Function(body.module, ir.FunctionType(WORD, [frame_type, frame_type]), name)
    builder = ir.IRBuilder(entry.append_basic_block())
    own_frame, shared_frame = entry.args
    arguments = []
    for index, kind in enumerate(descriptor.argtypes):
        frame = own_frame if index < OWN_ARGUMENTS else shared_frame
        words = builder.gep(frame, [WORD(index * WORDS_PER_ARGUMENT)])
        if isinstance(kind, types.Array):
            data = builder.load(builder.bitcast(words, cgutils.voidptr_t.as_pointer()))
            length = builder.load(builder.gep(words, [WORD(1)]))
            arguments.append(make_buffer(context, builder, kind, data, length))
        else:
            arguments.append(builder.load(words))
    state, outcome = context.call_conv.call_function(
        builder, body, descriptor.restype, descriptor.argtypes, arguments
    )
    if descriptor.restype == types.none:  # an endless loop, with no return statement
        outcome = WORD(0)
    builder.ret(builder.select(state.is_error, WORD(RAISED), outcome))
