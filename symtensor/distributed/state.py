"""Starting every rank from the same values."""

from __future__ import annotations

from typing import Any

import numpy as np

from symtensor.distributed.ranks import agree, communicator, size
from symtensor.expr import tree
from symtensor.expr.leaves import Shared
from symtensor.expr.origin import located


def broadcast(state: Any, root: int = 0, *, comm: Any = None) -> None:
    """Give shared variables, alone or in a nested container, the values that they have on `root`.

    This happens at once, and every rank of `comm` must call it.
    """
    variables, structure = tree.flatten(state)
    for x in variables:
        if not isinstance(x, Shared):
            raise located(TypeError, f"state must hold shared variables, but has {x!r:.60}")
    if not isinstance(root, int | np.integer) or not 0 <= root < size(comm):
        raise located(ValueError, f"root must be a rank from 0 to {size(comm) - 1}, not {root!r}")
    comm = communicator(comm)
    if comm is None:
        return
    types = ", ".join(f"{x.dtype} {x.shape}" for x in variables)
    agree(comm, f"st.distributed.broadcast({structure}, root={root}) of {types}")
    for x in variables:
        value = np.array(x.value, order="C")
        comm.Bcast(value, root=int(root))
        x.value = value
