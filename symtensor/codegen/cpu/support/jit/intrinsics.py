"""What a compiled kernel calls to stop, to check an index, to fail and to get more memory."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..status import CHECK_SIGNALS, FIRST_DETAIL, FLAG, MAX_DETAILS

WORD = ir.IntType(64)
_INT = ir.IntType(32)
_STATUS = types.Array(types.int64, 1, "C")
_LARGEST_ALLOCATION = 2**60


def buffer_field(context: Any, builder: Any, kind: types.Array, buffer: Any, field: str) -> Any:
    """Return one field of numba's structure for an array."""
    return builder.extract_value(buffer, context.data_model_manager[kind].get_field_position(field))


def make_buffer(
    context: Any, builder: Any, kind: types.Array, data: Any, length: Any, owner: Any = None
) -> Any:
    """Return numba's structure for a flat array. `owner` counts the references to its memory."""
    model = context.data_model_manager[kind]
    item_type = context.get_data_type(kind.dtype)
    item_size = WORD(context.get_abi_sizeof(item_type))
    fields = {
        "data": builder.bitcast(data, item_type.as_pointer()),
        "nitems": length,
        "itemsize": item_size,
        "shape": cgutils.pack_array(builder, [length]),
        "strides": ir.Constant.literal_array([item_size]),
    }
    if owner is not None:
        fields["meminfo"] = owner
    buffer = ir.Constant(model.get_value_type(), None)
    for field, value in fields.items():
        buffer = builder.insert_value(buffer, value, model.get_field_position(field))
    return buffer


def constant_of(value: Any) -> int | None:
    """Return the Python integer that an LLVM value is, if it is known now."""
    is_known = isinstance(value, ir.Constant) and type(value.constant) is int
    return value.constant if is_known else None


def call_c(builder: Any, name: str, result: ir.Type, *arguments: Any) -> Any:
    """Call the C function `name`."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _answer_flag(module: ir.Module) -> ir.Function:
    """Return the function that says whether a raised flag means stop (see host/interrupts.py)."""
    name = "symtensor_answer_flag"
    if name in module.globals:
        return module.globals[name]
    function = ir.Function(module, ir.FunctionType(ir.IntType(1), [WORD]), name)
    function.linkage = "internal"
    # The flag is only ever read atomically, so LLVM may treat the call as leaving buffers alone.
    for attribute in ("cold", "noinline", "nounwind", "inaccessiblememonly"):
        function.attributes.add(attribute)
    builder = ir.IRBuilder(function.append_basic_block())
    flag = builder.inttoptr(function.args[0], WORD.as_pointer())
    exchange = builder.cmpxchg(flag, WORD(CHECK_SIGNALS), WORD(0), "monotonic", "monotonic")
    with builder.if_then(builder.not_(builder.extract_value(exchange, 1))):
        builder.ret(cgutils.true_bit)
    state = call_c(builder, "PyGILState_Ensure", _INT)
    raised = call_c(builder, "PyErr_CheckSignals", _INT)
    call_c(builder, "PyGILState_Release", ir.VoidType(), state)
    builder.ret(builder.icmp_signed("!=", raised, _INT(0)))
    return function


@intrinsic
def stop_requested(typing_context: Any, status: types.Type) -> Any:
    """Say whether the kernel must return STOPPED now. It costs one load that is never hoisted."""
    if status != _STATUS:
        return None

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = buffer_field(context, builder, status, arguments[0], "data")
        flag = builder.gep(data, [WORD(FLAG)])
        value = builder.load_atomic(flag, "monotonic", 8)
        before = builder.block
        with builder.if_then(builder.icmp_signed("!=", value, WORD(0)), likely=False):
            answer = builder.call(_answer_flag(builder.module), [builder.ptrtoint(flag, WORD)])
            asked = builder.block
        stop = builder.phi(answer.type)
        stop.add_incoming(cgutils.false_bit, before)
        stop.add_incoming(answer, asked)
        return stop

    return types.boolean(status), build


@intrinsic
def position_in(typing_context: Any, index: types.Type, size: types.Type) -> Any:
    """Return `index`, counted from the end if it is negative, or -1 if it is out of bounds."""
    if not all(isinstance(kind, types.Integer) for kind in (index, size)):
        return None

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given, length = arguments
        before = builder.block
        # The usual index costs one comparison, as LLVM sees that it cannot be -1.
        with builder.if_then(builder.icmp_unsigned(">=", given, length), likely=False):
            wrapped = builder.add(given, length)
            is_inside = builder.icmp_unsigned("<", wrapped, length)
            unusual, after = builder.select(is_inside, wrapped, WORD(-1)), builder.block
        position = builder.phi(WORD)
        position.add_incoming(given, before)
        position.add_incoming(unusual, after)
        return position

    return types.int64(types.int64, types.int64), build


@intrinsic
def fail(typing_context: Any, status: types.Type, site: types.Type, *details: types.Type) -> Any:
    """Record the integers that the message of failure `site` needs, and return `site`."""
    integers = all(isinstance(kind, types.Integer | types.Boolean) for kind in (site, *details))
    if status != _STATUS or not integers or len(details) > MAX_DETAILS:
        return None

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = buffer_field(context, builder, status, arguments[0], "data")
        for index, kind in enumerate(details):
            detail = builder.extract_value(arguments[2], index)
            address = builder.gep(data, [WORD(FIRST_DETAIL + index)])
            builder.store(context.cast(builder, detail, kind, types.int64), address)
        return arguments[1]

    return types.int64(status, types.int64, types.StarArgTuple.from_types(details)), build


@intrinsic
def reserve(typing_context: Any, buffer: types.Type, count: types.Type, site: types.Type) -> Any:
    """Return `buffer` if it has `count` elements, else a larger one with unspecified contents.

    If there is no memory for that, the kernel ends with the failure `site`.
    """
    if not isinstance(buffer, types.Array) or not isinstance(count, types.Integer):
        return None

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old, wanted, outcome = arguments
        length = buffer_field(context, builder, buffer, old, "nitems")
        with builder.if_else(builder.icmp_signed("<=", wanted, length)) as (fits, grows):
            with fits:
                context.nrt.incref(builder, buffer, old)
                kept_in = builder.block
            with grows:
                doubled = builder.add(length, length)
                larger = builder.select(builder.icmp_signed(">", wanted, doubled), wanted, doubled)
                new = _allocate(context, builder, buffer, larger, outcome)
                made_in = builder.block
        result = builder.phi(old.type)
        result.add_incoming(old, kept_in)
        result.add_incoming(new, made_in)
        return result

    return buffer(buffer, types.int64, types.int64), build


@intrinsic
def own_part(typing_context: Any, buffer: types.Type, index: types.Type, parts: types.Type) -> Any:
    """Return part number `index` of a buffer that is cut into equal `parts`."""
    if not isinstance(buffer, types.Array):
        return None

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        part = context.make_array(buffer)(context, builder, arguments[0])
        length = builder.udiv(part.nitems, arguments[2])
        part.data = builder.gep(part.data, [builder.mul(length, arguments[1])])
        part.nitems, part.shape = length, cgutils.pack_array(builder, [length])
        if context.enable_nrt:
            context.nrt.incref(builder, buffer, part._getvalue())
        return part._getvalue()

    return buffer(buffer, types.int64, types.int64), build


def _allocate(context: Any, builder: Any, kind: types.Array, length: Any, outcome: Any) -> Any:
    item_size = context.get_abi_sizeof(context.get_data_type(kind.dtype))
    too_long = builder.icmp_signed(">", length, WORD(_LARGEST_ALLOCATION // item_size))
    size = builder.select(too_long, WORD(_LARGEST_ALLOCATION), builder.mul(length, WORD(item_size)))
    owner = context.nrt.meminfo_alloc_aligned_unchecked(builder, size, 64)
    with builder.if_then(cgutils.is_null(builder, owner), likely=False):
        context.call_conv.return_value(builder, outcome)
    data = context.nrt.meminfo_data(builder, owner)
    return make_buffer(context, builder, kind, data, length, owner)
