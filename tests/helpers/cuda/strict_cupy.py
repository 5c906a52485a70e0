"""A stand-in for the part of CuPy that symtensor uses, on top of the emulator.

It raises wherever CuPy would carry on and give nonsense, poisons new memory, and records what
would cost time on a device.
"""

import contextlib
import ctypes
import itertools
import threading
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np

from tests.helpers.cuda import emulator, strict_fft, strict_libraries

#: Counts of "launch", "library", "allocation", "upload" and "synchronisation".
events = Counter()
#: The stream of each launch.
streams_used = []
settings = SimpleNamespace(backward=False, architectures=(), devices=1, diverges=lambda a: False)

_DLPACK_CUDA = 2

_current = threading.local()
_addresses = itertools.count(16)


class _Device:
    id = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


class ndarray:
    """Device memory, which only `get` brings to the host."""

    device = _Device()

    def __init__(self, memory):
        self._memory = memory

    def __getattr__(self, name):
        if name not in ("shape", "ndim", "size", "dtype", "itemsize", "flags"):
            raise AttributeError(name)
        return getattr(self._memory, name)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("a CuPy array does not convert to a NumPy array implicitly")

    def __dlpack_device__(self):
        return _DLPACK_CUDA, 0

    def __dlpack__(self, **options):
        return self._memory.__dlpack__(**options)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._memory.ctypes.data if self.size else 0)

    def __getitem__(self, index):
        return ndarray(self._memory[*np.index_exp[index], ...])

    def __setitem__(self, index, value):
        if not isinstance(value, ndarray | int | float):
            raise TypeError("a CuPy array takes its elements from another, or from a number")
        events["launch"] += 1
        self._memory[index] = _on_host(value)

    def all(self, **options):
        return like_numpy(np.all)(self, **options)

    def swapaxes(self, first, second):
        return ndarray(self._memory.swapaxes(first, second))

    def reshape(self, *shape):
        return ndarray(self._memory.reshape(*shape))

    def view(self, dtype):
        return ndarray(self._memory.view(dtype))

    def copy(self, order="C"):
        assert order == "C"
        result = empty(self.shape, self.dtype)
        result._memory[...] = self._memory
        return result

    def fill(self, value):
        events["launch"] += self.size > 0
        self._memory.fill(value)

    def get(self, stream=None):
        events["synchronisation"] += 1
        return self._memory.copy()

    def set(self, arr):
        if type(arr) is not np.ndarray or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("set needs a NumPy array of the same dtype and shape")
        events["upload"] += 1
        self._memory[...] = arr


def empty(shape, dtype=float):
    events["allocation"] += 1
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    # Atomics on bytes touch the whole word around them, which a real allocation always has.
    memory = np.full(-(-size // 4) * 4, 0xFF, np.uint8)
    strict_libraries.register(memory)
    return ndarray(memory[:size].view(dtype).reshape(shape))


def zeros(shape, dtype=float):
    result = empty(shape, dtype)
    result._memory[...] = 0
    return result


def asarray(a):
    if isinstance(a, ndarray):
        return a
    a = np.asarray(a)
    result = empty(a.shape, a.dtype)
    result.set(a)
    return result


def _on_host(x):
    if isinstance(x, np.ndarray):
        raise TypeError("CuPy's functions take no NumPy arrays")
    return x._memory if isinstance(x, ndarray) else x


def like_numpy(function, event="launch"):
    """CuPy's version of a NumPy function. Its results are new arrays on the device."""

    def on_device(array):
        result = empty(array.shape, array.dtype)
        result._memory[...] = array
        return result

    def call(*arguments, **options):
        events[event] += 1
        found = function(*map(_on_host, arguments), **options)
        return tuple(map(on_device, found)) if isinstance(found, tuple) else on_device(found)

    return call


argsort = like_numpy(partial(np.argsort, kind="stable"), "library")
ascontiguousarray, conj, isfinite, tril, triu, where = map(
    like_numpy, (np.ascontiguousarray, np.conj, np.isfinite, np.tril, np.triu, np.where)
)


@contextlib.contextmanager
def _errstate(*, linalg):
    _current.linalg = linalg
    try:
        yield
    finally:
        _current.linalg = "ignore"


cupyx = SimpleNamespace(errstate=_errstate)


def _for_finite_matrices(function):
    def call(a, **options):
        assert a.size and np.isfinite(a).all(), "cuSOLVER promises nothing for such matrices"
        is_checked = getattr(_current, "linalg", "ignore") == "raise"
        events["synchronisation"] += is_checked
        if not settings.diverges(a):
            return function(a, **options)
        if is_checked:
            raise np.linalg.LinAlgError("Error reported by cuSOLVER")
        return function(np.ones_like(a), **options)

    return like_numpy(call, "library")


linalg = SimpleNamespace(
    **{name: _for_finite_matrices(getattr(np.linalg, name)) for name in ("eigh", "eigvalsh", "svd")}
)
fft = strict_fft.namespace(like_numpy, lambda: get_current_stream())


def from_dlpack(array):
    return ndarray(np.from_dlpack(array))


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr = next(_addresses)

    def __enter__(self):
        self._outer, _current.stream = get_current_stream(), self
        return self

    def __exit__(self, *_):
        _current.stream = self._outer

    def record(self):
        return SimpleNamespace(stream=self)

    def wait_event(self, event):
        assert isinstance(event.stream, Stream)


_null_stream = Stream()
_null_stream.ptr = 0


def get_current_stream():
    return getattr(_current, "stream", _null_stream)


class RawModule:
    def __init__(self, *, code, options=()):
        if not code.isascii() or not isinstance(options, tuple):
            raise TypeError("NVRTC needs ASCII text and a tuple of options")
        for architecture in settings.architectures:
            emulator.compile_with_nvrtc(code, architecture, options)
        self._kernels = emulator.build(code)

    def get_function(self, name):
        return RawKernel(self._kernels[name])


class RawKernel:
    def __init__(self, kernel):
        self._kernel = kernel

    def __call__(self, grid, block, args):
        kernel = self._kernel
        if not all(isinstance(x, tuple) for x in (grid, block, args)):
            raise TypeError("the grid, the block and the arguments are tuples")
        (blocks,), (threads,) = grid, block
        if not (0 < blocks < 2**31 and 0 < threads <= kernel.most_threads):
            raise ValueError(f"{kernel.name} cannot run as {blocks} blocks of {threads} threads")
        if len(args) != len(kernel.parameters):
            raise TypeError(f"{kernel.name} takes {len(kernel.parameters)} arguments")
        words = list(map(_word, args, kernel.parameters))
        events["launch"] += 1
        streams_used.append(get_current_stream())
        kernel.run(blocks, threads, words, settings.backward)


def _word(value, parameter):
    if not parameter.is_pointer:
        if type(value) not in (int, np.int64) or parameter.dtype != np.int64:
            raise TypeError(f"{parameter.name} is {parameter.spelling}, but got {value!r}")
        return ctypes.c_int64(value)
    if not isinstance(value, ndarray) or value.dtype != parameter.dtype:
        raise TypeError(f"{parameter.name} needs a CuPy array of {parameter.dtype}")
    if not value.flags.c_contiguous:
        raise ValueError(f"{parameter.name} got a strided array, whose strides a kernel cannot see")
    return ctypes.c_void_p(value.data.ptr)


cuda = SimpleNamespace(
    Stream=Stream,
    get_current_stream=get_current_stream,
    runtime=SimpleNamespace(getDevice=lambda: 0, getDeviceCount=lambda: settings.devices),
    device=SimpleNamespace(
        get_cublas_handle=lambda: strict_libraries.CUBLAS_HANDLE,
        get_cusolver_handle=lambda: strict_libraries.CUSOLVER_HANDLE,
    ),
    nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
    cufft=strict_fft.cufft,
    cublas=strict_libraries.cublas(events),
    cusolver=strict_libraries.cusolver(events),
)
