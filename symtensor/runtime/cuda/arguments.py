"""Bringing arguments and shared values to the device. Kernels trust whatever passes here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symtensor.expr import state
from symtensor.expr.conversion import to_array
from symtensor.expr.leaves import Shared
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.runtime.arguments import Signature

#: DLPack's codes for CUDA memory: plain and managed.
_DLPACK_CUDA = (2, 13)


class DeviceSignature(Signature):
    """Takes NumPy, CuPy and DLPack arrays, and gives contiguous CuPy arrays."""

    def __init__(self, cupy: Any, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._cupy = cupy
        self._last_shapes: list[Any] | None = None

    def arrays(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        if kwargs or len(args) != len(self.inputs):
            args = self._in_order(args, kwargs)
        arrays = list(map(self._clean, args, self.inputs))
        shapes = [array.shape for array in arrays]
        if shapes != self._last_shapes:
            self.check_shapes(arrays)
            self._last_shapes = shapes
        self._check_labels(args)
        return arrays

    def _clean(self, value: Any, x: Expr) -> Any:
        cupy, what = self._cupy, f"the input {x.name!r}"
        if not isinstance(value, cupy.ndarray):
            if hasattr(value, "__dlpack_device__") and not isinstance(value, np.ndarray):
                is_on_gpu = value.__dlpack_device__()[0] in _DLPACK_CUDA
                value = (cupy if is_on_gpu else np).from_dlpack(value)
            if not isinstance(value, cupy.ndarray):
                return cupy.asarray(to_array(value, x.dtype, what))
        if value.dtype != x.dtype:
            # Only the host can refuse a conversion that loses something.
            return cupy.asarray(to_array(value.get(), x.dtype, what))
        current = cupy.cuda.runtime.getDevice()
        if value.device.id != current:
            message = f"{what} is on GPU {value.device.id}, but the current one is {current}"
            raise located(ValueError, message)
        return value if value.flags.c_contiguous else value.copy(order="C")


class DeviceState:
    """A shared value that is on a device. It is copied back only when the host asks for it."""

    def __init__(self, cupy: Any, array: Any, host: np.ndarray | None = None) -> None:
        self.array, self.stream, self._host = array, cupy.cuda.get_current_stream(), host

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._host is None:
            with self.array.device:
                self._host = self.array.get(stream=self.stream)
        return np.array(self._host, dtype, copy=copy)

    def copy(self) -> np.ndarray:
        """The value, as a new NumPy array."""
        return np.array(self)

    def reshape(self, *shape: int) -> np.ndarray:
        """The value, as a NumPy array of another shape."""
        return np.asarray(self).reshape(shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (np.asarray(self),)


def on_device(cupy: Any, x: Shared, value: Any) -> Any:
    """A value of a shared variable, ready for the current stream. It stays on the device."""
    found = value
    if not isinstance(found, DeviceState) or found.array.device.id != cupy.cuda.runtime.getDevice():
        host = np.asarray(found)
        found = DeviceState(cupy, cupy.asarray(host), host)
    stream = cupy.cuda.get_current_stream()
    if stream.ptr != found.stream.ptr:
        # CuPy hands freed memory back to the stream that allocated it, so this one needs its own.
        stream.wait_event(found.stream.record())
        copy = found.array.copy()
        found.stream.wait_event(stream.record())
        found = DeviceState(cupy, copy)
    if found is not value:
        state.move(x, value, found)
    return found.array
