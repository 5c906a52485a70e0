from functools import partial

import numpy as np

import symtensor as st
from tests.helpers import normal
from tests.operators.formulas import like_numpy
from tests.operators.harness import Case

VALUES = {
    "s": normal(0),
    "u": normal(1, 3),
    "v": normal(2, 4),
    "m": normal(3, 3, 4),
    "n": normal(4, 2, 4),
    "t": normal(5, 2, 3, 4),
    "thin": normal(6, 1, 3, 1),
    "i": np.array([[3, -1, 2, 0]], "int8"),
    "nothing": np.zeros((0, 4)),
}
cases = partial(like_numpy, VALUES)

CASES = [
    *cases("""
    full((2, 3), s); full(m.shape, v); full(3, 7, "int8"); zeros((2, 0)); zeros(m.shape, "int32")
    ones(3); ones(t.shape, "bool"); arange(5); arange(2, v.shape[0] + 5, 3); arange(1, 0, -0.25)
    arange(m.size, dtype="int16"); eye(3); eye(u.shape[0], v.shape[0], 1, "int8")
    linspace(0, 1, 5); zeros_like(m); zeros_like(m, "int8"); ones_like(i); full_like(m, s)
    reshape(t, (4, -1)); reshape(t, (t.shape[0], -1)); reshape(s, (1, 1)); ravel(t); ravel(m.T)
    expand_dims(m, 1); expand_dims(v, (0, -1)); squeeze(thin); squeeze(thin, -1)
    transpose(t); transpose(t, (1, -1, 0)); swapaxes(t, 0, -1); moveaxis(t, (0, 1), (-1, 0))
    broadcast_to(v, t.shape); broadcast_to(thin, (2, 2, 3, 4)); meshgrid(u, v)
    meshgrid(u, v, u, indexing="ij"); concatenate([m, n, nothing, i]); concatenate([m, m], -1)
    concatenate([u, m], None); stack([v, m[0], v]); stack([m, -m], -1); hstack([u, s, v])
    hstack([m, m[:, :1]]); vstack([v, n]); block([[m, u[:, None]], [v[None], s]])
    tile(v, 2); tile(n, (2, 1, 2)); flip(t); flip(t, (0, -1)); roll(m, 5); roll(t, (1, -2), (0, 2))
    repeat(n, 2); repeat(m, [2, 0, 1], 0); split(m, 2, 1); split(v, [1, 3])
    diag(u); diag(u, -1); diag(m, 1); diagonal(m); diagonal(t, -1, 2, 0)
    tril(m); tril(t, 1); triu(m); triu(t, -1)
    pad(m, 1); pad(m, ((0, 2), (1, 0)), constant_values=((1.5, 2), (3, 4)))
    pad(nothing, 1, constant_values=2); pad(m, (2, 1), "edge"); pad(n, ((1, 0), (9, 2)), "reflect")
    pad(u, (7, 4), "symmetric"); pad(n, ((3, 5), (0, 6)), "wrap")
    """),
    *cases("linspace(s, v, 3, endpoint=False, axis=-1); linspace(s, 2, v.shape[0])"),
    *cases("unstack(m); unstack(t, axis=-1)", named=False),
    *cases('pad(roll(m, 1, 0), (1, 5), "reflect")', sample=True),
    Case(
        "st.constant", lambda: st.constant([[1, 2]]), lambda: [np.array([[1, 2]])], [], "", "numpy"
    ),
    Case(
        "st.constant",
        lambda x: st.constant(np.float32([1, -2, 3])) * x,
        lambda x: np.array([1, -2, 3]) * x,
        [VALUES["u"]],
        "factor",
        "numpy",
    ),
]
