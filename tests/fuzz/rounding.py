"""Programs whose results hang on rounding or on the range of floats, and must be right even so."""

import math

import numpy as np

from tests.fuzz import control, plain
from tests.fuzz.builder import FLOAT64, require
from tests.fuzz.programs import Dim
from tests.fuzz.trial import model_of

FLOAT32 = np.dtype("float32")
_LONG_LOOP = 40_000

#: Functions of a symmetric matrix that are smooth where its eigenvalues repeat.
_THROUGH_VECTORS = [
    "(lambda w, v: (v / w[..., None, :]) @ xp.swapaxes(v, -1, -2))(*xp.linalg.eigh({0}))",
    "(lambda w, v: (v * xp.log(w)[..., None, :]) @ xp.swapaxes(v, -1, -2))(*xp.linalg.eigh({0}))",
    "(lambda u, s, vt: (u * s[..., None, :] ** 2) @ vt)(*xp.linalg.svd({0}, full_matrices=False))",
]
_WITHOUT_VECTORS = ["xp.linalg.sqrtm({0})", "xp.linalg.logm({0})"]

#: NumPy makes each exactly 0 for equal `x` and `y`, or a whole number for tenths `t`.
_AT_AN_EDGE = [
    "{x} * {x} - {y} * {y}",
    "{x} ** 2 - {y} * {x}",
    "{x} * {t} + -{y} * {t}",
    "xp.stack([{x} * {t}, -{y} * {t}]).sum(axis=0)",
    "{t} * 10 - 3",
    "7 - 10 * {t}",
]
#: Each hands a value on without rounding it.
_HANDED_ON = [
    "-{0}",
    "2 * {0}",
    "label({0}, 'gap')",
    "xp.flip({0}.reshape(-1), 0).reshape({0}.shape)",
    "xp.stack([{0}, -{0}])[1]",
    "xp.where({1} > 0.15, {0}, 0)",
    "xp.maximum({0}, -5)",
    "xp.cond({1}.sum() > 0, lambda: {0}, lambda: {1})",
    "xp.fori_loop(0, 2, lambda _, c: (c[1], {0}), ({1}, {1}))[0]",
]
_EDGES = [
    *("xp.sqrt({0})", "{0} ** 0.5", "xp.log({0})", "abs(1 / {0})", "xp.sign({0})", "{0} == 0"),
    *("{0} > 0", "xp.where({0} < 0, 1, 2)", "xp.floor({0})", "xp.ceil({0})", "xp.trunc({0})"),
    *("{0}.astype('int64')", "{0} % 1", "{0} // 1", "xp.arange(70)[{0}.astype('int64') + 35]"),
]
#: How an expression of `x`, `y` and `t` is computed: at once, step by step or row by row.
_PLACES = [
    "(lambda x, y, t: {0})({1}, {2}, {3})",
    "xp.scan(lambda c, r: (c, ((lambda x, y, t: {0})(*r),)), (), ({1}, {2}, {3}))[1][0]",
    "xp.vmap(lambda x, y, t: ({0},), (0, 0, 0))({1}, {2}, {3})[0]",
]

#: Each is near 1 for `a` and `b` of the size `s`, though their squares are out of range.
_FREE_OF_SCALE = [
    "xp.arctan2({a}, {b})",
    "xp.angle({a} + 1j * {b})",
    "xp.hypot({a}, {b}) / {s}",
    "abs({a} + 1j * {b}) / {s}",
    "xp.log(xp.hypot({a}, {b})) - {log_s}",
    "{a} / {b}",
    "{a} / xp.hypot({a}, {b})",
]
#: Steps on a tiny carry, with huge `x[0]` and tiny `x[1]`.
_CANCELLING = [
    "c[0] * x[0] * x[0] * x[1] * x[1]",
    "c[0] * x[0] * x[1] * x[0] * x[1]",
    "c[0] / x[1] * x[0] * x[1] / x[0]",
    "xp.sin(c[0] * x[0]) * x[0] * x[1] * x[1]",
]
_LONG_STEPS = [
    "0.5 * c[0] + {0} * x[0]",
    "xp.tanh(0.3 * c[0] * {1} + {0} * x[0])",
    "0.5 * xp.sin(c[0] + {1}) + xp.exp({0} * x[0])",
]


def _use_one_dtype(b, share_single):
    b.real = FLOAT32 if b.variant(*range(10)) < 10 * share_single else FLOAT64
    b.dtypes = [b.real]


def _filled_shape(b):
    shape = b.any_shape()
    require(all(dim.size for dim in shape))
    return shape


def ties(b):
    """A function of L L' + 0.1 I, whose eigenvalues repeat up to rounding."""
    _use_one_dtype(b, 0.2)
    form = b.variant(*_THROUGH_VECTORS, *_WITHOUT_VECTORS)

    def function_of_a_factor_model(b):
        side, stack = b.one_of(*b.dims), b.any_shape()[: b.one_of(0, 0, 1)]
        require(3 <= side.size <= 12 and all(dim.size for dim in stack))
        square, rank = (*stack, side, side), Dim(b.between(1, side.size - 2))
        loadings = b.new_input((*stack, side, rank), b.real)
        size = b.squeezed_into(b.pick("f"), ())
        t = b.emit(f"xp.sin({loadings} + {size})", loadings.shape, b.real, is_pinned=True)
        # It is zero, and lets finite differences move the matrix in ways that part the values.
        e = b.new_input(square, b.real, recipe="zeros")
        unit = f"xp.eye({e}.shape[-1], dtype='{b.real}')"
        text = f"{t} @ xp.swapaxes({t}, -1, -2) + 0.1 * {unit} + {e} + xp.swapaxes({e}, -1, -2)"
        a = b.emit(text, square, b.real, is_pinned=True)
        b.emit(f"{form.format(a)} * {b.new_input(square, b.real)} / 8", square, b.real, True)

    b.visible.append(b.new_input(_filled_shape(b), b.real))
    nest = b.variant((), (), (), (control.scan,), (control.vmap,))
    may_be_nan = form in _THROUGH_VECTORS
    return {
        "outputs": b.inside(function_of_a_factor_model, nest),
        "order": 1 if may_be_nan else b.one_of(1, 2),
        "may_be_nan": may_be_nan,
        "slope_error": 1e-3 if b.real == FLOAT32 else 1e-5,
    }


def has_a_spectrum(program):
    """Whether the function is used, and by no truncated loop, whose gradient is not a slope."""
    return "linalg" in program.source() and "truncate" not in program.source()


def edges(b):
    """Sums of products that NumPy rounds onto an edge, where one ulp changes the result."""
    _use_one_dtype(b, 0.3)
    if b.variant(*range(6)) == 0:
        return {"outputs": (_singular_solve(b),)}
    shape, outputs = _filled_shape(b), []
    x, y, t = (b.new_input(shape, b.real, recipe=name) for name in ("twin", "twin", "tenths"))
    for _ in range(b.between(1, 3)):
        text = b.one_of(*_AT_AN_EDGE).format(x="x", y="y", t="t")
        for form in [*(b.one_of(*_HANDED_ON) for _ in range(b.between(0, 2))), b.one_of(*_EDGES)]:
            text = f"(lambda z: {form.format('z', 't')})({text})"
        text = b.one_of(*_PLACES[: 3 if shape else 1]).format(text, x, y, t)
        outputs.append(b.emit(f"{text}.astype('{b.real}')", shape, b.real))
    return {"outputs": tuple(outputs)}


def _singular_solve(b):
    """One row is a rounded multiple of another, so elimination that rounds each product finds 0."""
    side = b.one_of(2, 2, 3, 5, 12)
    entry, factor = b.new_input((), b.real), b.new_input((), b.real, recipe="tenths")
    corner = f"xp.stack([{entry}, {factor}, {factor} * {entry}])"
    a = f"at(xp.eye({side}, dtype='{b.real}'))[[0, 1, 1], [1, 0, 1]].set({corner})"
    sides = b.new_input((Dim(side),), b.real)
    return b.emit(f"xp.linalg.solve({a}, {sides})", sides.shape, b.real)


def is_on_an_edge(program):
    """Whether NumPy, too, finds the matrix singular, if there is one."""
    if "solve" not in program.source():
        return True
    return np.isnan(model_of(program, plain)(*program.arrays())[0]).all()


def magnitudes(b):
    """Huge and tiny numbers with an ordinary result, and derivatives that a float can hold."""
    _use_one_dtype(b, 0.4)
    power = b.between(21, 30) if b.real == FLOAT32 else b.between(165, 290)
    shape, settings = _filled_shape(b), {"order": 1, "slope_error": 3e-5}
    if b.variant(True, False, False):
        steps, shape = b.one_of(*b.dims), shape[: b.one_of(0, 0, 1)]
        require(steps.size <= 5)
        huge, tiny = 10.0**power, 10.0**-power
        start = b.new_input(shape, b.real, scale=tiny)
        xs = ", ".join(str(b.new_input((steps, *shape), b.real, scale=s)) for s in (huge, tiny))
        step = f"lambda c, x: (({b.one_of(*_CANCELLING)},), ())"
        text = f"xp.scan({step}, ({start},), ({xs}))[0][0] * {huge}"
        return {"outputs": (b.emit(text, shape, b.real, True, is_pinned=True),), **settings}
    s = 10.0 ** b.one_of(power, -power)
    pair = [b.new_input(shape, b.real, scale=s) for _ in range(2)]
    text = b.variant(*_FREE_OF_SCALE).format(a="x", b="y", s=s, log_s=math.log(s))
    text = b.one_of(*_PLACES[: 3 if shape else 1]).format(text, *pair, pair[0])
    return {"outputs": (b.emit(text, shape, b.real, True, is_pinned=True),), **settings}


def long_loop(b):
    """A float32 gradient with like terms from very many steps, whose rounding errors add up."""
    shape = b.any_shape()[: b.one_of(0, 0, 1)]
    require(all(0 < dim.size <= 9 for dim in shape))
    xs = b.new_input([Dim(_LONG_LOOP, b.one_of("steps", None))], FLOAT32, recipe="level")
    weights = [b.new_input(shape, FLOAT32) for _ in range(2)]
    step = f"lambda c, x: (({b.one_of(*_LONG_STEPS).format(*weights)},), c)"
    history = f"xp.scan({step}, (xp.zeros_like({weights[0]}),), ({xs},))[1][0]"
    y = b.emit(f"{history}.astype('float64').mean(axis=0)", shape, FLOAT64, True, is_pinned=True)
    wrt = frozenset(w.name for w in weights)
    return {"outputs": (y,), "order": 1, "wrt": wrt, "slope_error": 1e-5}
