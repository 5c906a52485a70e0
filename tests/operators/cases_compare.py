import numpy as np

import symtensor as st
from tests.operators.harness import Case

A = np.array([[1.5, -2.0, np.nan, 0.0], [np.inf, 3.0, -np.inf, -0.0], [2.0, 1.0, 3.0, 1.5]])
B = np.array([1.5, 3.0, np.nan, 0.0])
INTEGERS = np.array([[2], [0], [-2]], "int8")


def case(name, *values, label="", sample=False, **options):
    def calling(module):
        return lambda *xs: getattr(module, name)(*xs, **options)

    return Case(f"st.{name}", calling(st), calling(np), values, label, "numpy", 0, sample=sample)


BINARY = ["equal", "not_equal", "greater", "greater_equal", "less", "less_equal"]
BINARY += ["logical_and", "logical_or", "logical_xor"]
NEAR = np.array([1.5 + 2**-20, 3.25, np.nan, 2**-30])

CASES = [
    *(case(name, A, B) for name in BINARY),
    *(case(name, INTEGERS, B, label="integers") for name in ("equal", "less", "logical_xor")),
    *(case(name, A) for name in ("logical_not", "isnan", "isinf", "isfinite")),
    case("isclose", A, NEAR, sample=True),
    case("isclose", A, NEAR, label="options", rtol=0.1, atol=0.0, equal_nan=True),
    Case(
        "st.greater",
        lambda x, y: st.greater(x, y).astype(x.dtype) * x,
        lambda x, y: (x > y) * x,
        [A[2], B[[1, 0, 0, 3]]],
        "no gradient",
    ),
]
