"""What to tell a user who has handed an expression to a library that needs numbers."""

import sys
from types import FrameType

from symtensor.expr.origin import Origin, located

_LIBRARIES = ("numpy", "scipy", "pandas")
SPARSE_ADVICE = (
    "write `a.toarray() @ x`, or to keep it sparse, `c = a.tocoo()` and "
    "`st.zeros(a.shape[0]).at[c.row].add(c.data * x[c.col])`"
)


def _module(frame: FrameType) -> list[str]:
    return str(frame.f_globals.get("__name__")).split(".")


def _advice(call: FrameType) -> str | None:
    """What to write in place of the library's function that is running in `call`."""
    package, name = _module(call)[:2], call.f_code.co_name
    if package[0] == "pandas":
        return "so pandas cannot use it; write `frame.to_numpy() @ x` or `st.asarray(frame) @ x`"
    if package == ["scipy", "sparse"]:
        return f"so scipy.sparse cannot use it; {SPARSE_ADVICE}"
    if package[0] != "scipy" or package[-1] not in ("stats", "special", "linalg", "fft"):
        return None
    if package[1] == "stats":
        owner = call.f_locals.get("self")
        family = type(getattr(owner, "dist", owner)).__name__.removesuffix("_gen")
        name = name if owner is None else f"{family.removesuffix('_frozen')}.{name}"
    return (
        f"so scipy.{package[1]} cannot use it; write st.{package[1]}.{name}, "
        "or if symtensor lacks that, its formula or a st.custom_op"
    )


def conversion_error(subject: str) -> TypeError:
    """The error for an expression that something tries to turn into a NumPy array."""
    frame, advice = sys._getframe(2), None
    while frame.f_back is not None and _module(frame)[0] in (*_LIBRARIES, "symtensor"):
        advice, frame = _advice(frame) or advice, frame.f_back
    advice = advice or (
        "so it cannot fill or index a NumPy array; use np.stack or st.array for np.array, "
        "and st.asarray(array)[index]"
    )
    origin = Origin(frame.f_code.co_filename, frame.f_lineno)
    return located(TypeError, f"{subject} is symbolic and has no value yet, {advice}", origin)
