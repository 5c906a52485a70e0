"""`call_host` in compiled kernels. frames.py and table.py describe what it writes and reads.

Everything is reached through the status array, so the code holds no address and can be cached.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from ..jit.intrinsics import WORD, buffer_field, call_c
from ..status import FIRST_DETAIL, HOSTS
from .table import FIRST_ENTRY, TABLE_OBJECT

_INT = ir.IntType(32)
_WORDS = WORD.as_pointer()
_OBJECT = cgutils.voidptr_t
_STATUS = types.Array(types.int64, 1, "C")


def _is_array(kind: types.Type) -> bool:
    """Say whether a type is that of (buffer, offset, shape)."""
    if not isinstance(kind, types.BaseTuple) or len(kind) != 3:
        return False
    buffer, offset, shape = kind
    if not isinstance(buffer, types.Array) or not isinstance(shape, types.BaseTuple):
        return False
    return all(isinstance(number, types.Integer) for number in (offset, *shape))


def _array_words(context: Any, builder: Any, kind: types.BaseTuple, value: Any) -> list[Any]:
    buffer_type, offset_type, shape_type = kind
    buffer, offset, shape = cgutils.unpack_tuple(builder, value, len(kind))
    data = buffer_field(context, builder, buffer_type, buffer, "data")
    address = builder.gep(data, [context.cast(builder, offset, offset_type, types.int64)])
    sizes = [
        context.cast(builder, builder.extract_value(shape, axis), size_type, types.int64)
        for axis, size_type in enumerate(shape_type)
    ]
    character = ord(as_dtype(buffer_type.dtype).char)
    return [builder.ptrtoint(address, WORD), WORD(character), WORD(len(sizes)), *sizes]


def _dispatcher(module: ir.Module) -> ir.Function:
    """Return the function of a status and a frame that makes the call and says if it failed."""
    name = "symtensor_call_host"
    if name in module.globals:
        return module.globals[name]
    function = ir.Function(module, ir.FunctionType(ir.IntType(1), [_WORDS, _WORDS]), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    status, frame = function.args

    def word(words: Any, position: Any) -> Any:
        return builder.load(builder.gep(words, [position]))

    table = builder.inttoptr(word(status, WORD(HOSTS)), _WORDS)
    with builder.if_then(cgutils.is_null(builder, table), likely=False):
        builder.ret(cgutils.true_bit)
    frame_address = builder.ptrtoint(frame, WORD)

    # A native entry that gives up leaves the call to Python, which finds out what is wrong.
    entry = word(table, builder.add(builder.load(frame), WORD(FIRST_ENTRY)))
    with builder.if_then(builder.icmp_signed("!=", entry, WORD(0))):
        native = builder.inttoptr(entry, ir.FunctionType(WORD, [WORD]).as_pointer())
        with builder.if_then(builder.trunc(builder.call(native, [frame_address]), ir.IntType(1))):
            builder.ret(cgutils.false_bit)

    key = _ask_python(builder, word(table, WORD(TABLE_OBJECT)), frame_address)
    builder.store(key, builder.gep(status, [WORD(FIRST_DETAIL)]))
    builder.ret(builder.icmp_signed("!=", key, WORD(0)))
    return function


def _ask_python(builder: Any, table: Any, frame: Any) -> Any:
    """Build `table(frame)`. It gives -1 if an interrupt got past the table and is pending."""
    key = cgutils.alloca_once_value(builder, WORD(-1))
    state = call_c(builder, "PyGILState_Ensure", _INT)
    argument = call_c(builder, "PyLong_FromLongLong", _OBJECT, frame)
    with builder.if_then(cgutils.is_not_null(builder, argument)):
        callee = builder.inttoptr(table, _OBJECT)
        answer = call_c(builder, "PyObject_CallOneArg", _OBJECT, callee, argument)
        call_c(builder, "Py_DecRef", ir.VoidType(), argument)
        with builder.if_then(cgutils.is_not_null(builder, answer)):
            builder.store(call_c(builder, "PyLong_AsLongLong", WORD, answer), key)
            call_c(builder, "Py_DecRef", ir.VoidType(), answer)
    call_c(builder, "PyGILState_Release", ir.VoidType(), state)
    return builder.load(key)


@intrinsic
def call_host(typing_context: Any, status: types.Type, index: types.Type, *arrays: Any) -> Any:
    """Call a host on each (buffer, offset, shape), and say whether to return STOPPED."""
    if status != _STATUS or not isinstance(index, types.Integer):
        return None
    if not all(map(_is_array, arrays)):
        return None

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = []
        for position, kind in enumerate(arrays):
            array = builder.extract_value(arguments[2], position)
            words += _array_words(context, builder, kind, array)
        words = [arguments[1], WORD(len(words)), *words]
        frame = cgutils.alloca_once(builder, WORD, size=len(words))
        for position, word in enumerate(words):
            builder.store(word, builder.gep(frame, [WORD(position)]))
        data = buffer_field(context, builder, status, arguments[0], "data")
        return builder.call(_dispatcher(builder.module), [data, frame])

    return types.boolean(status, types.int64, types.StarArgTuple.from_types(arrays)), build
