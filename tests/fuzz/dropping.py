"""Programs in which NaN, an infinity or an infinite slope flows for a while and is then dropped.

Such a value adds exactly zero to every derivative, which must match finite differences.
"""

import numpy as np

from tests.fuzz import control, library, operations, plain
from tests.fuzz.builder import BOOL, FLOAT64, require
from tests.fuzz.programs import Statement
from tests.fuzz.trial import model_of

#: Each is not finite where `keep` is false.
_NOT_FINITE = [
    "{x} / {keep}",
    "xp.log((1 + {x} * {x}) * {keep})",
    "xp.sqrt(xp.where({keep}, 1, -1) * (1 + {x} * {x}))",
    "{x} * xp.where({keep}, 1, xp.nan)",
    "{x} + xp.where({keep}, 0, -xp.inf)",
]
#: Each is finite where `keep` is false, with an infinite slope.
_STEEP = [
    "0.37 + xp.sqrt((1 + {x} * {x}) * {keep})",
    "0.37 + ((2 + xp.sin({x})) * {keep}) ** 0.3",
    "xp.arcsin(1 - {keep} / (2 + {x} * {x}))",
]
#: Each leaves out the places where `y` is -inf. `z` is finite.
_OF_MINUS_INFINITY = [
    "xp.maximum({y}, -1.3)",
    "xp.maximum({z}, {y})",
    "xp.minimum(-{y}, 1.3)",
    "xp.clip({y}, -1.3, 0.7)",
    "xp.clip({z}, {y}, 2 - xp.minimum({y}, 1))",
    "xp.stack([{y}, {z}]).max(axis=0)",
    "xp.stack([{z}, -{y}], axis=-1).min(axis=-1)",
    "xp.logsumexp(xp.stack([{y}, {z}]), axis=0, keepdims=False)",
    "xp.exp(xp.logsumexp(xp.stack([{y}, 2 * {y}]), axis=0, keepdims=False) / 4)",
    "xp.logaddexp({y}, {z})",
    "xp.softmax(xp.stack([{y}, {z}]), axis=0)[1]",
    "xp.ndtr(({z} - {y}) / (1 + {z} * {z}))",
    "xp.log_ndtr(-{y} * (2 + xp.sin({z})))",
    "xp.exp({y} / (4 + {z} * {z}))",
    "xp.tanh({y} * (2 + xp.sin({z})))",
    "xp.sigmoid({y})",
    "xp.softplus({y})",
    "xp.arctan({y})",
    "xp.erf({y})",
    "1 / (1 + {y} ** 2)",
    "{z} / (1 + {y} * {y})",
]
#: Each leaves out the places where `good` is false.
_OF_ANYTHING = [
    "xp.where({good}, {y}, {z})",
    "xp.where(~{good}, 0, {y} ** 2)",
    "xp.where({good}, xp.sin({y}) * {z}, 0.5)",
    "{z} * xp.concatenate([{y}.reshape(-1), {z}.reshape(-1)])"
    "[xp.argmax({good}) + {y}.size * ~{good}.any()]",
    "at({y}.reshape(-1))[xp.where({good}.reshape(-1), xp.argmin({good}), xp.arange({y}.size))]"
    ".set(0.5).reshape({y}.shape)",
    "xp.cond({good}.all(), lambda: {y} * {z}, lambda: xp.sin({z}))",
]
#: The same, row by row.
_OF_ROWS = [
    "xp.vmap(lambda y, z, good: (xp.cond(good.all(), lambda: y * z, lambda: z),), (0, 0, 0))"
    "({y}, {z}, {good})[0]",
    "xp.scan(lambda c, x: ((xp.cond(x[1].all(), lambda: xp.sin(c[0] * x[0]), lambda: c[0]),), c),"
    " ({z}[0],), ({y}, {good}))[1][0]",
]
#: Each never reads the last row of `y`, which waits in a carry when the loop ends.
_UNREAD = [
    "xp.scan(lambda c, x: ((xp.stack([x[0] * x[1], c[0][0]]),), (c[0][1],)),"
    " (xp.stack([{z}[0], {z}[-1]]),), ({y}, {z}))[1][0]",
    "xp.scan(lambda c, x: ((xp.sin(c[0] + x[0] * x[1]),), c), ({z}[0],), ({y}, {z}))[1][0]",
    "xp.scan(lambda c, x: ((at(c[0][::-1])[0].set(x[0] * c[0][1]),), (xp.tanh(c[0][0]),)),"
    " (xp.stack([{z}[0], {z}[-1]]),), ({y},))[1][0]",
]
_FACTORISED = [
    "xp.linalg.inv({a})",
    "xp.linalg.cholesky({a})",
    "xp.linalg.solve({a}, xp.cos({a}))",
    "{a} * xp.linalg.det({a})[..., None, None]",
    "{a} * xp.linalg.slogdet({a})[1][..., None, None]",
    "{a} * xp.log(xp.linalg.eigh({a})[0]).sum(axis=-1)[..., None, None]",
    "{a} * xp.linalg.svd({a}, full_matrices=False)[1].sum(axis=-1)[..., None, None]",
]


def factorised(b):
    """A stack of matrices, of which those that meet a NaN or an infinity are NaN throughout."""
    x, side = b.pick("f", 1), b.one_of(*b.dims)
    require(0 < side.size <= 9 and x.ndim <= 2)
    square = (*x.shape, side, side)
    t = b.emit(f"xp.sin({x}[..., None, None] + {b.exactly(square[-2:], x.dtype)})", square, x.dtype)
    gram = f"{t} @ xp.swapaxes({t}, -1, -2) / 8 + xp.eye({t}.shape[-1], dtype='{x.dtype}')"
    b.emit(b.one_of(*_FACTORISED).format(a=b.emit(gram, square, x.dtype)), square, x.dtype, True)


def solved(b):
    """One regular matrix, and right-hand sides of which some are NaN throughout."""
    x = b.pick("f", 2)
    require(0 < x.shape[-2].size <= 20)
    w = b.new_input(x.shape[-2:-1] * 2, x.dtype)
    a = f"xp.sin({w}) / {w}.shape[0] + 2 * xp.eye({w}.shape[0], dtype='{x.dtype}')"
    sides = f"xp.sin({x} + {x}.mean(axis=-2, keepdims=True))"
    b.emit(f"xp.linalg.solve({a}, {sides})", x.shape, x.dtype, True)


_WITHOUT_LOOPS = [
    *(op for op in operations.OPERATIONS if op not in (operations.linalg, operations.sizes)),
    *(operations.unary, operations.binary, operations.along_axis, library.norm, library.sort),
    *(operations.matmul, factorised, solved, library.convolve, library.pool),
]
_LOOPS = [control.scan, control.scan, control.fori, control.while_loop, control.cond, control.vmap]
_MAIN_STEPS = [operations.matmul] * 3 + [factorised, factorised, solved, library.convolve, *_LOOPS]


def _flow(b, x, steps):
    b.is_spoilt = True
    flow = control.flow(b, x, steps)
    b.is_spoilt = False
    return flow


def _spoilt(b, x, is_steep):
    """`x` with a few bad elements and, if those are finite, a twin with NaN in their places."""
    if not is_steep and not b.depth and b.chance(0.6):
        data = b.new_input(x.shape, x.dtype, holes=b.one_of(np.nan, np.nan, np.inf, -np.inf))
        text = b.one_of("{0}", "{0} * {1}", "{0} - {1}").format(data, x)
        return b.emit(text, x.shape, x.dtype, is_pinned=True), None
    edge = b.one_of(0.6, 0.9, 0.99)
    keep = b.emit(f"xp.sin(5 * {x} + 1) < {edge}", x.shape, BOOL, is_pinned=True)
    form = b.one_of(*(_STEEP if is_steep else _NOT_FINITE))
    text = f"({form.format(x=x, keep=keep)}).astype('{x.dtype}')"
    bad = b.emit(text, x.shape, x.dtype, is_pinned=True)
    if not is_steep:
        return bad, None
    return bad, b.emit(f"xp.where({keep}, {bad}, xp.nan)", x.shape, x.dtype, is_pinned=True)


def _called(b, flow, like, text):
    y = b.variable(like.shape, like.dtype)
    b.add(Statement((y,), text, (flow,), is_pinned=True))
    return y


def _other(b, y):
    return b.new_input(y.shape, y.dtype)


def _skipped(b, x, steps):
    """A branch that works on a value only if it is finite, as a filter skips a missing frame."""
    bad, _ = _spoilt(b, x, is_steep=False)
    flow, y = _flow(b, bad, steps)
    other = _other(b, y)
    text = f"xp.cond(xp.isfinite(watch({bad})).all(), {flow.name}, lambda _: {other}, {bad})"
    return _called(b, flow, y, text)


def _masked(b, x, steps, is_steep, form):
    known = len(b.visible)
    bad, twin = _spoilt(b, x, is_steep)
    if is_steep:
        del b.visible[known:]  # The twin follows only what comes in by the parameter.
    flow, y = _flow(b, bad, steps)
    if is_steep:
        # What an infinite slope reaches is what a NaN in its place would change.
        like, y, good = y, b.variable(y.shape, y.dtype), b.variable(y.shape, BOOL)
        text = f"(lambda y: (y, abs(y - watch({flow.name}({twin}))) < 1e-5))({flow.name}({bad}))"
        b.add(Statement((y, good), text, (flow,), f"{y}, {good}", is_pinned=True))
        low = f"{y} + xp.where({good}, 0, -xp.inf).astype('{like.dtype}')"
    else:
        y = _called(b, flow, y, f"watch({flow.name}({bad}))")
        good = b.emit(f"xp.isfinite({y})", y.shape, BOOL, is_pinned=True)
        low = b.one_of(f"-xp.where(xp.isnan({y}), 0.5, {y}) ** 2", f"-{y} * {y}", f"{y}")
    if form is None:
        b.focus = y
        require(y.ndim)
        return b.one_of(operations.index, operations.update, operations.shift)(b) or b.visible[-1]
    require(y.ndim or form not in _OF_ROWS + _UNREAD)
    if form in _OF_MINUS_INFINITY:
        y = b.emit(low, y.shape, y.dtype, is_pinned=True)
    text = f"({form.format(y=y, good=good, z=_other(b, y))}).astype('{y.dtype}')"
    return b.emit(text, y.shape, y.dtype, True, is_pinned=True)


def _episode(b, most_steps):
    """An operation that spoils a value, works on it, and gives a finite result."""
    main = b.variant(*_MAIN_STEPS, None, None, None)
    family = b.variant(
        *[_OF_MINUS_INFINITY] * 3, *[_OF_ANYTHING] * 3, _OF_ROWS, _UNREAD, [None], []
    )
    form = b.variant(*family or [None])
    is_steep = b.variant(True, False, False) and form is not None and family is not _UNREAD

    def episode(b):
        steps = [_WITHOUT_LOOPS] * b.between(0 if main else 1, most_steps - bool(main))
        if main:
            steps.insert(b.between(0, len(steps)), [main])
        x, known = b.pick("f"), len(b.visible)
        require(all(dim.size and not dim.is_computed for dim in x.shape))
        y = _masked(b, x, steps, is_steep, form) if family else _skipped(b, x, steps)
        b.visible[known:] = [y]
        return y

    places = [(), (), (), (control.scan,), (control.vmap,), (control.vmap, control.scan)]
    return episode, b.variant(*(places if family else places[3:]))


def draw(b):
    if b.chance(0.9):
        b.dtypes, b.real = [FLOAT64], FLOAT64
    b.choose_operations(extreme=False)
    b.simple = [op for op in b.simple if op in _WITHOUT_LOOPS]
    b.visible.append(b.new_input(b.any_shape(), b.real))
    # Higher orders get shorter programs, which keeps them quick to compile.
    order = b.variant(*[1] * 13, *[2] * 6, 3)
    b.draw(b.one_of(0, 0, 1) if order == 1 else 0)
    outputs = b.inside(*_episode(b, 3 if order == 1 else 1))
    wrt = frozenset(item.value.name for item in b.inputs if b.chance(0.8))
    return {"outputs": outputs, "order": order, "wrt": wrt}


def is_telling(program):
    """Whether the outputs are finite, though bad values and good ones were both on their way."""
    seen = []
    model = model_of(program, plain, watch=lambda x: seen.append(np.isfinite(x)) or x)
    with np.errstate(all="ignore"):
        outputs = model(*program.arrays())
    is_mixed = any(x.any() for x in seen) and not all(x.all() for x in seen)
    has_gradient = any(x.value.name in program.wrt and not x.is_constant for x in program.inputs)
    return is_mixed and has_gradient and all(np.isfinite(y).all() for y in outputs)
