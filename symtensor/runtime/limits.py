"""Refusing a graph that would take minutes to compile."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence

from symtensor import costs
from symtensor.expr.graph import all_nodes
from symtensor.expr.node import Expr, Node
from symtensor.expr.origin import Origin, located
from symtensor.expr.primitives.convolution import Convolution
from symtensor.expr.primitives.factorisations import Factorisation
from symtensor.expr.primitives.markers import Marker
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.reductions import Reduce
from symtensor.expr.primitives.routines import StackedOp
from symtensor.expr.primitives.shapes import Broadcast, Reshape
from symtensor.expr.size import count, estimate

SETTING = "SYMTENSOR_MAX_OPERATIONS"
#: Compiling takes up to a millisecond for each simple operation.
DEFAULT_LIMIT = 100_000
_KERNELS = Reduce | Matmul | Convolution | Factorisation | StackedOp


def refuse_if_too_large(roots: Sequence[Expr]) -> None:
    """Raise if the graph has more operations than the limit, as an unrolled Python loop may."""
    setting = os.environ.get(SETTING, "").strip() or str(DEFAULT_LIMIT)
    if not setting.isdecimal():
        raise ValueError(f"{SETTING} must be a whole number, not {setting!r}")
    lines: Counter[Origin] = Counter()
    for x in all_nodes(roots):
        lines[x.origin] += _weight(x)
    if lines.total() > int(setting):
        ((origin, most),) = lines.most_common(1)
        raise located(
            ValueError,
            f"this function counts as {lines.total():,} operations, more than the {int(setting):,} "
            f"that {SETTING} allows, and would take minutes to compile. If a Python loop built "
            f"them, write it with st.scan or st.fori_loop. {most:,} come from one line",
            origin,
        )


def _weight(x: Node) -> int:
    """What compiling a node costs, in simple operations."""
    if not isinstance(x, Expr) or not x.inputs or isinstance(x.op, Marker | Broadcast | Reshape):
        return 0
    if not isinstance(x.op, _KERNELS):
        return 1
    is_short = all(estimate(count(y.shape)) <= costs.SHORT_TILE for y in x.inputs)
    return 1 if is_short else costs.COMPILING_A_KERNEL
