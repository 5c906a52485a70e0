"""Refusing a graph that would take minutes to compile."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence

from symtensor.expr.graph import all_nodes
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.primitives.markers import Marker
from symtensor.expr.primitives.shapes import Broadcast, Reshape

SETTING = "SYMTENSOR_MAX_OPERATIONS"
#: Compiling takes a millisecond or two for each operation.
DEFAULT_LIMIT = 50_000


def refuse_if_too_large(roots: Sequence[Expr]) -> None:
    """Raise if the graph has more operations than the limit, as an unrolled Python loop may."""
    setting = os.environ.get(SETTING, "").strip() or str(DEFAULT_LIMIT)
    if not setting.isdecimal():
        raise ValueError(f"{SETTING} must be a whole number, not {setting!r}")
    lines = Counter(
        x.origin
        for x in all_nodes(roots)
        if isinstance(x, Expr) and x.inputs and not isinstance(x.op, Marker | Broadcast | Reshape)
    )
    if lines.total() > int(setting):
        ((origin, count),) = lines.most_common(1)
        raise located(
            ValueError,
            f"this function has {lines.total():,} operations, more than the {int(setting):,} that "
            f"{SETTING} allows, and would take minutes to compile. If a Python loop built them, "
            f"write it with st.scan or st.fori_loop. {count:,} come from one line",
            origin,
        )
