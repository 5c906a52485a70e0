"""st.quant against its formulas in PyTorch, with surrogate gradients written by `detach`."""

import math
from functools import partial

import numpy as np

import symtensor as st
from tests.helpers import normal
from tests.helpers.pytorch import torch
from tests.operators.harness import Case

X = normal(1, 4, 5)
#: With the kinks, and halves of the steps used below.
EDGES = np.array([0.0, 1.0, -1.0, 0.375, -0.375, 0.125, -0.625, 1.75, -1.75, 3.0, -3.0, 0.5])
FIXED = normal(2, 4, 5) > -0.3


def through(carrier, value):
    return value.detach() + (carrier - carrier.detach())


def half_away(x):
    whole = x.trunc()
    return whole + x.sign() * ((x - whole).abs() >= 0.5)


def binarize(w, zero_to=1.0, scale_axis=None):
    signs = torch.where(w == 0, zero_to, w.sign())
    if scale_axis is not None:
        slices = [
            s * t.abs().mean()
            for s, t in zip(*(v.unbind(scale_axis) for v in (signs, w)), strict=True)
        ]
        signs = torch.stack(slices, scale_axis)
    return through(w, signs)


def inq(w, fixed, bits=4):
    def exponent(a):
        return math.floor(math.log2(4 * a / 3))

    largest = w.abs().max().item()
    top = exponent(largest) if largest else 0
    bottom = top + 1 - 2 ** (bits - 2)

    def rounded(value):
        if abs(value) < 2.0 ** (bottom - 1):
            return 0.0
        return math.copysign(2.0 ** min(max(exponent(abs(value)), bottom), top), value)

    return torch.where(fixed, w.detach().clone().apply_(rounded), w)


def inq_select(w, fixed, fraction=0.5):
    free = sorted(np.flatnonzero(~fixed), key=lambda i: (-abs(w.flat[i]), i))
    mask = fixed.copy()
    mask.flat[free[: math.floor(fraction * len(free))]] = True
    return mask


def fixed_point(x, bits=8, step=0.0625, signed=True, clip_gradient=True):
    hi = (2 ** (bits - signed) - 1) * step
    lo = -hi if signed else 0 * hi
    inside = (lo <= x) & (x <= hi)
    return through(x * inside if clip_gradient else x, step * half_away(x.clamp(lo, hi) / step))


def pow2(x, bits=8, max_exponent=1, signed=True, with_zero=True, clip_gradient=True):
    hi = 2.0**max_exponent
    lo = hi / 2.0 ** (2 ** (bits - signed - with_zero) - 1)
    q = 2 ** x.detach().abs().log2().round()
    magnitude = q.clamp(lo, hi) * ~((x.abs() < lo / math.sqrt(2)) & with_zero)
    value = torch.where(x >= 0, magnitude, -magnitude if signed else 0 if with_zero else lo)
    return through(x * ((q <= hi) & ((x >= 0) | signed)) if clip_gradient else x, value)


def min_max(x, lo, hi, levels=(0, 255), eps=0.01, clip_gradient=True):
    l0, l1 = levels
    s = (hi - lo).clamp(min=eps) / (l1 - l0)
    z = half_away((l0 - lo / s).clamp(l0, l1))
    a, b = (l0 - z) * s, (l1 - z) * s
    own = x * ((a <= x) & (x <= b)) if clip_gradient else x
    return through(own + lo * (x < a) + hi * (x > b), a + s * half_away((x.clamp(a, b) - a) / s))


def prune(x, rate=0.9):
    threshold = sorted(x.abs().flatten().tolist())[math.floor((x.numel() - 1) * rate)]
    return through(x, x * ((x.abs() >= threshold) & (rate != 1)))


def quantize_linear(x, scale, zero_point=0.0, levels=(-128, 127), rounding="half_away"):
    rounded = half_away if rounding == "half_away" else torch.round
    zero = rounded(torch.as_tensor(zero_point).double()).clamp(*levels)
    return through(x / scale.detach(), (rounded(x / scale) + zero).clamp(*levels))


def dequantize_linear(q, scale, zero_point):
    return (q.double() - zero_point.detach().double()) * scale.detach()


def case(oracle, *values, label="", settings=None, **options):
    name = oracle.__name__
    label = "-".join(filter(None, [label, *(f"{k}={v}" for k, v in options.items())]))
    ours, theirs = partial(getattr(st.quant, name), **options), partial(oracle, **options)
    return Case(f"st.quant.{name}", ours, theirs, values, label, **(settings or {}))


SAMPLE = {"sample": True}
MASK = {"oracle_in": "numpy", "order": 0}
LOW, HIGH = np.array([-0.9, -0.33, 0.2, -1.7, -0.51]), np.array([[0.7], [1.1], [0.21], [0.93]])

CASES = [
    Case(
        "st.quant.straight_through",
        lambda x, v: st.quant.straight_through(x * x, st.floor(x) + v),
        lambda x, v: through(x * x, x.floor() + v),
        [X, normal(3, 4, 5)],
    ),
    Case(
        "st.quant.binary_sigmoid",
        st.quant.binary_sigmoid,
        lambda x: through(x / 2 * (x.abs() < 1), (x > 0).double()),
        [EDGES],
    ),
    Case(
        "st.quant.binary_tanh",
        st.quant.binary_tanh,
        lambda x: through(x * (x.abs() < 1), 2 * (x > 0).double() - 1),
        [EDGES],
    ),
    case(binarize, EDGES),
    case(binarize, EDGES.reshape(2, 3, 2), zero_to=-1.0, scale_axis=0),
    case(binarize, X, scale_axis=-1),
    case(inq, X, FIXED, settings=SAMPLE),
    case(inq, EDGES, np.ones(12, bool), bits=3),
    case(inq, X, FIXED, bits=2),
    case(inq, 0 * X, FIXED, label="zeros"),
    case(inq_select, X, FIXED, settings=MASK),
    case(inq_select, EDGES, np.arange(12) == 9, fraction=0.4, settings=MASK),
    case(inq_select, X, FIXED, fraction=1, settings=MASK),
    Case(
        "st.quant.inq_select",
        lambda w, m: [st.quant.inq_select(w, m, p, key=st.random.key(0)) for p in (0, 1)],
        lambda w, m: [m, np.ones_like(m)],
        [X, FIXED],
        "key",
        **MASK,
    ),
    case(fixed_point, 5 * X),
    case(fixed_point, EDGES, bits=4, step=0.25),
    case(fixed_point, EDGES, bits=3, step=0.25, signed=False),
    case(fixed_point, X, bits=3, step=0.3, clip_gradient=False),
    Case(
        "st.quant.fixed_point",
        lambda x, step: st.quant.fixed_point(x, bits=3, step=step),
        lambda x, step: fixed_point(x, bits=3, step=step),
        [X, np.array(0.3)],
        "scalar-step",
    ),
    case(pow2, 2 * X),
    case(pow2, EDGES, bits=3, max_exponent=0),
    case(pow2, EDGES, bits=3, signed=False),
    case(pow2, EDGES, bits=3, with_zero=False, max_exponent=-1),
    case(pow2, X, bits=2, signed=False, with_zero=False, clip_gradient=False),
    case(min_max, X, np.array(-0.8), np.array(1.1)),
    case(min_max, X, LOW, HIGH, levels=(-4, 3), eps=0.1),
    case(min_max, X, LOW, HIGH, levels=(1, 15), clip_gradient=False),
    case(prune, X),
    case(prune, EDGES, rate=0.5),
    case(prune, X, rate=0),
    case(prune, X, rate=1),
    case(quantize_linear, X, np.array(0.011)),
    case(quantize_linear, EDGES, np.array(0.25), np.array(2.5), levels=(0, 9)),
    case(quantize_linear, EDGES, np.array(0.25), np.array(2.5), rounding="half_even"),
    case(quantize_linear, X, HIGH, np.array([-9, 0, 1, 3, 200]), levels=(-3, 12)),
    case(dequantize_linear, X, HIGH, LOW),
    case(
        dequantize_linear,
        np.array([0, 3, 255], "uint8"),
        np.array(0.5),
        np.array(128, "uint8"),
        label="uint8",
    ),
]
