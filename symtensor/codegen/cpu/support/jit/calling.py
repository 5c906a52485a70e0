"""Calls machine code from Python.

One small function, shared by all kernels, checks the arguments and copies them into a frame of two
words each: an array's address and length, or a number. It reads the arrays' C structures directly,
which takes a few nanoseconds each, and spares every kernel the compilation of a wrapper.

A kernel's entry is `int64 entry(own_frame, shared_frame)`. It takes its first OWN_ARGUMENTS from
the one and the rest from the other, so that threads can share all but their status and range.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from string import Template
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from . import machine_code

OWN_ARGUMENTS = 3
WORDS_PER_ARGUMENT = 2

_C_CONTIGUOUS = 0x1
_WRITEABLE = 0x400
_METH_FASTCALL = 0x80


class Parameter(NamedTuple):
    """A kernel's parameter: a flat array of `dtype`, or an int64 if `dtype` is None."""

    dtype: np.dtype[Any] | None = None
    writable: bool = False

    def __str__(self) -> str:
        if self.dtype is None:
            return "an integer"
        access = "writable, " if self.writable else ""
        return f"a {access}flat, contiguous array of {self.dtype}"


Labelled = Sequence[tuple[str, Parameter]]
WORDS = Parameter(np.dtype(np.int64), writable=True)
_RANGE_PARAMETERS = [WORDS, Parameter(), Parameter()]


class Kernel(functools.partial[int]):
    """A compiled kernel. Calling it checks the arguments and runs it without the GIL."""

    entry: int
    parameters: Labelled
    takes_range: bool
    # fill_frame(address, *arguments) checks the arguments and writes their frame.
    fill_frame: Callable[..., int]
    #: Where the cache keeps its code.
    key: str | None = None


class _ParameterLayout(ctypes.Structure):
    _fields_ = (
        ("complaint", ctypes.py_object),
        ("item_size", ctypes.c_int64),  # 0 for an integer
        ("flags", ctypes.c_int32),
        ("kind", ctypes.c_char),
    )


class _PlanLayout(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("count", ctypes.c_int64),
        ("complaint", ctypes.py_object),
        ("array_type", ctypes.py_object),
        ("parameters", ctypes.POINTER(_ParameterLayout)),
        ("type_error", ctypes.py_object),
    )


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


# %Array and %Dtype are the leading fields of NumPy 2's structures, which its ABI fixes.
_SOURCE = Template("""
%Plan = type { ptr, i64, ptr, ptr, ptr, ptr }
%Parameter = type { ptr, i64, i32, i8 }
%Header = type { [$bytes_before_type x i8], ptr }
%Array = type { %Header, ptr, i32, ptr, ptr, ptr, ptr, i32 }
%Dtype = type { %Header, ptr, i8, i8, i8, i8, i32, i64, i64 }

declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare i32 @PyType_IsSubtype(ptr, ptr)
declare ptr @PyErr_Occurred()
declare void @PyErr_SetObject(ptr, ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)

; Copies one argument into two words, or sets an exception and returns false.
define i1 @unbox(ptr %object, %Parameter %parameter, %Plan %plan, ptr %words) {
  %item_size = extractvalue %Parameter %parameter, 1
  %wants_integer = icmp eq i64 %item_size, 0
  br i1 %wants_integer, label %integer, label %check_type
integer:
  %value = call i64 @PyLong_AsLongLong(ptr %object)
  store i64 %value, ptr %words
  %suspect = icmp eq i64 %value, -1
  br i1 %suspect, label %check_error, label %done
check_error:
  %error = call ptr @PyErr_Occurred()
  %clean = icmp eq ptr %error, null
  ret i1 %clean
check_type:
  %header = load %Header, ptr %object
  %type = extractvalue %Header %header, 1
  %array_type = extractvalue %Plan %plan, 3
  %exact = icmp eq ptr %type, %array_type
  br i1 %exact, label %check_array, label %check_subtype
check_subtype:
  %subtype = call i32 @PyType_IsSubtype(ptr %type, ptr %array_type)
  %derived = icmp ne i32 %subtype, 0
  br i1 %derived, label %check_array, label %complain
check_array:
  %array = load %Array, ptr %object
  %rank = extractvalue %Array %array, 2
  %flat = icmp eq i32 %rank, 1
  %flags = extractvalue %Array %array, 7
  %wanted_flags = extractvalue %Parameter %parameter, 2
  %present_flags = and i32 %flags, %wanted_flags
  %same_flags = icmp eq i32 %present_flags, %wanted_flags
  %right_layout = and i1 %flat, %same_flags
  br i1 %right_layout, label %check_dtype, label %complain
check_dtype:
  %dtype_address = extractvalue %Array %array, 6
  %dtype = load %Dtype, ptr %dtype_address
  %kind = extractvalue %Dtype %dtype, 2
  %wanted_kind = extractvalue %Parameter %parameter, 3
  %same_kind = icmp eq i8 %kind, %wanted_kind
  %size = extractvalue %Dtype %dtype, 8
  %same_size = icmp eq i64 %size, %item_size
  %order = extractvalue %Dtype %dtype, 4
  %native = icmp ne i8 %order, $foreign_order
  %same_type = and i1 %same_kind, %same_size
  %right_dtype = and i1 %same_type, %native
  br i1 %right_dtype, label %copy_array, label %complain
copy_array:
  %data = extractvalue %Array %array, 1
  store ptr %data, ptr %words
  %shape = extractvalue %Array %array, 3
  %length = load i64, ptr %shape
  %second_word = getelementptr i64, ptr %words, i64 1
  store i64 %length, ptr %second_word
  br label %done
done:
  ret i1 true
complain:
  %complaint = extractvalue %Parameter %parameter, 0
  %type_error = extractvalue %Plan %plan, 5
  call void @PyErr_SetObject(ptr %type_error, ptr %complaint)
  ret i1 false
}

; invoke(destination, *arguments): runs the kernel without the GIL if the destination is 0,
; and otherwise only fills the frame at that address.
define ptr @$name(ptr %plan_address, ptr %arguments, i64 %given) {
start:
  %plan_pointer = call ptr @PyLong_AsVoidPtr(ptr %plan_address)
  %plan = load %Plan, ptr %plan_pointer
  %count = extractvalue %Plan %plan, 1
  %after_first = sub i64 %given, 1
  %right_count = icmp eq i64 %after_first, %count
  br i1 %right_count, label %choose_frame, label %complain
choose_frame:
  %first = load ptr, ptr %arguments
  %destination = call ptr @PyLong_AsVoidPtr(ptr %first)
  %runs = icmp eq ptr %destination, null
  %local_frame = alloca [2 x i64], i64 %count
  %frame = select i1 %runs, ptr %local_frame, ptr %destination
  %parameters = extractvalue %Plan %plan, 4
  br label %next
next:
  %index = phi i64 [ 0, %choose_frame ], [ %following, %copy ]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %copy, label %filled
copy:
  %following = add i64 %index, 1
  %object_address = getelementptr ptr, ptr %arguments, i64 %following
  %object = load ptr, ptr %object_address
  %parameter_address = getelementptr %Parameter, ptr %parameters, i64 %index
  %parameter = load %Parameter, ptr %parameter_address
  %words = getelementptr [2 x i64], ptr %frame, i64 %index
  %copied = call i1 @unbox(ptr %object, %Parameter %parameter, %Plan %plan, ptr %words)
  br i1 %copied, label %next, label %raise
filled:
  br i1 %runs, label %run, label %box
run:
  %entry = extractvalue %Plan %plan, 0
  %thread = call ptr @PyEval_SaveThread()
  %returned = call i64 %entry(ptr %frame, ptr %frame)
  call void @PyEval_RestoreThread(ptr %thread)
  ; A signal handler may have raised while the kernel ran.
  %error = call ptr @PyErr_Occurred()
  %clean = icmp eq ptr %error, null
  br i1 %clean, label %box, label %raise
box:
  %outcome = phi i64 [ 0, %filled ], [ %returned, %run ]
  %boxed = call ptr @PyLong_FromLongLong(i64 %outcome)
  ret ptr %boxed
complain:
  %complaint = extractvalue %Plan %plan, 2
  %type_error = extractvalue %Plan %plan, 5
  call void @PyErr_SetObject(ptr %type_error, ptr %complaint)
  br label %raise
raise:
  ret ptr null
}
""")


def _build(name: str) -> llvm.ModuleRef:
    source = _SOURCE.substitute(
        name=name,
        bytes_before_type=object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p),
        foreign_order=ord(">" if sys.byteorder == "little" else "<"),
    )
    machine = machine_code.target_machine()
    module = llvm.parse_assembly(source)
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    return module


@functools.cache
def _invoke_address() -> int:
    if ctypes.sizeof(ctypes.c_void_p) != 8:
        raise RuntimeError("compiled kernels need a 64-bit Python")
    return machine_code.load("invoke", _build)


class _Address(int):
    """An address that keeps the structures it leads to alive."""

    owners: tuple[object, ...]


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_MethodDefinition), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))

# A builtin reads its definition until it is freed, so the definition must outlive all of them.
_definition = _MethodDefinition(b"invoke", None, _METH_FASTCALL, None)
ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))(_definition)


def _describe(parameter: Parameter, complaint: str) -> _ParameterLayout:
    if parameter.dtype is None:
        return _ParameterLayout(complaint)
    flags = _C_CONTIGUOUS | (_WRITEABLE if parameter.writable else 0)
    kind = parameter.dtype.kind.encode()
    return _ParameterLayout(complaint, parameter.dtype.itemsize, flags, kind)


def _invoker(name: str, entry: int, parameters: Labelled) -> Callable[..., int]:
    """Return the builtin `invoke(destination, *arguments)` for the kernel at `entry`."""
    layouts = (_ParameterLayout * len(parameters))()
    for index, (label, parameter) in enumerate(parameters):
        layouts[index] = _describe(parameter, f"{name}: {label} must be {parameter}")
    complaint = f"{name} takes {len(parameters)} arguments"
    plan = _PlanLayout(entry, len(parameters), complaint, np.ndarray, layouts, TypeError)
    address = _Address(ctypes.addressof(plan))
    address.owners = (plan, layouts)
    _definition.function = _invoke_address()
    return _new_builtin(_definition, address, None)


def as_kernel(name: str, entry: int, parameters: Labelled) -> Kernel:
    """Make the machine code at `entry` callable."""
    invoke = _invoker(name, entry, parameters)
    compiled = Kernel(invoke, 0)
    compiled.entry, compiled.parameters, compiled.fill_frame = entry, parameters, invoke
    compiled.takes_range = [x for _, x in parameters[:OWN_ARGUMENTS]] == _RANGE_PARAMETERS
    return compiled
