"""Which elementwise function is which of SymPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

#: Our name, and SymPy's name for the same function.
NAMESAKES = {
    **{name: name for name in ("exp", "log", "sign", "floor", "erf", "erfc", "erfinv")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "absolute": "Abs",
    "ceil": "ceiling",
    "conj": "conjugate",
    "equal": "Equality",
    "gammaln": "loggamma",
    "tgamma": "gamma",
    "greater": "StrictGreaterThan",
    "greater_equal": "GreaterThan",
    "imag": "im",
    "less": "StrictLessThan",
    "less_equal": "LessThan",
    "maximum": "Max",
    "minimum": "Min",
    "not_equal": "Unequality",
    "real": "re",
    "remainder": "Mod",
}

#: The textbook forms of the slopes that we compute in another way, to keep their range or digits.
SLOPES: dict[str, Callable[..., Any]] = {
    "direction": lambda s, a, b: a / s.sqrt(a**2 + b**2),
    "tanh_tails": lambda s, y, x: 1 - y**2,
    "sigmoid_tails": lambda s, y, x: y * (1 - y),
    "over_squares": lambda s, a, b: a / (a**2 + b**2),
}

#: What these primitives mean for bools.
LOGIC = {
    **dict.fromkeys(["bitwise_and", "multiply", "minimum"], "And"),
    **dict.fromkeys(["bitwise_or", "add", "maximum"], "Or"),
    **dict.fromkeys(["bitwise_xor", "not_equal"], "Xor"),
    "equal": "Equivalent",
    "invert": "Not",
}


def truncated(sympy: Any, x: Any) -> Any:
    """`x` rounded towards zero."""
    return sympy.sign(x) * sympy.floor(abs(x))


#: The other primitives, as functions of the SymPy module and the operands.
FORMULAS: dict[str, Callable[..., Any]] = {
    "add": lambda s, a, b: a + b,
    "subtract": lambda s, a, b: a - b,
    "multiply": lambda s, a, b: a * b,
    "divide": lambda s, a, b: a / b,
    "negative": lambda s, x: -x,
    "power": lambda s, a, b: a**b,
    "floor_divide": lambda s, a, b: s.floor(a / b),
    "fmod": lambda s, a, b: a - b * truncated(s, a / b),
    "trunc": truncated,
    "copysign": lambda s, a, b: s.Piecewise((-abs(a), b < 0), (abs(a), True)),
    "sqrt": lambda s, x: s.sqrt(x),
    "cbrt": lambda s, x: s.sign(x) * s.cbrt(abs(x)),
    "hypot": lambda s, a, b: s.sqrt(a**2 + b**2),
    "exp2": lambda s, x: 2**x,
    "expm1": lambda s, x: s.exp(x) - 1,
    "log2": lambda s, x: s.log(x, 2),
    "log10": lambda s, x: s.log(x, 10),
    "log1p": lambda s, x: s.log(1 + x),
    "sigmoid": lambda s, x: 1 / (1 + s.exp(-x)),
    "log_sigmoid": lambda s, x: -s.log(1 + s.exp(-x)),
    "softplus": lambda s, x: s.log(1 + s.exp(x)),
    "logaddexp": lambda s, a, b: s.log(s.exp(a) + s.exp(b)),
    "logaddexp2": lambda s, a, b: s.log(2**a + 2**b, 2),
    "logit": lambda s, p: s.log(p / (1 - p)),
    "xlogy": lambda s, x, y: s.Piecewise((0, s.Eq(x, 0)), (x * s.log(y), True)),
    "modulus": lambda s, z: abs(z),
    "from_parts": lambda s, x, y: x + s.I * y,
    "where": lambda s, test, a, b: s.Piecewise((a, test), (b, True)),
}
