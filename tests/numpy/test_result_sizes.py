"""Functions whose result would have a size that depends on data."""

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_equal, uncompiled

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
