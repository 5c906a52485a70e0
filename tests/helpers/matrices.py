"""Matrices that are hard to take apart, and checks of their parts that suit any back end."""

import numpy as np

import symtensor as st
from tests.helpers import normal


def hard_matrices(m, n, dtype):
    """A stack: generic, deficient, repeated, graded, huge, tiny and zero."""
    generic = normal(0, m, n) + (1j * normal(1, m, n) if np.dtype(dtype).kind == "c" else 0)
    limits, k = np.finfo(dtype), min(m, n)
    without_a_row = generic * (np.arange(m) > 0)[:, None]
    stack = [generic, np.ones((m, n)), without_a_row, generic[:, :1] * generic[:1], np.eye(m, n)]
    stack += [np.eye(m, n)[::-1], generic * 10.0 ** -np.linspace(0, 25, n), np.zeros((m, n))]
    stack += [generic * (float(limits.max) ** 0.9 / max(k, 1)), generic * float(limits.tiny) ** 0.7]
    return np.array(stack).astype(dtype)


def decompositions(a):
    k = st.linalg.svdvals(a).shape[-1]
    return {
        "svd": st.linalg.svd(a),
        "qr": st.linalg.qr(a, "complete"),
        "eigh": st.linalg.eigh(a[..., :k, :k]),
        "alone": values_alone(st.flip(a, 0)),
    }


def values_alone(a):
    k = st.linalg.svdvals(a).shape[-1]
    return st.linalg.svdvals(a), st.linalg.qr(a, "r"), st.linalg.eigvalsh(a[..., :k, :k])


def check_decompositions(a, found):
    """The parts multiply to the matrices, and their bases are orthonormal."""
    (m, n), k, real = a.shape[-2:], min(a.shape[-2:]), np.finfo(a.dtype).dtype
    tolerance = 20 * max(m, n, 1) * np.finfo(real).eps
    largest = np.abs(a).max((1, 2), keepdims=True, initial=0).astype(float)
    scale = np.where(largest > 0, largest, 1)

    def assert_near(actual, expected, scale=scale):
        np.testing.assert_allclose(actual / scale, expected / scale, 0, tolerance, equal_nan=False)

    (u, s, vh), (q, r), (w, v) = found["svd"], found["qr"], found["eigh"]
    assert {x.dtype for x in (u, vh, q, r, v)} == {a.dtype} and s.dtype == w.dtype == real
    for basis, side in ((u, m), (vh, n), (q, m), (v, k)):
        assert_near(basis.conj().mT @ basis, np.zeros((len(a), 1, 1)) + np.eye(side), 1)
    assert_near(u[..., :k] * s[:, None] @ vh[:, :k], a)
    assert_near(q @ r, a)
    lower = np.tril(a[:, :k, :k], -1)
    assert_near(
        v * w[:, None] @ v.conj().mT, lower + lower.conj().mT + a[:, :k, :k].real * np.eye(k)
    )
    assert (np.diff(s) <= 0).all() and (s >= 0).all() and (np.diff(w) >= 0).all()
    assert not np.tril(r, -1).any()
    assert_near(r[0, :k], np.linalg.qr(a[0], "r"), scale[0] * max(k, 1))
    s_alone, r_alone, w_alone = (x[::-1] for x in found["alone"])
    assert_near(np.stack([s_alone, w_alone], 1), np.stack([s, w], 1))
    assert_near(r_alone, r[:, :k])
