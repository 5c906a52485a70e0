"""LU factors, eigenvalues and Lyapunov equations of general matrices, for the GPU's driver.

They run in SciPy on copies, as cuSOLVER has no Schur form and no left eigenvectors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symtensor.codegen.cpu.support.plain import unsymmetric


def _on_host(routine: Callable[..., None], buffers: int, extra: int) -> Callable[..., None]:
    """The CPU's uncompiled `routine`, which also takes scratch buffers and settings of its own."""

    def run(cupy: Any, out: Any, x: Any, *settings: Any) -> None:
        result, unused = np.empty(out.shape, out.dtype), [None] * buffers
        places = (result.reshape(-1), 0), (x.get().reshape(-1), 0)
        routine(*places, *unused, out.shape[0], *settings, *[None] * extra)
        out.set(result)

    return run


ROUTINES = {
    "eig_stack": _on_host(unsymmetric.eig_stack, buffers=1, extra=1),
    "lu_stack": _on_host(unsymmetric.lu_stack, buffers=2, extra=0),
    "lyapunov_stack": _on_host(unsymmetric.lyapunov_stack, buffers=2, extra=1),
}
