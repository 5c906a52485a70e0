import numpy as np
import scipy.special

import symtensor as st
from tests.helpers import normal
from tests.helpers.pytorch import torch
from tests.operators.harness import Case

X, ROW, COLUMN = normal(0, 2, 5), normal(1, 5), normal(2, 2, 1)
UNIT, POSITIVE = np.tanh(X) * 0.9, np.abs(X) + 0.3
Z = X + 1j * normal(3, 2, 5)
TIES = np.array([[1.0, -2.0, 0.5, 0.0, 3.0], [-1.0, 2.0, 0.25, 1.0, -3.0]])
HALVES = np.array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.75, -3.0])
BITS = np.array([[5, -3, 0, 127], [-128, 12, 7, 1]], "int8"), np.array([1, 3, 0, 6], "int8")
KNOTS = np.array([-2.0, -0.5, 0.0, 1.5])
ODD = np.array([1.5, np.nan, np.inf, -2.0, -np.inf])


def case(name, *values, label="", order=2, sample=False, single=True, **options):
    """Against NumPy's or SciPy's function of the same name."""

    def calling(module):
        return lambda *xs: getattr(module, name)(*xs, **options)

    oracle = calling(np if hasattr(np, name) else scipy.special)
    settings = {"order": order, "sample": sample, "single": single}
    return Case(f"st.{name}", calling(st), oracle, values, label, "numpy", **settings)


def each(names, *values, **options):
    return [case(name, *values, **options) for name in names.split()]


def lifted(x, y, w):
    return st.apply(lambda a, b: st.where(a > 0, st.sin(a * b), a) * w.sum(), x, y)


CASES = [
    *each("negative abs sign exp sin cos sinh cosh tanh arctan arcsinh sinc copy cbrt square", X),
    *each("ceil floor trunc round expm1 exp2 erf erfc ndtr nan_to_num", X),
    *each("log sqrt reciprocal log1p log2 log10 gammaln digamma", POSITIVE),
    *each("tan arcsin arccos arctanh erfinv", UNIT),
    *each("add subtract multiply arctan2 maximum minimum logaddexp hypot copysign", X, ROW),
    *each("divide floor_divide remainder", X, COLUMN),
    *each("real imag conj angle abs exp sqrt", Z, label="complex"),
    *each("multiply divide", Z, ROW + 2, label="complex"),
    *each("bitwise_and bitwise_or bitwise_xor left_shift right_shift", *BITS),
    *each("floor_divide remainder", BITS[0], np.array([2, -3, 5, -1], "int16"), label="integers"),
    *each("round ceil floor trunc", HALVES, label="halves", order=0),
    *each("gammaln digamma", np.array([-0.5, -1.3, -2.6, 40.0]), label="negative"),
    case("invert", BITS[0]),
    case("invert", X > 0, label="bools"),
    case("arccosh", POSITIVE + 1),
    case("logit", 0.5 + UNIT / 2),
    case("log_ndtr", np.array([-30.0, -6.0, -1.0, 0.5, 4.0, 9.0])),
    case("power", POSITIVE, ROW),
    case("power", X, np.array([0, 1, 2, 3, 4], "int8"), label="whole exponents"),
    case("xlogy", ROW, POSITIVE),
    case("xlogy", np.zeros(2), np.array([0.0, 2.0]), label="zeros", order=0),
    case("round", 10 * X, label="decimals", decimals=1),
    case("round", 100 * X, label="tens", decimals=-1),
    case("angle", Z, label="degrees", deg=True),
    case("sinc", np.array([0.0, 1e-3, -0.05, 1.0]), label="near zero"),
    case("clip", X, ROW - 0.5, ROW + 0.5),
    case("clip", X, label="above", max=0.2),
    case("where", X > 0, ROW, COLUMN),
    case("nan_to_num", ODD.astype("float32"), label="defaults", order=0),
    # As NumPy's, it always gives float64.
    case("interp", 2 * X, KNOTS, normal(4, 4), single=False),
    case("interp", 4 * X, KNOTS, ROW[:4], label="ends", single=False, left=4.0, right=5.0),
    Case("st.abs", st.abs, torch.abs, [TIES], "zero"),
    Case("st.maximum", st.maximum, torch.maximum, [TIES, TIES[0]], "ties"),
    Case("st.minimum", st.minimum, torch.minimum, [TIES, TIES[0]], "ties"),
    Case(
        "st.clip",
        lambda x: st.clip(x, -1, 1),
        lambda x: torch.where(x.abs() <= 1, x, x.sign()),
        [TIES],
        "bounds",
    ),
    Case(
        "st.nan_to_num",
        lambda x: st.nan_to_num(x, nan=2.0, posinf=3.0, neginf=-4.0),
        lambda x: torch.nan_to_num(x, 2.0, 3.0, -4.0),
        [ODD],
        "replaced",
    ),
    Case(
        "st.apply",
        lifted,
        lambda x, y, w: torch.where(x > 0, torch.sin(x * y), x) * w.sum(),
        [ROW, COLUMN, normal(5, 3)],
        sample=True,
    ),
]
