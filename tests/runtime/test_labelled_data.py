"""Masks, pandas labels and np.matrix are never dropped in silence, and mixed frames convert."""

import runpy

import numpy as np
import pandas as pd
import pytest

import symtensor as st
from tests.helpers import assert_equal
from tests.helpers.plain import jit_on

A = pd.Series([1.0, 2.0, 4.0], index=list("abc"))
B = A[::-1]
FRAME = pd.DataFrame(np.arange(9.0).reshape(3, 3), index=list("xyz"), columns=A.index)
MISPAIRED = "paired by position"


@pytest.fixture(autouse=True)
def uncompiled_jit():
    with jit_on("numpy"):
        yield


def assigned(value, shape):
    variable = st.shared(np.zeros(shape))
    variable.value = value
    return variable.value


M = st.matrix("m")
#: Each way in for a matrix of two rows and three columns, giving the array that arrived.
DOORS = {
    "argument": lambda v: M.eval({M: v}),
    "keyword": lambda v: st.function([M], M, backend="python")(m=v),
    "jit": lambda v: st.jit(lambda m: st.asarray(m) * 1.0)(v),
    "closure": lambda v: st.jit(lambda x: x * v)(1.0),
    "constant": lambda v: st.constant(v).eval(),
    "typed constant": lambda v: st.asarray(v, "float64").eval(),
    "operand": lambda v: (v * st.constant(1.0)).eval(),
    "shared": lambda v: st.shared(v).value,
    "value": lambda v: assigned(v, (2, 3)),
}


@pytest.mark.parametrize("door", DOORS)
def test_every_door(door):
    enter = DOORS[door]
    masked = np.ma.masked_less([1.0, -999.0, 3.0], 0)
    for rows in ([masked] * 2, (np.ones(3), masked), [[1.0, np.ma.masked, 3.0]] * 2):
        with pytest.raises(TypeError, match="masked array"):
            enter(rows)
    with pytest.raises(ValueError, match=MISPAIRED):
        enter([A, B])
    assert_equal(enter([A, A * 2]), np.array([[1.0, 2, 4], [2, 4, 8]]))
    dummies = pd.get_dummies(pd.DataFrame({"age": [1.5, 2.0], "town": ["a", "b"]}))
    assert_equal(enter(dummies), np.array([[1.5, 1, 0], [2, 0, 1]]))
    nullable = pd.DataFrame({"u": [1, None], "v": [0.5, None], "w": [None, True]}).convert_dtypes()
    assert_equal(enter(nullable), np.array([[1, 0.5, np.nan], [np.nan, np.nan, 1]]))
    with pytest.raises(TypeError, match="column 'w'"):
        enter(nullable.assign(w=["1", "2"]))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("door", DOORS)
def test_a_matrix_is_refused_where_it_would_be_an_operand(door):
    matrix = np.matrix(np.ones((2, 3)))
    if door in ("argument", "keyword", "value"):
        assert_equal(DOORS[door](matrix), np.ones((2, 3)))
    else:
        with pytest.raises(TypeError, match=r"np\.matrix"):
            DOORS[door](matrix)


def test_columns_that_do_not_fit_are_named():
    counts = st.matrix("counts", dtype="int64")
    frame = pd.DataFrame({"u": [2**62 + 1, 2], "v": [True, False]}).convert_dtypes()
    assert_equal(counts.eval({counts: frame}), np.array([[2**62 + 1, 1], [2, 0]]))
    with pytest.raises(TypeError, match=r"column 'v'.*missing"):
        counts.eval({counts: frame.assign(v=pd.array([1, None]))})
    with pytest.raises(TypeError, match=r"column 'u'.*would change"):
        M.eval({M: frame})


def test_arguments_of_a_function(backend, fetch=float):
    m, v = st.matrix("m"), st.vector("v")
    f = st.function([m, v], (m @ v).sum(), backend=backend)
    assert fetch(f(FRAME.convert_dtypes(), A)) == (FRAME @ A).sum()
    assert fetch(f(FRAME, B.to_numpy())) == (FRAME @ B.to_numpy()).sum()
    with pytest.raises(ValueError, match="axis 1 of 'm' and axis 0 of 'v'"):
        f(FRAME, v=B)


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b: ((a - b) ** 2).sum(),
        lambda a, b: a @ b,
        lambda a, b: np.log(a[1:]) * (b - b.mean())[1:],
        lambda a, b: np.stack([a, b], 1),
        lambda a, b: np.where(a > 1, b, 0),
        lambda a, b: np.cumsum(a) + b,
        lambda a, b: a[(i := np.argsort(a))] + b[i],
        lambda a, b: (a[:, None] * [1, 2]).ravel() + np.repeat(b, 2),
        lambda a, b: np.linalg.solve(np.eye(3) + a[:, None], b),
        lambda a, b: st.scan(lambda c, x: (c + x[0] * x[1], None), 0.0, (a, b))[0],
        lambda a, b: st.fori_loop(0, 3, lambda i, c: c + st.asarray(a)[i] * st.asarray(b)[i], 0.0),
        lambda a, b: st.cond(a.sum() > 0, lambda: a, lambda: -a) + b,
    ],
)
def test_paired_series(fn):
    f = st.jit(fn)
    assert_equal(f(A, A + 1), f(A.to_numpy(), A.to_numpy() + 1))
    for other in (B, A.set_axis(list("bcd"))):
        with pytest.raises(ValueError, match=MISPAIRED):
            f(A, other)


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b: a.sum() + b.sum(),
        lambda a, b: np.exp(a[:, None] - b),
        lambda a, b: np.outer(a, b),
        lambda a, b: np.sort(a) - np.sort(b) + np.median(a) * np.std(b),
        lambda a, b: np.concatenate([a, b]),
        lambda a, b: (a - b.mean(), b / a.max()),
    ],
)
def test_unrelated_axes(fn):
    assert_equal(st.jit(fn)(A, B), st.jit(fn)(A.to_numpy(), B.to_numpy()))


def test_closures_constants_shared_variables_and_exported_modules(tmp_path):
    x, y, w = st.vector("x", 3), st.vector("y", 3), st.shared(A)
    other = A
    f, g = st.jit(lambda x: x * A - other), st.function([x], x * w, backend="numpy")
    st.function([x, y], x - y, backend="numpy").export(tmp_path / "model.py")
    exported = runpy.run_path(str(tmp_path / "model.py"))["main"]
    assert_equal(f(A), (A * A - A).to_numpy())
    assert_equal(exported(A.astype("Int64"), A), np.zeros(3))
    calls = [lambda: f(B), lambda: g(B), lambda: exported(A, B), lambda: (x * A + B).eval({x: A})]
    for call in calls:
        with pytest.raises(ValueError, match=MISPAIRED):
            call()
    other = w.value = B
    assert_equal(g(B), (B * B).to_numpy())
    with pytest.raises(ValueError, match=MISPAIRED):
        f(1.0)
    with pytest.raises(TypeError, match="masked array"):
        exported([1.0, np.ma.masked, 3.0], A)
