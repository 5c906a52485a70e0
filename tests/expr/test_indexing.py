"""Indexing and `.at` against NumPy, for generated indices."""

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings, strategies as some
from hypothesis.extra import numpy as arrays

import symtensor as st
from tests.helpers import (
    assert_close,
    assert_equal,
    eager,
    evaluate,
    normal,
    uncompiled,
    variable_like,
)

BOUNDS = some.none() | some.integers(-6, 6)
SLICES = some.builds(slice, BOUNDS, BOUNDS, some.sampled_from([None, 1, 2, 3, -1, -2]))
EXAMPLES = {"numpy": 150, "python": 40, "numba": 4}


@some.composite
def selections(draw):
    """A shape, and an index that is valid for it."""
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4))
    common = draw(arrays.array_shapes(min_dims=1, max_dims=2, min_side=0, max_side=3))
    index_shapes = some.sampled_from([(), common, common[1:], (*common[:-1], 1)])
    items = []
    for size in shape:
        options = SLICES
        if size:
            positions = some.integers(-size, size - 1)
            dtypes = some.sampled_from(["int64", "int8"])
            options |= positions | arrays.arrays(dtypes, index_shapes, elements=positions)
        items.append(draw(options))
    start = draw(some.integers(0, len(items)))
    if draw(some.booleans()):
        items[start : draw(some.integers(start, len(items)))] = [...]
    elif draw(some.booleans()):
        del items[start:]
    for _ in range(draw(some.integers(0, 2))):
        items.insert(draw(some.integers(0, len(items))), None)
    return shape, tuple(items)


def check_selection(shape, index, named, symbolic, backend):
    data = normal(1, *shape)
    update = normal(2, *data[index].shape)
    x = variable_like("x", data, named)
    values, items = {x: data}, list(index)
    for i, item in enumerate(index):
        if symbolic and isinstance(item, np.ndarray):
            items[i] = variable_like("i", item, named)
            values[items[i]] = item
    picked, at = x[tuple(items)], x.at[tuple(items)]
    outputs = [picked, at.set(update), at.add(update), at.set(2), st.vjp(picked, x, update)]
    expected = [
        data[index],
        eager.set_at(data, index, update),
        eager.add_at(data, index, update),
        eager.set_at(data, index, 2),
        eager.add_at(np.zeros(shape), index, update),
    ]
    for result, wanted in zip(evaluate(values, outputs, backend), expected, strict=True):
        assert_close(result, wanted)
    if not named:
        assert picked.shape == update.shape


@pytest.mark.extended
def test_generated_indices(backend):
    @settings(
        max_examples=EXAMPLES[backend],
        deadline=None,
        derandomize=True,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(selections(), some.booleans(), some.booleans())
    def check(selection, named, symbolic):
        check_selection(*selection, named, symbolic, backend)

    check()


def test_one_compile_slices_every_length(backend):
    def model(x):
        n = x.shape[0]
        plain = [x[1:], x[:-1], x[-2:], x[:3], x[::2], x[::-1], x[3:0:-2], x[-2:5], x[1:][1:-1]]
        return [*plain, x[: n // 2], x[n - 3 :], x[1:] - x[:-1], x[2:4]]

    x = st.vector("x", "n")
    f = st.function([x], model(x), backend=backend)
    for n in range(8):
        data = normal(n, n)
        for result, expected in zip(f(data), model(data), strict=True):
            assert_equal(result, expected)


@uncompiled
def test_slices_of_one_element_broadcast(backend):
    x, data = st.matrix("x"), normal(1, 2, 3)
    result = evaluate({x: data}, x[:1] * x[:, 1:2] + x[-1:], backend)
    assert_close(result, data[:1] * data[:, 1:2] + data[-1:])


def test_masks_lists_and_sizes_as_indices(backend):
    mask = np.array([[True, False, True], [False, False, True]])

    def model(x, i):
        return [x[mask], x[:, mask[0]], x[[1, 0], [i, 2]], x[x.shape[0] - 1], x[[]], x[i % 2, i]]

    x, i = st.matrix("x", "n", 3), st.scalar("i", "uint8")
    values = {x: normal(1, 2, 3), i: np.uint8(1)}
    results = evaluate(values, model(x, i), backend)
    for result, expected in zip(results, model(*values.values()), strict=True):
        assert_equal(result, expected)


@pytest.mark.parametrize(
    "index", [3, -4, (0, 0), 1.0, "a", (..., ...), np.array([0, 3]), np.array([True, False])]
)
def test_indices_that_numpy_refuses(index):
    with pytest.raises(IndexError):
        np.zeros(3)[index]
    with pytest.raises(IndexError):
        st.vector("x", 3)[index]


def test_set_with_repeated_index(backend):
    """When .at[].set writes one slot twice, only the value that was kept gets that slot's
    gradient.
    """
    x, v, index = st.vector("x", 4), st.vector("v", 3), st.vector("index", 3, dtype="int64")
    y = x.at[index].set(v)
    f = st.function(
        [x, v, index],
        [y, *st.grad((y * np.array([1.0, 2.0, 3.0, 4.0])).sum(), [x, v])],
        backend=backend,
    )
    got, d_x, d_v = f(np.zeros(4), np.array([10.0, 20.0, 30.0]), np.array([2, 0, 2]))
    assert_close(got, [20.0, 0.0, 30.0, 0.0])
    assert_close(d_v, [0.0, 1.0, 3.0])
    assert_close(d_x, [0.0, 2.0, 0.0, 4.0])


def test_negative_index_on_middle_axis(backend):
    """On a middle axis of size 3, indices -1 and -3 count from the end, and 3 or -4 is an
    IndexError.
    """
    x, index = st.tensor("x", (2, "n", 4)), st.vector("index", "k", dtype="int64")
    f = st.function([x, index], x[:, index, :], backend=backend)
    data = np.arange(24.0).reshape(2, 3, 4)
    assert_equal(f(data, np.array([-1, 1, -3])), data[:, [2, 1, 0], :])
    for bad in (3, -4):
        with pytest.raises(IndexError):
            f(data, np.array([0, bad]))
