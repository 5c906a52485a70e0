"""Compiling and calling a program on one back end, in ways that make hidden faults show."""

import contextlib
import os
import sys
from unittest import mock

import numpy as np
import pytest

from symtensor.codegen.cpu.support.host import driver
from tests.fuzz.thresholds import moved
from tests.helpers.cuda import strict_cupy
from tests.helpers.cuda.running import PLACEMENTS, force_placement, on_host

#: "emulated" is the CUDA text, run on the host.
BACKENDS = ("python", "numba", "emulated")


def _poisoned(shape, dtype=float):
    """What `np.empty` gives while emitted source runs: NaN, so that reading it shows."""
    array = np.zeros(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = 1 if array.dtype == bool else 255
    return array


@contextlib.contextmanager
def _on_the_cpu(seed):
    """Unwritten memory is poisoned, and even the smallest work is cut up for threads."""
    with (
        mock.patch.object(np, "empty", _poisoned),
        mock.patch.object(driver, "COST_PER_THREAD", 1),
        mock.patch.dict(os.environ, {"SYMTENSOR_THREADS": str(1 + seed % 3)}),
    ):
        yield


@contextlib.contextmanager
def _on_the_emulator(seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", strict_cupy)
        patch.setitem(sys.modules, "cupyx", strict_cupy.cupyx)
        patch.setattr(strict_cupy.settings, "backward", bool(seed // 4 % 2))
        force_placement(patch, ["chosen", *PLACEMENTS][seed % 4])
        yield


def compiled(program, backend, build):
    """`build(backend)`, with the program's thresholds, as a function that returns host arrays."""
    if backend == "emulated":
        with moved(program.thresholds), _on_the_emulator(program.seed):
            function = build("cupy")
    else:
        with moved(program.thresholds):
            function = build(backend)

    def call(*arrays):
        if backend == "emulated":
            with _on_the_emulator(program.seed):
                return on_host(function(*arrays))
        # A call may compile for its sizes.
        with moved(program.thresholds), _on_the_cpu(program.seed):
            return function(*arrays)

    return function if backend == "numpy" else call
