"""Convolutions in every combination of options, cut into pieces in every way, and their errors."""

import itertools
import tracemalloc

import numpy as np
import pytest

import symtensor as st
from symtensor import costs
from tests.helpers import (
    assert_close,
    assert_equal,
    evaluate,
    normal,
    numba_extended,
    slope,
    uncompiled,
    variable_like,
)
from tests.helpers.cuda import running
from tests.helpers.cuda.fixtures import cupy, emulated  # noqa: F401
from tests.helpers.pytorch import F, torch
from tests.operators.cases_conv import torch_conv

#: (groups, inputs of each, outputs of each): dense, grouped, depthwise, and with a multiplier.
CHANNELS = [(1, 4, 3), (2, 2, 3), (3, 1, 1), (2, 1, 2)]


def combinations(rank, transpose):
    """Arrays and options, for each combination of the options."""
    grid = itertools.product([1, 2], [0, 1], [1, 2], CHANNELS, [False, True], [1, 3])
    for seed, (stride, padding, dilation, channels, channel_last, size) in enumerate(grid):
        groups, inputs, outputs = channels
        extents, kernel = (7, 5, 6)[:rank], (size, min(size, 2), size)[:rank]
        w = normal(seed, groups * outputs, inputs, *kernel)
        given, made = groups * inputs, groups * outputs
        options = {"stride": (stride, 1, stride)[:rank], "padding": padding, "dilation": dilation}
        options |= {"groups": groups, "channel_last": channel_last}
        if transpose:
            given, made, extents = made, given, (4, 3, 3)[:rank]
            options["output_padding"] = (stride - 1, 0, 0)[:rank]
        x = normal(seed + 1, 3, given, *extents)
        yield [np.moveaxis(x, 1, -1) if channel_last else x, w, normal(seed, made)], options


def check(arrays, options, transpose, backend, named=False, tolerance=1e-10):
    variables = [variable_like(name, x, named) for name, x in zip("xwb", arrays, strict=False)]
    y = (st.nn.conv_transpose if transpose else st.nn.conv)(*variables, **options)
    outputs = [y, *st.grad((y * y).sum(), variables)]
    found = evaluate(dict(zip(variables, arrays, strict=True)), outputs, backend)
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    y = torch_conv(*tensors, transpose=transpose, **options)
    for ours, theirs in zip(found, [y, *torch.autograd.grad((y * y).sum(), tensors)], strict=True):
        scale = float(theirs.detach().abs().max()) or 1.0
        assert_close(ours / scale, theirs.detach().numpy() / scale, tolerance, str(options))


def cut_finely(monkeypatch, columns):
    """Make small convolutions take the paths of large ones."""
    monkeypatch.setattr(costs, "FEWEST_PATCH_COLUMNS", columns)
    monkeypatch.setattr(costs, "MOST_PATCH_COLUMNS", columns)
    monkeypatch.setattr(costs, "PATCH_ROUNDING", 1)
    monkeypatch.setattr(costs, "FEWEST_JOB_ROWS", 1)
    monkeypatch.setattr(costs, "MOST_FILTER_PARTS", 2)


@pytest.mark.extended
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_every_combination(rank, transpose):
    for arrays, options in combinations(rank, transpose):
        check(arrays, options, transpose, "numpy")


CUTS = [(1, 3, 3), (1, 14, 3), (2, 10, 5), (2, 70, 5), (3, 60, 37)]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("rank", "columns", "every"),
    [
        (1, 3, 37),
        (1, 14, 37),
        (2, 10, 67),
        *(pytest.param(*x, marks=pytest.mark.slow) for x in CUTS),
    ],
)
def test_pieces(monkeypatch, rank, columns, every):
    cut_finely(monkeypatch, columns)
    for transpose in (False, True):
        chosen = list(combinations(rank, transpose))[columns % 7 + transpose :: every]
        for number, (arrays, options) in enumerate(chosen):
            check(arrays, options, transpose, "python", named=number % 3 == 1)


LARGE = [
    ((5, 8, 9, 9), (10, 8, 3, 3), {"padding": 1, "stride": 2}),
    ((2, 3, 67, 37), (5, 3, 3, 5), {"padding": (1, 2)}),
    ((1, 32, 30, 30), (8, 32, 3, 3), {}),
    ((3, 6, 2503), (12, 1, 7), {"groups": 6, "stride": 3}),
    ((3, 5, 21, 23), (5, 1, 3, 3), {"groups": 5, "padding": 1}),
    ((3, 20, 19, 23), (7, 20, 1, 1), {}),
    ((2, 4, 9, 12, 13), (6, 2, 2, 3, 3), {"groups": 2, "dilation": (2, 1, 2)}),
]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("number", "dtype", "named"),
    [
        pytest.param(*case, marks=[] if case == (1, "float32", False) else pytest.mark.slow)
        for case in itertools.product(range(len(LARGE)), ["float32", "float64"], [False, True])
    ],
)
def test_compiled_at_size(number, dtype, named):
    *shapes, options = LARGE[number]
    arrays = [normal(i, *shape).astype(dtype) for i, shape in enumerate(shapes)]
    check(arrays, options, False, "numba", named, 1e-5 if dtype == "float32" else 1e-12)


@pytest.mark.slow
def test_a_long_depthwise_gradient_stays_accurate():
    x, w = st.tensor("x", (1, 1, "T"), "float32"), st.tensor("w", (1, 1, 2), "float32")
    values = {x: np.full((1, 1, 4_000_001), 0.1, "float32"), w: np.ones(w.shape, "float32")}
    d_w = evaluate(values, st.grad(st.nn.conv(x, w).sum(), w), "numba")
    assert_close(d_w, np.full(w.shape, 400_000, "float32"), 1e-6)


def test_large_batches_need_little_memory_and_threads_change_nothing(monkeypatch):
    x, w = st.tensor("x", ("N", 8, 24, 24), "float32"), st.tensor("w", (8, 8, 5, 5), "float32")
    f = st.function([x, w], st.grad(st.nn.conv(x, w).sum(), w))
    arrays = normal(0, 301, 8, 24, 24).astype("float32"), np.ones(w.shape, "float32")
    f(arrays[0][:1], arrays[1])
    monkeypatch.setenv("SYMTENSOR_THREADS", "1")
    tracemalloc.start()
    alone = f(*arrays)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * arrays[0].nbytes  # all patches at once would be 17 times the input
    monkeypatch.setenv("SYMTENSOR_THREADS", "3")
    assert_equal(f(*arrays), alone)


@pytest.mark.extended
@uncompiled
@pytest.mark.parametrize("mapped", [(0, None), (None, 0), (0, 0)])
def test_mapped_over_data_or_filters(backend, mapped):
    shapes = [(2, 4, 5), (6, 2, 2)]
    arrays = [normal(i, *([3] if mapped[i] == 0 else []), *shapes[i]) for i in range(2)]
    variables = [variable_like(name, x) for name, x in zip("xw", arrays, strict=True)]

    def ours(x, w):
        y = st.nn.conv(x, w, stride=2, groups=2)
        return y, *st.grad((y * y).sum(), (x, w))

    def theirs(x, w):
        y, pull = torch.func.vjp(lambda x, w: F.conv1d(x, w, stride=2, groups=2), x, w)
        return y, *pull(2 * y)

    outputs = st.vmap(ours, mapped)(*variables)
    found = evaluate(dict(zip(variables, arrays, strict=True)), outputs, backend)
    expected = torch.func.vmap(theirs, mapped)(*map(torch.tensor, arrays))
    for a, b in zip(found, expected, strict=True):
        assert_close(a, b.numpy())


def test_a_convolutional_recurrence_runs_in_blocks_of_samples():
    h, w = st.tensor("h", (16, 2, 8)), st.tensor("w", (2, 2, 3))

    def step(h, _):
        return st.tanh(st.nn.avg_pool(st.nn.conv(h, w, padding=2), 3, 1)), None

    last, _ = st.scan(step, h, st.arange(3))
    outputs = [last, *st.grad(last.sum(), [h, w])]
    f = st.function([h, w], outputs, backend="python")
    assert "scan_rows" in f.source
    values = {h: normal(0, *h.shape), w: normal(1, *w.shape)}
    for a, b in zip(f(*values.values()), evaluate(values, outputs, "numpy"), strict=True):
        assert_close(a, b)


@numba_extended
def test_groups_stride_and_dilation_with_a_row_left_over(backend):
    def by_loops(x, w):
        padded, y = np.pad(x[0], [(0, 0), (1, 1), (1, 1)]), np.zeros((1, 6, 3, 2))
        for o, i, j, c, u, v in np.ndindex(6, 3, 2, 2, 2, 3):
            y[0, o, i, j] += w[o, c, u, v] * padded[o // 3 * 2 + c, 2 * (i + u), 2 * (j + v)]
        return y

    x0, w0, delta = normal(1, 1, 4, 6, 5), normal(2, 6, 2, 2, 3), normal(3, 1, 6, 3, 2)
    x, w = variable_like("x", x0), variable_like("w", w0)
    y = st.nn.conv(x, w, stride=2, padding=1, dilation=2, groups=2)
    found, d_x, d_w = evaluate({x: x0, w: w0}, [y, *st.vjp(y, (x, w), delta)], backend)
    assert_close(found, by_loops(x0, w0))
    assert_close(d_x, slope(lambda x: (by_loops(x, w0) * delta).sum(), x0), 1e-6)
    assert_close(d_w, slope(lambda w: (by_loops(x0, w) * delta).sum(), w0), 1e-6)


@uncompiled
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("sizes", [(0, 2, 3), (0, 1, 1), (2, 0, 3), (2, 3, 0)])
def test_no_samples_or_channels(backend, named, sizes):
    samples, inputs, outputs = sizes
    x0, w0 = np.ones((samples, inputs, 5, 6)), np.ones((outputs, inputs, 4, 4))
    x, w = variable_like("x", x0, named), variable_like("w", w0, named)
    y = st.nn.conv(x, w, padding=1)
    found = evaluate({x: x0, w: w0}, [y, *st.grad(y.sum(), [x, w])], backend)
    for array, shape in zip(found, [(samples, outputs, 4, 5), x0.shape, w0.shape], strict=True):
        assert_equal(array, np.zeros(shape))


@uncompiled
def test_integers_constants_and_named_groups(backend):
    x, values = st.tensor("x", (1, "C", 5), "int32"), np.arange(10, dtype="int32").reshape(1, 2, 5)
    w = st.ones((x.shape[1], 1, 2), "int32")
    outputs = st.nn.conv(x, w, 1, groups=x.shape[1]), st.nn.conv(x, np.ones((1, 2, 5), "int32"))
    depthwise, dense = evaluate({x: values}, outputs, backend)
    assert_equal(depthwise, values[..., 1:] + values[..., :-1] + 1)
    assert_equal(dense, np.full((1, 1, 1), 45, "int32"))


@pytest.mark.extended
@uncompiled
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_fold_is_the_adjoint_of_unfold(backend, rank):
    x0 = normal(0, 2, 2, *(6, 5, 4)[:rank])
    x, options = variable_like("x", x0), {"stride": 2, "padding": 1, "dilation": (2, 1, 1)[:rank]}
    columns = st.nn.unfold(x, 3, **options)
    delta = normal(1, *columns.shape)
    outputs = [columns, st.nn.fold(delta, x.shape[2:], 3, **options)]
    unfolded, folded = evaluate({x: x0}, outputs, backend)
    assert_close((unfolded * delta).sum(), (folded * x0).sum())
    w = normal(2, 3, 2, *[3] * rank)
    expected = torch_conv(torch.tensor(x0), torch.tensor(w), **options).flatten(2)
    assert_close(w.reshape(3, -1) @ unfolded, expected.numpy())


def network(x, dense, depthwise):
    y = st.nn.max_pool(st.nn.conv(x, dense, padding=1), 3, 2, padding=1)
    y = st.nn.avg_pool(st.nn.conv(y, depthwise, groups=4, padding="same"), 2, 1)
    loss = (st.nn.conv_transpose(y, dense, stride=2, groups=2) ** 2).sum()
    return [loss, *st.grad(loss, [x, dense, depthwise])]


@pytest.mark.extended
@pytest.mark.parametrize(
    "placement",
    ["chosen", *(pytest.param(name, marks=pytest.mark.slow) for name in running.PLACEMENTS)],
)
def test_on_cuda(cupy, monkeypatch, placement):  # noqa: F811
    running.force_placement(monkeypatch, placement)
    shapes = [("N", 3, 9, 8), (4, 3, 3, 3), (4, 1, 3, 2)]
    variables = [st.tensor(f"a{i}", shape) for i, shape in enumerate(shapes)]
    few, more = ([normal(0, n, 3, 9, 8), *(normal(1, *s) for s in shapes[1:])] for n in (2, 5))
    f = running.check(variables, network(*variables), few, more)
    if cupy is running.strict_cupy:
        assert running.counted(f, *few) == running.counted(f, *more)


def test_as_a_formula():
    x, w = st.tensor("x", (1, 1, 3)), st.tensor("w", (1, 1, 2))
    formula = st.to_sympy(st.nn.conv(x, w)[0, 0, 1]).doit()
    assert str(formula) == "w[0, 0, 0]*x[0, 0, 1] + w[0, 0, 1]*x[0, 0, 2]"


IMPOSSIBLE = [
    ("conv", [(1, 2, 3, 5), (2, 2, 4, 4)], {}, "kernel of w .* larger than x"),
    ("conv", [(1, 2, 4), (2, 2, 3)], {"dilation": 2}, "kernel of w .* dilation"),
    ("conv", [(1, 2, 4), (2, 2, 0)], {}, "kernel of w .* empty"),
    ("conv", [(1, 5, 4), (2, 2, 3)], {"groups": 2}, "groups=2 does not divide .* of x"),
    ("conv", [(1, 4, 6), (3, 2, 5)], {"groups": 2}, "groups=2 does not divide .* of w"),
    ("conv", [(1, 4, 6), (2, 3, 5)], {}, "x has .* channels, but w takes"),
    ("conv", [(1, 4, 6), (2, 4, 5), (3,)], {}, "b needs one element"),
    ("conv_transpose", [(1, 3, 4), (3, 2, 2)], {"groups": 2}, "groups=2 does not divide"),
    ("conv_transpose", [(1, 3, 4), (2, 2, 2)], {}, "x has .* channels, but w takes"),
    ("conv_transpose", [(1, 3, 2), (3, 2, 2)], {"padding": 2}, "padding .* leaves nothing"),
    ("unfold", [(1, 2, 3, 4)], {"kernel_size": 4}, "kernel_size .* larger than x"),
    ("fold", [(1, 5, 4)], {"output_size": 3, "kernel_size": 2}, "rows of x .* kernel_size"),
    ("fold", [(1, 4, 5)], {"output_size": 3, "kernel_size": 2}, "columns, but output_size"),
]


@uncompiled
@pytest.mark.parametrize(("name", "shapes", "options", "message"), IMPOSSIBLE)
def test_impossible_sizes(backend, name, shapes, options, message):
    function, arrays = getattr(st.nn, name), list(map(np.ones, shapes))
    with pytest.raises(ValueError, match=message):
        function(*arrays, **options)
    variables = [variable_like(f"a{i}", x, named=True) for i, x in enumerate(arrays)]
    y = function(*variables, **options)
    for output in (y, st.grad(y.sum(), variables[0])):
        f = st.function(variables, output, backend=backend)
        with pytest.raises(ValueError, match=message):
            f(*arrays)


@pytest.mark.parametrize("function", ["conv", "conv_transpose"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("stride", 0),
        ("stride", (1, 1, 1)),
        ("stride", 1.5),
        ("dilation", -1),
        ("padding", -1),
        ("padding", "full"),
        ("padding", ((1, 2, 3), 1)),
        ("groups", 0),
        ("w", np.ones((2, 2, 3))),
        ("x", np.ones((4, 4))),
        ("b", np.ones((2, 2))),
    ],
)
def test_impossible_options(function, name, value):
    arguments = {"x": np.ones((1, 2, 4, 4)), "w": np.ones((2, 2, 3, 3)), name: value}
    with pytest.raises((ValueError, TypeError), match=rf"\b{name}\b"):
        getattr(st.nn, function)(**arguments)


def test_output_padding_is_below_the_stride():
    with pytest.raises(ValueError, match="output_padding"):
        st.nn.conv_transpose(np.ones((1, 1, 4)), np.ones((1, 1, 3)), stride=2, output_padding=2)
