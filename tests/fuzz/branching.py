"""Programs in which what an untaken branch needs would fail, and programs of many branches."""

import numpy as np

from tests.fuzz import control, operations, plain
from tests.fuzz.builder import BOOL, FLOAT64, require
from tests.fuzz.programs import Dim, Statement
from tests.fuzz.trial import model_of

#: Each calls `built` only if `ok`. symtensor has built its value by then, outside of all this.
_GUARDS = [
    "xp.cond({ok}, built, lambda: {z})",
    "xp.cond(~{ok}, lambda: {z}, lambda: xp.sin(built()) * {z})",
    "xp.cond({ok}, lambda: xp.cond({z}.sum() > 0, built, lambda: -built()), lambda: {z})",
    "xp.cond({z}.sum() > -1, lambda: xp.cond({ok}, built, lambda: {z}), lambda: -{z})",
    "xp.cond({ok}, built, lambda: {z}) * xp.cond({ok}, lambda: xp.cos(built()), lambda: {z})",
    "xp.fori_loop(0, 2 * {ok}, lambda _, c: xp.sin(c * built()), {z})",
    "xp.fori_loop(0, 2, lambda _, c: xp.cond({ok}, lambda: c * built(), lambda: xp.sin(c)), {z})",
    "xp.while_loop(lambda c: c[0] < 2 * {ok}, lambda c: (c[0] + 1, c[1] * built()), (0, {z}))[1]",
    "xp.vmap(lambda z: (xp.cond({ok} & (z.sum() > 0), lambda: z * built(), lambda: z),), (0,))"
    "(xp.stack([{z}, -{z}]))[0].sum(axis=0)",
]
_BETWEEN = [
    control.scan,
    control.scan,
    control.fori,
    control.while_loop,
    control.cond,
    control.vmap,
]
_SIMPLE = [operations.unary, operations.binary, operations.matmul, operations.index]

_BRANCHES = ["xp.sin({0} * {1})", "{0} + xp.cos({1})", "xp.tanh({0}) - {1}"]
_LINKS = 12


def _guarded(b):
    x, i = b.pick("f", 1), b.small_count(6)
    require(0 < x.shape[0].size <= 5 and not any(dim.is_computed for dim in x.shape))
    ok = b.emit(f"watch({i} < {x}.shape[0])", (), BOOL, is_pinned=True)
    row = f"{x}[{i}]"
    if b.chance(0.15):
        unit = f"xp.eye(2, dtype='{x.dtype}') * ({ok}.astype('{x.dtype}') - 0.5)"
        row = f"{x}[0] * xp.linalg.cholesky({unit} * (1 + {x}.sum() ** 2))[1, 1]"
    steps = [b.one_of(_BETWEEN, _SIMPLE) for _ in range(b.between(1, 2))]
    flow, like = control.flow(b, b.row_of(x, 0), steps)
    guard = b.one_of(*_GUARDS).format(ok=ok, z=b.new_input(like.shape, like.dtype))
    text = f"(lambda built: {guard})(beforehand(lambda: {flow.name}({row})))"
    b.add(Statement((b.variable(like.shape, like.dtype),), text, (flow,)))


def untaken(b):
    """An index or a factorisation that fails, some work on it, and a branch that does without."""
    b.dtypes, b.real = [FLOAT64], FLOAT64
    b.choose_operations(extreme=False)
    b.visible.append(b.new_input(b.any_shape(), b.real))
    nest = b.variant((), (), (), (control.scan,), (control.vmap,), (control.cond,))
    return {"outputs": b.inside(_guarded, nest), "order": b.one_of(0, 1, 1, 1, 2)}


def would_fail(program):
    seen = []
    with np.errstate(all="ignore"):
        model_of(program, plain, watch=lambda ok: seen.append(ok) or ok)(*program.arrays())
    return not all(seen)


def chain(b):
    """Branches that each use some of those before. The outputs are at half way and at the end."""
    shape = b.any_shape()[:1]
    a, table = (
        b.new_input(shape, FLOAT64),
        b.new_input([Dim(4, b.one_of("entries", None))], FLOAT64),
    )
    index = b.new_input((), "int64", 4)
    values = [b.emit(f"{table}[{index}] * {a}", shape, FLOAT64, True, is_pinned=True)] * 3
    form, lag = b.one_of(*_BRANCHES), b.one_of(2, 2, 3)
    otherwise = b.one_of("{a}", "{a}", "{a} * {table}[{index}]", "0.5 * {last}")
    for link in range(_LINKS):
        taken = form.format(values[-1], values[-lag])
        other = otherwise.format(a=a, table=table, index=index, last=values[-1])
        text = f"xp.cond({a}.sum() > {link / 8 - 1}, lambda: {taken}, lambda: {other})"
        values.append(b.emit(text, shape, FLOAT64, True, is_pinned=True))
    outputs = (values[-1 - _LINKS // 2], values[-1])
    return {"outputs": outputs, "order": b.one_of(0, 1), "also": "growth"}
