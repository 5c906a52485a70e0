import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, evaluate, normal


@st.custom_gradient
def root(a):
    """Newton's method, differentiated by the implicit function theorem."""
    y = st.while_loop(lambda y: (abs(y * y - a) > 1e-13).any(), lambda y: (y + a / y) / 2, a + 1)
    return y, lambda delta: delta / (2 * y)


@st.custom_gradient
def clipped(x, *, limit):
    return x, lambda delta: st.clip(delta, -limit, limit)


@st.custom_gradient
def doubled_rule_product(a, b):
    return a * b, lambda delta: (2 * delta * b, 2 * delta * a)


def test_higher_orders_and_forward_mode(backend):
    a = st.scalar("a")
    orders = [root(a)]
    for _ in range(3):
        orders.append(st.grad(orders[-1], a))
    got = evaluate({a: 4.0}, [*orders, st.jvp(orders[0], a, 3.0)], backend)
    assert_close(got, [2.0, 1 / 4, -1 / 32, 3 / 256, 3 / 4])


def test_in_loops_branches_and_under_vmap(backend):
    w, xs = st.scalar("w"), st.matrix("xs", "T", "n")
    growth, _ = st.scan(lambda c, _: (clipped(c, limit=w) * 3, None), xs[0, 0], length=4)
    products = st.vmap(st.vmap(doubled_rule_product, (0, None)), (0, None))(xs, w)
    chosen = st.cond(w > 0, lambda: doubled_rule_product(w, w), lambda: w)
    outputs = [
        growth,
        st.grad(growth, xs)[0, 0],
        st.grad(products.sum(), [xs, w]),
        st.grad(chosen, w),
        st.grad(st.vmap(root)(xs * xs).sum(), xs),
    ]
    data = normal(0, 2, 3)
    value, cut, (d_xs, d_w), branch, signs = evaluate({w: 5.0, xs: data}, outputs, backend)
    assert_close([value, cut, d_w, branch], [81 * data[0, 0], 5.0, 2 * data.sum(), 20.0])
    assert_close(d_xs, np.full((2, 3), 10.0))
    assert_close(signs, np.sign(data))


def test_closed_over_values_get_their_ordinary_gradient(backend):
    x, scale = st.vector("x", 2), st.scalar("scale")

    @st.custom_gradient
    def quantised(x):
        return st.rint(x) * scale**2, lambda delta: delta * scale

    y = quantised(x).sum()
    d_x, d_scale = st.grad(y, [x, scale])
    got = evaluate({x: [1.2, 2.9], scale: 3.0}, [*d_x, d_scale, st.grad(d_x[0], scale)], backend)
    assert_close(got, [3.0, 3.0, 24.0, 1.0])


def test_several_results_share_one_call_of_the_rule(backend):
    @st.custom_gradient
    def normalised_gradient(parts):
        def backward(delta):
            size = st.sqrt((delta["v"] ** 2).sum() + delta["s"] ** 2)
            return {"v": delta["v"] / size, "s": delta["s"] / size}

        return {**parts, "where": parts["v"].argmax()}, backward

    v, s = st.vector("v", "n"), st.scalar("s", "float32")
    out = normalised_gradient({"v": v, "s": s})
    outputs = [out, st.grad(2 * out["v"].sum() + out["s"], [v, s])]
    values, (d_v, d_s) = evaluate({v: [1.0, 5.0], s: 0.5}, outputs, backend)
    assert_close(values["s"], np.float32(0.5))
    assert values["where"] == 1
    assert_close(d_v, [2 / 3, 2 / 3])
    assert_close(d_s, np.float32(1 / 3), 1e-6)


def test_the_rule_follows_a_patch_and_keeps_the_zeros_of_where():
    @st.custom_gradient
    def mean_log(x):
        return st.log(x).mean(), lambda delta: delta * st.ones_like(x) / x / x.shape[0]

    x, other = st.vector("x", "n"), st.vector("other", "m")
    patched = st.Patch({x: other}).apply(mean_log(x))
    assert_close(st.grad(patched, other).eval({other: [1.0, 2.0]}), [0.5, 0.25])
    skipped = st.where((x > 0).all(), mean_log(x), 0.0)
    assert_close(st.grad(skipped, x).eval({x: [0.0, np.nan]}), [0.0, 0.0])


def test_errors_name_the_function():
    x = st.vector("x", 3)

    def broken(*returned):
        return st.custom_gradient(lambda a, b: returned)(x, x)

    with pytest.raises(TypeError, match=r"must return a pair.*test_custom_gradient"):
        broken(x, x)
    with pytest.raises(TypeError, match="each of 2 arguments"):
        broken(x, lambda delta: delta)
    with pytest.raises(ValueError, match=r"gradient of type float64 for `x`"):
        broken(x, lambda delta: (None, delta.sum()))
