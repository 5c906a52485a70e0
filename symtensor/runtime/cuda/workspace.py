"""What an emitted GPU driver works with: memory that lasts between calls, launches and failures."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from symtensor.codegen.cuda.module import Module
from symtensor.runtime.cuda.library import Library
from symtensor.runtime.cuda.routines import routines_for_one_stream

#: The words of the status, as `fail` in the support code writes them.
_SITE, _FIRST_DETAIL, _STATUS_WORDS = 2, 3, 12
_STREAMS_PER_THREAD = 4

#: An array, an offset in it, and the shape of what starts there.
Shaped = tuple[Any, int, tuple[int, ...]]


def _shaped(buffer: Any, offset: int, shape: tuple[int, ...]) -> Any:
    return buffer.reshape(-1)[offset : offset + math.prod(shape)].reshape(shape)


class Workspaces:
    """One workspace for each thread, device and stream, as a call returns before its work ends."""

    def __init__(self, cupy: Any, module: Module) -> None:
        self._cupy, self._module, self._local = cupy, module, threading.local()

    def run(self, driver: Callable[..., list[Any]], arguments: Iterable[Any]) -> list[Any]:
        """Call a driver, and raise the first failure of its kernels."""
        cupy, idle = self._cupy, vars(self._local)
        key = f"{cupy.cuda.runtime.getDevice()} {cupy.cuda.get_current_stream().ptr}"
        # A workspace is not idle during its call, nor ever again if that raises.
        work = idle.pop(key, None) or Workspace(cupy, self._module)
        work.launches = 0
        results = driver(work, *arguments)
        work.raise_failure()
        idle[key] = work
        if len(idle) > _STREAMS_PER_THREAD:
            del idle[next(iter(idle))]
        return results


class Workspace:
    """The memory of one function on one stream."""

    def __init__(self, cupy: Any, module: Module) -> None:
        self._cupy, self._module = cupy, module
        # Holding the stream keeps its address from passing to another one.
        self._stream = cupy.cuda.get_current_stream()
        self._slots: dict[int, Any] = {}
        self._views: dict[tuple[int, str], Any] = {}
        self._status = cupy.zeros(_STATUS_WORDS, np.uint64) if module.failures else None
        self._is_checked = True
        self._routines = routines_for_one_stream()
        self.constants = [cupy.asarray(np.ascontiguousarray(x)) for x in module.constants]
        self.library = Library(cupy, self.buffer)
        self.launches = 0

    def output(self, shape: tuple[int, ...], dtype: str, purpose: str = "a result") -> Any:
        """A new array. `purpose` is for the error if there is no memory for it."""
        try:
            return self._cupy.empty(shape, dtype)
        except MemoryError as error:
            size = math.prod(shape) * np.dtype(dtype).itemsize
            raise MemoryError(f"cannot allocate {size:,} bytes for {purpose}") from error

    def buffer(self, slot: int, count: int, dtype: str, purpose: str = "workspace") -> Any:
        """A flat array of at least `count` elements, in the memory of a slot."""
        view = self._views.get((slot, dtype))
        if view is None or view.size < count:
            words = -(-max(count, 1) * np.dtype(dtype).itemsize // 8)
            if slot not in self._slots or self._slots[slot].size < words:
                self._views = {key: x for key, x in self._views.items() if key[0] != slot}
                self._slots.pop(slot, None)
                self._slots[slot] = self.output((words,), "int64", purpose)
            view = self._views[slot, dtype] = self._slots[slot].view(dtype)
        return view

    def launch(self, kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
        """Launch on the current stream, unless there is no work: CuPy would still run one block."""
        if blocks > 0:
            kernel((blocks,), (threads,), arguments)

    def launch_checked(self, kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
        """Launch a kernel that may fail, or that must not run after one that has."""
        self.launches += 1
        self._is_checked &= blocks <= 0
        self.launch(kernel, blocks, threads, self._status, self.launches, *arguments)

    def raise_failure(self) -> None:
        """If a kernel may have failed, wait for the device and find out."""
        if self._is_checked or self._status is None:
            return
        words = self._status.get().view(np.int64).tolist()
        self._is_checked = True
        if words[_SITE]:
            kind, message = self._module.failures[words[_SITE] - 1]
            raise kind(message.format(*words[_FIRST_DETAIL:]))

    def fetch(self, buffer: Any, offset: int) -> int:
        """An integer or a bool that the driver needs."""
        self.raise_failure()
        return int(buffer[offset : offset + 1].get()[0])

    def call_routine(self, name: str, out: Shaped, source: Shaped, *settings: int) -> None:
        """Run a routine on a stack of problems, unless it has nothing to write."""
        if math.prod(out[-1]):
            self._routines[name](self._cupy, _shaped(*out), _shaped(*source), *settings)

    def call_host(self, index: int, *places: Shaped) -> None:
        """Call Python on copies of some arrays. The last receives the result, if there is one."""
        self.raise_failure()
        op = self._module.hosts[index]
        arrays = [_shaped(*place) for place in places]
        if op.passes_through:
            op.call(*(array.get() for array in arrays))
            return
        *operands, target = arrays
        result = op.call(*(array.get() for array in operands))
        if np.shape(result) != target.shape:
            raise ValueError(
                f"{op} returned shape {np.shape(result)}, but must return {target.shape}"
            )
        target.set(np.asarray(result).astype(target.dtype, order="C", casting="same_kind"))
