"""What the table promises of indexing, shapes, updates and custom operators, beyond their cases."""

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, assert_equal, normal, uncompiled
from tests.operators.harness import covers

x, n = st.vector("x"), st.scalar("n", "int64")


@pytest.mark.parametrize(
    ("kind", "message", "build"),
    [
        (TypeError, r"st\.compress.*st\.where", lambda: x[x > 0]),
        (TypeError, r"st\.compress.*st\.where", lambda: x.at[x > 0].set(1.0)),
        (TypeError, "fixed size", lambda: st.unstack(x)),
        (TypeError, "cannot depend on data such as `n`", lambda: st.arange(n)),
        (TypeError, "step must", lambda: st.arange(0, x.shape[0], 0.5)),
        (TypeError, "size", lambda: st.nonzero(x)),
        (TypeError, "cannot depend on data", lambda: st.compress(x > 0, x, size=n)),
        (ValueError, "^size", lambda: st.nonzero(x, size=-1)),
        (ValueError, "^condition", lambda: st.compress(True, x, size=1)),
        (ValueError, "^reps", lambda: st.tile(x, -1)),
        (ValueError, "^num", lambda: st.linspace(0, 1, -1)),
        (TypeError, "'sin'.* no derivative", lambda: st.grad(st.custom_op(np.sin)(x).sum(), x)),
    ],
)
def test_impossible_arguments(kind, message, build):
    with pytest.raises(kind, match=message):
        build()


@uncompiled
@pytest.mark.parametrize("size", [1, 3])
def test_a_condition_that_holds_beyond_the_axis(backend, size):
    condition = st.vector("condition", dtype="bool")
    f = st.function([condition, x], st.compress(condition, x, size=size), backend=backend)
    assert_equal(f([False, False], np.zeros(0)), np.zeros(size))
    with pytest.raises(IndexError, match=r"index 2 .* condition"):
        f([True, False, True], [1.0, 2.0])


@covers("st.function(inputs, outputs, updates={dst: src})")
@uncompiled
def test_updates_wait_for_the_call_to_succeed(backend):
    dst = st.shared(np.float64(1))
    src = dst + x[n]
    f = st.function([x, n], [dst, src], updates={dst: src}, backend=backend)
    assert_equal(f([2.0, 5.0], 1), [1.0, 6.0])
    with pytest.raises(IndexError):
        f([2.0, 5.0], 2)
    assert dst.value == 6


def test_a_name_reaches_the_source():
    assert "hidden_state" in st.emit([x], (st.exp(x[0]).named("hidden_state") + x).sum())


def test_elementwise_functions_take_keywords():
    assert_close(st.subtract(x2=st.sigmoid(x=0.0), x1=2.0).eval(), 1.5)


def test_a_custom_formula_has_second_derivatives_in_a_loop():
    """Its value is saved, after which it seems to depend on all that the loop does."""
    sine = st.custom_op(lambda v: st.sin(v), derivatives=lambda y, v: st.cos(v))
    found, wanted = (
        st.hessian(st.scan(lambda c, v, f=f: (c * f(c + v), None), 1.0, x)[0], x)
        for f in (sine, st.sin)
    )
    assert_close(*st.function([x], [found, wanted], backend="numpy")(normal(0, 3)))


def test_a_custom_formula_that_closes_over_a_variable_in_a_loop_is_still_refused():
    w = st.scalar("w")
    scaled = st.custom_op(lambda v: st.fori_loop(0, 2, lambda _, c: c * w, v), derivatives=[None])
    with pytest.raises(TypeError, match="closes over"):
        st.grad(scaled(x).sum(), w)
