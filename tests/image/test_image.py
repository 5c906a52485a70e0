"""Resampling and suppression at their edges: wild coordinates, ties, empty axes, bad arguments."""

import math
import tracemalloc

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, assert_equal, evaluate, normal, variable_like
from tests.operators import cases_image as plain

image = st.image
INF, NAN = np.inf, np.nan
KEY = st.random.key(0)


def run(function, *values, backend="numpy", named=True):
    variables = [variable_like(f"x{i}", value, named) for i, value in enumerate(values)]
    return evaluate(dict(zip(variables, values, strict=True)), function(*variables), backend)


# The "python" back end checks the bounds of what it loads and stores.
@pytest.mark.parametrize("backend", ["numpy", "python"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_wild_coordinates(mode, dtype, backend):
    x, huge = np.array([[[[1, 2, 3]]]], dtype), np.finfo(dtype).max
    grid = np.array([[[[c, 0] for c in (NAN, INF, -INF, huge, -huge, 1e19, -1e19)]]], dtype)

    def read(x, grid):
        ys = [
            image.grid_sample(x, grid, mode=mode, padding_mode=padding)
            for padding in ("zeros", "border", "reflection")
        ]
        return ys, [st.grad(y[..., 1:].sum(), grid) for y in ys[:2]], st.grad(sum(ys).sum(), x)

    (zeros, border, reflected), slopes, _ = run(read, x, grid, backend=backend)
    assert_equal(zeros.ravel(), np.array([NAN, 0, 0, 0, 0, 0, 0], dtype))
    assert_equal(border.ravel(), np.array([NAN, 3, 1, 3, 1, 3, 1], dtype))
    assert np.isnan(reflected[..., :3]).all()
    assert (abs(reflected[..., 5:] - 2) <= 1).all()
    assert not np.any(np.array(slopes)[..., 1:, :])


@pytest.mark.slow
def test_wild_flows_and_offsets_when_compiled():
    x = np.arange(1.0, 7).reshape(1, 1, 2, 3)
    flow = np.array([[NAN, INF, -INF, 1e300, -1e19, 0], [0] * 6]).reshape(1, 2, 2, 3)

    def read(x, flow):
        ys = image.warp_by_flow(x, flow), st.nn.deform_conv(x, flow, np.ones((1, 1, 1, 1)))
        return ys, st.grad(sum(ys).sum(), x)

    (warped, deformed), _ = run(read, x, flow, backend="numba")
    assert_equal(warped.ravel(), [NAN, 3, 1, 6, 4, 6])
    assert_equal(deformed.ravel(), [NAN, 0, 0, 0, 0, 6])


def test_points_outside_do_not_read_an_infinite_border():
    grid = np.array([[[[-5.0, 0], [5, 0], [0, -9]]]])
    assert not image.grid_sample(np.full((1, 1, 2, 2), INF), grid).eval({}).any()


@pytest.mark.extended
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_kinks_and_halves_are_pytorchs(mode, align_corners, padding_mode):
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    x = normal(0, 1, 1, 1, 5 if align_corners else 4)
    grid = np.stack(np.meshgrid(np.arange(-28, 29) / 8, [0.0, 0.25]), -1)[None]
    points = plain.torch.tensor(grid, requires_grad=True)
    wanted = plain.torch_grid_sample(plain.torch.tensor(x), points, **options)
    wanted.sum().backward()

    def read(grid):
        y = image.grid_sample(x, grid, **options)
        return y, st.grad(y.sum(), grid)

    value, slope = run(read, grid)
    assert_close(value, wanted.detach().numpy())
    assert_close(slope, points.grad.numpy())


def test_affine_grid_puts_a_single_pixel_at_the_centre():
    grid = image.affine_grid(np.eye(2, 3)[None], (1, 1, 1, 3), align_corners=True).eval({})
    assert_equal(grid[0, 0], [[-1.0, 0], [0, 0], [1, 0]])


def test_nearest_positions_are_exact_integers():
    x, like = st.tensor("x", (1, 1, "n"), "int32"), st.vector("like", "m")
    ys = [image.interpolate(x, like.shape, mode=mode) for mode in ("nearest", "nearest-exact")]
    f = st.function([x, like], ys, backend="numpy")
    for n, m in [(2, 82), (14, 46), (26, 22), (49, 49), (3, 147), (100_003, 300_007)]:
        found = f(np.arange(n, dtype="int32")[None, None], np.zeros(m))
        i = np.arange(m)
        assert_equal(found[0][0, 0], np.int32(i * n // m))
        assert_equal(found[1][0, 0], np.int32((2 * i + 1) * n // (2 * m)))


@pytest.mark.parametrize("factor", [0.29, 0.7, 1 / 3, 2.5])
def test_a_named_size_scales_as_a_fixed_one(factor):
    x = st.tensor("x", (1, 1, "n"))
    f = st.function([x], image.interpolate(x, None, factor, mode="linear"), backend="python")
    for n in (0, 1, 3, 10, 100):
        value = normal(n, 1, 1, n)
        found = f(value)
        assert found.shape[2] == math.floor(n * factor)
        assert_close(found, image.interpolate(value, None, factor, mode="linear").eval({}))


def test_nms_ties_and_degenerate_boxes():
    boxes = np.array([[0, 0, 2, 2], [0, 0, 2, 1], [0, 0, 2, 2], [1, 1, 1, 1], [1, 1, 1, 1]])
    for scores, threshold, wanted in [
        ([1, 1, 1, 1, 1], 0.5, [1, 1, 0, 1, 1]),
        ([1, 1, 1, 1, 1], 1.0, [1, 1, 1, 1, 1]),
        ([NAN, -INF, -INF, INF, NAN], 0.5, [0, 1, 1, 1, 1]),
        ([0, 2, 1, 0, 0], 0.0, [0, 1, 0, 1, 1]),
    ]:
        assert_equal(image.nms(boxes, scores, threshold).eval({}), np.array(wanted, bool))


def test_nms_needs_no_table_of_pairs():
    boxes, scores = plain.some_boxes(0, 20_000)
    variables = st.matrix("boxes", "n", 4), st.vector("scores", "n")
    f = st.function(variables, image.nms(*variables, 0.1), backend="numpy")
    tracemalloc.start()
    try:
        kept = f(boxes, scores)
        assert tracemalloc.get_traced_memory()[1] < 1000 * len(boxes)
    finally:
        tracemalloc.stop()
    assert_equal(kept[kept], plain.nms(boxes[kept], scores[kept], 0.1))
    assert kept[scores.argmax()]


@pytest.mark.parametrize("per_class", [True, False])
def test_detections_with_zero_and_negative_scores(per_class):
    x = plain.some_detections(3, 1, 12, 7)
    x[..., 4] = np.arange(12) % 3 - 1
    v = variable_like("x", x)
    y = image.nms_detections(v, -2.0, 0.2, per_class=per_class)
    value, gradient = evaluate({v: x}, [y, st.grad(y.sum(), v)], "numpy")
    assert_close(value, plain.nms_detections(x, -2.0, 0.2, per_class))
    assert not gradient.any()


Z = np.zeros


@pytest.mark.extended
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("function", "shapes", "wanted"),
    [
        (lambda x: image.interpolate(x, (0, 3), mode="linear"), [(2, 1, 0, 2)], (2, 1, 0, 3)),
        (image.grid_sample, [(1, 2, 0, 3), (1, 4, 5, 2)], (1, 2, 4, 5)),
        (image.warp_by_flow, [(3, 2, 0, 3), (3, 2, 0, 3)], (3, 2, 0, 3)),
        (lambda x: image.shift(x, (1, 2), mode="wrap"), [(0, 3)], (0, 3)),
        (lambda x: image.patch_correlation(x, x, shift=1), [(2, 0, 2, 2)], (2, 3, 3, 2, 2)),
        (lambda boxes, scores: image.nms(boxes, scores, 0.5), [(0, 4), (0,)], (0,)),
        (image.nms_detections, [(2, 0, 7)], (2, 0, 7)),
        (image.nms_detections, [(2, 3, 5)], (2, 3, 5)),
        (lambda x: image.random_crop(KEY, x, (0,)), [(2, 0)], (2, 0)),
        (lambda x: image.random_erase(KEY, x, count=0), [(2, 1, 3, 3)], (2, 1, 3, 3)),
        (lambda x: image.augment(KEY, x, angle=1.0), [(0, 1, 3, 3)], (0, 1, 3, 3)),
        (st.nn.deform_conv, [(0, 2, 3, 3), (0, 8, 2, 2), (4, 2, 2, 2)], (0, 4, 2, 2)),
    ],
)
def test_empty_axes(function, shapes, wanted, named):
    found = run(function, *map(Z, shapes), backend="python", named=named)
    assert_equal(found.astype(float), Z(wanted))


X, W = Z((2, 4, 5, 6)), Z((6, 4, 3, 3))
OFFSET, KERNELS = Z((2, 18, 3, 4)), Z((2, 3, 3, 4))
#: Arguments whose sizes are wrong: the name in the error, the operator and its arrays.
MISMATCHES = [
    ("x", lambda x: image.interpolate(x, 3), [X[..., :0]]),
    ("theta", lambda theta: image.affine_grid(theta, X.shape), [Z((3, 2, 3))]),
    ("grid", image.grid_sample, [X, Z((2, 3, 3, 3))]),
    ("grid", image.grid_sample, [X, Z((3, 3, 3, 2))]),
    ("x", lambda *a: image.grid_sample(*a, padding_mode="border"), [X[..., :0], Z((2, 3, 3, 2))]),
    ("flow", image.warp_by_flow, [X, Z((2, 2, 6, 5))]),
    ("x2", image.patch_correlation, [X, X[:, :2]]),
    ("patch", lambda x: image.patch_correlation(x, x, patch=6), [X]),
    ("boxes", lambda *a: image.nms(*a, 0.5), [Z((3, 5)), Z(3)]),
    ("scores", lambda *a: image.nms(*a, 0.5), [Z((3, 4)), Z(2)]),
    ("x", image.nms_detections, [Z((2, 3, 4))]),
    ("size", lambda x: image.random_crop(KEY, x, (6, 2)), [X]),
    ("offset", st.nn.deform_conv, [X, Z((2, 19, 3, 4)), W]),
    ("offset", st.nn.deform_conv, [X, Z((2, 54, 3, 4)), W]),
    ("offset", st.nn.deform_conv, [X, Z((2, 18, 5, 6)), W]),
    ("w", st.nn.deform_conv, [X, OFFSET, W[:, :2]]),
    ("w", st.nn.deform_conv, [X[:, :, :2], OFFSET[:, :, :0], W]),
    ("b", st.nn.deform_conv, [X, OFFSET, W, Z(4)]),
    ("groups", lambda *a: st.nn.deform_conv(*a, groups=3), [X, OFFSET, W]),
    ("mask", lambda *a: st.nn.deform_conv(*a[:3], mask=a[3]), [X, OFFSET, W, OFFSET]),
    ("vertical", st.nn.adaptive_separable_conv, [X, Z((2, 3, 5, 6)), KERNELS]),
    ("horizontal", st.nn.adaptive_separable_conv, [X, KERNELS, KERNELS[:, :, :2]]),
]


@pytest.mark.parametrize(("name", "function", "values"), MISMATCHES)
def test_wrong_sizes_name_the_argument(name, function, values):
    with pytest.raises(ValueError, match=rf"\b{name}\b"):
        function(*values)
    variables = [st.tensor(f"a{i}", [None] * value.ndim) for i, value in enumerate(values)]
    f = st.function(variables, function(*variables), backend="numpy")
    with pytest.raises(ValueError, match=rf"\b{name}\b"):
        f(*values)


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("x", lambda: image.interpolate(X[0, 0], 3)),
        ("scale_factor", lambda: image.interpolate(X)),
        ("scale_factor", lambda: image.interpolate(X, 3, 2)),
        ("scale_factor", lambda: image.interpolate(X, scale_factor=-1)),
        ("size", lambda: image.interpolate(X, (1, 2, 3))),
        ("size", lambda: image.interpolate(X, 2.5)),
        ("mode", lambda: image.interpolate(X, 3, mode="cubic")),
        ("size", lambda: image.affine_grid(Z((2, 2, 3)), (5, 6))),
        ("padding_mode", lambda: image.grid_sample(X, X[..., :2], padding_mode="edge")),
        ("shifts", lambda: image.shift(X, (0.5,))),
        ("shifts", lambda: image.shift(X, (1,) * 5)),
        ("mode", lambda: image.shift(X, (1,), mode="border")),
        ("shift_step", lambda: image.patch_correlation(X, X, shift_step=0)),
        ("key", lambda: image.random_crop(0, X, (2, 2))),
        ("axis", lambda: image.random_flip(KEY, X, 0)),
        ("p", lambda: image.random_flip(KEY, X, p=2)),
        ("max_shifts", lambda: image.random_shift(KEY, X, (-1,))),
        ("area", lambda: image.random_erase(KEY, X, area=(0.5, 0.1))),
        ("ratio", lambda: image.random_erase(KEY, X, ratio=(0, 1))),
        ("count", lambda: image.random_erase(KEY, X, count=-1)),
        ("scale", lambda: image.augment(KEY, X, scale=2.0)),
        ("contrast", lambda: image.augment(KEY, X, contrast=0)),
        ("noise", lambda: image.augment(KEY, X, noise=-1)),
    ],
)
def test_bad_options_are_named(name, build):
    with pytest.raises((ValueError, TypeError), match=rf"\b{name}\b"):
        build()
