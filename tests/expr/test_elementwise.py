"""Every row of the elementwise table: values, derivatives, kinks, and the exact zero of where."""

import numpy as np
import pytest
import sympy

import symtensor as st
from symtensor.expr.primitives.elementwise import TABLE, Elementwise
from tests.helpers import (
    Case,
    assert_close,
    assert_equal,
    case,
    check_derivatives,
    eager,
    evaluate,
    normal,
    numba_extended,
    uncompiled,
)

#: Away from every kink and pole, and inside every domain but these.
POINTS = np.array([0.23, 0.57, 0.81]), np.array([0.71, 0.17, 0.33])
SHIFTS = {"arccosh": 1.0}
#: Rows that have no gradient because they take no floats.
INTEGER_ROWS = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"}


def float_rows():
    return [row for name, row in TABLE.items() if name not in {*INTEGER_ROWS, "threefry"}]


def plain_function(row):
    """NumPy's or SciPy's namesake where there is one, rather than what the row says of itself."""
    return getattr(eager, row.name, row.reference)


def row_case(row, sign):
    values = [sign * x + SHIFTS.get(row.name, 0) for x in POINTS[: row.typed_like.nin]]
    return Case(row.name, Elementwise(row.name), plain_function(row), tuple(values))


def is_defined(one):
    with np.errstate(all="ignore"):
        return np.isfinite(one.plain(*one.values)).all()


def test_two_orders_of_every_row(backend):
    rows = [row for row in float_rows() if not row.is_predicate]
    cases = [row_case(row, 1) for row in rows]
    assert all(map(is_defined, cases))
    mixed = [row_case(row, np.array([1, -1, -1])) for row in rows]
    check_derivatives(
        [b if is_defined(b) else a for a, b in zip(cases, mixed, strict=True)], backend
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@numba_extended
def test_every_row_at_special_values(backend, dtype):
    special = np.array([0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, np.inf, -np.inf, np.nan], dtype)
    a, b = st.vector("a", "n", dtype), st.vector("b", "n", dtype)
    values = {a: special.repeat(len(special)), b: np.tile(special, len(special))}
    outputs = {
        row.name: Elementwise(row.name)(*[a, b][: row.typed_like.nin]) for row in float_rows()
    }
    results = evaluate(values, outputs, backend)
    for row in float_rows():
        with np.errstate(all="ignore"):
            expected = plain_function(row)(*list(values.values())[: row.typed_like.nin])
        if row.name == "gammaln":
            # At -inf SciPy gives -inf, and C gives inf.
            expected = np.where(values[a] == -np.inf, results[row.name], expected)
        assert_close(results[row.name], expected, 20 * np.finfo(dtype).eps, row.name)


def test_integer_rows_refuse_floats():
    x = st.vector("x", 2)
    for name in INTEGER_ROWS:
        with pytest.raises(TypeError, match=name):
            getattr(st, name)(*[x] * TABLE[name].typed_like.nin)


@uncompiled
def test_four_orders_against_sympy(backend):
    def model(xp, x):
        return xp.tanh(x) * xp.exp(xp.sin(x)) / xp.sqrt(1 + x**2) + x**x + xp.erf(x) * xp.log(x)

    x, symbol = st.scalar("x"), sympy.Symbol("x")
    ours, theirs = [model(st, x)], [model(sympy, symbol)]
    for _ in range(4):
        ours.append(st.grad(ours[-1], x))
        theirs.append(theirs[-1].diff(symbol))
    assert_close(evaluate({x: 0.7}, ours, backend), [float(y.subs(symbol, 0.7)) for y in theirs])


def test_powers_with_constant_exponents(backend):
    exponents = [0, 1, 2, 3, 4, 5, -1, -2, 0.5, -0.5, 1.5]
    model = case(
        "powers", lambda xp, x: xp.stack([x**p for p in exponents] + [2**x]), POINTS[0] + 1
    )
    check_derivatives([model], backend)


def test_conventions_at_kinks(backend):
    x, y = st.vector("x", 4), st.vector("y", 4)
    unreachable = st.vector("unreachable", 2)
    slopes = {
        "abs": st.grad(abs(x).sum(), x),
        "maximum": st.grad(st.maximum(x, y).sum(), [x, y]),
        "minimum": st.grad(st.minimum(x, y).sum(), [x, y]),
        "max": st.grad(x.max(), x),
        "min": st.grad(y.min(), y),
        "hypot": st.grad(st.hypot(x, y)[0], x),
        "power": st.grad((x**y)[0] + (x**2).sum() + (x**0).sum(), x),
        "exponent": st.grad(x[0] ** (y[0] + 1), y),
        "logsumexp": (st.logsumexp(unreachable), st.grad(st.logsumexp(unreachable), unreachable)),
    }
    values = {x: [0.0, 2, 2, -1], y: [0.0, 0, 3, 0], unreachable: [-np.inf, -np.inf]}
    got = evaluate(values, slopes, backend)
    assert_equal(got["abs"], [0.0, 1, 1, -1])
    assert_equal(got["maximum"], [[0.5, 1, 0, 0], [0.5, 0, 1, 1]])
    assert_equal(got["minimum"], [[0.5, 0, 1, 1], [0.5, 1, 0, 0]])
    assert_equal(got["max"], [0, 0.5, 0.5, 0])
    assert_close(got["min"], [1 / 3, 1 / 3, 0, 1 / 3])
    assert_equal(got["hypot"], np.zeros(4))
    assert_equal(got["power"], [0.0, 4, 4, -2])
    assert_equal(got["exponent"], np.zeros(4))
    assert got["logsumexp"][0] == -np.inf
    assert_equal(got["logsumexp"][1], np.zeros(2))


def skipping_filter(xp, weights, rows):
    def step(state, row):
        updated = xp.tanh(weights @ row + state) + state @ weights
        return xp.where(xp.isnan(row).any(), state, updated), None

    return xp.scan(step, xp.ones(2), rows)[0]


@numba_extended
def test_where_keeps_nan_out_of_two_orders(backend):
    rows = normal(1, 4, 2)
    rows[1] = np.nan
    seen = ~np.isnan(rows[:, 0])
    weights = 0.5 * normal(2, 2, 2)

    def mapped(xp, w):
        return xp.where(seen[:, None], xp.vmap(lambda row: xp.tanh(w @ row))(rows), 0.0)

    cases = [
        case("domain", lambda xp, x: xp.where(x > 0, xp.sqrt(x) * xp.log(x), x), [-1.5, 2.0]),
        case(
            "shapes", lambda xp, w: xp.where(seen, xp.exp(rows * w[0]).T[::-1].sum(0), 0), weights
        ),
        case("max", lambda xp, w: xp.where(seen, (rows * w[0]).max(1), 0), weights),
        case("prod", lambda xp, w: xp.where(seen, (rows * w[0]).prod(1), 0), weights),
        case("logsumexp", lambda xp, w: xp.where(seen, xp.logsumexp(rows * w[0], 1), 0), weights),
        case("matrix-vector", lambda xp, w: xp.where(seen, xp.sin(rows @ w[0]), 0), weights),
        case("loop", lambda xp, w: skipping_filter(xp, w, rows), weights),
        case("vmap", mapped, weights),
    ]
    with np.errstate(invalid="ignore"):
        check_derivatives(cases, backend)


@uncompiled
def test_only_where_hides_nan(backend):
    x = st.vector("x", 2)
    plain = st.grad((st.sqrt(x) * np.array([0.0, 1.0])).sum(), x)
    selected = st.grad(st.where(x != 0, st.sqrt(x), 0).sum(), x)
    assert_equal(evaluate({x: [-1.0, 4.0]}, [plain, selected], backend), [[np.nan, 0.25]] * 2)


def test_elementwise_functions_take_keywords():
    assert_close(st.subtract(x2=st.sigmoid(x=0.0), x1=2.0).eval(), 1.5)
