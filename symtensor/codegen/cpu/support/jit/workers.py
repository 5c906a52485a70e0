"""The compiled side of the pool (see threads.py): what a worker and the caller run."""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import int64

from ..status import FIRST_DETAIL, FLAG, HOSTS, MAX_DETAILS, STOP, STOPPED
from .intrinsics import WORD, buffer_field, call_c, stop_requested
from .kernel import Write
from .seats import (
    ENTRY,
    FIRST,
    LAST,
    LOCK,
    OUTCOME,
    OWN_FRAME,
    POOL_IN_USE,
    SEAT_SIZE,
    SHARED_FRAME,
    STATE,
    STATUS,
)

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


def serve(seat: Write[int64]) -> int:
    """Run each range that appears in `seat`, for as long as the process lives."""
    looks = 0
    while True:
        looks += 1
        if _get(seat, STATE) == _INVITED and _change(seat, STATE, _INVITED, _WORKING):
            seat[OUTCOME] = _enter(seat[ENTRY], _address(seat, OWN_FRAME), seat[SHARED_FRAME])
            _swap(seat, STATE, _IDLE)
            looks = 0
        elif looks > _LOOKS + _YIELDS and _change(seat, STATE, _IDLE, _ASLEEP):
            _sleep(seat[LOCK], -1)
            looks = 0
        elif looks > _LOOKS:
            _give_way()


def lead(
    status: Write[int64], seats: Write[int64], entry: int, frame: int, threads: int, parts: int
) -> int:
    """Share range(parts) among the first `threads` seats, and return when all have stopped."""
    if not _change(seats, STATE, _IDLE, _WORKING):
        return POOL_IN_USE
    length, longer = divmod(parts, threads)
    for index in range(threads):
        seat = index * SEAT_SIZE
        seats[seat + FIRST] = index * length + min(index, longer)
        seats[seat + LAST] = seats[seat + FIRST] + length + (index < longer)
        if index > 0:
            seats[seat + ENTRY] = entry
            seats[seat + SHARED_FRAME] = frame
            seats[seat + STATUS + FLAG] = 0
            seats[seat + STATUS + HOSTS] = status[HOSTS]
            if _swap(seats, seat + STATE, _INVITED) == _ASLEEP:
                _wake(seats[seat + LOCK])

    seats[OWN_FRAME] = _address(status, 0)
    outcome = _enter(entry, _address(seats, OWN_FRAME), frame)
    for index in range(1, threads):
        seat = index * SEAT_SIZE
        if _change(seats, seat + STATE, _INVITED, _IDLE):
            if outcome == 0:
                seats[FIRST] = seats[seat + FIRST]
                seats[LAST] = seats[seat + LAST]
                outcome = _enter(entry, _address(seats, OWN_FRAME), frame)
            continue
        looks = 0
        while _get(seats, seat + STATE) == _WORKING:
            looks += 1
            if outcome != 0:
                _swap(seats, seat + STATUS + FLAG, STOP)
            elif stop_requested(status):
                outcome = STOPPED
            if looks > _LOOKS + _YIELDS:
                _sleep(seats[LOCK], _NAP_MICROSECONDS)
            elif looks > _LOOKS:
                _give_way()
        if outcome == 0 and seats[seat + OUTCOME] != 0:
            outcome = seats[seat + OUTCOME]
            for position in range(FIRST_DETAIL, FIRST_DETAIL + MAX_DETAILS):
                status[position] = seats[seat + STATUS + position]
    _swap(seats, STATE, _IDLE)
    return outcome
