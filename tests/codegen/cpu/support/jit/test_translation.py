"""Kernels that are translated from their syntax tree, against the same functions run by Python."""

import itertools
import linecache
import random

import numpy as np
import pytest

import symtensor as st
from symtensor.codegen.cpu.support.jit import machine_code, pipeline
from tests.codegen.cpu.support.jit.kernel_cases import define


@pytest.fixture
def by_numba(monkeypatch, tmp_path):
    """The names of the functions that have gone through numba's passes, from an empty cache."""
    names, lower = [], pipeline._lower
    monkeypatch.setenv("SYMTENSOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(machine_code, "_addresses", {})
    monkeypatch.setattr(pipeline, "_lower", lambda f, *a: names.append(f.__name__) or lower(f, *a))
    return names


def defined(lines):
    header = "def f(p: Write[int64], q: Write[int64], out: Write[float64], n: int):"
    return define("\n    ".join([header, *lines]))


def check(names, lengths=(0, 1, 4)):
    compiled = names["kernel"](names["f"])
    for n in lengths:
        ours, pythons = ([np.arange(3), np.arange(3, 6), np.zeros(3), n] for _ in range(2))
        assert compiled(*ours) == names["f"](*pythons)
        np.testing.assert_equal(ours, pythons)


def random_block(draw, depth, is_in_loop, counters):
    """Statements whose every step leaves a trace in `p` or `q`."""

    def number():
        x, y = draw.choices(["a", "b", "i", "n", "p[1]", "2", "-3"], k=2)
        forms = [x, f"{x} - {y}", f"{x} * {y} % 11", f"{x} // 2", f"max({x}, {y})"]
        return draw.choice([*forms, f"({x} if {y} > 1 else {y} + 1)"])

    def condition():
        x, y, z = number(), number(), number()
        forms = [f"{x} < {y}", f"0 <= {x} < {y}", f"{x} > 0 and {y} != {z}", f"not {x}"]
        return draw.choice([*forms, f"{x} == 1 or not ({y} < 2 and {z} > 0)"])

    def inner(header, loops=True):
        block = random_block(draw, depth - 1, is_in_loop or loops, counters)
        return [header, *("    " + line for line in block)]

    lines = []
    for kind in draw.choices(range(10 if depth else 5), k=draw.randint(1, 4)):
        x, y = draw.sample("abi", 2)
        if kind < 3:
            plain = [f"{x} = {number()}", f"{x} += {y} % 3", f"{x}, {y} = {y}, {number()}"]
            lines += [draw.choice([*plain, "p, q = q, p", f"q[{x} % 3] -= {y}"])]
        elif kind < 5:
            jumps = ["break", "continue"] * 3 if is_in_loop else []
            ending = f"if p[0] % 5 == 1: return {x}"
            lines += [f"if {condition()}:", "    " + draw.choice([*jumps, ending])]
        elif kind < 7:
            lines += inner(f"if {condition()}:", False) + inner("else:", False) * (kind - 5)
        elif kind < 9:
            steps = draw.choice(["n", f"{x} % 4", "1, 6, 2", "n, -2, -2", f"{y} % 3, n"])
            lines += inner(f"for {draw.choice('ib')} in range({steps}):")
        else:
            count = f"count_{next(counters)}"
            header, *body = inner(draw.choice(["while True:", f"while {condition()}:"]))
            lines += [f"{count} = 0", header, f"    {count} += 1", f"    if {count} > 3: break"]
            lines += body
    return [*lines, "p[0] = (31 * p[0] + a + 2 * b + 3 * i) % 1009"]


@pytest.mark.parametrize(
    "seeds", [range(6), pytest.param(range(6, 60), marks=pytest.mark.extended)]
)
def test_random_loops_branches_and_jumps(by_numba, seeds):
    for seed in seeds:
        block = random_block(random.Random(seed), 3, False, itertools.count())
        check(defined(["a, b, i = n, 1, 0", *block, "return a - b"]))
    assert by_numba == []


def test_constants_keep_their_signs_and_squares_their_dtypes(by_numba):
    lines = [
        "out[0], out[1] = 0.0, -0.0",
        "x = float32(n) + float32(0.1)",
        "out[2] = x**2",
        "return 2**3 - -1",
    ]
    check(defined(lines))
    assert by_numba == []


@pytest.mark.parametrize(
    "lines",
    [
        ["x = 1", "for i in range(n): x = x / 2", "out[0] = x"],
        ["x = n", "if n > 1: x = 0.5", "out[0] = x"],
        ["for i in range(0, 9, n + 1): out[0] += i"],
        ["for i in range(n):", "    if i > 1: break", "else: out[0] = 1.0"],
        ["out[0] = n and n + 1"],
    ],
)
def test_the_rest_of_python_goes_through_numba(by_numba, lines):
    check(defined([*lines, "return 0"]))
    assert by_numba == ["f"]


def test_source_that_has_changed_since_it_ran_is_not_believed(by_numba):
    names = defined(["out[0] = 0.0", "return 0"])
    lines = linecache.getlines(names["f"].__code__.co_filename)
    lines[:] = [line.replace("0.0", "-0.0") for line in lines]
    check(names)
    assert by_numba == ["f"]


def test_an_emitted_loop_and_its_gradient_are_translated(by_numba):
    xs, w = st.matrix("xs", "T", 3), st.matrix("w", 3, 3)
    last, _ = st.scan(lambda h, x: (st.tanh(w @ h + x), None), st.zeros(3), xs)
    f, reference = (
        st.function([xs, w], st.grad(last.sum(), w), backend=b) for b in ("numba", "numpy")
    )
    data = np.ones((4, 3)), np.eye(3)
    np.testing.assert_allclose(f(*data), reference(*data))
    assert by_numba == []


def test_a_kernel_that_allocates_may_use_one_name_for_an_element_and_then_a_tile():
    source = """
        @kernel
        def f(spare: Write[float64], out: Write[float64], n: int):
            tape = reserve(spare, n, 1)
            rest = tape[n - 2 :]
            rest[1] = 3.0
            b = 0.0
            for t in range(n - 1, n):
                a = tape[t]
                b += a
            if b > 0:
                a = full((3,), b)
                a[1] = 2 * b
                store(out, 0, a)
            return 0
    """
    out = np.zeros(3)
    define(source, "compiled")["f"](np.empty(1), out, 5)
    assert out.tolist() == [3, 6, 3]
