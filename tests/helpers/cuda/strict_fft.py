"""`cupy.fft`, for the stand-in."""

import threading
from functools import partial
from types import SimpleNamespace

import numpy as np

#: The dtype that each kind of plan takes.
KINDS = {"C2C": "c8", "R2C": "f4", "C2R": "c8", "Z2Z": "c16", "D2Z": "f8", "Z2D": "c16"}
_current = threading.local()


class Plan1d:
    def __init__(self, nx, fft_type, batch):
        self.problem, self.stream = (nx, fft_type, batch), None

    def __enter__(self):
        _current.plan = self

    def __exit__(self, *_):
        _current.plan = None


def _planned(function, kinds, current_stream, a, *n, norm):
    plan = getattr(_current, "plan", None)
    if plan is None:
        raise RuntimeError("CuPy's cached plans share their scratch memory between streams")
    plan.stream = plan.stream or current_stream()
    if plan.stream is not current_stream():
        raise RuntimeError("two streams share the scratch memory of a plan")
    (kind,) = (kind for kind in kinds if a.dtype == KINDS[kind])
    if plan.problem != (n[0] if n else a.shape[-1], kind, a.size // a.shape[-1]):
        raise ValueError("the plan is for another transform")
    return function(a, *n, norm=norm)


def _irfft(a, n, norm):
    if a.imag[..., 0].any() or (n % 2 == 0 and a.imag[..., -1].any()):
        raise ValueError("cuFFT's result is undefined unless the spectrum is that of a real signal")
    return np.fft.irfft(a, n, norm=norm)


def namespace(like_numpy, current_stream):
    functions = {
        "fft": (np.fft.fft, ("C2C", "Z2Z")),
        "ifft": (np.fft.ifft, ("C2C", "Z2Z")),
        "rfft": (np.fft.rfft, ("R2C", "D2Z")),
        "irfft": (_irfft, ("C2R", "Z2D")),
    }
    planned = {name: partial(_planned, *pair, current_stream) for name, pair in functions.items()}
    return SimpleNamespace(**{name: like_numpy(f, "library") for name, f in planned.items()})


cufft = SimpleNamespace(Plan1d=Plan1d, **{f"CUFFT_{kind}": kind for kind in KINDS})
