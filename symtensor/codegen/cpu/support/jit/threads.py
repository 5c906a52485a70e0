"""The pool that runs the ranges of one kernel on several cores.

Each worker is a Python thread that lives inside the kernel `_serve`, without the GIL, and watches
its own seat: a row of words in memory. The caller writes a range into each seat, runs the first
range itself, and takes back any that no worker has started. A worker spins briefly before it
sleeps, so that a run of kernels reaches it without a system call.
"""

import contextlib
import ctypes
import os
import sys
import threading
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import int64
from numpy.typing import NDArray

from ..status import FIRST_DETAIL, FLAG, HOSTS, MAX_DETAILS, STATUS_SIZE, STOP, STOPPED, Status
from .calling import OWN_ARGUMENTS, WORDS_PER_ARGUMENT
from .intrinsics import WORD, buffer_field, call_c, stop_requested
from .kernel import Kernel, Write, kernel

# The words of a seat. Seat 0 is the caller's.
_STATE = 0
_LOCK = 1  # held, except to wake the worker
_ENTRY = 2
_SHARED_FRAME = 3
_OUTCOME = 4
_OWN_FRAME = 8  # the status's address and length, then the ends of the range
_FIRST = _OWN_FRAME + WORDS_PER_ARGUMENT
_LAST = _FIRST + WORDS_PER_ARGUMENT
_STATUS = 16
_SEAT_SIZE = 32

_MAX_THREADS = 256
_POOL_IN_USE = -100

# The states of a seat.
_IDLE = 0
_ASLEEP = 1
_INVITED = 2
_WORKING = 3

# A waiting thread first only looks, then gives way to other threads between looks, then sleeps.
_LOOKS = 20_000
_YIELDS = 1_000
_NAP_MICROSECONDS = 50

_INT = ir.IntType(32)
_POINTER = ir.IntType(8).as_pointer()


def _word(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = buffer_field(context, builder, signature.args[0], arguments[0], "data")
    return builder.gep(data, [arguments[1]])


@intrinsic
def _get(typing_context: Any, seats: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_word(context, builder, signature, arguments), "acquire", 8)

    return types.int64(seats, types.int64), build


@intrinsic
def _swap(typing_context: Any, seats: Any, index: Any, new: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = _word(context, builder, signature, arguments)
        return builder.atomic_rmw("xchg", word, arguments[2], "acq_rel")

    return types.int64(seats, types.int64, types.int64), build


@intrinsic
def _change(typing_context: Any, seats: Any, index: Any, old: Any, new: Any) -> Any:
    """Set a word to `new` if it is `old`, and say whether it was."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = _word(context, builder, signature, arguments)
        exchange = builder.cmpxchg(word, arguments[2], arguments[3], "acq_rel", "acquire")
        return builder.extract_value(exchange, 1)

    return types.boolean(seats, types.int64, types.int64, types.int64), build


@intrinsic
def _address(typing_context: Any, seats: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(_word(context, builder, signature, arguments), WORD)

    return types.int64(seats, types.int64), build


@intrinsic
def _enter(typing_context: Any, entry: Any, own_frame: Any, shared_frame: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entry_type = ir.FunctionType(WORD, [_POINTER, _POINTER])
        frames = [builder.inttoptr(frame, _POINTER) for frame in arguments[1:]]
        return builder.call(builder.inttoptr(arguments[0], entry_type.as_pointer()), frames)

    return types.int64(types.int64, types.int64, types.int64), build


@intrinsic
def _sleep(typing_context: Any, lock: Any, microseconds: Any) -> Any:
    """Wait until `_wake(lock)`, or for so many microseconds if they are not negative."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], _POINTER)
        call_c(builder, "PyThread_acquire_lock_timed", _INT, pointer, arguments[1], _INT(0))

    return types.none(types.int64, types.int64), build


@intrinsic
def _wake(typing_context: Any, lock: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], _POINTER)
        call_c(builder, "PyThread_release_lock", ir.VoidType(), pointer)

    return types.none(types.int64), build


@intrinsic
def _give_way(typing_context: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        call_c(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", _INT)

    return types.none(), build


@kernel
def _serve(seat: Write[int64]) -> int:
    """Run each range that appears in `seat`, for as long as the process lives."""
    looks = 0
    while True:
        looks += 1
        if _get(seat, _STATE) == _INVITED and _change(seat, _STATE, _INVITED, _WORKING):
            seat[_OUTCOME] = _enter(seat[_ENTRY], _address(seat, _OWN_FRAME), seat[_SHARED_FRAME])
            _swap(seat, _STATE, _IDLE)
            looks = 0
        elif looks > _LOOKS + _YIELDS and _change(seat, _STATE, _IDLE, _ASLEEP):
            _sleep(seat[_LOCK], -1)
            looks = 0
        elif looks > _LOOKS:
            _give_way()


@kernel
def _lead(
    status: Write[int64], seats: Write[int64], entry: int, frame: int, threads: int, parts: int
) -> int:
    """Share range(parts) among the first `threads` seats, and return when all have stopped."""
    if not _change(seats, _STATE, _IDLE, _WORKING):
        return _POOL_IN_USE
    length, longer = divmod(parts, threads)
    for index in range(threads):
        seat = index * _SEAT_SIZE
        seats[seat + _FIRST] = index * length + min(index, longer)
        seats[seat + _LAST] = seats[seat + _FIRST] + length + (index < longer)
        if index > 0:
            seats[seat + _ENTRY] = entry
            seats[seat + _SHARED_FRAME] = frame
            seats[seat + _STATUS + FLAG] = 0
            seats[seat + _STATUS + HOSTS] = status[HOSTS]
            if _swap(seats, seat + _STATE, _INVITED) == _ASLEEP:
                _wake(seats[seat + _LOCK])

    seats[_OWN_FRAME] = _address(status, 0)
    outcome = _enter(entry, _address(seats, _OWN_FRAME), frame)
    for index in range(1, threads):
        seat = index * _SEAT_SIZE
        if _change(seats, seat + _STATE, _INVITED, _IDLE):
            if outcome == 0:
                seats[_FIRST] = seats[seat + _FIRST]
                seats[_LAST] = seats[seat + _LAST]
                outcome = _enter(entry, _address(seats, _OWN_FRAME), frame)
            continue
        looks = 0
        while _get(seats, seat + _STATE) == _WORKING:
            looks += 1
            if outcome != 0:
                _swap(seats, seat + _STATUS + FLAG, STOP)
            elif stop_requested(status):
                outcome = STOPPED
            if looks > _LOOKS + _YIELDS:
                _sleep(seats[_LOCK], _NAP_MICROSECONDS)
            elif looks > _LOOKS:
                _give_way()
        if outcome == 0 and seats[seat + _OUTCOME] != 0:
            outcome = seats[seat + _OUTCOME]
            for position in range(FIRST_DETAIL, FIRST_DETAIL + MAX_DETAILS):
                status[position] = seats[seat + _STATUS + position]
    _swap(seats, _STATE, _IDLE)
    return outcome


_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_take_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)


class _Pool:
    """The seats and their workers, which start when first needed."""

    def __init__(self) -> None:
        self.seats = np.zeros(_MAX_THREADS * _SEAT_SIZE, int64)
        self.size = 0
        self._growing = threading.RLock()

    def grow(self, size: int) -> None:
        with self._growing:
            while self.size < size:
                index = self.size
                seat = self.seats[index * _SEAT_SIZE : (index + 1) * _SEAT_SIZE]
                lock = _new_lock()
                if lock is None:
                    raise MemoryError("cannot allocate a lock")
                _take_lock(lock, 0)
                seat[_LOCK] = lock
                seat[_OWN_FRAME : _OWN_FRAME + 2] = (seat[_STATUS:].ctypes.data, STATUS_SIZE)
                # Counted first, so that an interrupt can never put two workers in one seat.
                self.size += 1
                if index > 0:
                    _start_worker(seat, f"symtensor-worker-{index}")


def _start_worker(seat: NDArray[int64], name: str) -> None:
    # If the system refuses a thread, the caller takes that seat's ranges back every time.
    with contextlib.suppress(RuntimeError):
        threading.Thread(target=_serve, args=(seat,), name=name, daemon=True).start()


_pool = _Pool()
_idle_frames: list[tuple[NDArray[int64], int]] = []


def _replace_pool() -> None:
    global _pool
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_pool)


def _borrow_frame(words: int) -> tuple[NDArray[int64], int]:
    """Return an array of at least `words`, and its address, which is slow to ask for."""
    try:
        frame = _idle_frames.pop()
    except IndexError:
        pass
    else:
        if frame[0].size >= words:
            return frame
    array = np.empty(words, int64)
    return array, array.ctypes.data


def spread(
    status: Status, compiled: Kernel, threads: int, parts: int, arguments: tuple[Any, ...]
) -> int:
    """Run range(parts) in `threads` ranges at once; return the outcome of the first to fail."""
    if not compiled.takes_range:
        raise TypeError("a kernel that runs in parts must begin with (status, first, last)")
    pool = _pool
    threads = min(threads, _MAX_THREADS)
    if pool.size < threads:
        pool.grow(threads)
    frame = _borrow_frame(WORDS_PER_ARGUMENT * (OWN_ARGUMENTS + len(arguments)))
    compiled.fill_frame(frame[1], status, 0, parts, *arguments)
    outcome = _lead(status, pool.seats, compiled.entry, frame[1], threads, parts)
    _idle_frames.append(frame)
    if outcome == _POOL_IN_USE:  # by another caller, so the cores are busy already
        return compiled(status, 0, parts, *arguments)
    return outcome
