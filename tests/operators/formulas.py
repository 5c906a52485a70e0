"""Cases from one line of code, which is read with symtensor's names and again with NumPy's."""

import re

import numpy as np
import scipy.special

from symtensor import api
from tests.operators.harness import Case

_NUMPY = {**vars(np), "logsumexp": scipy.special.logsumexp}


def like_numpy(values, text, spelling=None, **options):
    """A case for each formula of `text`, one to a line or parted by semicolons.

    They use `values` by name. By default, each is a case of the function that it starts with.
    """
    formulas = filter(None, map(str.strip, re.split(r"[;\n]", text)))
    return [_case(values, formula, spelling, options) for formula in formulas]


def _case(values, formula, spelling, options):
    code = compile(formula, formula, "eval")
    used = [name for name in code.co_names if name in values]

    def reading(names):
        return lambda *xs: eval(code, {**names, **dict(zip(used, xs, strict=True))})

    spelling = spelling or "st." + formula.partition("(")[0]
    ours, arrays = reading(vars(api)), [values[k] for k in used]
    return Case(spelling, ours, reading(_NUMPY), arrays, formula, "numpy", **options)
