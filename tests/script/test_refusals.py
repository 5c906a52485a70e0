"""What cannot be compiled is refused at its line, and what Python raises is raised."""

import contextlib
import functools
import inspect
import math
import warnings

import numpy as np
import pytest
from scipy import optimize

import symtensor as st
from symtensor.script.errors import UnrollingWarning
from tests.helpers.plain import assert_same, in_python, jit_on

X = np.array([0.5, -1.5, 2.0, 0.25, 3.0, 1.0])
OUTSIDE = np.zeros(3)
SETTINGS = {"level": 0.0}
REFUSED, RAISING = [], []


def refused(reason):
    return lambda fn: REFUSED.append(pytest.param(fn, reason, id=fn.__name__))


def raising(error, good, bad):
    return lambda fn: RAISING.append(pytest.param(fn, error, good, bad, id=fn.__name__))


def marked_line(fn):
    lines, first = inspect.getsourcelines(fn)
    return first + next(i for i, line in enumerate(lines) if "# here" in line)


@refused("calls itself .* `while` loop")
def recursion_on_data(x):
    def halvings(v):
        return 0 if v < 1 else 1 + halvings(v / 2)  # here

    return halvings(x[0])


@refused("size of this list depends on data.*np.zeros")
def list_grows_with_data(x):
    kept = []
    for v in x:
        if v > 0:  # here
            kept.append(v)
    return sum(kept)


@refused("size of a list .* depends on data.*np.zeros")
def list_grows_until_done(x):
    path, v = [], x[0]
    while v < 10:  # here
        v *= 2
        path.append(v)
    return sum(path)


@refused("`y` is set on only some of the paths.*set it before")
def set_in_one_branch(x):
    if x[0] > 0:
        y = x[1]
    return y  # here


@refused("`y` is 'no' on one path through test_refusals.py.* and a number on another")
def two_types(x):
    y = x[1] if x[0] > 0 else 1
    if x[2] > 0:
        y = "no"
    return y  # here


@refused("`brentq` cannot take a value .* st.custom_op")
def unknown_call(x):
    return optimize.brentq(math.sin, x[0], 4)  # here


@refused("no version of numpy.unique")
def unknown_numpy_function(x):
    return np.unique(x)  # here


@refused(r"`x` may or may not be the array that is written.*\.copy\(\)")
def write_through_a_chosen_name(x):
    chosen = x if x[0] > 0 else np.zeros(6)
    chosen[0] = 1
    return x[0]  # here


@refused("may or may not be the array")
def reshape_that_may_copy(x):
    m = x.reshape(2, 3).T * 2
    m.ravel()[0] = 1
    return m[0, 0]  # here


@refused("comes from outside")
def writes_a_global_array(x):
    OUTSIDE[0] += x[0]  # here
    return OUTSIDE.sum()


@refused("belongs to something outside")
def writes_a_global_setting(x):
    SETTINGS["level"] += x[0]  # here
    return SETTINGS["level"]


@refused("draws random numbers .* before it")
def draws_in_a_branch(x):
    return np.random.normal() if x[0] > 0 else 0.0  # here


@refused("iterator cannot advance")
def iterator_in_a_branch(x):
    items = iter([1, 2])
    first = next(items) if x[0] > 0 else 0  # here
    return first + next(items)


@refused("iterator cannot advance")
def iterator_after_a_break(x):
    items = iter(range(9))
    for v, _ in zip(x, items, strict=False):
        if v > 1:
            break
    return next(items)  # here


@refused("writes an array in a way")
def numpy_writes_in_a_branch(x):
    a = np.zeros(2)
    if x[0] < 0:
        np.clip(np.ones(2), 0, 1, a)  # here
    return a


@refused("integer or a float depends on data")
def class_from_data(x):
    return isinstance(0 if x[0] > 0 else 0.5, int)  # here


@refused("may have an effect")
def warns_in_a_branch(x):
    if x[0] < 0:
        warnings.warn("negative", stacklevel=1)  # here
    return x


@refused("`except` cannot catch")
def catches_an_error_of_data(x):
    try:  # here
        return math.log(x[1])
    except ValueError:
        return 0.0


@refused("no version of numpy.unique")
def would_swallow_a_refusal(x):
    try:
        return np.unique(x)  # here
    except Exception:
        return x


@refused("no version of numpy.unique")
def suppresses(x):
    with contextlib.suppress(TypeError):
        x = np.unique(x)  # here
    return x


@refused("needs a value that is not known")
def key_from_data(x):
    return {0: 1.0}.get(int(x[0]), 2.0)  # here


@refused("needs a value that is not known")
def cached_helper(x):
    return functools.cache(lambda v: v)(x[0])  # here


@refused("returns nothing")  # here
def returns_nothing(x):
    x[0] = 1


@pytest.mark.parametrize(("fn", "reason"), REFUSED)
def test_refused(fn, reason):
    with pytest.raises(TypeError, match=rf"{reason}.*\(at test_refusals.py:{marked_line(fn)}\)"):
        st.jit(fn)(X)
    assert not OUTSIDE.any() and SETTINGS == {"level": 0.0}


@raising(AssertionError, 1.0, -1.0)
def asserts(x, s):
    assert s > 0  # here
    return x.sum()


@raising(ValueError, 9.0, 2.5)
def raises_in_a_loop(x, s):
    total = 0.0
    for v in x:
        if v > s:
            raise ValueError("too large")  # here
        total += v
    return total


@raising(RuntimeError, 0.5, 2.0)
def raises_after_a_search(x, s):
    v = x[0]
    for _ in range(50):
        v *= s
        if abs(v) < 1e-3:
            return v
    raise RuntimeError  # here


@raising(KeyError, 0.5, 2.0)
def raises_from_an_endless_loop(x, s):
    v, steps = x[0], 0
    while v > 1e-3:
        v, steps = v * s, steps + 1
        if steps > 50:
            raise KeyError("diverged")  # here
    return v


@raising(ValueError, 1.0, -1.0)
def domain(x, s):
    return x[0] * math.sqrt(s)  # here


@raising(OverflowError, 1.0, 1000.0)
def math_range(x, s):
    return x[0] * math.exp(s)  # here


@raising(ZeroDivisionError, 1.0, 0.0)
def float_division(x, s):
    return x[0] + 1 / s  # here


@raising(ZeroDivisionError, 2.0, 0.5)
def integer_division(x, s):
    return x[7 % int(s)]  # here


@raising(ZeroDivisionError, 2.0, 0.0)
def the_same_division_in_each_step(x, s):
    total = 0.0
    for _ in range(int(x[0])):
        total += 1 / (s - 2)
    for v in x:
        for k in range(int(x[4])):
            total += v * (k / s)  # here
    return total


@raising(ValueError, 2.0, math.nan)
def integer_of_nan(x, s):
    return x[0] * int(s)  # here


@raising(IndexError, 2.0, -7.0)
def index(x, s):
    return x[int(s)]  # here


@raising(IndexError, 1.0, -1.0)
def known_error_in_a_branch(x, s):
    return x[0] if s > 0 else x[10]  # here


@raising(UnboundLocalError, 2.0, 0.0)
def counter_of_no_steps(x, s):
    for i in range(int(s)):  # noqa: B007
        pass
    return x[i]  # here


@pytest.mark.parametrize(("fn", "error", "good", "bad"), RAISING)
def test_raises_as_python_does(fn, error, good, bad):
    with pytest.raises(error):
        fn(X, bad)
    with jit_on("python"):
        value, gradient = st.jit(fn), st.grad(fn)
        assert_same(value(X, good), in_python(fn, X, good))
        for f in (value, gradient):
            with pytest.raises(error, match=f"test_refusals.py:{marked_line(fn)}"):
                f(X, bad)


def test_python_integers_do_not_wrap():
    def factorial(n):
        product = 1
        for k in range(1, n + 1):
            product *= k
        return product

    with jit_on("python"):
        assert st.jit(factorial)(20) == math.factorial(20)
        with pytest.raises(OverflowError, match="does not fit 64 bits"):
            st.jit(factorial)(21)


def test_a_long_loop_says_why_it_unrolls():
    def noisy(x):
        rng, level = np.random.default_rng(0), 0.0
        for _ in range(150):
            level = x[0] * level + rng.normal()
        return level

    with jit_on("numpy"), pytest.warns(UnrollingWarning, match="150 steps, as `normal` draws"):
        assert_same(st.jit(noisy)(X), noisy(X))


def test_arguments_that_share_memory():
    def shifted(a, b):
        a.ravel()[1:] += 1
        return a + b

    f, m = st.jit(shifted), np.ones((2, 2))
    with jit_on("numpy"):
        for _ in range(2):
            assert_same(f(m, m.copy()), in_python(shifted, m, m.copy()))
            with pytest.raises(TypeError, match=r"'a' is written, and shares memory"):
                f(m, m)
            with pytest.raises(TypeError, match="C order"):
                f(m.T, m.copy())
        with pytest.raises(TypeError, match="shares memory"):
            st.grad(lambda a: shifted(a, m).sum())(m)


def test_functions_without_source():
    namespace = {"np": np, "st": st}
    exec(
        "def kick(v, x): v += x\n"
        "def lost(x):\n v = 2 * x\n kick(v, x)\n return v\n"
        "def viewed(x):\n tail = x[1:]\n tail *= 2\n return x\n"
        "def tested(x): return x if x[0] > 0 else -x\n"
        "def fine(x):\n v = 2 * x\n for k in range(3): v += x[k] * v\n return v",
        namespace,
    )
    with jit_on("numpy"):
        assert_same(st.jit(namespace["fine"])(X), in_python(namespace["fine"], X))
    for fn in (namespace["lost"], namespace["viewed"], lambda x: namespace["kick"](x, x) or x):
        with pytest.raises(TypeError, match=r"changes an array in place.*source was not found"):
            st.jit(fn)(X)
    with pytest.raises(TypeError, match=r"(?s)cannot test it.*source was not found"):
        st.jit(namespace["tested"])(X)


def test_source_that_has_been_edited_is_not_used(tmp_path):
    path, namespace = tmp_path / "model.py", {}
    path.write_text("def f(x):\n    return x * 2\n")
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    path.write_text("def f(x):\n    return x * 3\n")
    with jit_on("numpy"):
        assert st.jit(namespace["f"])(1.0) == 2
