"""Formulas as text, read once with symtensor's names and once with NumPy's and SciPy's."""

import re
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import symtensor as st
from tests.helpers import Case, assert_close, check_derivatives, evaluate, normal, variable_like

VALUES = {
    "s": np.float64(0.7),
    "v": normal(1, 4),
    "w": normal(2, 4),
    "u": normal(3, 3),
    "long": normal(4, 14),
    "p": np.array([0.1, 0.4, 0.55, 0.9]),
    "m": normal(5, 3, 4),
    "n": normal(6, 4, 2),
    "t": normal(7, 2, 3, 4),
    "a": normal(8, 3, 3) + 2 * np.eye(3),
    "q": normal(9, 4, 4),
    "stack3": normal(10, 2, 3, 3) + 2 * np.eye(3),
    "gaps": np.array([[1.0, np.nan, 3.0, -2.0], [np.nan, 0.5, 2.5, 4.0], [7.0, 1.5, np.nan, 0.3]]),
    "odd": np.array([np.nan, -np.inf, np.inf, 0.0, -0.0, 2.5, -1.5]),
    "empty": np.zeros(0),
    "f32": normal(11, 3, 4).astype("float32"),
    "i": np.array([2, 0, -1, 2]),
    "i8": np.array([[100, -3, 1, 0], [90, 25, -1, 7], [-15, 35, 4, 2]], "int8"),
    "u8": np.array([200, 0, 1, 90], "uint8"),
    "b": np.array([True, False, True, True]),
    "z": normal(12, 3, 3) + 1j * normal(13, 3, 3),
}

_SCIPY_LINALG = ["block_diag", "cho_solve", "expm", "solve_discrete_lyapunov", "solve_triangular"]
_SCIPY_LINALG += ["logm", "sqrtm", "toeplitz", "companion"]
_SCIPY_LINALG += ["cho_factor", "lu_factor", "lu_solve", "solve_banded"]
_SCIPY_SPECIAL = ["digamma", "erfinv", "gammaln", "log_ndtr", "logit", "ndtr", "xlogy"]
ORACLE = {
    **vars(np),
    **{name: getattr(scipy.special, name) for name in _SCIPY_SPECIAL},
    "softplus": lambda x, beta=1.0: np.logaddexp(beta * x, 0) / beta,
    "softmax": lambda x, axis=-1: scipy.special.softmax(x, axis),
    "log_softmax": lambda x, axis=-1: scipy.special.log_softmax(x, axis),
    "linalg": SimpleNamespace(
        **{name: getattr(np.linalg, name) for name in np.linalg.__all__},
        **{name: getattr(scipy.linalg, name) for name in _SCIPY_LINALG},
    ),
}


def formulas(text):
    """The formulas in a text, one to a line or parted by semicolons."""
    return [part.strip() for part in re.split(r"[;\n]", text) if part.strip()]


def _read(formula, names, arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return eval(formula, {**names, **arguments})


def case_of(formula):
    used = [name for name in VALUES if re.search(rf"(?<![\w.'\"]){name}\b(?!=)", formula)]

    def reading(names):
        return lambda *values: _read(formula, names, dict(zip(used, values, strict=True)))

    return Case(formula, reading(vars(st)), reading(ORACLE), tuple(VALUES[name] for name in used))


def check_gradients(text, backend="numpy", named=False):
    """Values, gradients and second derivatives."""
    check_derivatives(list(map(case_of, formulas(text))), backend, named)


def check_values(text, backend="numpy", named=False):
    """Shapes, dtypes and values, of one result or of a sequence of them."""
    variables = {name: variable_like(name, value, named) for name, value in VALUES.items()}
    outputs = {formula: _read(formula, vars(st), variables) for formula in formulas(text)}
    results = evaluate({variables[name]: VALUES[name] for name in VALUES}, outputs, backend)
    for formula, found in results.items():
        wanted = _read(formula, ORACLE, VALUES)
        is_sequence = isinstance(wanted, tuple | list)
        for actual, expected in (
            zip(found, wanted, strict=True) if is_sequence else [(found, wanted)]
        ):
            expected = np.asarray(expected)
            if expected.dtype == np.float16:
                assert_close(actual, expected.astype("float32"), 2e-3, formula)
            else:
                tolerance = 3e-6 if expected.dtype == np.float32 else 1e-12
                assert_close(actual, expected, tolerance, formula)


def check_errors(text):
    """What NumPy or SciPy rejects is rejected with the same kind of error."""
    variables = {name: variable_like(name, value) for name, value in VALUES.items()}
    for formula in formulas(text):
        with pytest.raises((ValueError, TypeError, IndexError)) as expected:
            _read(formula, ORACLE, VALUES)
        kind = TypeError if issubclass(expected.type, TypeError) else expected.type
        try:
            _read(formula, vars(st), variables)
        except kind:
            continue
        pytest.fail(f"{formula} does not raise {kind.__name__}")


def derivatives(function, points, orders, backend):
    """An elementwise function of a vector, and its first derivatives up to `orders`."""
    x = st.vector("x", dtype=np.asarray(points).dtype)
    results = [function(x)]
    for _ in range(orders):
        results.append(st.grad(results[-1].sum(), x))
    return evaluate({x: points}, results, backend)


#: The emitted source serves for named sizes, as they are the harder case for it.
each_way = pytest.mark.parametrize(
    ("backend", "named"), [("numpy", False), ("numpy", True), ("python", True)]
)
uncompiled = pytest.mark.parametrize("backend", ["numpy", "python"])
