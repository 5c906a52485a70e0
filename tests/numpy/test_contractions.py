import itertools

import numpy as np
import pytest

import symtensor as st
from symtensor.expr.graph import toposort
from tests.helpers import assert_close, assert_equal, evaluate, normal
from tests.helpers.formulas import check_errors, check_gradients, check_values, each_way, uncompiled

SMOOTH = """
m.dot(n); dot(m, t.mT); dot(s, v); outer(m, u); inner(t, m); vdot(m, m); vecdot(t, v); kron(n, u)
tensordot(t, m); tensordot(t, n, ([0, 2], [1, 0])); cross(m.T, u); convolve(v, u)
convolve(long, u, "same"); convolve(long, long, "valid"); polyval(u, m); polyval(long, p)
interp(m, cumsum(p) - 1, v); interp(m, cumsum(p) - 1, v, s, -s)
einsum("ij,jk,kl->li", m, q, n); einsum("bii,bij->bj", stack3, t); einsum("...j,j", t, v)
"""

VALUES = """
dot(i8, i8.T); dot(b, b); dot(f32, 2.0); dot(t, v); dot(v, t.mT); outer(b, u8); inner(s, i)
inner(z, z); vdot(z, z); vecdot(z, a, axis=0); vecdot(i8, i8); vecdot(b, b); tensordot(v, u, 0)
tensordot(m, n, 1); tensordot(m, t, (0, 1)); tensordot(empty, empty, 1); kron(i8, f32); kron(s, s)
kron(v, t); cross(m, f32, axis=0); cross(t, u, 1, 0, 0); cross(i8.T, [1, 2, 3])
convolve(i, u8); convolve(s, v); convolve(b, b); convolve(u, long, "valid"); convolve(z[0], v)
polyval(i, 2); polyval(empty, v); polyval(f32[0], f32); polyval([1, 2], i8)
searchsorted(cumsum(p), m); searchsorted(empty, v); searchsorted([0, 1, 1, 2], i, "right")
searchsorted([-inf, 0, 0, inf, nan, nan], odd); searchsorted([-inf, 0, inf, nan], odd, "right")
searchsorted(cumsum(u8), 201); searchsorted(cumsum(u8), -1)
interp(odd, [0, 1, 2.5], u); interp(f32, p, i); interp(p, p, v); interp(v, [0], [s], -1, 1)
interp(v, [-1, 0, 1], z[0]); interp([0, 0.5, 1, 1.5, 2, 2.5], [0, 1, 2, 3], [1, inf, inf, 2])
interp([0.5, 1, 1.5, 2], [0, 1, 1, 2], v); interp([0, 1], [0, 1, 1], u)
einsum("ii", q); einsum("ii->i", q); einsum("ji", m); einsum("aB", m); einsum("ij->", i8)
einsum("i,i", b, b); einsum("i,j", v, u); einsum(",i->i", s, i); einsum("ij,ij->i", m, f32)
einsum("ij,ij->j", m, v[None]); einsum("...ij,...jk", stack3, m); einsum("i...->...", t)
einsum("...i,...i->...", t, m); einsum("iii->i", stack([a, a, a]))
einsum("iij,jk->k", stack3.T, n.T)
einsum("i,ij,j", u, m, v); einsum("i,j,k->kij", v, u, i); einsum("ij,k->i", m, long)
einsum("ab,bc,cd,da->", a, m, q, m.T, optimize=True); einsum("i j , j", i8, i8[0], dtype="int64")
einsum(m, [0, 1], n, [1, 2]); einsum(t, [..., 27, 1], [1, ..., 27]); einsum("i,i", empty, empty)
"""

ERRORS = """
dot(m, m); inner(m, n); vdot(v, u); vecdot(m, v[:1]); tensordot(m, n, 2); cross(v, w)
tensordot(m, v[:1], 1); convolve(m, v); convolve(v, empty); convolve(v, w, "wide")
searchsorted(v, w, "middle"); searchsorted(m, s); interp(s, v, u); interp(s, empty, empty)
einsum("i", m); einsum("ij,j", m); einsum("ij,ij", m, n); einsum("ii", m); einsum("i->j", v)
einsum("i->ii", v); einsum("...i->i", m); einsum("i1", m); einsum("......", m); einsum(v, [60])
"""


@pytest.mark.extended
@each_way
def test_derivatives(backend, named):
    check_gradients(SMOOTH, backend, named)


@each_way
def test_values_and_dtypes(backend, named):
    check_values(VALUES, backend, named)


def test_errors():
    check_errors(ERRORS)


def test_matvec_and_vecmat():
    matrices, z = normal(0, 2, 3, 3), normal(1, 2, 3) + 1j
    assert_close(st.matvec(matrices, z).eval(), np.einsum("bij,bj->bi", matrices, z))
    assert_close(st.vecmat(z, matrices).eval(), np.einsum("bi,bij->bj", z.conj(), matrices))


@uncompiled
def test_convolve_with_either_operand_the_longer(backend):
    a, v = st.vector("a"), st.vector("v")
    modes = ("full", "same", "valid")
    f = st.function([a, v], [st.convolve(a, v, mode) for mode in modes], backend=backend)
    for lengths in itertools.product([1, 2, 3, 6], repeat=2):
        x, y = normal(0, lengths[0]), normal(1, lengths[1])
        y[0] = np.inf
        for found, mode in zip(f(x, y), modes, strict=True):
            assert_close(found, np.convolve(x, y, mode))
    with pytest.raises(ValueError, match="empty"):
        f([], [1.0])


@uncompiled
def test_searchsorted_at_every_length_and_under_vmap(backend):
    a, v = st.matrix("a", 2), st.matrix("v", 2)
    f = st.function([a, v], st.vmap(st.searchsorted)(a, v), backend=backend)
    for length in range(10):
        tables, values = np.sort(normal(0, 2, length)), 2 * normal(1, 2, 9)
        assert_equal(f(tables, values), list(map(np.searchsorted, tables, values)))


@uncompiled
def test_interp_has_one_sided_slopes_at_its_points(backend):
    x = st.vector("x")
    slopes = st.grad(st.interp(x, [0, 1, 2], [0, 2, 5]).sum(), x)
    assert evaluate({x: [-np.inf, 0, 1, 2, 3]}, slopes, backend).tolist() == [0, 2, 3, 3, 0]


@pytest.mark.parametrize(
    "product", [lambda *xs: st.einsum("ij,jk,k", *xs), lambda *xs: st.linalg.multi_dot(xs)]
)
def test_chains_avoid_large_intermediates(product):
    y = product(st.matrix("a", 50, 2), st.matrix("b", 2, 50), st.vector("v", 50))
    assert max(node.size for node in toposort([y])) == 100
