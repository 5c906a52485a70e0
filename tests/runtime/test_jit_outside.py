"""A jitted function gives what the function gives, whatever has changed around it."""

import collections
import dataclasses
import enum
import functools
import gc
import os
import sys
import types
import weakref

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, stats

import symtensor as st
from symtensor.runtime import jit as jit_module, tracing
from tests.helpers import assert_close, assert_equal
from tests.helpers.plain import jit_on
from tests.helpers.pytorch import torch

PRELUDE = {
    **{x.__name__: x for x in (collections, dataclasses, enum, functools, os, types)},
    **{"np": np, "pd": pd, "st": st, "interpolate": interpolate, "stats": stats},
}
MODEL = """
class Base:
    level = 1.0
    def scale(self): return self.level
class Model(Base):
    def __init__(self): self.inner = types.SimpleNamespace(rate=2.0); self._p = 1.0
    @property
    def p(self): return self._p
    def scale(self): return super().scale() * self.inner.rate * self.p
    def __call__(self, x): return x * self.scale()
m = Model()
"""
MODEL_CHANGES = ["m.inner.rate = 3.0", "m._p = 5.0", "Base.level = 7.0", "Model.level = 2.5"]
MODEL_CHANGES += ["m.level = 0.5", "Model.scale = lambda self: 9.0", "m.scale = lambda: 4.0"]
FRAME = "d = pd.DataFrame({'a': [1.0, 2.0], 'b': [3, 4], 'town': ['x', 'y']})\n"

#: Cells of a notebook. The first defines `f`, and each of the others changes its result.
NOTEBOOKS = {
    "array": ["d = np.ones(2); f = lambda x: x * d", "d *= 2", "d[1] = 7", "d = np.arange(2.0)"],
    "layout": ["d = np.ones((2, 2)).T; f = lambda x: x @ d", "d[0, 1] = 3", "d = d[::-1]"],
    "view": ["b = np.ones(4); d = b[::2]; f = lambda x: x * d", "b[2] = 3"],
    "number": ["k = 2; f = lambda x: x * k", "k = 2.5", "k = -1", "k = 0.0"],
    "derived": [
        "d = np.array([1.0, -2]); f = lambda x: x * d.mean() + len(d) + d[d > 0].sum()",
        *("d[1] = 2", "d = np.ones(5)"),
    ],
    "list": ["d = [1.0]; f = lambda x: x * sum(d)", "d.append(2.0)", "d[0] = 5.0"],
    "list items": [
        "d = [[1.0], 2.0]; f = lambda x: x * d[0][0] + d[-1]",
        "d[0][0] = 3",
        "d += [4]",
    ],
    "dict": [
        "d = {'a': np.ones(2)}; f = lambda x: x * d['a'] + d.get('b', 0)",
        *("d['a'] += 1", "d['b'] = 1", "d['b'] = 2"),
    ],
    "order": [
        "d = collections.OrderedDict(a=1, b=2); f = lambda x: x * next(iter(d.values()))",
        "d.move_to_end('a')",
    ],
    "set": ["d = set(); f = lambda x: x * ('a' in d)", "d.add('a')", "d.clear()"],
    "column": [
        FRAME + "f = lambda x: x * d['a'] + d.b.mean()",
        *("d.loc[0, 'a'] = 5", "d['b'] = [0, 1]", "d['a'] *= 2", "d.columns = ['b', 'a', 'town']"),
    ],
    "frame": [
        FRAME + "f = lambda x: x * d[d.town == 'x'][['a', 'b']].to_numpy().sum()",
        *("d.iloc[0, 1] = 9", "d.loc[1, 'town'] = 'x'", "d.loc[2] = 1.0, 1, 'x'"),
    ],
    "query": [FRAME + "k = 0; f = lambda x: x * len(d.query('a > @k'))", "k = 1"],
    "series": [
        "d = pd.Series([1, 2], ['u', 'v'], 'Int64'); f = lambda x: x * int(d['u'])",
        *("d['u'] = 4", "d.index = ['v', 'u']"),
    ],
    "mask": [
        "d = np.ma.array([1.0, 5], mask=[0, 0]); f = lambda x: x * d.mean()",
        *("d[1] = np.ma.masked", "d[0] = 2"),
    ],
    "callable object": [MODEL + "f = m", *MODEL_CHANGES],
    "method": [MODEL + "f = m.__call__", *MODEL_CHANGES],
    "object": [MODEL + "f = lambda x: x * m.scale()", *MODEL_CHANGES],
    "new object": [MODEL + "f = lambda x: Model()(x)", "Base.level = 3.0"],
    "slots": [
        "@dataclasses.dataclass(slots=True)\nclass C: a: float\nc = C(1.0); f = lambda x: x * c.a",
        "c.a = 2.0",
    ],
    "computed name": [
        "c = types.SimpleNamespace(a=1, b=2); n = 'a'; f = lambda x: x * getattr(c, n, 9)",
        *("c.a = 3", "n = 'z'", "c.z = 4"),
    ],
    "all fields": [
        "@dataclasses.dataclass\nclass C: a: float\n"
        "c = C(1.0); f = lambda x: x * dataclasses.astuple(c)[0]",
        "c.a = 2.0",
    ],
    "comparison": [
        "@dataclasses.dataclass\nclass C: a: int\nc, e = C(1), C(1); f = lambda x: x * (c == e)",
        "c.a = 2",
    ],
    "getattr hook": [
        "class C(dict): __getattr__ = dict.__getitem__\nc = C(a=1); f = lambda x: x * c.a",
        "c['a'] = 2",
    ],
    "library base": [
        "c = collections.UserDict(a=1); f = lambda x: x * c['a']",
        "c['a'] = 2",
    ],
    "either": [
        "a, b = (types.SimpleNamespace(v=v) for v in (1, 2)); t = 1\n"
        "f = lambda x: x * (a if t else b).v",
        *("a.v = 3", "t = 0", "b.v = 4"),
    ],
    "module": [
        "config = types.ModuleType('config'); config.rate = 1; f = lambda x: x * config.rate",
        "config.rate = 2",
    ],
    "defaults": [
        "d = np.ones(2)\ndef f(x, d=d, *, k=1): return x * d * k",
        *("d += 1", "f.__kwdefaults__['k'] = 2", "f.__defaults__ = (5,)"),
    ],
    "partial": [
        "d = np.ones(2); k = 1; f = functools.partial(lambda a, x, b: a * x * b * k, d, b=2)",
        *("d += 1", "k = 3", "f.keywords['b'] = 5"),
    ],
    "helper": [
        "k = 1\ndef g(x): return x * k\nf = lambda x: sum(g(x) for _ in range(2))",
        *("k = 2", "def g(x): return x + k", "k = 3", "g.__code__ = (lambda x: -x).__code__"),
    ],
    "function attribute": ["def f(x): return x * f.k\nf.k = 1", "f.k = 2"],
    "closure": [
        "def make(k):\n def put(v):\n  nonlocal k\n  k = v\n return (lambda x: x * k), put\n"
        "f, put = make(1)",
        "put(2)",
    ],
    "builtin": ["f = lambda x: x * abs(-2)", "abs = lambda v: 5"],
    "nested jit": ["k = 1; g = st.jit(lambda x: x * k); f = lambda x: g(x) + g(1.0)", "k = 2"],
    "singleton": [
        "get = functools.lru_cache(4)(lambda: types.SimpleNamespace(k=1)); get()\n"
        "f = lambda x: x * get().k",
        *("get().k = 2", "get.cache_clear(); get().k = 3"),
    ],
    "vectorize": ["k = 1; g = np.vectorize(lambda v: v * k); f = lambda x: x * g([1, 2])", "k = 2"],
    "spline": [
        "s = interpolate.CubicSpline([0, 1, 2], [0, 1, 4]); f = lambda x: x * s(0.5)",
        "s.c[:] *= 2",
    ],
    "environment": [
        "os.environ['K'] = '1'; f = lambda x: x * int(os.environ['K'])",
        "os.environ['K'] = '2'",
    ],
    "file": [
        "np.save(path, [1.0, 2.0]); f = lambda x: x * np.load(path)",
        "np.save(path, [3.0, 4.0])",
    ],
    "shared value": ["w = st.shared(1.0); f = lambda x: x * w.value", "w.value = 2"],
    "compiled function": [
        "w = st.shared(1.0); g = st.function([], w, backend='numpy'); f = lambda x: x * g()",
        "w.value = 2",
    ],
}


@pytest.fixture
def compiled():
    """The functions that jit builds, which here run uncompiled."""
    with jit_on("python") as built:
        yield built


@pytest.fixture
def traces(monkeypatch):
    forms, form = [], tracing._form
    monkeypatch.setattr(tracing, "_form", lambda *args: forms.append(args[0]) or form(*args))
    return forms


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_each_call_sees_present_values(name, compiled, traces, tmp_path, monkeypatch):
    monkeypatch.setenv("K", "")
    namespace = {"__name__": "notebook", "path": tmp_path / "data.npy", **PRELUDE}
    x, jitted, last = np.array([1.0, 10.0]), None, None
    for cell in NOTEBOOKS[name]:
        exec(cell, namespace)
        jitted = jitted or st.jit(namespace["f"])
        expected = np.asarray(namespace["f"](x))
        assert not np.array_equal(expected, last), cell
        assert_close(jitted(x), expected, label=cell)
        count, last = len(traces), expected
        assert_close(jitted(x), expected, label=cell)
        assert len(traces) == count or name in ("environment", "file", "query", "spline"), cell


def test_attributes_of_self_and_of_fixed_arguments(compiled):
    @dataclasses.dataclass
    class Model:
        observed: np.ndarray

        @st.jit
        def loss(self, w):
            return (w * self.observed).sum()

    first, second = Model(np.ones(3)), Model(np.ones(3))
    slope = st.value_and_grad(lambda w, model: model.loss(w))
    for level in (1.0, 5.0):
        first.observed = np.full(3, level)
        assert (first.loss(np.ones(3)), second.loss(np.ones(3))) == (3 * level, 3)
        assert_equal(slope(np.ones(3), first)[1], first.observed)


def test_a_module_imported_inside_the_function(compiled, monkeypatch):
    module = types.ModuleType("my_settings")
    monkeypatch.setitem(sys.modules, "my_settings", module)

    @st.jit
    def f(x):
        from my_settings import rate

        return x * rate

    for module.rate in (1, 2):
        assert f(3.0) == 3 * module.rate


def test_functions_inside_our_own_wrappers_and_rebound_shared_variables(compiled):
    k, w = 1.0, st.shared(1.0)
    rows = st.vmap(lambda x: x * k)
    steep = st.custom_gradient(lambda x: (x, lambda delta: delta * k))
    f = st.value_and_grad(lambda x: (rows(x) + steep(x) * w).sum())
    for k in (1.0, 2.0, 3.0):
        w = st.shared(10 * k)
        assert_close(f(np.ones(2))[1], np.full(2, k + 10 * k * k))


def test_registered_gradients(compiled):
    f, k = st.value_and_grad(np.sin), 2.0
    assert f(0.0)[1] == 1
    old = st.register_gradient("sin", lambda bp, y, d: bp.push_gradient_to(y.inputs[0], d * k))
    try:
        assert f(0.0)[1] == 2
        k = 3.0
        assert f(0.0)[1] == 3
    finally:
        st.register_gradient("sin", old)
    assert f(0.0)[1] == 1


@pytest.mark.parametrize(
    "source",
    [
        "rng = np.random.default_rng(0); f = lambda x: x + rng.normal(size=2)",
        "np.random.seed(0); f = lambda x: x + np.random.normal()",
        "np.random.seed(0); f = lambda x: x + stats.norm(0, 1).rvs()",
        "batches = iter(np.eye(4, 2) + 1); f = lambda x: x * next(batches)",
        "n = 0\ndef f(x):\n global n\n n += 1\n return x * n",
        "log = []\ndef f(x):\n log.append(1)\n return x * len(log)",
    ],
)
def test_functions_that_change_what_they_read(source, compiled):
    def results(wrap):
        namespace = dict(PRELUDE)
        exec(source, namespace)
        f = wrap(namespace["f"])
        return [f(np.ones(2)) for _ in range(4)]

    assert_close(results(st.jit), results(lambda f: f))
    assert len(compiled) == 2


def test_what_is_not_read_costs_no_trace(compiled, traces):
    calls, counts, total = [], {"f": 0}, 0
    tables = {"used": np.ones(2), "unused": np.ones(2)}
    model = types.SimpleNamespace(rate=2.0, history=[], calls=0)
    w = st.shared(1.0)

    @st.jit
    def f(x, model):
        nonlocal total
        total += 1
        counts["f"] += 1
        model.calls += 1
        calls.append(x.shape)
        return st.exp(x) * tables["used"] * model.rate * w

    for step in range(3):
        w.value = step
        assert_close(f(np.zeros(2), model), np.full(2, 2.0 * step))
        model.history.append(step)
        tables["unused"] += 1
    assert len(traces) == total == 1


def test_changing_numbers_compiles_twice_and_keeps_nothing_old():
    data, rate, sources, old = None, None, set(), []

    @st.value_and_grad
    def f(w, n):
        return st.fori_loop(0, n, lambda i, h: h * rate + w * st.asarray(data)[i], 0.0)

    for step in range(6):
        data, rate = np.arange(20.0) + step, 0.1 * step + 0.15
        expected = data[:3] @ rate ** np.arange(2, -1, -1)
        assert_close(f(2.0, 3), [2 * expected, expected])
        sources.add(f._latest.function)
        old.append(weakref.ref(data))
    gc.collect()
    assert len(sources) == 2 and [x() is None for x in old] == [True] * 5 + [False]


def test_the_latest_trace_is_exported_with_its_own_arguments(compiled):
    k = 1.0
    f = st.jit(lambda x: x * k)
    for k in (2.0, 3.0):
        assert f(1.0) == k
    assert f._latest.standalone(2.0) == 6


def test_old_objects_are_let_go(compiled, monkeypatch):
    class Model:
        pass

    monkeypatch.setattr(jit_module, "_MOST_BYTES", 10_000)
    f, alive = st.jit(lambda x, model: x * model.data.sum()), weakref.WeakSet()
    for i in range(20):
        model = Model()
        model.data = np.full(500, float(i))
        alive.add(model)
        assert f(1.0, model) == 500 * i
    gc.collect()
    assert len(alive) <= 3 and len(compiled) == 2


@dataclasses.dataclass(frozen=True)
class Settings:
    gain: object


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (Settings, lambda s: s.gain),
        (lambda v: Settings((Settings(v),)), lambda s: s.gain[0].gain),
        (lambda v: frozenset([v]), lambda s: next(iter(s))),
        (lambda v: {v: None}, lambda s: next(iter(s))),
    ],
)
def test_equal_settings_of_different_types(pack, unpack, compiled, traces):
    f, x = st.jit(lambda x, s: x * unpack(s)), np.int8([100, -3])
    gains = (2, 2.0, 1, True, 0.0, -0.0, np.float32(2))
    for gain in gains * 2:
        got, expected = f(x, pack(gain)), x * gain
        assert_equal(got, expected)
        assert_equal(np.signbit(got), np.signbit(expected))
    assert len(traces) == len(gains)


def test_flags_and_members_of_enums_stay_themselves(compiled):
    Mode = enum.IntEnum("Mode", "UP DOWN")
    f = st.jit(lambda x, flag: x if flag is True or flag is Mode.UP else -x)
    assert [f(1.0, flag) for flag in (True, False, Mode.UP, Mode.DOWN, 1)] == [1, -1, 1, -1, -1]


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, n: a + n,
        lambda a, n: a * (n - 1),
        lambda a, n: a + abs(n) // 2,
        lambda a, n: np.maximum(a, -n),
        lambda a, n: a / 3 * (n * n * n),
        lambda a, n: a / 3 * 2 ** (n % 100 - 3),
        lambda a, n: a + 6 // n,
        lambda a, n: a < n,
        lambda a, n: a + np.int64(0) + n * n,
    ],
)
def test_python_integers_behave_as_in_numpy(fn, compiled):
    f, a = st.jit(fn), np.uint8([200])
    for n in (3, 0, 255, 256, 300, -1, 2**40, 2**63, 2**70, 4):
        try:
            expected = fn(a, n)
        except (OverflowError, ZeroDivisionError) as error:
            with pytest.raises(type(error)):
                f(a, n)
        else:
            assert_close(f(a, n), expected, label=str(n))


@pytest.mark.extended
def test_torch_function_sees_present_values_and_refuses_a_stale_backward_pass(compiled):
    data = np.ones(2)
    f = st.interop.torch_function(lambda w: (w * data).sum())
    for level in (1.0, 2.0):
        data[:] = level
        w = torch.ones(2, dtype=torch.float64, requires_grad=True)
        f(w).backward()
        assert w.grad.tolist() == [level, level]
    y = f(w)
    data += 1
    with pytest.raises(RuntimeError, match="changed since its forward pass"):
        y.backward()


def test_repeated_calls_in_every_layout(traces):
    f, base = st.jit(lambda x: x * np.arange(2.0)), np.arange(8.0).reshape(2, 4)
    frozen = base[:, :2].copy()
    frozen.flags.writeable = False
    for x in (frozen.copy(), frozen, base[:, ::2], frozen.T, frozen.astype(">f8")):
        for _ in range(2):
            assert_equal(f(x), x * np.arange(2.0))
    assert len(traces) == 2
