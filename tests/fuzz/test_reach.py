"""The generator reaches each kind of program that has gone wrong in other compilers."""

import functools
import random
import re

import pytest

from tests.fuzz.generator import KINDS, draw_program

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
#: What a dropped value passes through, on its way from the start of `flow` to its `return`.
_PASSED = {
    "a matrix product": r"v\d+ @ v\d+\n",
    "a solve": r"linalg.solve",
    "a stack of Cholesky factors": r"linalg.cholesky",
    "a stack of spectra": r"linalg.eigh",
    "a convolution": r"nn.conv",
    "a scan": r"xp.scan",
    "a while loop": r"xp.while_loop",
    "a map": r"xp.vmap",
}
_DROPPED_BY = {
    "where": r"\(xp.where\(v\d+, v\d+, v\d+\)\).astype",
    "cond": r"xp.cond\(v\d+.all",
    "cond under vmap": r"def row.*xp.cond\(xp.isfinite\(watch",
    "cond in a loop under vmap": r"def row.*def step.*xp.cond\(xp.isfinite\(watch",
    **{name: rf"= \(xp.{name}\(" for name in ("maximum", "minimum", "clip", "logaddexp")},
    **{name: rf"\).{name}\(axis=-?\d\)\).astype" for name in ("max", "min")},
    **{name: rf"= \(xp.{name}\(" for name in ("logsumexp", "ndtr", "exp", "tanh")},
    "a reciprocal": r"= \(1 / \(1 \+",
    "a slice": r"= watch\([^\n]*\n[^\n]*= v\d+\[[^\n]*:[^\n]*\]\n",
    "an index": r"\[xp.argmax",
    "overwriting": r"\.set\(0.5\)",
    "an unread element of a carry": r"\(c\[0\]\[1\],\)",
}
_OF_EACH_KIND = {
    "dropped": {
        **{f"through {name}": rf"def flow.*{text}.*watch" for name, text in _PASSED.items()},
        **{f"by {name}": text for name, text in _DROPPED_BY.items()},
        "NaN in data": r"holes=nan",
        "an infinity in data": r"holes=-?inf",
        "an infinite slope": r"0.37 \+ xp.sqrt",
        "in forward mode": r"order=1[^\n]*forward_mode=True",
        "in a second derivative": r"order=2[^\n]*forward_mode=True",
        "in a third derivative": r"order=3",
    },
    "untaken": {
        "a loop in between": r"order=[12].*def flow.*xp.scan.*beforehand",
        "a branch in between": r"order=[12].*def flow.*xp.cond.*beforehand",
        "built outside a map": r"order=[12].*lambda built: xp.vmap",
        "a loop of no steps": r"order=[12].*lambda built: xp.fori_loop\(0, 2 \*",
        "a factorisation": r"beforehand[^\n]*cholesky",
    },
    "chain": {"with a gradient": r"order=1.*also=growth"},
    "ties": {
        **{name: rf"order=1.*linalg.{name}" for name in ("eigh", "svd")},
        **{name: rf"order=2.*linalg.{name}" for name in ("sqrtm", "logm")},
    },
    "edges": {
        "the root of a difference of squares": r"xp.sqrt\(z\)\)\(x \* x - y \* y",
        "the floor of tenths": r"xp.floor\(z\)\)\(t \* 10 - 3",
        "a comparison in a loop": r"xp.scan[^\n]*z > 0",
        "an index": r"xp.arange\(70\)",
        "a singular solve": r"linalg.solve",
    },
    "magnitudes": {
        "factors that cancel": r"x\[0\] \* x\[0\] \* x\[1\] \* x\[1\]",
        **{name: rf"float32.*xp.{name}" for name in ("arctan2", "angle", "hypot")},
        "a quotient": r"x / y",
    },
    "long": {"in float32": r"float32\[(steps=)?40000"},
    **{kind: {"checked": f"also={kind}"} for kind in ("picks", "jit", "threads", "frames")},
}


@functools.cache
def text_of(seed, kind):
    return str(draw_program(random.Random(seed), kind == "general" and seed % 10 == 0, kind))


def is_reached(pattern, kind):
    return any(re.search(pattern, text_of(seed, kind), re.DOTALL) for seed in range(6000))


@pytest.mark.extended
@pytest.mark.parametrize("case", _KINDS)
def test_the_generator_reaches(case):
    assert is_reached(_KINDS[case], "general")


@pytest.mark.extended
@pytest.mark.parametrize(
    ("kind", "case"), [(kind, case) for kind, cases in _OF_EACH_KIND.items() for case in cases]
)
def test_programs_of_one_kind_reach(kind, case):
    assert is_reached(_OF_EACH_KIND[kind][case], kind)


def test_a_campaign_draws_every_kind():
    missing = set(KINDS)
    for seed in range(500):
        missing.discard(draw_program(random.Random(seed)).kind)
        if not missing:
            break
    assert not missing
