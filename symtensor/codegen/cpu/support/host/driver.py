"""What an emitted driver uses to get scratch memory, run its kernels and raise their failures."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..status import FIRST_DETAIL, MAX_DETAILS, STOPPED, new_status
from .interrupts import call_interruptibly
from .processors import thread_count
from .table import Host, HostTable

Failure = tuple[type[BaseException], str]
Request = tuple[int, int, DTypeLike] | tuple[int, int, DTypeLike, str]
Buffers = tuple[NDArray[Any], ...]

# Costs count operations, of which a core does between one and fifty in a nanosecond.
LONG_COST = 5_000_000
COST_PER_THREAD = 100_000

KEPT_BYTES = 256 * 2**20
_KEPT_LAYOUTS = 64
_PAGE = 4096
_STAGGER = 5 * 64


@functools.cache
def _spread() -> Callable[..., int]:
    # The pool's own code is kernels, which only a threaded call should pay for.
    from ..jit.threads import spread

    return spread


def empty_for(shape: tuple[int, ...], dtype: DTypeLike, purpose: str) -> NDArray[Any]:
    """Return `np.empty(shape, dtype)`, or raise a MemoryError that gives its `purpose`."""
    try:
        return np.empty(shape, dtype)
    except (ValueError, OverflowError, MemoryError):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        raise MemoryError(f"cannot allocate {size:,} bytes for {purpose}") from None


def _allocate(slot: int, size: int, purpose: str) -> NDArray[np.uint8]:
    memory = empty_for((size + _PAGE,), np.uint8, purpose)
    # Buffers that are walked in step would share cache sets if all began at one page offset.
    start = (slot * _STAGGER - memory.ctypes.data) % _PAGE
    return memory[start : start + size]


class Work:
    """The scratch memory and the status of one call at a time. Use it in a `with` block."""

    __slots__ = ("_failures", "_home", "_hosts", "_layouts", "_size", "_slots", "_status")
    _home: list["Work"]

    def __init__(self, failures: Sequence[Failure], hosts: Sequence[Host]) -> None:
        self._failures = failures
        self._status = new_status()
        self._hosts = HostTable(hosts, self._status)
        self._slots: dict[int, NDArray[np.uint8]] = {}
        self._layouts: dict[tuple[Request, ...], Buffers] = {}
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        home = self._home
        del self._home  # a cycle would keep the memory after the function has gone
        if self._size <= KEPT_BYTES:
            home.append(self)
        else:
            self._layouts.clear()
            self._slots.clear()

    def buffers(self, *layout: Request) -> Buffers:
        """Return a flat, 64-byte-aligned array for each (slot, count, dtype).

        A fourth item says what the array is for, in case there is no memory for it.
        Arrays of one slot share memory. Their contents are whatever an earlier call left.
        """
        return self._layouts.get(layout) or self._lay_out(layout)

    def _lay_out(self, layout: tuple[Request, ...]) -> Buffers:
        sizes = [int(count) * np.dtype(dtype).itemsize for _, count, dtype, *_ in layout]
        needed: dict[int, tuple[int, list[str]]] = {}
        for (slot, count, _, *purpose), size in zip(layout, sizes, strict=True):
            if count < 0:
                raise ValueError(f"a buffer cannot have {count} elements")
            needed[slot] = max(needed.get(slot, (0, [])), (size, purpose))
        for slot, (size, purpose) in needed.items():
            if slot not in self._slots or self._slots[slot].size < size:
                self._grow(slot, size, *purpose)
        views = tuple(
            self._slots[slot][:size].view(dtype)
            for (slot, _, dtype, *_), size in zip(layout, sizes, strict=True)
        )
        if len(self._layouts) >= _KEPT_LAYOUTS:
            self._layouts.clear()
        self._layouts[layout] = views
        return views

    def _grow(self, slot: int, size: int, purpose: str = "workspace") -> None:
        # Let go of the old memory first, so that the two are never held at once.
        self._layouts.clear()
        if slot in self._slots:
            self._size -= self._slots.pop(slot).size
        self._slots[slot] = _allocate(slot, size, purpose)
        self._size += size

    def run(self, kernel: Callable[..., int], cost: float, *arguments: Any) -> None:
        """Call `kernel(status, *arguments)`, which takes about `cost` operations."""
        if cost < LONG_COST:
            outcome = kernel(self._status, *arguments)
        else:
            outcome = call_interruptibly(kernel, self._status, arguments)
        if outcome:
            self._raise(outcome)

    def run_parts(
        self, kernel: Callable[..., int], cost: float, parts: int, *arguments: Any
    ) -> None:
        """Call `kernel(status, first, last, *arguments)` over ranges that cover range(parts).

        The ranges run on several threads if `cost`, which is for all of them, makes that pay.
        Of several failures, that of the lowest range is raised.
        """
        if parts > 1 and cost >= 2 * COST_PER_THREAD:
            threads = int(min(thread_count(), parts, cost / COST_PER_THREAD))
            if threads > 1:
                if hasattr(kernel, "entry"):
                    self.run(_spread(), cost, kernel, threads, parts, arguments)
                else:
                    self._run_in_turn(kernel, threads, parts, arguments)
                return
        if parts > 0:
            self.run(kernel, cost, 0, parts, *arguments)

    def _run_in_turn(
        self, kernel: Callable[..., int], ranges: int, parts: int, arguments: tuple[Any, ...]
    ) -> None:
        """Give an uncompiled kernel separate ranges too, so that it shows the same faults."""
        for index in range(ranges):
            self.run(kernel, 0, parts * index // ranges, parts * (index + 1) // ranges, *arguments)

    def _raise(self, outcome: int) -> NoReturn:
        if outcome == STOPPED:
            self._hosts.raise_error()
            raise RuntimeError("a kernel stopped, though nothing had asked it to")
        if not 0 < outcome <= len(self._failures):
            raise RuntimeError(f"a kernel failed unexpectedly, with outcome {outcome}")
        kind, message = self._failures[outcome - 1]
        details = self._status[FIRST_DETAIL : FIRST_DETAIL + MAX_DETAILS]
        raise kind(message.format(*details.tolist()))


class Workspaces:
    """The idle workspaces of one emitted module.

    `failures[site - 1]` is the exception type and the format string for `fail(status, site, ...)`.
    `hosts[k]` is the function that `call_host(status, k, ...)` calls (see table.py).
    """

    def __init__(self, failures: Sequence[Failure] = (), hosts: Sequence[Host] = ()) -> None:
        self._failures = tuple(failures)
        self._hosts = tuple(hosts)
        # A list's pop and append are atomic, so there is no lock for a fork to leave held.
        self._idle: list[Work] = []

    def borrow(self) -> Work:
        """Return a workspace that no other call is using."""
        try:
            work = self._idle.pop()
        except IndexError:
            work = Work(self._failures, self._hosts)
        work._home = self._idle
        return work
