"""st.image against PyTorch where it has the operator, and against plain loops elsewhere.

A random operator is first run on an image of positions, which shows what it chose. Its case then
applies that choice to other values without symtensor. test_image_random.py checks the choices.
"""

from functools import cache, partial

import numpy as np

import symtensor as st
from tests.helpers import normal
from tests.helpers.pytorch import F, torch
from tests.operators.cases_sampled_conv import bilinear, offsets
from tests.operators.harness import Case

LINE, IMAGES, VOLUMES = normal(0, 2, 2, 7), normal(1, 2, 3, 4, 5), normal(2, 2, 2, 3, 4, 3)
KEY = st.random.key(7)


def torch_interpolate(x, mode="nearest", channel_last=False, scale_factor=None, **options):
    x = x.movedim(-1, 1) if channel_last else x
    if mode.endswith("linear"):
        mode = ("linear", "bilinear", "trilinear")[x.ndim - 3]
    if scale_factor is not None:
        options |= {"scale_factor": scale_factor, "recompute_scale_factor": True}
    y = F.interpolate(x, mode=mode, **options)
    return y.movedim(1, -1) if channel_last else y


def from_the_corner(x, size):
    for axis, m in enumerate(size, 2):
        n = x.shape[axis]
        x = np.apply_along_axis(partial(np.interp, np.arange(m) * n / m, np.arange(n)), axis, x)
    return x


def interpolate_gradient(x, delta):
    y = F.interpolate(x, delta.shape[2:], mode="bilinear")
    return torch.autograd.grad(y, x, delta, create_graph=True)[0]


def torch_grid_sample(x, grid, mode="linear", align_corners=False, channel_last=False, **options):
    x = x.movedim(-1, 1) if channel_last else x
    mode = "nearest" if mode == "nearest" else "bilinear"
    y = F.grid_sample(x, grid, mode, align_corners=align_corners, **options)
    return y.movedim(1, -1) if channel_last else y


def read_clamped(x, rows, columns):
    y = np.zeros((*x.shape[:2], *rows.shape[1:]))
    rows, columns = np.clip(rows, 0, x.shape[2] - 1), np.clip(columns, 0, x.shape[3] - 1)
    for n, i, j in np.ndindex(rows.shape):
        y[n, :, i, j] = bilinear(x[n], rows[n, i, j], columns[n, i, j])
    return y


def warp_by_flow(x, flow):
    rows, columns = np.indices(x.shape[2:])
    return read_clamped(x, rows + flow[:, 1], columns + flow[:, 0])


def shift(x, shifts, mode="edge", fill_value=0):
    options = {"constant_values": fill_value} if mode == "constant" else {}
    for axis, distance in enumerate(shifts, x.ndim - len(shifts)):
        widths = [(abs(distance),) * 2 if k == axis else (0, 0) for k in range(x.ndim)]
        kept = np.arange(x.shape[axis]) + abs(distance) - distance
        x = np.pad(x, widths, mode, **options).take(kept, axis)
    return x


def patch_correlation(x1, x2, patch=1, shift=0, patch_step=1, shift_step=1, padding=0):
    patch, shift, step, gap = (
        np.broadcast_to(n, 2) for n in (patch, shift, patch_step, shift_step)
    )
    pads = np.broadcast_to(np.reshape(padding, (2, -1)) if np.ndim(padding) else padding, (2, 2))
    size = x1.shape[2:]
    y = np.zeros((len(x1), *(2 * shift // gap + 1), *((size + pads.sum(1) - patch) // step + 1)))
    for p, q, i, j, u, v in np.ndindex(*y.shape[1:], *patch):
        here = (i, j) * step - pads[:, 0] + (u, v)
        there = here + (p, q) * gap - shift
        if min(*here, *there) >= 0 and (here < size).all() and (there < size).all():
            y[:, p, q, i, j] += (x1[:, :, *here] * x2[:, :, *there]).sum(1)
    return y


def nms(boxes, scores, iou_threshold, greedy=True):
    def iou(a, b):
        shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
        return shared and shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)

    kept, order = np.zeros(len(boxes), bool), np.argsort(-scores, kind="stable")
    for place, i in enumerate(order):
        rivals = [j for j in order[:place] if kept[j] or not greedy]
        kept[i] = not any(iou(boxes[i], boxes[j]) > iou_threshold for j in rivals)
    return kept


def nms_detections(x, score_threshold=0.5, iou_threshold=0.45, per_class=True):
    y = x.copy()
    for image in y:
        objectness, scores = image[:, 4], image[:, 5:]
        objectness[objectness < score_threshold] = 0
        scores *= objectness[:, None]
        scores[scores < score_threshold] = 0
        boxes = np.hstack([image[:, :2] - image[:, 2:4] / 2, image[:, :2] + image[:, 2:4] / 2])
        for column in scores.T if per_class else ():
            column[~nms(boxes, column, iou_threshold)] = 0
        if not per_class:
            image[~nms(boxes, objectness, iou_threshold, greedy=False), 4:] = 0
    return y


def some_boxes(seed, n):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 2, (n, 2))
    return np.hstack([corners, corners + rng.uniform(1, 2, (n, 2))]), rng.integers(0, 6, n) / 4


def some_detections(seed, *shape):
    x = np.random.default_rng(seed).uniform(0.3, 1, shape)
    return x * np.where(np.arange(shape[-1]) < 2, 1.5, 1)


def arranged(x):
    return np.arange(x.size, dtype=float).reshape(x.shape)


def ramps(x):
    """Two channels, which hold each pixel's row and column."""
    return np.broadcast_to(np.indices(x.shape[2:]), (len(x), 2, *x.shape[2:]))


@cache
def shown(name, probe, shape, **options):
    return getattr(st.image, name)(KEY, probe(np.zeros(shape)), **options).eval({})


def moved_alike(name, x, **options):
    """For an operator that only moves elements, or replaces them with negative numbers."""
    sources = shown(name, arranged, x.shape, **options)
    return np.where(sources < 0, sources, x.ravel()[np.maximum(sources, 0).astype(int)])


def augment(x, **options):
    return read_clamped(x, *shown("augment", ramps, x.shape, **options).swapaxes(0, 1))


def recoloured(x, **options):
    """Images of 0 and of 1 show the affine map of each pixel."""
    low, high = (shown("augment", f, x.shape, **options) for f in (np.zeros_like, np.ones_like))
    return low + (high - low) * x


def doubled(x):
    """A zoom of 2 leaves a padded image of exactly the output's size no room to move."""
    rows, columns = np.indices((12, 10))[:, None].repeat(len(x), 1)
    return read_clamped(x, rows / 2 - 1, columns / 2)


def case(name, oracle, *values, label="", settings=None, **options):
    label = "-".join(filter(None, [label, *(f"{k}={v}" for k, v in options.items())]))
    operator = getattr(st.image, name)
    is_random = name == "augment" or name.startswith("random")
    ours = partial(operator, *[KEY] * is_random, **options)
    return Case(
        f"st.image.{name}", ours, partial(oracle, **options), values, label, **settings or {}
    )


def looped(name, oracle, *values, order=2, sample=False, single=True, **options):
    settings = {"oracle_in": "numpy", "order": order, "sample": sample, "single": single}
    return case(name, oracle, *values, settings=settings, **options)


def moving(name, x, **options):
    return looped(name, partial(moved_alike, name), x, **options)


resizing = partial(case, "interpolate", torch_interpolate)
sampling = partial(case, "grid_sample", torch_grid_sample)
correlating = partial(looped, "patch_correlation", patch_correlation, IMAGES, normal(3, 2, 3, 4, 5))
GRID, GRID_3D = 1.3 * normal(4, 2, 3, 4, 2), 0.8 * normal(5, 2, 2, 3, 2, 3)
GEOMETRY = {"scale": (0.7, 1.5), "angle": 0.6, "aspect_ratio": 1.4, "distortion": 0.3}

CASES = [
    resizing(IMAGES, size=(7, 3)),
    resizing(LINE, scale_factor=1.7, mode="nearest-exact"),
    resizing(VOLUMES, scale_factor=(2, 0.5, 1), channel_last=True),
    resizing(LINE, size=3, mode="linear", settings={"sample": True}),
    resizing(IMAGES, scale_factor=1.5, mode="bilinear"),
    resizing(IMAGES, size=(1, 8), mode="linear", align_corners=True),
    resizing(VOLUMES, size=(3, 5, 2), mode="trilinear", channel_last=True),
    Case(
        "st.image.interpolate",
        lambda x: st.image.interpolate(x, (7, 3), mode="linear", half_pixel=False),
        lambda x: from_the_corner(x, (7, 3)),
        [IMAGES],
        "from-the-corner",
        oracle_in="numpy",
    ),
    Case(
        'st.vjp(st.image.interpolate(x, size, mode="linear"), x, delta)',
        lambda x, delta: st.vjp(st.image.interpolate(x, (6, 3), mode="linear"), x, delta),
        interpolate_gradient,
        [IMAGES, normal(6, 2, 3, 6, 3)],
    ),
    case("affine_grid", F.affine_grid, normal(7, 2, 2, 3), size=(2, 1, 3, 4), align_corners=False),
    case(
        "affine_grid", F.affine_grid, normal(8, 2, 3, 4), size=(2, 1, 2, 3, 4), align_corners=True
    ),
    sampling(IMAGES, GRID),
    sampling(IMAGES, GRID, mode="bilinear", padding_mode="border", align_corners=True),
    sampling(IMAGES, GRID, padding_mode="reflection", channel_last=True),
    sampling(IMAGES, GRID, mode="nearest"),
    sampling(VOLUMES, GRID_3D, label="3d", align_corners=True),
    sampling(VOLUMES, 3 * GRID_3D, label="3d", padding_mode="reflection", align_corners=True),
    sampling(VOLUMES, GRID_3D, label="3d", mode="nearest", padding_mode="border"),
    looped("warp_by_flow", warp_by_flow, IMAGES, offsets(9, 2, 2, 4, 5)),
    looped("shift", shift, IMAGES, shifts=(1, -2)),
    looped("shift", shift, IMAGES, shifts=(-1, 0, 2), mode="constant", fill_value=1.5),
    *(looped("shift", shift, IMAGES, shifts=(-9, 3), mode=m) for m in ("reflect", "symmetric")),
    looped("shift", shift, LINE[0, 0], shifts=(9,), mode="wrap"),
    Case(
        "st.image.shift",
        st.image.shift,
        shift,
        [IMAGES, np.array([2, -1])],
        "scalars",
        "numpy",
        named=(True, False),
    ),
    correlating(),
    correlating(patch=(2, 3), shift=(1, 2), shift_step=(1, 3), padding=((1, 0), (0, 2))),
    correlating(patch=(1, 2), shift=1, patch_step=(3, 2), padding=(0, 1)),
    correlating(patch=3, shift=(0, 1), patch_step=2, padding=1),
    looped("nms", nms, *some_boxes(0, 20), iou_threshold=0.3, order=0, sample=True),
    looped("nms", nms, *some_boxes(0, 20), iou_threshold=0.3, greedy=False, order=0),
    looped("nms_detections", nms_detections, some_detections(1, 2, 12, 8), order=0),
    looped(
        "nms_detections",
        nms_detections,
        some_detections(2, 2, 12, 7),
        score_threshold=0.4,
        iou_threshold=0.2,
        per_class=False,
        order=0,
    ),
    moving("random_crop", IMAGES, size=(2, 3)),
    moving("random_flip", VOLUMES, axis=(1, 2, -1)),
    Case(
        "st.image.random_flip",
        lambda x: [st.image.random_flip(KEY, x, p=p) for p in (0, 1)],
        lambda x: [x, x.flip(-1)],
        [IMAGES],
        "never-and-always",
    ),
    moving("random_shift", IMAGES, max_shifts=(2, 3)),
    moving("random_shift", IMAGES, max_shifts=(3,), mode="constant", fill_value=-2),
    moving("random_erase", IMAGES, p=1.0, fill=(-2, -1)),
    moving(
        "random_erase",
        IMAGES,
        area=(0.1, 0.3),
        ratio=(0.5, 1),
        fill=(-2, -1),
        count=2,
        per_channel=True,
    ),
    looped("augment", lambda x: x, IMAGES),
    looped(
        "augment", lambda x, **_: doubled(x), IMAGES, size=(12, 10), scale=(2, 2), padding=(1, 0)
    ),
    looped("augment", augment, IMAGES, size=(3, 6), flip_lr=True, flip_ud=True, **GEOMETRY),
    looped("augment", recoloured, IMAGES, brightness=0.5, contrast=2, contrast_each=True),
    # Normal draws in float32 are another stream than in float64.
    looped("augment", recoloured, IMAGES, noise=0.3, single=False),
    looped(
        "augment",
        recoloured,
        IMAGES,
        brightness=1,
        brightness_each=True,
        contrast=3,
        contrast_center=0.5,
    ),
]
