"""The cache of programs: what shares a key, what must not, and what a warm start can still do."""

import dataclasses
import linecache
import pickle

import numpy as np
import pytest

import symtensor as st
from symtensor import costs
from symtensor.codegen.cpu.support.jit import machine_code
from symtensor.expr.graph import all_nodes
from symtensor.expr.node import Expr
from symtensor.expr.op import Op, Pointwise
from symtensor.expr.primitives.convolution import Convolution, Factor
from symtensor.runtime import cpu, graph_key
from symtensor.runtime.graph import FunctionGraph
from symtensor.runtime.graph_key import GraphKey
from tests.helpers.processes import output_of

USUAL = {
    "rate": 0.5,
    "zero": 0.0,
    "table": np.arange(300.0),
    "dtype": "float64",
    "width": 3,
    "length": "T",
    "other_length": "T",
    "input_name": "x",
    "function": st.tanh,
    "axis": 0,
    "reverse": False,
    "checkpoint": None,
    "loop_name": "steps",
    "label": "h",
    "comment": "why",
    "shares": True,
    "swaps": False,
    "input_order": 1,
    "output_order": 1,
    "start": 1,
    "max_steps": 10,
    "updates": False,
    "on_singular": "raise",
    "name": "main",
}
CHANGES = [
    *{"rate": np.nextafter(0.5, 1).item(), "zero": -0.0, "dtype": "float32", "width": 4}.items(),
    *{"length": "N", "other_length": "U", "input_name": "y", "function": st.sin, "axis": 1}.items(),
    *{"reverse": True, "checkpoint": 4, "loop_name": "days", "label": "g", "comment": "so"}.items(),
    *{"shares": False, "swaps": True, "input_order": -1, "output_order": -1, "start": 2}.items(),
    *{"max_steps": 11, "updates": True, "on_singular": "nan", "name": "loss"}.items(),
    ("length", 5),
    ("other_length", None),
    ("table", np.where(np.arange(300) == 150, 0.0, np.arange(300.0))),
    ("table", np.arange(300)),
]


def graph_of(o):
    x = st.matrix(o["input_name"], o["length"], o["width"], o["dtype"])
    z, a = st.vector("z", o["other_length"]), st.matrix("a", 2, 2)
    w = st.shared(np.ones(()), "w")

    def step(h, row):
        return o["function"](h * o["rate"] + row).named(o["label"]).comment(o["comment"]), h

    settings = {"reverse": o["reverse"], "checkpoint": o["checkpoint"], "name": o["loop_name"]}
    last, _ = st.scan(step, st.zeros(o["width"], o["dtype"]), x, **settings)
    p, q = st.exp(z), st.exp(z)
    first, second = (z, p)[:: -1 if o["swaps"] else 1]
    halved = st.while_loop(lambda v: v > 1, lambda v: v / 2, z[0], max_steps=o["max_steps"])
    rest = (first - second + (p if o["shares"] else q) + q)[o["start"] :].sum() + o["zero"]
    value = (
        last.sum() + rest + (halved * o["table"]).sum() + st.linalg.solve(a, a).sum(o["axis"])[0]
    )
    outputs = [value + w, st.grad(value, x)][:: o["output_order"]]
    updates = {w: w + 1} if o["updates"] else None
    return FunctionGraph([x, z, a][:: o["input_order"]], outputs, updates, None, o["on_singular"])


def text_of(graph, name="main"):
    return GraphKey(graph, name).text


def key_of(**changes):
    options = USUAL | changes
    return text_of(graph_of(options), options["name"])


def test_a_graph_has_one_key_however_much_was_built_before():
    assert key_of() == key_of() is not None
    assert key_of(other_length=None) == key_of(other_length=None) is not None


def test_graphs_that_differ_in_one_thing_have_different_keys():
    assert {name for name, _ in CHANGES} == set(USUAL)
    keys = [key_of(), *(key_of(**{name: value}) for name, value in CHANGES)]
    assert None not in keys and len(set(keys)) == len(keys)


def test_every_attribute_of_every_node_and_op_is_in_the_key():
    graph = graph_of(USUAL)
    usual, tried = text_of(graph), set()
    for node in all_nodes(graph.roots):
        for owner in (node, getattr(node, "op", None), getattr(node, "header", None)):
            slots = (x for kind in type(owner).__mro__ for x in vars(kind).get("__slots__", ()))
            names = {*slots, *getattr(owner, "__dict__", ())}
            # The walk follows the first four, and the others are worked out or are data.
            names -= {"deps", "bodies", "results", "serial"}
            names -= {"_needs", "can_fail", "has_effect", "array", "labels"}
            for name in (name for name in names if (type(owner), name) not in tried):
                tried.add((type(owner), name))
                old = getattr(owner, name)
                object.__setattr__(owner, name, "another")
                assert text_of(graph) not in (usual, None), (owner, name)
                object.__setattr__(owner, name, old)
    assert len(tried) > 100 and text_of(graph) == usual


def test_the_fields_of_a_new_op_are_in_the_key_or_else_there_is_none():
    def text(setting, module="symtensor.new"):
        kind = dataclasses.make_dataclass("New", ["setting"], bases=(Pointwise,), frozen=True)
        kind.__module__ = module
        x = st.vector("x")
        return text_of(FunctionGraph([x], kind(setting)(x)))

    keys = [text(x) for x in (1, True, 1.0, "1", (1,), np.int8(1), np.uint8(1), None, ValueError)]
    assert None not in keys and len(set(keys)) == len(keys)
    assert text(np.sin) is text(object()) is text(1, "users_module") is None


def test_a_convolution_and_its_two_gradients_have_keys_of_their_own():
    x, kernel = st.tensor("x", (1, 1, 3)), st.tensor("kernel", (1, 1, 3))
    y = st.nn.conv(x, kernel, padding=1)
    graph = FunctionGraph([x, kernel], y)
    (op,) = {z.op for z in all_nodes(graph.roots) if isinstance(z.op, Convolution)}
    (field,) = (name for name, value in vars(op).items() if isinstance(value, Factor))
    keys = set()
    for factor in Factor:
        object.__setattr__(op, field, factor)
        keys.add(text_of(graph))
    assert None not in keys and len(keys) == 3


def test_only_the_rules_of_gradients_are_left_out_of_an_op():
    def kinds(base):
        return [y for x in base.__subclasses__() for y in (x, *kinds(x))]

    st.root, st.custom_op  # noqa: B018 (they define the ops)
    left_out = {name for kind in kinds(Op) for name in kind.gradient_fields}
    assert left_out == {"rule", "transposed", "definition"}


def test_a_graph_that_calls_back_into_python_has_no_key():
    x = st.vector("x")
    for y in (st.debug_print("x", x), st.custom_op(lambda v: v, kind="numpy")(x)):
        assert text_of(FunctionGraph([x], y)) is None


def test_costs_the_quoted_text_and_the_library_are_in_the_key(monkeypatch, tmp_path):
    def key(text):
        file = tmp_path / "model.py"
        file.write_text(text)
        x = st.vector("x")
        return text_of(FunctionGraph([x], eval(compile(text, str(file), "eval"), {"x": x})))

    keys = [key("x + 1"), key("x + 1  # more"), key("\nx + 1")]
    monkeypatch.setattr(costs, "LONGEST_STAGE", 5)
    keys.append(key("x + 1"))
    monkeypatch.setattr(graph_key, "_source_digest", lambda: "another release")
    keys.append(key("x + 1"))
    linecache.checkcache()
    assert None not in keys and len(set(keys)) == len(keys)


def test_the_digest_follows_the_source_and_is_refused_if_that_changed_since_the_import(
    monkeypatch, tmp_path
):
    monkeypatch.setattr(graph_key, "_PACKAGE", str(tmp_path))
    monkeypatch.setattr(graph_key, "_source_digest", graph_key._source_digest.__wrapped__)
    (tmp_path / "inner").mkdir()
    keys = []
    for text, imported_at in (("a = 1", np.inf), ("a = 2", np.inf), ("a = 2", 0)):
        (tmp_path / "inner" / "module.py").write_text(text)
        monkeypatch.setattr(graph_key, "IMPORTED_AT", imported_at)
        keys.append(key_of())
    assert len(set(keys)) == 3 and keys[2] is None


@pytest.fixture
def emitted(monkeypatch, tmp_path):
    """The names of the functions that have gone the long way, with a cache that starts empty."""
    names, write = [], cpu.write_module
    monkeypatch.setenv("SYMTENSOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(machine_code, "_addresses", {})
    monkeypatch.setattr(cpu, "write_module", lambda *a: names.append(a[1]) or write(*a))
    return names


TABLE = np.linspace(0, 1, 400)


def lookup(table=TABLE):
    x, y, i = st.vector("x"), st.vector("y"), st.scalar("i", "int64")
    calls = st.shared(0)
    value = (x * y).sum() * st.constant(table)[i] + st.arctan(x[0])
    outputs = {"value": value, "turned": x * 1j}
    return st.function([x, y, i], outputs, updates={calls: calls + 1}), calls


def check(f, table=TABLE):
    x, y = np.arange(1.0, 4), np.array([2.0, 5, 7])
    found = f(x, y, 9)
    np.testing.assert_allclose(found["value"], x @ y * table[9] + np.arctan(1))
    np.testing.assert_array_equal(found["turned"], x * 1j)
    messages = []
    for kind, arguments in ((IndexError, (x, y, 400)), (ValueError, (x, y[:2], 0))):
        with pytest.raises(kind, match=r"test_warm_start.py:\d+") as caught:
            f(*arguments)
        messages.append(str(caught.value))
    return messages


def test_a_warm_function_is_the_same_function(emitted, tmp_path):
    (cold, _), (warm, calls) = lookup(), lookup()
    assert len(emitted) == 1
    assert warm.source == cold.source and check(warm) == check(cold)
    assert calls.value == 1
    check(lookup(TABLE**2)[0], TABLE**2)
    assert len(emitted) == 2
    check(pickle.loads(pickle.dumps(warm)))
    warm.report(tmp_path / "report.html")
    assert "arctan" in (tmp_path / "report.html").read_text()


def test_another_release_of_scipy_folds_the_constants_again(emitted, monkeypatch):
    lookup()
    monkeypatch.setattr(machine_code, "version_of", lambda *_: "another")
    check(lookup()[0])
    assert len(emitted) == 2


def test_errors_cite_the_line_that_a_model_has_moved_to(emitted, tmp_path):
    file = tmp_path / "model.py"
    for line in (1, 1, 3, 3, 1):
        file.write_text("\n" * (line - 1) + "x[i]")
        names = {"x": st.vector("x"), "i": st.scalar("i", "int64")}
        y = eval(compile(file.read_text(), str(file), "eval"), dict(names))
        for debug in (False, True):
            with pytest.raises(IndexError, match=f"model.py:{line}"):
                st.function(list(names.values()), y, debug=debug)([1.0], 1)
    # Debug mode never uses the cache.
    assert len(emitted) == 2 + 5


def test_functions_that_share_nodes_are_all_warm_the_second_time(emitted):
    def sources():
        x = st.vector("x", 2)
        doubled = x * 2
        total = doubled.sum()
        made = [st.function([x], total), st.function([x], total + 1)]
        return [f.source for f in made], [isinstance(y, Expr) and y.name for y in (doubled, total)]

    assert sources() == sources() and len(emitted) == 2


@pytest.mark.parametrize("part", ["program", "machine code"])
def test_a_damaged_entry_is_made_again(emitted, tmp_path, part):
    lookup()
    for path in (tmp_path / "cache").iterdir():
        content = path.read_bytes()
        if (b"KeptProgram" in content) == (part == "program"):
            path.write_bytes(content[:-9])
    machine_code._addresses.clear()
    check(lookup()[0])
    assert len(emitted) == (2 if part == "program" else 1)


PROGRAM = """
import sys, numpy as np, symtensor as st
x, data = st.vector("x", 10**6), np.linspace(0, 1, 10**6)
root = st.root(lambda r: r * r - x[-1] * 2, 1.0)
f = st.function([x], [st.sin(x).sum(), root, st.sort(x[:99])[0]])
np.testing.assert_allclose(f(data), [np.sin(data).sum(), 2**0.5, 0])
print(sorted({"numba", "symtensor.codegen.passes"} & set(sys.modules)))
"""


@pytest.mark.extended
def test_a_warm_process_imports_neither_numba_nor_the_passes(tmp_path):
    settings = {"SYMTENSOR_CACHE_DIR": str(tmp_path), "SYMTENSOR_THREADS": "2"}
    seen = [output_of(PROGRAM, **settings) for _ in range(2)]
    assert seen == ["['numba', 'symtensor.codegen.passes']\n", "[]\n"]


@pytest.mark.parametrize(("order", "needs_lapack"), [(20, False), (70, True)])
def test_only_a_large_factorisation_waits_for_scipy(order, needs_lapack):
    program = f"""
import sys, numpy as np, symtensor as st
a, b = st.matrix("a", {order}, {order}), st.vector("b", {order})
f = st.function([a, b], [st.linalg.solve(a, b), st.linalg.cholesky(a)])
x, factor = f(4 * np.eye({order}), np.ones({order}))
print(x.max(), factor.max(), "scipy.linalg" in sys.modules)
"""
    assert output_of(program) == f"0.25 2.0 {needs_lapack}\n"
