"""debug_print prints what is computed, as often as the model computes it."""

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, assert_equal, slope

XS = np.array([1.0, 2.0, 3.0])


def printed(capsys, label=None):
    """The values printed since the last look, for one label or for each."""
    lines = {}
    for line in capsys.readouterr().out.splitlines():
        name, value = line.rsplit(": ", 1)
        lines.setdefault(name, []).append(value)
    return lines if label is None else lines.get(label, [])


def test_values_pass_through_and_print_on_every_call(backend, capsys):
    x, n = st.vector("x", "n"), st.scalar("n", "int32")
    label = "{0} %s \\n \"'''#é"
    outputs = [
        st.debug_print(label, x) * 2,
        st.debug_print("twice", n) + st.debug_print("twice", n),
        st.debug_print("strided", x[::-2] > 1),
        st.debug_print("complex", x[0] + 2j),
        st.debug_print("weak", 0.5) * x.astype("float32"),
    ]
    st.debug_print("unused", x)
    f = st.function([x, n], outputs, backend=backend)
    assert printed(capsys) == {}
    expected = [2 * XS, np.int32(14), np.array([True, False]), 1 + 2j, np.float32(XS / 2)]
    for _ in range(2):
        for actual, wanted in zip(f(XS, 7), expected, strict=True):
            assert_equal(actual, wanted)
        assert printed(capsys) == {
            label: ["[1. 2. 3.]"],
            "twice": ["7", "7"],
            "strided": ["[ True False]"],
            "complex": ["(1+2j)"],
            "weak": ["0.5"],
        }


def test_loops_and_branches_print_only_the_steps_that_run(backend, capsys):
    xs, w = st.vector("xs", "T"), st.scalar("w")
    outside = st.debug_print("outside", w)

    def step(total, x):
        total = total + st.debug_print("x", x) * st.debug_print("invariant", w) + outside * 0
        total = st.cond(x > 1, lambda: st.debug_print("taken", total), lambda: total)
        return total + xs[st.astype(x, "int64") - 1] * 0, None

    total = st.scan(step, 0.0, xs)[0]
    doubled = st.while_loop(lambda v: v < 5, lambda v: st.debug_print("while", 2 * v), w)
    f = st.function([xs, w], [total, doubled], backend=backend)
    assert f(XS, 2.0) == [12, 8]
    assert printed(capsys) == {
        "outside": ["2.0"],
        "x": ["1.0", "2.0", "3.0"],
        "invariant": ["2.0"] * 3,
        "taken": ["6.0", "12.0"],
        "while": ["4.0", "8.0"],
    }
    assert f([], 7.0) == [0, 7]
    assert set(printed(capsys)) <= {"outside"}


def test_vmap_prints_a_line_for_each_row(backend, capsys):
    x = st.matrix("x", "rows", 2)

    def running(row):
        return st.scan(lambda total, v: (st.debug_print("loop", total + v), None), 0.0, row)[0]

    outputs = [
        st.vmap(lambda row: st.debug_print("row", row).sum())(x),
        st.apply(lambda v: st.debug_print("element", v), x).sum(1),
        st.vmap(running)(x),
    ]
    for total in st.function([x], outputs, backend=backend)([[1, 2], [4, 8]]):
        assert_equal(total, [3.0, 12.0])
    lines = printed(capsys)
    assert lines["row"] == ["[1. 2.]", "[4. 8.]"]
    assert lines["element"] == ["1.0", "2.0", "4.0", "8.0"]
    assert sorted(map(float, lines["loop"])) == [1, 3, 4, 12]


def flat(show, xs, w, **options):
    return st.scan(lambda h, x: (st.sin(show(x * w) + h), None), 0.0, xs, **options)[0]


def checkpointed(show, xs, w):
    return flat(show, xs, w, checkpoint=2)


def nested(show, xs, w):
    def outer(h, x):
        return st.fori_loop(0, 2, lambda i, g: st.sin(show(g * w + x)), h), None

    return st.scan(outer, 0.0, xs)[0]


def branching(show, xs, w):
    def step(h, x):
        return st.cond(x > 1, lambda: st.sin(show(h * w + x)), lambda: h + w), None

    return st.scan(step, 0.0, xs)[0]


def unbounded(show, xs, w):
    return st.while_loop(lambda v: v < 3, lambda v: show(v * w) * v + 1, xs[0])


def stacked(show, xs, w):
    return st.scan(lambda h, x: (h * w + x, st.log(show(h + x))), 0.0, xs)[1].sum()


def straight(show, xs, w):
    return st.sin(show(xs * w)).sum()


@pytest.mark.extended
@pytest.mark.parametrize("backend", ["numpy", "python"])
@pytest.mark.parametrize(
    "model", [flat, checkpointed, nested, branching, unbounded, stacked, straight]
)
def test_derivatives_add_no_lines(model, backend, capsys):
    xs, w = st.vector("xs", "T"), st.scalar("w")
    loss = model(lambda v: st.debug_print("v", v), xs, w) ** 2
    first = st.grad(loss, w)
    value = st.function([xs, w], loss, backend="numpy")
    expected = slope(lambda at: value(XS, at), 0.7)
    printed(capsys)
    value(XS, 0.7)
    once = [np.fromstring(line.strip("[]"), sep=" ") for line in printed(capsys, "v")]
    assert once
    for outputs in ([first, loss], [first], [first, st.grad(first, w), loss]):
        assert_close(st.function([xs, w], outputs, backend=backend)(XS, 0.7)[0], expected, 1e-6)
        assert_close([np.fromstring(s.strip("[]"), sep=" ") for s in printed(capsys, "v")], once)


def test_a_compiled_gradient_of_nested_loops_adds_no_lines(capsys):
    xs, w = st.vector("xs", "T"), st.scalar("w")
    loss = nested(lambda v: st.debug_print("v", v), xs, w)
    st.function([xs, w], [loss, st.grad(loss, w)])(XS, 0.7)
    expected, h = [], 0.0
    for x in np.repeat(XS, 2):
        expected.append(h * 0.7 + x)
        h = np.sin(expected[-1])
    assert_close(list(map(float, printed(capsys, "v"))), expected)


def test_a_patched_copy_prints_too(capsys):
    xs, w = st.vector("xs", "T"), st.scalar("w")
    loss = flat(lambda v: st.debug_print("v", v), xs, w)
    st.function([xs, w], [loss, st.Patch({w: -w}).apply(loss)], backend="numpy")(XS, 1.0)
    assert sorted(map(float, printed(capsys, "v"))) == [-3, -2, -1, 1, 2, 3]


def test_the_label_must_be_text():
    with pytest.raises(TypeError, match="label"):
        st.debug_print(st.scalar("x"), "x")
