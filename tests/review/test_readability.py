"""Emitted source has the model's names, quotes its lines, and has no bookkeeping in its loops."""

import ast
import functools
import inspect
import re
import runpy
import textwrap
from pathlib import Path

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_close, code_of, normal
from tests.review import readers_models as models
from tests.review.models import garch


def plain(function, *sizes):
    inputs = list(map(st.vector, inspect.signature(function).parameters, sizes))
    value = st.jit(function)(*inputs)
    return inputs, [value, st.grad(value, inputs[0])]


#: For each model, the function that holds its step, and what builds its inputs and outputs.
MODELS = {
    "kalman": (models.kalman, models.kalman),
    "hmm": (models.hmm, models.hmm),
    "lstm": (models.lstm, models.lstm),
    "lstm in memory": (models.lstm, lambda: models.lstm(32, (8,))),
    "lstm, last state": (models.lstm, lambda: models.lstm(only_last=True)),
    "garch": (garch, garch),
    "echo": (models.echo, lambda: plain(models.echo, 2, 500, 500)),
    "threshold": (models.threshold_garch, lambda: plain(models.threshold_garch, 4, 500)),
}
every_model = pytest.mark.parametrize("name", MODELS)
both_targets = pytest.mark.parametrize("target", ["numba", "cuda"])


@functools.cache
def emitted(name, target="numba"):
    return st.emit(*MODELS[name][1](), target=target)


def loop(source, direction):
    """The text of the loop whose title says that it runs in this direction."""
    pattern = rf"^( +)(?:#|//) \w+: {direction} over .*\n\1for .*\n((?:\1 .*\n|\n)+)"
    return re.search(pattern, source, re.MULTILINE)[2]


def model_tree(name):
    lines, first = inspect.getsourcelines(MODELS[name][0])
    return ast.increment_lineno(ast.parse("".join(lines)), first - 1)


def step_lines(name):
    """The lines of the step that compute something."""
    (function,) = model_tree(name).body
    (step,) = (s for s in function.body if isinstance(s, ast.FunctionDef | ast.For))
    simple = (s for s in ast.walk(step) if isinstance(s, ast.Assign | ast.AugAssign | ast.Return))
    work = ast.BinOp | ast.Call | ast.Subscript
    return {s.lineno for s in simple if any(isinstance(x, work) for x in ast.walk(s.value))}


@every_model
def test_nine_in_ten_names_come_from_the_model(name):
    words = {getattr(x, "id", None) or getattr(x, "arg", None) for x in ast.walk(model_tree(name))}
    loops = loop(emitted(name), "forward") + loop(emitted(name), "backward")
    assigned = set(re.findall(r"^ *(\w+) [-+]?= ", loops, re.MULTILINE))
    foreign = {x for x in assigned if words.isdisjoint(x.split("_"))}
    assert len(assigned) > 4 and len(foreign) <= len(assigned) / 10, foreign


@every_model
def test_the_backward_loop_cites_every_line_of_the_step(name):
    cited = re.findall(r"\.py:(\d+)\)$", loop(emitted(name), "backward"), re.MULTILINE)
    assert step_lines(name) <= set(map(int, cited))


@every_model
@both_targets
def test_no_step_tests_whether_it_is_the_last_or_carries_a_mask(name, target):
    assert not re.search(r"is_last|_is_used|_test\b|\bt == ", emitted(name, target))


@both_targets
def test_groups_come_in_reverse_order(target):
    cited = re.findall(r"\.py:(\d+)\)$", loop(emitted("hmm", target), "backward"), re.MULTILINE)
    assert list(map(int, cited)) == sorted(step_lines("hmm"), reverse=True)


def test_a_filter_reads_as_its_derivation():
    backward = code_of(loop(emitted("kalman"), "backward"))
    for line in (
        "if stop_requested(status): return STOPPED",
        "cov = load(cov_history, 9 * t, (3, 3))",
        "d_guess -= H.T @ d_error",
        "d_R += d_S",
        "d_F_cov = d_spread @ F",
        "d_mean = F.T @ d_guess",
    ):
        assert f" {line}\n" in backward
    inputs, outputs = models.kalman()
    assert " spread = F @ cov @ F.T + eye(3)\n" in st.emit(inputs, outputs[0])
    assert "d_guess -= matmul(transpose(H), d_error);" in emitted("kalman", "cuda")


def test_returned_values_and_names_of_the_support_code_are_kept():
    def helper(a):
        inner = st.sin(a)
        return inner

    def step(level, x):
        product = level * x
        times = helper(product)
        last = times * times
        return last, None

    xs = st.vector("xs", "T")
    source = code_of(st.emit([xs], st.scan(step, 1.0, xs)[0]))
    assert "product = level * xs[t]" in source and "times = sin(product)" in source
    assert "last = times * times" in source


def test_the_memory_of_a_value_does_not_hide_a_support_function():
    position, table = st.vector("position", 3), st.vector("table", "n")
    ks = st.vector("ks", "T", "int64")
    last, _ = st.scan(lambda h, k: (h * position + table[k], None), np.ones(3), ks)
    f = st.function([position, table, ks], last, backend="python")
    assert "position_in(" in f.source
    assert_close(f([1, 2, 3], [10, 20], [1, 0]), np.array([31.0, 54, 79]))


def test_a_gradient_within_a_step_keeps_its_name():
    def step(x, _):
        force = st.grad(st.sin(x), x)
        return x + force * force, None

    start = st.scalar("start")
    assert " force = cos(x)" in code_of(st.emit([start], st.scan(step, start, length=9)[0]))


def test_a_sum_in_a_loop_of_its_own_cites_its_line():
    def step(state, x):
        h, total = state
        total = total + st.log(h)
        return (h * x + 1, total), None

    xs = st.vector("xs", "T")
    source = st.emit([xs], st.scan(step, (1.0, 0.0), xs)[0][1])
    assert re.search(r"_sum: forward .*\n(.*\n){3} +# total = total \+ st.log\(h\) ", source)


def test_a_statement_of_several_lines_is_quoted_whole():
    xs, a = st.vector("xs", "T"), st.scalar("a")

    def step(h, x):
        h = (
            st.sin(h * a)  # a comment
            + x
        )  # fmt: skip
        return h, None

    backward = loop(st.emit([xs, a], st.grad(st.scan(step, a, xs)[0], a)), "backward")
    assert re.search(
        r"# h = \( .*\n +#     st.sin\(h \* a\)  # a comment .*\n +#     \+ x ", backward
    )


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_changes_in_place_touch_no_other_variable(backend):
    x, xs = st.matrix("x", 3, 4), st.vector("xs", "T")

    def step(state, value):
        a, b = state
        row = a[1]
        a = a.at[1].add(b[0]).at[::-2, 1:3].set(b[1:, :2] * value).at[0, 3].add(value)
        return (a + row, b + a), row

    (a, b), rows = st.scan(step, (x, x), xs)
    outputs = [a, b, rows, st.grad((a * b).sum(), x)]
    f, reference = (st.function([x, xs], outputs, backend=b) for b in (backend, "numpy"))
    assert "updated(" not in f.source and re.search(r"\[0, 3\] \+= ", f.source)
    arguments = normal(0, 3, 4), normal(1, 3)
    for found, wanted in zip(f(*arguments), reference(*arguments), strict=True):
        assert_close(found, wanted)


@pytest.mark.parametrize("name", ["kalman", "hmm", "lstm", "lstm, last state"])
def test_loops_of_few_steps_agree_with_the_reference(name):
    inputs, outputs = MODELS[name][1]()
    f, reference = (st.function(inputs, outputs, backend=b) for b in ("python", "numpy"))
    for steps in (0, 1, 2, 3):
        shapes = ([dim if isinstance(dim, int) else steps for dim in x.shape] for x in inputs)
        arguments = [np.random.default_rng(0).uniform(0.1, 0.5, shape) for shape in shapes]
        for found, wanted in zip(f(*arguments), reference(*arguments), strict=True):
            assert_close(found, wanted)


def two_sweeps(xs):
    level = total = 0.5
    for day in range(2, len(xs)):
        total += np.sqrt(level)
        level = level * xs[day - 1] + day * xs[day]
    for back in range(len(xs) - 1, 0, -1):
        total += np.sqrt(level) * xs[back]
        level = level * xs[back - 1] + back
    return total


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_loops_count_as_the_model_does(backend):
    xs = st.vector("xs", "T")
    value = st.jit(two_sweeps)(xs)
    f = st.function([xs], [value, st.grad(value, xs)], backend=backend)
    assert "for day in range(2, " in f.source and re.search(r"for back in .*, 0, -1\)", f.source)
    assert re.search(r"level \* xs\w*\[day - 1\]", code_of(f.source).replace("rounded", ""))
    for steps in range(6):
        data = np.linspace(0.5, 1.5, steps)
        assert_close(f(data)[0], two_sweeps(data))
        steps_aside = [two_sweeps(data + 1e-20j * unit).imag / 1e-20 for unit in np.eye(steps)]
        assert_close(f(data)[1], np.array(steps_aside))


def test_an_error_counts_steps_from_zero():
    xs, ks = st.vector("xs", 4), st.vector("ks", 9, "int64")
    total = st.fori_loop(5, 9, lambda i, total: total * xs[ks[i]] + 1, 1.0)
    f = st.function([xs, ks], total, backend="python")
    assert "for i in range(5, 9)" in f.source
    with pytest.raises(IndexError, match="in step 2 of"):
        f(np.ones(4), [0] * 7 + [4, 0])


def test_a_solver_has_the_names_of_its_own_variables():
    rate, ts = st.scalar("rate"), st.vector("ts", 5)
    ys = st.odeint(lambda y, t: -rate * y, np.ones(2), ts)
    source = code_of(st.emit([rate, ts], st.grad(ys.sum(), rate)))
    for name in ("is_step", "growth", "allowed", "d_slopes", "d_rate"):
        assert re.search(rf" {name} [-+]?= ", source), name


def test_a_read_stays_behind_the_check_of_its_index():
    xs, columns = st.vector("xs", "n"), st.vector("columns", "m", "int64")

    def step(total, k):
        column = columns[k]
        return total * xs[column], None

    ks = st.vector("ks", "T", "int64")
    source = st.emit([xs, columns, ks], st.grad(st.scan(step, 1.0, ks)[0], xs))
    for direction in ("forward", "backward"):
        lines = code_of(loop(source, direction))
        for index in re.findall(r"(\w+) = position_in", lines):
            assert lines.index(f"if {index} == -1") < lines.index(f"[{index}]")


@pytest.mark.parametrize("page", ["README.md", "docs/reviewing-source.md"])
def test_the_docs_show_what_is_emitted(page, tmp_path):
    text = (Path(__file__).parents[2] / page).read_text(encoding="utf-8")
    (tmp_path / "model.py").write_text(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1])
    source = runpy.run_path(str(tmp_path / "model.py"))["f"].source
    shown = re.search(r"```text\n(# dgarch.*?)```", text, re.DOTALL)[1]
    assert textwrap.indent(shown, "    ") in source


def test_a_carry_that_starts_as_an_invariant_leaves_it_unchanged():
    a = st.scalar("a")
    root = st.while_loop(lambda x: abs(x * x - a) > 1e-13, lambda x: (x + a / x) / 2, a)
    assert_close(st.function([a], st.grad(root, a), backend="python")(4.0), 0.25)


def test_a_masked_outer_product_is_one_call():
    inputs, outputs = MODELS["lstm, last state"][1]()
    assert "d_U += times(d_z, h[:, None])" in emitted("lstm, last state")
    f, reference = (st.function(inputs, outputs, backend=b) for b in ("python", "numpy"))
    W, U, b, xs = normal(0, 3, 16), normal(1, 4, 16), normal(2, 16), normal(3, 4, 3)
    xs[1, 0] = np.inf  # Every gate levels off, so this input adds nothing to `d_W`.
    for found, wanted in zip(f(W, U, b, xs), reference(W, U, b, xs), strict=True):
        assert np.isfinite(found).all()
        assert_close(found, wanted)
