from functools import partial

import numpy as np

import symtensor as st
from tests.helpers import normal
from tests.helpers.pytorch import torch
from tests.operators.formulas import like_numpy
from tests.operators.harness import Case

VALUES = {
    "v": normal(0, 5),
    "m": normal(1, 3, 4),
    "t": normal(2, 2, 3, 4),
    "holes": np.array([[2.0, 0.0, 3.0, 0.0], [1.5, -1.0, 0.0, 2.0], [0.5, 2.0, -1.0, 1.0]]),
    "gaps": np.array([[1.0, np.nan, 3.0, -2.0], [np.nan, 0.5, 2.5, 4.0], [7.0, 1.5, np.nan, 0.3]]),
    "bytes": np.array([[100, -3, 1, 0], [90, 25, -1, 7]], "int8"),
    "mask": np.array([True, False, True, True]),
    "nothing": np.zeros((0, 3)),
}
TIES = np.array([[2.0, -1.0, 2.0, -1.0], [0.5, 0.5, 0.5, -3.0]])
cases = partial(like_numpy, VALUES)

CASES = [
    *cases("""
    sum(t); sum(t, (0, 2), keepdims=True); sum(bytes, 1); sum(bytes, 0, "int8"); sum(nothing, 0)
    sum(m, 1, where=mask, initial=2.0); mean(t); mean(t, -1, keepdims=True); mean(bytes, 0)
    prod(v); prod(t, (0, 1), keepdims=True); prod(holes, 1); prod(bytes, 0, "int16")
    prod(nothing, 0); max(t); max(t, (0, 2), keepdims=True); min(t, 1); min(bytes, keepdims=True)
    argmax(t); argmax(t, 1, keepdims=True); argmin(t, -1); argmin(m, keepdims=True)
    cumsum(m); cumsum(t, 1); cumsum(bytes, 1, "int8"); cumsum(nothing, 0)
    cumprod(v); cumprod(t, 1); cumprod(holes, 1); cumprod(bytes, 0, "int16")
    cumulative_sum(v); cumulative_sum(m, axis=0, include_initial=True)
    cumulative_sum(bytes, axis=1, dtype="int16"); cumulative_prod(bytes, axis=1, dtype="int32")
    cumulative_prod(v); cumulative_prod(holes, axis=-1, include_initial=True)
    var(t); var(t, (0, 2), ddof=1, keepdims=True); std(m); std(t, 1, ddof=1)
    any(t > 1, (0, 2)); any(bytes); all(t > -1, 1, keepdims=True); all(bytes)
    count_nonzero(bytes); count_nonzero(t > 0, (0, 1), keepdims=True)
    nansum(gaps); nansum(gaps, 0, keepdims=True); nanmean(gaps); nanmean(gaps, 1)
    diff(v); diff(t, 2, 1); diff(m, axis=0, prepend=m[:1] * 2, append=m[1:]); diff(mask)
    trace(m); trace(t, 1, 2, 1); logsumexp(t); logsumexp(t, (0, 2), keepdims=True)
    """),
    *cases("argmax(gaps, 1); argmin(gaps, 0); max(gaps, 0); argmax(holes == 0, 1)", order=0),
    *cases("var(m, 0)", sample=True),
    Case("st.max", lambda x: st.max(x, 1), lambda x: torch.amax(x, 1), [TIES], "ties"),
    Case("st.min", lambda x: st.min(x, 1), lambda x: torch.amin(x, 1), [TIES], "ties"),
]
