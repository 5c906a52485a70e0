"""Every kind of loop inside every other, under each kind of derivative."""

import itertools

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close

XS = np.array([0.3, -0.2, 0.1])


def scanned(**options):
    def wrap(fn):
        def step(v, x):
            return fn(v) * 0.5 + x, v * x

        def wrapped(v):
            last, ys = st.scan(step, v, XS, **options)
            return last + ys.sum(0)

        return wrapped

    return wrap


def repeated(fn):
    def body(carry):
        return carry[0] + 1.0, fn(carry[1]) * 0.5

    return lambda v: st.while_loop(lambda carry: carry[0] < 2, body, (v[0], v))[1]


def branched(fn):
    return lambda v: st.cond(v[0] > 0.35, fn, lambda v: fn(v * v), v)


def mapped(fn):
    return lambda v: st.vmap(fn)(st.stack([v, v[::-1] * 0.5])).mean(0)


def with_own_rule(fn):
    @st.custom_gradient
    def ruled(v):
        y = fn(v)
        return y, lambda delta: st.vjp(y, v, delta)

    return ruled


def differentiated(fn):
    return lambda v: st.jacobian(fn(v), v, mode="forward")[0]


WRAPPERS = {
    "scan": scanned(reverse=True),
    "checkpoint": scanned(checkpoint=2),
    "while": repeated,
    "cond": branched,
    "vmap": mapped,
    "custom": with_own_rule,
    "jacobian": differentiated,
}


def innermost(v):
    return st.log(st.sigmoid(v * v[::-1])) + st.sin(v) + 1


# Writing source is slow, so only every fifth pair gets it: each kind, inside and outside.
PAIRS = [
    (outer, inner, "numpy" if i % 5 else "python")
    for i, (outer, inner) in enumerate(itertools.product(WRAPPERS, repeat=2))
]


@pytest.mark.extended
@pytest.mark.parametrize(("outer", "inner", "backend"), PAIRS)
def test_one_inside_another(outer, inner, backend):
    v = st.vector("v", 2)
    y = WRAPPERS[outer](WRAPPERS[inner](innermost))(v)
    gradient, direction = st.grad(y.sum(), v), np.array([1.0, -0.5])
    outputs = [y, gradient, st.jvp(y, v, direction), st.jvp(gradient, v, direction)]
    point, step = np.array([0.4, 0.6]), 1e-5
    reference = st.function([v], outputs[:2], backend="numpy")
    ahead, behind = (np.array(reference(point + h * direction)) for h in (step, -step))
    slope, curvature = (ahead - behind) / (2 * step)

    got = st.function([v], outputs, backend=backend)(point)
    assert_close(got[:2], reference(point))
    assert_close(got[1] @ direction, slope.sum(), 1e-7)
    assert_close(got[2:], [slope, curvature], 1e-7)
