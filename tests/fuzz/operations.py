"""Ways to draw one statement without control flow. Each takes the Builder and adds to it."""

import numpy as np

from tests.fuzz.builder import BOOL, INT64, require
from tests.fuzz.programs import ONE, Dim, count, tuple_of

_SMOOTH = [
    "xp.tanh({0})",
    "xp.sin({0})",
    "xp.cos({0})",
    "xp.exp(-{0} ** 2)",
    "xp.log(1 + {0} * {0})",
    "xp.sqrt({0} ** 2 + 1)",
    "1 / (2 + {0} ** 2)",
    "xp.sigmoid({0})",
    "xp.arctan({0})",
    "xp.log1p(xp.exp(xp.sin({0})))",
    "xp.where({0} > 0.1, xp.log({0}), 0.5)",
    "0.5 * {0}",
    "{0} + 1",
    "-{0}",
    "abs({0})",
    "xp.maximum({0}, 0)",
    "xp.floor({0} + 0.37)",
    "{0} / 3",
    "xp.clip({0}, -0.7, 0.6)",
    "(1 + {0} * {0}) ** -0.3",
    "xp.where(xp.isfinite({0}), xp.sin({0}), 0)",
]
_TEMPTING = ["{0} * 0", "{0} - {0}", "{0} / {0}", "xp.sqrt({0}) ** 2", "xp.exp(xp.log({0}))"]
_INTEGER = ["{0} + 1", "{0} * 3", "-{0}", "~{0}", "abs({0})", "{0} // 2", "{0} % 3", "{0} >> 1"]
_UNARY = {
    "b": ["~{0}"],
    "i": [*_INTEGER, "{0} // -3", "{0} ** 2", "xp.sign({0})"],
    "u": [*_INTEGER, "{0} << 2"],
    "f": _SMOOTH,
    "c": ["xp.conj({0})", "{0} * 0.5j", "{0} / (1 + abs({0}) ** 2)", "-{0}"],
}
_ALONG_AXIS = [
    "xp.softmax({0}, axis={1})",
    "xp.sqrt(1 + ({0}.max(axis={1}, keepdims=True) - {0}))",
    "{0} / (1 + xp.var({0}, axis={1}, keepdims=True))",
    "xp.cumsum({0}, axis={1})",
    "xp.cumprod(xp.cos({0}), axis={1})",
    "xp.roll({0}, 1, axis={1})",
    "xp.diff({0}, axis={1}, prepend=xp.zeros_like({0}.sum(axis={1}, keepdims=True)))",
    "{0} * xp.take_along_axis({0}, xp.argmin({0}, axis={1}, keepdims=True), axis={1})",
]
_RING = ["{0} + {1}", "{0} * {1}", "{0} - {1}"]
_ORDER = ["xp.maximum({0}, {1})", "xp.minimum({0}, {1})"]
_COMPARISONS = ["{0} < {1}", "{0} >= {1}", "{0} == {1}", "{0} != {1}"]
_BITS = ["{0} & {1}", "{0} | {1}", "{0} ^ {1}"]
_WHOLE = [*_RING, *_ORDER, *_COMPARISONS, *_BITS, "{0} // {1}", "{0} % {1}"]
_BINARY = {
    "b": [*_BITS, "{0} == {1}", "{0} + {1}", "{0} * {1}"],
    "i": _WHOLE,
    "u": _WHOLE,
    "f": [*_RING * 4, *_ORDER, *_COMPARISONS[:2], "{0} / (1.5 + abs({1} * 1.0))"],
    "c": _RING,
}
AWKWARD_NAMES = [
    *("i", "j", "t", "n", "first", "last", "status", "work", "threads", "length", "chunk"),
    *("max", "load", "exp", "float64", "np", "main", "result", "for", "a b", "2", "{x}", "a\nb"),
]


def _dtype_of(form, *values):
    """What NumPy makes of `form` for operands of these dtypes."""
    samples = {f"x{i}": np.ones(1, value.dtype) for i, value in enumerate(values)}
    return eval(form.format(*samples), {"xp": np}, samples).dtype


def _derived(dim, size, how):
    return Dim(size, dim.name and f"{dim.name}_{how}")


def unary(b):
    x = b.pick()
    b.emit(b.one_of(*_UNARY[x.dtype.kind]).format(x), x.shape, x.dtype, True)


def tempting(b):
    """Forms that invite a rewrite which is false for NaN, infinity or negative numbers."""
    x = b.pick("f")
    b.emit(b.one_of(*_TEMPTING).format(x), x.shape, x.dtype, True)


def binary(b):
    x = b.pick()
    pair = [x, b.broadcasting_to(x.shape, x.dtype if b.chance(0.6) else None)]
    if b.chance(0.5):
        pair.reverse()
    form = b.one_of(*_BINARY[np.result_type(*(v.dtype for v in pair)).kind])
    b.emit(form.format(*pair), x.shape, _dtype_of(form, *pair), True)


def outer(b):
    x, y = b.pick("iuf", 1), b.pick("iuf", 1)
    text = f"{x}[..., {', '.join(['None'] * y.ndim)}] {b.one_of('*', '+', '-')} {y}"
    b.emit(text, x.shape + y.shape, np.result_type(x.dtype, y.dtype), True)


def where(b):
    x = b.pick()
    mask, y = b.broadcasting_to(x.shape, BOOL), b.broadcasting_to(x.shape, x.dtype)
    first, second = b.one_of((x, y), (y, x))
    b.emit(f"xp.where({mask}, {first}, {second})", x.shape, x.dtype)


def cast(b):
    b.cast(b.pick(), b.one_of(*b.dtypes))


def label(b):
    """Names and comments reach the emitted source, where they must not change what it does."""
    x = b.pick()
    b.emit(f"label({x}, {b.one_of(*AWKWARD_NAMES)!r})", x.shape, x.dtype)


def guarded(b):
    """An index that is out of range only where a branch is not taken or a loop has no steps."""
    x, i = b.pick(rank=1), b.small_count(6)
    require(x.shape[0].size)
    start, is_valid = b.exactly(x.shape[1:], x.dtype), f"{i} < {x}.shape[0]"
    forms = [
        f"xp.cond({is_valid}, lambda: {x}[{i}], lambda: {start})",
        f"xp.fori_loop(0, xp.where({is_valid}, 2, 0), lambda _, c: c + {x}[{i}], {start})",
        f"xp.fori_loop({i}, {x}.shape[0], lambda j, c: c + {x}[j], {start})",
    ]
    b.emit(b.one_of(*forms), start.shape, x.dtype, True)


def flip(b):
    x = b.pick(rank=1)
    b.emit(f"xp.flip({x}, {b.between(0, x.ndim - 1)})", x.shape, x.dtype)


def sizes(b):
    x = b.pick("f", 1)
    axis = b.between(0, x.ndim - 1)
    size = f"{x}.shape[{axis}]"
    match b.between(0, 3):
        case 0:
            b.emit(f"xp.arange({size})", [x.shape[axis]], INT64)
        case 1:
            b.emit(f"{x} / ({size} + 1)", x.shape, x.dtype, True)
        case 2:
            b.emit(f"xp.eye({size}, dtype='{x.dtype}')", [x.shape[axis]] * 2, x.dtype)
        case _:
            b.emit(f"xp.{b.one_of('zeros', 'ones')}_like({x})", x.shape, x.dtype)


def positions(b):
    """Arithmetic on the positions of elements, which kernels take from their own counters."""
    x = b.pick("f", 1)
    axes = b.random.sample(range(x.ndim), b.between(1, x.ndim))
    text = b.one_of("0", "1")
    for axis in axes:
        ahead = ["None"] * axis + [b.one_of(":", ":", "::-1")] + ["None"] * (x.ndim - axis - 1)
        term = f"xp.arange({x}.shape[{axis}])[{', '.join(ahead)}]"
        text = f"{term} {b.one_of('+', '-', '* 2 +')} ({text}){b.one_of('', ' - 1', ' + 1')}"
    extra = b.one_of("", " + xp.arange(1)")
    b.emit(f"{x} * ({text}{extra}).astype('{x.dtype}') / 8", x.shape, x.dtype, True)


def reduce(b):
    x = b.pick(rank=1)
    axes = tuple(i for i in range(x.ndim) if b.chance(0.4)) or (b.between(0, x.ndim - 1),)
    names = ["sum", "sum"]
    if x.dtype.kind != "c":
        names += ["any", "all"] if x.dtype == BOOL else []
        if count(x.shape[i] for i in axes):
            names += ["max", "min", b.one_of("argmax", "argmin")]
            names += ["mean", "logsumexp"] if x.dtype.kind == "f" else []
    if count(x.shape[i] for i in axes) <= 8 and not any(dim.is_computed for dim in x.shape):
        names.append("prod")
    name, keepdims = b.one_of(*names), b.chance(0.3)
    if name.startswith("arg"):
        axes = axes[:1]
    shape = [ONE if i in axes else d for i, d in enumerate(x.shape) if keepdims or i not in axes]
    dtype = x.dtype if name == "logsumexp" else _dtype_of(f"xp.{name}({{0}})", x)
    axis = axes[0] if len(axes) == 1 else axes
    b.emit(f"xp.{name}({x}, {axis=}, {keepdims=})", shape, dtype, name not in ("max", "min"))


def along_axis(b):
    x = b.pick("f", 1)
    axis = b.between(0, x.ndim - 1)
    require(0 < x.shape[axis].size <= 300)
    b.emit(b.one_of(*_ALONG_AXIS).format(x, axis), x.shape, x.dtype, True)


def transpose(b):
    x = b.pick(rank=2)
    order = b.random.sample(range(x.ndim), x.ndim)
    b.emit(f"xp.transpose({x}, {order})", [x.shape[i] for i in order], x.dtype)


def reshape(b):
    x = b.pick(rank=1)
    axis = b.between(0, x.ndim - 1)
    texts, shape = [f"{x}.shape[{i}]" for i in range(x.ndim)], list(x.shape)
    dim = shape[axis]
    factors = [k for k in (2, 3, 4) if not dim.name and dim.size and dim.size % k == 0]
    if factors and b.chance(0.5):
        factor = b.one_of(*factors)
        shape[axis : axis + 1] = Dim(dim.size // factor), Dim(factor)
        texts[axis : axis + 1] = dim.size // factor, factor
    elif axis and b.chance(0.4):
        for items in (texts, shape):
            items[axis - 1], items[axis] = items[axis], items[axis - 1]
    else:
        require(axis)
        pair = shape[axis - 1 : axis + 1]
        is_fixed = not any(d.name for d in pair) or Dim(0) in pair
        name = None if is_fixed else "_by_".join(d.name or f"c{d.size}" for d in pair)
        shape[axis - 1 : axis + 1] = [Dim(count(pair), name)]
        texts[axis - 1 : axis + 1] = [f"{texts[axis - 1]} * {texts[axis]}"]
    b.emit(f"{x}.reshape({tuple_of(texts)})", shape, x.dtype)


def broadcast(b):
    x = b.pick(rank=1)
    y = b.squeezed_into(b.pick(), x.shape)
    b.emit(f"xp.broadcast_to({y}, {x}.shape)", x.shape, y.dtype)


def _slice(b, dim):
    if b.chance(0.25):
        return "::-1", dim
    start, stop = b.one_of(None, 1, 2, -2, -3), b.one_of(None, None, -1, 3, 5)
    step = b.one_of(None, None, None, 2, -1, -2, 3)
    size = len(range(dim.size)[start:stop:step])
    text = ":".join("" if part is None else str(part) for part in (start, stop, step))
    # A named size that comes out as 0 or 1 may or may not be known to, so it is left alone.
    if text == "::" or (dim.name and size < 2):
        return ":", dim
    return text, _derived(dim, size, text.replace(":", "_").replace("-", "m"))


def _selection(b, x):
    """The text of an index into `x`, and the shape that it selects."""
    style = b.one_of("basic", "basic", "row", "array")
    first = b.between(0, x.ndim - 1) if b.chance(0.5) else 0
    indexed = range(first, min(first + b.one_of(1, 1, 2), x.ndim) if style != "basic" else 0)
    index_shape = () if style == "row" else b.any_shape()[:2]
    texts, shape = [], []
    for axis, dim in enumerate(x.shape):
        if axis in indexed:
            texts.append(str(b.index_into(x, axis, index_shape)))
            shape += index_shape if axis == first else ()
        elif style == "basic" and dim.size and b.chance(0.3):
            texts.append(str(b.between(-min(dim.size, 3), min(dim.size, 3) - 1)))
        else:
            text, dim = _slice(b, dim) if b.chance(0.6 if style == "basic" else 0.1) else (":", dim)
            texts.append(text)
            shape.append(dim)
    return ", ".join(texts), tuple(shape)


def index(b):
    x = b.pick(rank=1)
    text, shape = _selection(b, x)
    b.emit(f"{x}[{text}]", shape, x.dtype)


def update(b, x=None):
    x = x or b.pick(rank=1)
    text, shape = _selection(b, x)
    require(b.fits(shape))
    if b.chance(0.25):
        new = b.mixed(b.emit(f"{x}[{text}]", shape, x.dtype), b.pick())
    else:
        new = b.broadcasting_to(shape, x.dtype)
    method = b.one_of("set", "add")
    return b.emit(f"at({x})[{text}].{method}({new})", x.shape, x.dtype, method == "add")


def shift(b, x=None):
    """A window that drops its first row and gains a last one."""
    x = x or b.pick(rank=1)
    require(x.shape[0].size)
    row = b.exactly(x.shape[1:], x.dtype)
    forms = ["xp.concatenate([{0}[1:], {1}[None]])", "at(at({0})[:-1].set({0}[1:]))[-1].set({1})"]
    return b.emit(b.one_of(*forms).format(x, row), x.shape, x.dtype)


def join(b):
    x = b.pick()
    axis = b.between(0, x.ndim)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if axis == x.ndim or b.chance(0.3):
        parts = [x, *(b.exactly(x.shape, x.dtype) for _ in range(b.between(0, 2)))]
        shape = (*before, Dim(len(parts)), *x.shape[axis:])
        b.emit(f"xp.stack({tuple_of(parts)}, {axis=})", shape, x.dtype)
        return
    dims = [b.one_of(x.shape[axis], *b.dims) for _ in range(b.between(1, 2))]
    parts = [b.exactly((*before, dim, *after), x.dtype) for dim in dims]
    parts.insert(b.between(0, len(parts)), x)
    dims.append(x.shape[axis])
    name = "_and_".join(d.name or f"c{d.size}" for d in dims) if any(d.name for d in dims) else None
    shape = (*before, Dim(sum(dim.size for dim in dims), name), *after)
    b.emit(f"xp.concatenate({tuple_of(parts)}, {axis=})", shape, x.dtype)


def matmul(b):
    x = b.pick("fc" if b.chance(0.9) else "biu", 1)
    free = () if b.chance(0.25) else (b.one_of(*b.dims, x.shape[-1]),)
    batch = x.shape[:-2] if free and b.chance(0.4) else ()
    on_left = b.chance(0.35)
    inner = x.shape[max(x.ndim - 2, 0)] if on_left else x.shape[-1]
    is_transposed = bool(free) and b.chance(0.3)
    own = (*free, inner) if on_left != is_transposed else (inner, *free)
    y = str(b.exactly((*batch, *own), x.dtype))
    y = f"xp.swapaxes({y}, -1, -2)" if is_transposed else y
    if on_left:
        shape = (*x.shape[:-2], *free, *x.shape[-1:][: x.ndim - 1])
        b.emit(f"{y} @ {x}", shape, x.dtype, True)
    else:
        b.emit(f"{x} @ {y}", (*x.shape[:-1], *free), x.dtype, True)


def linalg(b):
    x = b.pick("f", 2)
    side, batch = x.shape[-2], x.shape[:-2]
    require(side.size <= 20 and x.shape[-1].size <= 40)
    unit = f"xp.eye({x}.shape[-2], dtype='{x.dtype}')"
    t = b.emit(f"xp.tanh({x})", x.shape, x.dtype, True)
    square = (*batch, side, side)
    a = b.emit(f"{t} @ xp.swapaxes({t}, -1, -2) / 8 + {unit}", square, x.dtype, True)
    name = b.one_of("solve", "cholesky", "inv", "slogdet", "det")
    if name != "cholesky" and b.chance(0.5):
        a = b.emit(f"{a}[..., ::-1, :]", square, x.dtype)  # so that rows must be exchanged
    if name == "solve":
        shape = (*batch, side, b.one_of(*b.dims)) if batch or b.chance(0.5) else (side,)
        b.emit(f"xp.linalg.solve({a}, {b.exactly(shape, x.dtype)})", shape, x.dtype, True)
    elif name in ("cholesky", "inv"):
        b.emit(f"xp.linalg.{name}({a})", square, x.dtype, True)
    else:
        b.emit(f"xp.linalg.{name}({a}){'[1]' * (name == 'slogdet')}", batch, x.dtype, True)


OPERATIONS = {
    unary: 5,
    binary: 8,
    outer: 1,
    where: 2,
    cast: 1,
    label: 2,
    guarded: 1,
    flip: 1,
    sizes: 1,
    positions: 1,
    reduce: 4,
    along_axis: 1,
    transpose: 2,
    reshape: 2,
    broadcast: 1,
    index: 4,
    update: 3,
    shift: 1,
    join: 2,
    matmul: 4,
    linalg: 1,
}
