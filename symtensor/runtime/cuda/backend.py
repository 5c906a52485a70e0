"""The GPU back end: from a function's graph to its CUDA source, and from that to a callable."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtensor.codegen.cuda.module import write_module
from symtensor.codegen.lower.complex.split import as_complex, as_packed
from symtensor.expr.size import floor_divide, wrap
from symtensor.runtime.cuda.arguments import DeviceSignature, DeviceState, on_device
from symtensor.runtime.cuda.workspace import Workspaces
from symtensor.runtime.graph import FunctionGraph
from symtensor.runtime.lowering import lower_graph

NVRTC_OPTIONS = ("--std=c++17",)
_INSTALL = 'pip install "cupy-cuda13x[ctk]" for CUDA 13, or "cupy-cuda12x[ctk]" for CUDA 12'


def load_cupy() -> Any:
    """CuPy, once it is known to have a device."""
    elsewhere = 'st.emit(..., target="cuda") gives the source without one.'
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise ImportError(
            f'backend="cupy" needs CuPy and an NVIDIA GPU: {_INSTALL}. {elsewhere}'
        ) from error
    try:
        problem = "" if cupy.cuda.runtime.getDeviceCount() else "no device"
    except (RuntimeError, OSError) as error:
        problem = str(error)
    if problem:
        raise RuntimeError(
            f'backend="cupy" found no usable GPU ({problem}): install an NVIDIA driver for the '
            f"CUDA version that CuPy was built for, and check CUDA_VISIBLE_DEVICES. {elsewhere}"
        )
    try:
        cupy.cuda.nvrtc.getVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise _missing_library(error) from error
    return cupy


def _missing_library(error: BaseException) -> ImportError:
    reason = str(error).partition("\n")[0]
    return ImportError(
        'backend="cupy" needs CUDA\'s libraries, which CuPy alone does not bring: '
        f"{_INSTALL}. ({reason})"
    )


class CudaProgram:
    """The emitted file for a graph. Making it needs neither CuPy nor a GPU."""

    def __init__(self, graph: FunctionGraph, name: str) -> None:
        self._graph, self._name = graph, name
        program, self.requirements = lower_graph(graph, "cuda")
        self._module = write_module(program, name)
        self.source = self._module.source

    def signature(self) -> DeviceSignature:
        """What checks the arguments of a call, and moves them to the device."""
        graph = self._graph
        return DeviceSignature(
            load_cupy(), self._name, graph.inputs, graph.sizes, self.requirements
        )

    def load(self) -> Callable[..., Sequence[Any]]:
        """Compile the kernels; return a function of the inputs, on the device.

        The shared values follow them, wherever they are. It returns their updates as DeviceState.
        """
        cupy, graph, module = load_cupy(), self._graph, self._module
        namespace: dict[str, Any] = {"floor_divide": floor_divide, "wrap": wrap}
        if module.kernels:
            compiled = cupy.RawModule(code=self.source, options=NVRTC_OPTIONS)
            namespace.update((name, compiled.get_function(name)) for name in module.kernels)
        exec(compile(module.driver, "<symtensor driver>", "exec"), namespace)
        driver, workspaces = namespace[module.entry], Workspaces(cupy, module)
        first_update = len(graph.roots) - len(graph.updated)
        complex_results = [i for i, x in enumerate(graph.roots) if x.dtype.kind == "c"]

        def run(*arrays: Any) -> list[Any]:
            count = len(graph.inputs)
            shared = zip(graph.shared, arrays[count:], strict=True)
            arguments = [*arrays[:count], *(on_device(cupy, x, value) for x, value in shared)]
            try:
                results = workspaces.run(driver, map(_as_real, arguments))
            except ImportError as error:
                # CuPy looks for cuBLAS, cuSOLVER and cuFFT only when each is first used.
                if type(error.__cause__).__name__ == "DynamicLibNotFoundError":
                    raise _missing_library(error) from error
                raise
            for i in complex_results:
                results[i] = as_complex(results[i])
            results[first_update:] = (DeviceState(cupy, x) for x in results[first_update:])
            return results

        return run


def _as_real(array: np.ndarray) -> np.ndarray:
    return as_packed(array) if array.dtype.kind == "c" else array
