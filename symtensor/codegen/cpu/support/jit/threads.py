"""The pool that runs the ranges of one kernel on several cores.

Each worker is a Python thread that lives inside the kernel `serve`, without the GIL, and watches
its own seat: a row of words in memory. The caller writes a range into each seat, runs the first
range itself, and takes back any that no worker has started. A worker spins briefly before it
sleeps, so that a run of kernels reaches it without a system call.
"""

import contextlib
import ctypes
import os
import threading
from typing import Any

import numpy as np
from numpy import int64
from numpy.typing import NDArray

from ..status import STATUS_SIZE, Status
from . import machine_code
from .calling import OWN_ARGUMENTS, WORDS, WORDS_PER_ARGUMENT, Kernel, Parameter, as_kernel
from .seats import (
    LOCK,
    MAX_THREADS,
    OWN_FRAME,
    POOL_IN_USE,
    SEAT_SIZE,
    STATUS,
)


def _pool_kernel(name: str, *parameters: Parameter) -> Kernel:
    """Load a function of workers.py. That module needs numba, so only a build imports it."""

    def build(symbol: str) -> Any:
        from .pipeline import build_module
        from .workers import lead, serve

        function: Any = lead if name == "lead" else serve
        return build_module(function, parameters, False, symbol)

    labelled = [(f"argument {position}", x) for position, x in enumerate(parameters, 1)]
    return as_kernel(name, machine_code.load(f"the pool's {name}", build), labelled)


_serve = _pool_kernel("serve", WORDS)
_lead = _pool_kernel("lead", WORDS, WORDS, *[Parameter()] * 4)

_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_take_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)


class _Pool:
    """The seats and their workers, which start when first needed."""

    def __init__(self) -> None:
        self.seats = np.zeros(MAX_THREADS * SEAT_SIZE, int64)
        self.size = 0
        self._growing = threading.RLock()

    def grow(self, size: int) -> None:
        with self._growing:
            while self.size < size:
                index = self.size
                seat = self.seats[index * SEAT_SIZE : (index + 1) * SEAT_SIZE]
                lock = _new_lock()
                if lock is None:
                    raise MemoryError("cannot allocate a lock")
                _take_lock(lock, 0)
                seat[LOCK] = lock
                seat[OWN_FRAME : OWN_FRAME + 2] = (seat[STATUS:].ctypes.data, STATUS_SIZE)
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
    threads = min(threads, MAX_THREADS)
    if pool.size < threads:
        pool.grow(threads)
    frame = _borrow_frame(WORDS_PER_ARGUMENT * (OWN_ARGUMENTS + len(arguments)))
    compiled.fill_frame(frame[1], status, 0, parts, *arguments)
    outcome = _lead(status, pool.seats, compiled.entry, frame[1], threads, parts)
    _idle_frames.append(frame)
    if outcome == POOL_IN_USE:  # by another caller, so the cores are busy already
        return compiled(status, 0, parts, *arguments)
    return outcome
