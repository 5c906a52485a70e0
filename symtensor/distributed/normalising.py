"""Batch normalisation over the batches of all ranks."""

from __future__ import annotations

from typing import Any

from symtensor.distributed.ranks import communicator
from symtensor.distributed.reducing import summed
from symtensor.expr.node import Expr
from symtensor.nn.normalising import batch_norm, pooled_batch_norm


def sync_batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    training: Any = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
    axis: int = 1,
    comm: Any = None,
) -> tuple[Expr, Any, Any]:
    """`st.nn.batch_norm` of the batches of all ranks joined, whatever their sizes.

    Each rank gets its own rows of `y`, and the same new statistics. The gradient of `x` is that of
    the sum of all ranks' losses. Those of `weight` and `bias` are this rank's share, to be reduced
    like any other parameter's.
    """
    comm, arrays = communicator(comm), (x, running_mean, running_var, weight, bias)
    if comm is None:
        return batch_norm(*arrays, training=training, momentum=momentum, eps=eps, axis=axis)

    def pool(total: Expr) -> Expr:
        return summed([total], "sync_batch_norm", comm)[0]

    return pooled_batch_norm(pool, *arrays, training, momentum, eps, axis)
