import numpy as np
import pytest
from numpy.testing import assert_allclose

import symtensor as st
from tests.helpers import evaluate, uncompiled

BRANCHES = [lambda x: 0, lambda x: 1, np.sin, np.log, lambda x: x**3]


@uncompiled
def test_each_row_takes_its_branch(backend):
    i, x = st.vector("i", "n", "int64"), st.vector("x", "n")
    y = st.vmap(lambda i, x: st.switch(i, BRANCHES, x))(i, x)
    values = {i: [0, 1, 2, 3, 4, -1], x: [-1, -1, -1, 2, -1, 2]}
    found, slopes = evaluate(values, [y, st.grad(y.sum(), x)], backend)
    assert_allclose(found, [0, 1, np.sin(-1), np.log(2), -1, 8])
    assert_allclose(slopes, [0, 0, np.cos(-1), 0.5, 3, 12])


@uncompiled
def test_only_one_branch_runs_and_the_index_is_checked(backend):
    i, x = st.scalar("i", "int32"), st.vector("x")
    f = st.function([i, x], st.switch(i, [lambda k=k: x[k] for k in range(3)]), backend=backend)
    assert f(1, [4, 5]) == 5
    with pytest.raises(IndexError, match=r"3 is out of bounds for the branches.*test_switch.py"):
        f(3, [4, 5, 6, 7])
    with pytest.raises(TypeError, match="integer Scalar"):
        st.switch(x[0], BRANCHES, x[0])
