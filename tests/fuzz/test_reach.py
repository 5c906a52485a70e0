"""The generator reaches each kind of program that has gone wrong in other compilers."""

import functools
import random
import re

import pytest
from fuzz.generator import draw_program

_DTYPES = ["bool", "float32", "float64", "complex64", "complex128"]
_DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_KINDS = {
    **{dtype: rf" {dtype}\[" for dtype in _DTYPES},
    "a fixed size of 0": r"\[0[,\]]",
    "a named size of 0": r"=0[,\]]",
    "a named size of 1": r"=1[,\]]",
    "a length that depends on data": r"length=v",
    "an empty range": r"fori_loop\((\d), \1,",
    "a reverse scan on another axis": r"moveaxis[^\n]*reverse=True",
    "a gradient through a while loop": r"order=1.*while_loop",
    "a second derivative through a scan": r"order=2.*xp.scan",
    "a truncated gradient": r"order=[12].*truncate=",
    "checkpoints": r"order=[12].*checkpoint=",
    "a loop in a loop": r"\n        def step",
    "a loop under vmap": r"def row\d+[^\n]*\n        def step",
    "carries that swap": r"\((v\d+), (v\d+)\) = p0.*return \(\2, ",
    "a carry that is an output": r"return \((v\d+),\), \(\1,",
    "a NaN hidden by where": r"order=2.*xp.where\(v\d+ > 0.1, xp.log",
    "identities that NaN breaks": r"extreme=True.* (v\d+) / \1\n",
    "set with repeated indices": r"order=[12].*\[v\d+\]\.set",
    "an index on a middle axis": r"\[:, v\d+",
    "an index that is guarded": r"xp.cond\(v\d+ < v\d+.shape",
    "floor division": r"v\d+ // v\d+",
    "ties in a maximum": r"order=[12].*xp.maximum\((v\d+), \1\)",
    "products": r"order=[12].*xp.prod",
    "products with zeros": r"order=[12].*zeros=True.*prod",
    "determinants": r"order=[12].*linalg.det",
    "singular determinants": r"order=[12].*linalg.det\(xp.sin",
    "repeated eigenvalues": r"order=[12].*linalg.eigh",
    "the last row of no steps": r"length=v\d+\)\[1\]\[0\]\n[^\n]*\[-1\]",
    "a fourth derivative through a scan": r"order=4.*xp.scan",
    "a logsumexp of nothing but -inf": r"order=[12].*logsumexp[^\n]*-xp.inf",
    "masked pairwise distances": r"order=[12].*< 0.3, 0, 1 / xp.sqrt",
    "powers at zero": r"order=[12].*zeros=True.*\*\* xp.arange",
    "the norm of zeros": r"order=[12].*zeros=True.*linalg.norm",
    "a column against a row": r"order=[12].*\[\.\.\., None\] - v",
    "a named size of 1 against another": r"=[2-9][,\]].*also=sizes",
    "updates of shared state": r"also=updates",
    "a grouped, strided convolution": r"order=[12].*stride=[23][^\n]*groups=[2-9]",
    "a dilated convolution": r"order=[12].*dilation=2",
    "ties in a padded pool": r"order=[12].*zeros=True.*max_pool[^\n]*padding=[12]",
    "a long float32 sum": r"float32\[[^\n]*40001.*sum",
}


@functools.cache
def text_of(seed):
    return str(draw_program(random.Random(seed), large=seed % 10 == 0))


@pytest.mark.parametrize("kind", _KINDS)
def test_the_generator_reaches(kind):
    assert any(re.search(_KINDS[kind], text_of(seed), re.DOTALL) for seed in range(6000))
