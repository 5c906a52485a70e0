"""Shapes, reductions, products and factorisations: values and two orders of derivatives."""

import numpy as np
import pytest

import symtensor as st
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
    variable_like,
)

V, M, N, CUBE = normal(1, 3), normal(2, 2, 3), normal(3, 3, 4), normal(4, 2, 3, 4)
SQUARE = normal(5, 3, 3) + 3 * np.eye(3)
SQUARES = 0.5 * normal(6, 2, 3, 3) + 3 * np.eye(3)
REPEATS = np.array([2, 0, -1, 1])


def update(label, kind, index, x, value):
    def symbolic(x, value):
        return getattr(x.at[index], kind)(value)

    def plain(x, value):
        return getattr(eager, f"{kind}_at")(x, index, value)

    return Case(label, symbolic, plain, (x, value))


GROUPS = {
    "shapes": [
        case("broadcast", lambda xp, a, b: a * b, normal(1, 2, 1, 4), normal(2, 3, 1)),
        case("broadcast_to", lambda xp, x: xp.broadcast_to(x[:, None], (2, 3, 4)), V),
        case("transpose", lambda xp, x: xp.moveaxis(x, 0, -1) * x.transpose(1, 2, 0), CUBE),
        case("reshape", lambda xp, x: x.T.reshape(-1, x.shape[0]), CUBE),
        case("squeeze", lambda xp, x: xp.expand_dims(x, (0, 2)).squeeze(0), M),
        case("flip", lambda xp, x: xp.flip(x, 1) * x, M),
        case("concatenate", lambda xp, a, b: xp.concatenate([a, b.T, a]), M, N),
        case("stack", lambda xp, x: xp.stack([x, x * x, xp.ones_like(x)], axis=1), M),
        case("eye", lambda xp, x: xp.eye(x.shape[0], k=1) * x + xp.arange(x.shape[0]), V),
    ],
    "indexing": [
        case("slices", lambda xp, x: x[1:, ::-2, -3:] * x[0, :2, None, 1], CUBE),
        case("split", lambda xp, x: x[:, :2] * xp.sin(x[:, 2:]), N),
        case("gather", lambda xp, x, i: x[:, i] ** 2, M, REPEATS),
        case("two indices", lambda xp, x, i: x[i % 2, :, i], CUBE, REPEATS),
        update("set slice", "set", np.s_[:, 1:], M, normal(7, 2)),
        update("add slice", "add", np.s_[::2], N, normal(7, 4)),
        update("set distinct", "set", np.array([2, 0]), N, normal(7, 2, 4)),
        update("set repeated", "set", np.s_[:, REPEATS], M, normal(7, 2, 4)),
        update("add repeated", "add", REPEATS, N, normal(7, 4, 1)),
    ],
    "reductions": [
        case("sum", lambda xp, x: x.sum((0, 2)), CUBE),
        case("mean", lambda xp, x: x.mean(1, keepdims=True) * x.mean(), M),
        case("prod", lambda xp, x: x.prod(0) * x.prod(), M),
        case("prod at zeros", lambda xp, x: x.prod(1), np.array([[0.0, 2, 3], [0, 0, 1.5]])),
        case("max", lambda xp, x: x.max(-1) * x.min(), CUBE),
        case("argmax", lambda xp, x: x[x.argmax()] * x[x.argmin()], V),
        case("logsumexp", lambda xp, x: xp.logsumexp(x, 1, keepdims=True) + xp.logsumexp(x), M),
    ],
    "products": [
        case("dot", lambda xp, a, b: a @ b, V, normal(7, 3)),
        case("matrix-vector", lambda xp, a, x, b: (a @ x)[:, None] * (x @ b), M, V, N),
        case("matrices", lambda xp, a, b: a @ b, M, N),
        case("stack by matrix", lambda xp, a, b: a @ b.T, CUBE, N),
        case("matrix by stack", lambda xp, a, b: a @ b, M, CUBE),
        case("stacks", lambda xp, a, b: a @ b, SQUARES[:, None], CUBE),
    ],
    "factorisations": [
        case("solve", lambda xp, a, b: xp.linalg.solve(a, b), SQUARE, V),
        case("solve stacks", lambda xp, a, b: xp.linalg.solve(a, b), SQUARES, N),
        case("inv", lambda xp, a: xp.linalg.inv(a), SQUARE),
        case("slogdet", lambda xp, a: xp.multiply(*xp.linalg.slogdet(-a)), SQUARES),
        case("cholesky", lambda xp, a: xp.linalg.cholesky(a), SQUARES),
        case("upper cholesky", lambda xp, a: xp.linalg.cholesky(a, upper=True), SQUARE),
    ],
}


@pytest.mark.parametrize("named", [False, True], ids=["fixed", "named"])
@pytest.mark.parametrize("group", GROUPS)
@numba_extended
def test_derivatives(backend, group, named):
    if named and backend == "numba":
        # Named sizes make loops, which take long to compile.
        check_derivatives(GROUPS[group][::3], backend, named, order=1)
    else:
        check_derivatives(GROUPS[group], backend, named)


def mapped(one, axes):
    """A case over two rows of the arguments whose axis is 0."""
    values = [
        x if axis is None else np.stack([x, x[::-1] if x.dtype.kind == "i" else 1.1 * x])
        for x, axis in zip(one.values, axes, strict=True)
    ]
    symbolic, plain = st.vmap(one.symbolic, axes), eager.vmap(one.plain, axes)
    return Case(f"{one.label} over {axes}", symbolic, plain, tuple(values))


@pytest.mark.extended
@uncompiled
@pytest.mark.parametrize("group", GROUPS)
def test_every_primitive_under_vmap(backend, group):
    cases = []
    for one in GROUPS[group]:
        count = len(one.values)
        alone = [tuple(0 if i == j else None for j in range(count)) for i in range(count)]
        cases += [mapped(one, axes) for axes in dict.fromkeys([*alone, (0,) * count])]
    check_derivatives(cases, backend, order=1)


@pytest.mark.parametrize("named", [False, True], ids=["fixed", "named"])
@numba_extended
def test_empty_arrays(backend, named):
    def model(xp, x):
        reduced = [x.sum(0), x.prod(0), (x > 0).all(0), (x > 0).any(), x.max(1), xp.logsumexp(x, 0)]
        return [*reduced, x.T @ x, x @ x.T, x[::-1], xp.concatenate([x, xp.ones((1, 3))])]

    empty = np.zeros((0, 3))
    x = variable_like("x", empty, named)
    *results, gradient = evaluate({x: empty}, [*model(st, x), st.grad(x.prod(), x)], backend)
    for result, expected in zip(results, model(eager, empty), strict=True):
        assert_equal(result, expected)
    assert_equal(gradient, empty)


@numba_extended
def test_reductions_with_nan_and_infinity(backend):
    def model(xp, x):
        return [x.max(1), x.min(1), x.argmax(1), x.argmin(1), x.argmax(), xp.logsumexp(x, 1)]

    data = np.array([[1, np.nan, 3], [-np.inf] * 3, [1000, 1000, -np.inf], [0, np.inf, 1000]])
    x = st.matrix("x", "n", 3)
    results = evaluate({x: data}, model(st, x), backend)
    for result, expected in zip(results, model(eager, data), strict=True):
        assert_close(result, expected)


@uncompiled
def test_numpys_keywords(backend):
    def model(xp, x):
        seen = x > 0
        return [
            *(
                getattr(x, name)(1, where=seen, initial=0.5)
                for name in ("sum", "prod", "max", "min")
            ),
            x[:0].max(0, initial=-1),
            x.mean(where=seen[0], keepdims=True),
            (x < 1).all(1, where=seen),
            (x < 0).any(1, where=seen),
            x.reshape(3, -1, order="F"),
            x.ravel("F"),
            xp.stack([x, x], dtype="float32"),
            xp.add(seen, 2, dtype="int8"),
        ]

    x = variable_like("x", M, named=True)
    results = evaluate({x: M}, model(st, x), backend)
    for result, expected in zip(results, model(np, M), strict=True):
        assert_close(result, expected)


def test_slogdet_of_a_singular_matrix(backend):
    a = st.matrix("a", 2, 2)
    sign, logabsdet = evaluate({a: [[1.0, 2.0], [2.0, 4.0]]}, st.linalg.slogdet(a), backend)
    assert (sign, logabsdet) == (0, -np.inf)


def test_types_follow_the_shapes():
    x = st.tensor("x", ("n", 1, None, 4))
    assert x.broadcastable == (False, True, False, False)
    assert all(type(flag) is bool for flag in x.broadcastable)
    assert (x.ndim, x.shape[0], x.shape[3]) == (4, "n", 4)
    assert x.shape[2] != st.tensor("x", ("n", 1, None, 4)).shape[2]
    assert x.reshape(-1, 4).shape == (x.shape[0] * x.shape[2], 4)
    assert isinstance(x, st.Tensor) and isinstance(x.sum(), st.Scalar)
    assert isinstance(np.ones(4) * x, st.Tensor) and isinstance(np.sum(np.exp(x)), st.Scalar)
