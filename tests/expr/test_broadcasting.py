"""Broadcasting between named sizes."""

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, normal


def test_named_size_of_one_does_not_broadcast(backend):
    """A named size that is 1 against one that is 3 is a ValueError, even if only the gradient is
    asked for.
    """
    a, b = st.vector("a", "n"), st.vector("b", "m")
    f = st.function([a, b], st.grad((a + b).sum(), a), backend=backend)
    assert_close(f(np.ones(3), np.ones(3)), np.ones(3))
    with pytest.raises(ValueError):
        f(np.ones(1), np.ones(3))


def test_column_minus_row_squared_error(backend):
    """The mean square of an (n, 1) column minus an (m,) row has gradients of the operands' own
    shapes, also when n equals m.
    """
    column, row = st.matrix("column", "n", 1), st.vector("row", "m")
    f = st.function(
        [column, row], st.grad(((column - row) ** 2).mean(), [column, row]), backend=backend
    )
    for n, m in ((3, 4), (3, 3), (1, 2)):
        c, r = normal(1, n, 1), normal(2, m)
        d_column, d_row = f(c, r)
        assert_close(d_column, 2 * (c - r.mean()) / n)
        assert_close(d_row, 2 * (r - c.mean()) / m)
