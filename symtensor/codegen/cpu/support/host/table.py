"""The Python side of `call_host`, a kernel's one way back into Python.

A host is a function of arrays that returns an array. If it is a bound method, its object names it
in errors, and may have two attributes: `passes_through`, true if the host returns nothing, and
`native`, a numba function that does the same work and that kernels can call without the GIL.
"""

import ctypes
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..status import FIRST_DETAIL, HOSTS, Status
from .frames import ARRAY_HEADER, FRAME_HEADER, Layout

Host = Callable[..., Any]

# The words of a table: the address of the Python object, then a native entry or 0 for each host.
TABLE_OBJECT = 0
FIRST_ENTRY = 1

_Memory = ctypes.c_char * sys.maxsize


class HostTable:
    """The hosts of one workspace, and the exceptions that they have raised in its current call."""

    def __init__(self, hosts: Sequence[Host], status: Status) -> None:
        self._hosts = hosts
        self._owners = [getattr(host, "__self__", host) for host in hosts]
        self._status = status
        self._errors: dict[int, BaseException] = {}
        self._words = np.zeros(FIRST_ENTRY + len(hosts), np.int64)
        self._words[TABLE_OBJECT] = id(self)
        status[HOSTS] = self._words.ctypes.data

    @staticmethod
    def of(status: Status) -> "HostTable":
        """Return the table of the workspace that `status` belongs to."""
        if not status[HOSTS]:
            raise RuntimeError("a kernel that calls a host must be run by a workspace")
        address = _array_at(int(status[HOSTS]), np.dtype(np.int64), (FIRST_ENTRY,))[TABLE_OBJECT]
        return ctypes.cast(int(address), ctypes.py_object).value

    def run(self, index: int, arrays: Sequence[NDArray[Any]]) -> None:
        """Call a host. Unless it passes through, the last array receives its result."""
        host, owner = self._hosts[index], self._owners[index]
        # Hosts get copies, since they, or a traceback, may outlive the kernel's memory.
        if getattr(owner, "passes_through", False):
            host(*[array.copy() for array in arrays])
            return
        result = host(*[array.copy() for array in arrays[:-1]])
        if np.shape(result) != arrays[-1].shape:
            raise ValueError(
                f"{owner} returned shape {np.shape(result)}, but must return {arrays[-1].shape}"
            )
        np.copyto(arrays[-1], result, casting="same_kind")

    def __call__(self, frame: int) -> int:
        """Answer a compiled kernel with 0, or with the key of the exception that was raised."""
        try:
            self._answer(frame)
        except BaseException as error:
            # An exception cannot cross compiled code, and this may be a worker's thread.
            _forget_memory(error)
            self._errors[id(error)] = error
            return id(error)
        return 0

    def _answer(self, frame: int) -> None:
        index, length = _words_at(frame, FRAME_HEADER)
        words = _words_at(frame, FRAME_HEADER + length)
        layouts = list(_layouts(words))
        function = getattr(self._owners[index], "native", None)
        if function is not None:
            from .natives import native_entry, run_native

            # Once the table has the entry, kernels come here only if it gives up.
            entry = self._words[FIRST_ENTRY + index] = native_entry(function, tuple(layouts))
            if entry and run_native(entry, frame):
                return
        arrays = [
            _array_at(words[start], dtype, words[start + ARRAY_HEADER :][:rank])
            for dtype, rank, start in layouts
        ]
        self.run(index, arrays)

    def raise_error(self) -> None:
        """Raise the exception that stopped a kernel, if a host's did."""
        key = int(self._status[FIRST_DETAIL])
        try:
            if key in self._errors:
                raise self._errors[key]
        finally:
            self._errors.clear()


def _forget_memory(error: BaseException) -> None:
    """Drop this module's frames from a traceback: a debugger would read their stale arrays."""
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_globals is globals():
        entry = entry.tb_next
    error.__traceback__ = entry


def _layouts(words: Sequence[int]) -> Iterator[Layout]:
    start = FRAME_HEADER
    while start < len(words):
        _, character, rank = words[start : start + ARRAY_HEADER]
        yield Layout(np.dtype(chr(character)), rank, start)
        start += ARRAY_HEADER + rank


def _words_at(address: int, count: int) -> list[int]:
    return _array_at(address, np.dtype(np.int64), (count,)).tolist()


def _array_at(address: int, dtype: np.dtype[Any], shape: Sequence[int]) -> NDArray[Any]:
    count = math.prod(shape)
    if not count:
        return np.empty(shape, dtype)
    return np.frombuffer(_Memory.from_address(address), dtype, count).reshape(shape)  # type: ignore[call-overload]
