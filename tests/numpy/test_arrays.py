import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, assert_equal, evaluate, normal
from tests.helpers.formulas import check_errors, check_gradients, check_values, each_way, uncompiled

SMOOTH = """
diagonal(m, 1); t.diagonal(-1, 2, 0); diag(v, -2); diag(v, 1); diag(m); tril(t, 1); triu(m, -1)
take(m, i, 1); m.take([[5, 0], [5, -1]]); take_along_axis(m, argmax(m, 1)[:, None], 1)
repeat(m, 2, 1); m.repeat([2, 0, 1], 0); tile(m, (2, 1, 2)); roll(m, 1); roll(m, (-1, 6), (0, 1))
roll(v, i[2]); hstack([v, s]); vstack([m, v]); column_stack([n, v]); block([[a, m], [m.T, q]])
split(m, 2, 1)[1]; array_split(v, 3)[0]; split(long, [2, -3])[1]; array([[s, 1], [v[0], s]])
pad(m, ((1, 0), (2, 1)), constant_values=s); pad(m, 5, "reflect"); pad(v, (0, 9), "symmetric")
pad(m, (1, 2), "edge"); pad(u, 4, "wrap"); linspace(s, v, 5); meshgrid(v, u)[1]
select([v > 0.5, w > 0], [v, w], s)
"""

VALUES = """
diagonal(m, 7); diagonal(m, -7); diag(b); diag(empty, 1); diag(i8, -1); tril(b); triu(u8, 1)
identity(v.shape[0], "int8"); tri(3, 4, -1); tri(v.shape[0], dtype=bool); take(v, 1); take(s, 0)
take(v, []); take_along_axis(m, i, None); take_along_axis(m, i[None], 0)
take_along_axis(v[None], i8 % 4); repeat(s, 3); repeat(m, [2]); repeat(v, 0); repeat(b, u.shape[0])
tile(s, 2); tile(m, 2); tile(v, (u.shape[0], 0)); tile(m, ()); roll(empty, 3); roll(v, 0)
roll(long, v.shape[0]); roll(t, 1, (0, 2)); roll(m, (1, 2), 1); roll(s, 1); roll(v, u8[0])
hstack([m, i8]); hstack([f32[0], 1.0]); vstack([1, 2]); dstack([v, w]); dstack([m, f32])
column_stack([s, s]); append(m, v); append(m, f32, 1); block([s, v, 2]); block(v); block([[[v]]])
atleast_1d(s, m); atleast_2d(v); atleast_2d(s, t); atleast_3d(s, v, m, t); flipud(m); fliplr(t)
split(v, 4); split(m, [1, 9, 2], -1); array_split(long, 4); array_split(u, 5); split(v, [])
pad(i8, 1, constant_values=((1, 2), (3, 4))); pad(m, [[1], [2]], constant_values=(1, 2))
pad(f32, [1, 2], constant_values=0.1); pad(b, 1); pad(m, 0); pad(empty, 0, "edge")
pad(m, (u.shape[0], 0)); pad(m, 1, constant_values=(s, v[0])); pad(m, 1, constant_values=s * eye(2))
pad(v, u.shape[0], "wrap"); pad(v[None], 2, "reflect"); pad(empty, 2); pad(i, (3,), "edge")
linspace(0, 1); linspace(s, 2, 1); linspace(s, 2, 0); linspace(0, 1, v.shape[0], False, True)
linspace(f32, 2, 3, axis=-1); linspace(-3, 9, 6, dtype=int); linspace(u8, 0, 3)
meshgrid(v, i, u); meshgrid(v, u, indexing="ij"); meshgrid(m, u, sparse=True); meshgrid(v)
broadcast_arrays(s, i, m); asarray([1, 2], "float32"); asarray(f32); asarray(i, float)
array(v, ndmin=3); array([u, u]); asarray(2) * f32; asarray(v.shape[0]) * f32; size(m) * f32
size(t, 1) + ndim(t) + shape(t)[2] + i; select([b, ~b], [f32, 2]); concat([v, u])
permute_dims(t, (1, 0, 2)); v[:, newaxis] * pi * e
"""

ERRORS = """
diag(t); diagonal(v); diagonal(m, 0, 1, 1); take(v, 4); take(m, 0, 2); take_along_axis(m, i, 0)
take_along_axis(v, w); repeat(v, -1); repeat(v, [1, 2]); tile(v, -1); roll(m, (1, 2, 3), (0, 1))
hstack([m, n]); vstack([]); block([v, [w]]); block([]); block([(v, w)]); split(v, 3)
array_split(v, 0); unstack(s); fliplr(v); pad(v, -1); pad(v, 1.5); pad(v, 1, "mirror")
pad(m, (1, 2, 3)); pad(empty, 1, "edge"); linspace(0, 1, -1); meshgrid(v, indexing="yx")
select([b], [v, w]); select([v], [w])
"""


@each_way
def test_derivatives(backend, named):
    check_gradients(SMOOTH, backend, named)


@each_way
def test_values_and_dtypes(backend, named):
    check_values(VALUES, backend, named)


def test_errors():
    check_errors(ERRORS)


def test_unstack_needs_a_fixed_size():
    check_values("unstack(m); unstack(t, axis=-1)")
    with pytest.raises(TypeError, match="not known until the call"):
        st.unstack(st.vector("x"))


def test_pad_takes_widths_by_axis():
    x = normal(0, 2, 3)
    assert_equal(st.pad(x, {-1: (1, 2)}).eval(), np.pad(x, ((0, 0), (1, 2))))


def at_any_length(xp, x):
    padded = [xp.pad(x, (4, 7), mode) for mode in ("edge", "reflect", "symmetric", "wrap")]
    return [*padded, xp.roll(x, -3), xp.diag(x, 1), xp.diff(x, 2), *xp.array_split(x, 3)]


@uncompiled
def test_one_function_serves_every_length(backend):
    x = st.vector("x")
    f = st.function([x], at_any_length(st, x), backend=backend)
    for length in range(1, 7):
        for found, expected in zip(
            f(normal(0, length)), at_any_length(np, normal(0, length)), strict=True
        ):
            assert_equal(found, expected)
    with pytest.raises(ValueError, match="cannot pad an empty axis"):
        f([])


@uncompiled
def test_an_unequal_split_of_a_named_size_raises_in_the_call(backend):
    x = st.vector("x")
    with pytest.raises(ValueError, match="2 equal pieces"):
        evaluate({x: np.ones(5)}, st.split(x, 2), backend)


def cut_or_filled(array, size, fill, axis=0):
    widths = [(0, size if i == axis else 0) for i in range(array.ndim)]
    return np.pad(array, widths, constant_values=fill).take(range(size), axis)


@uncompiled
def test_nonzero_and_compress_are_cut_or_filled(backend):
    x, mask = st.matrix("x"), st.vector("mask", dtype="bool")
    sizes = (0, 2, 9)
    outputs = [
        [*st.nonzero(x, size=size, fill_value=-1), st.compress(mask, x, 1, size=size, fill_value=7)]
        for size in sizes
    ]
    f = st.function([x, mask], outputs, backend=backend)
    matrices = [np.array([[0, 2, 0, np.nan], [3, 0, 4, 5]]), np.zeros((2, 4)), np.ones((1, 0))]
    for data, keep in zip(matrices, [[1, 0, 1, 1], [0, 1], [0]], strict=True):
        for size, (rows, columns, kept) in zip(sizes, f(data, keep), strict=True):
            assert_equal([rows, columns], [cut_or_filled(i, size, -1) for i in np.nonzero(data)])
            assert_equal(kept, cut_or_filled(np.compress(keep, data, 1), size, 7, axis=1))
    with pytest.raises(IndexError):
        f(np.ones((1, 2)), [0, 0, 1])


@uncompiled
def test_only_what_compress_keeps_gets_a_gradient(backend):
    x = st.vector("x")
    total = st.compress(x > 0, st.sqrt(x), size=x.size - 2).sum()
    found = evaluate({x: [-1, 4, 0, 1, 16, 9, 25]}, st.grad(total, x), backend)
    assert_close(found, [0, 1 / 4, 0, 1 / 2, 1 / 8, 1 / 6, 1 / 10])
    found = evaluate({x: [1, 1, 1]}, st.grad(total, x), backend)
    assert_close(found, [0.5, 0, 0])


def test_diag_embed_is_undone_by_diagonal():
    for shape, offset in [((3,), -2), ((2, 3), 0), ((2, 3), 1)]:
        x = normal(0, *shape)
        expected = np.apply_along_axis(np.diag, -1, x, offset)
        embedded = st.linalg.diag_embed(x, offset=offset)
        assert_equal(embedded.eval(), expected)
        assert_equal(st.linalg.diagonal(embedded, offset=offset).eval(), x)
