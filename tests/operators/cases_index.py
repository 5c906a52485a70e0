from functools import partial

import numpy as np

import symtensor as st
from tests.helpers import normal
from tests.operators.formulas import like_numpy
from tests.operators.harness import Case

VALUES = {
    "v": normal(0, 5),
    "m": normal(1, 3, 4),
    "t": normal(2, 2, 3, 4),
    "k": np.int64(-2),
    "i": np.array([2, 0, -1, 2, 1]),
    "j": np.array([1, 3, 0, 1, -2], "int8"),
    "grid": np.array([[2, 0], [1, 1], [0, -1]]),
    "none": np.zeros(0, "int64"),
}
V, M, T, K, ROWS, COLUMNS, GRID, _ = VALUES.values()
cases = partial(like_numpy, VALUES)


def updates(label, index, x, v, *indices, sample=False):
    """`.set` and `.add` at `index(*indices)`."""

    def assigned(x, v, *indices):
        x[index(*indices)] = v
        return x

    def added(x, v, *indices):
        np.add.at(x, index(*indices), v)
        return x

    def case(method, oracle):
        def ours(x, v, *indices):
            return getattr(x.at[index(*indices)], method)(v)

        spelling, values = f"x.at[index].{method}(v)", [x, v, *indices]
        return Case(spelling, ours, oracle, values, label, "numpy", sample=sample)

    return [case("set", assigned), case("add", added)]


def fitted(array, size, fill_value, axis=0):
    """Cut or filled to `size` along `axis`."""
    array = np.moveaxis(array, axis, 0)
    result = np.full((size, *array.shape[1:]), fill_value, array.dtype)
    result[: len(array)] = array[:size]
    return np.moveaxis(result, 0, axis)


def nonzero(label, a, size, fill_value=0):
    def oracle(a):
        return [fitted(positions, size, fill_value) for positions in np.nonzero(a)]

    ours = partial(st.nonzero, size=size, fill_value=fill_value)
    return Case("st.nonzero", ours, oracle, [a], label, "numpy", order=0)


def compress(label, condition, a, axis, size, fill_value=0):
    def oracle(condition, a):
        return fitted(np.compress(condition, a, axis), size, fill_value, axis or 0)

    ours = partial(st.compress, axis=axis, size=size, fill_value=fill_value)
    return Case("st.compress", ours, oracle, [condition, a], label, "numpy")


CASES = [
    *cases(
        """
        t[1]; t[k]; t[..., ::-2]; t[None, 1:, -1, None, :9]; v[3:1]; m[i]; m[i, j]; m[none]
        t[:, grid]; t[k, :, j]; m[i[:, None], j]; t[..., [3, 0, 3]]
        """,
        "x[index]",
    ),
    *cases("""
    take(m, j); take(t, grid, 1); take(m, k, -1); take(v, i > 0); take(v, [True, False])
    take_along_axis(m, grid); take_along_axis(m, grid[:, :1], 0); take_along_axis(m, j, None)
    """),
    *updates("repeated", lambda i: i, M[:, 0], V, ROWS, sample=True),
    *updates("pairs", lambda i, j: (i, j), M, V, ROWS, COLUMNS),
    *updates("rows", lambda grid: grid, M, normal(3, 4), GRID),
    *updates("slices", lambda: (..., slice(None, None, -2)), T, normal(4, 3, 1)),
    *updates("scalar", lambda k: (slice(None), k), T, normal(5), K),
    nonzero("filled", V * (V > 0), 6, -1),
    nonzero("cut", T > 0, 4),
    compress("filled", M[0] > 0, T, 2, 5, 1.5),
    compress("long condition", np.array([True, False, True, False]), V[:3], 0, 3),
    compress("cut", V < 0.5, M, None, 2),
]
