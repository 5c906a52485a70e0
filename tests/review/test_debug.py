import io
import pdb
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symtensor as st
from tests.review.models import garch

pytestmark = pytest.mark.filterwarnings("error")


def complaint(inputs, outputs, *arguments, **options):
    with pytest.raises(FloatingPointError) as caught:
        st.function(inputs, outputs, debug=True, **options)(*arguments)
    headline, line = str(caught.value).split("\n")
    file, number = re.search(r"(\w+\.py):(\d+):$", headline).groups()
    assert (
        Path(__file__).with_name(file).read_text().split("\n")[int(number) - 1].strip()
        == line.strip()
    )
    return headline, line.strip()


def test_a_forward_nan_keeps_its_step_though_the_compiler_moves_it_out_of_the_loop():
    returns, theta = np.ones(20), [-0.3, 0.1, 0.8]
    var, step = 1.0, 0
    while var >= 0:
        var, step = -0.3 + 0.1 + 0.8 * var, step + 1
    headline, line = complaint(*garch(), theta, returns)
    assert re.match(rf"log\(-0\.\d+\) gave NaN, in step {step} of 'garch', going forward", headline)
    assert line.startswith("term = st.log(var)")


def test_a_backward_nan():
    xs = st.vector("xs", "T")

    def step(total, x):
        distance = st.sqrt(x * x)
        return total + distance, None

    total, _ = st.scan(step, 0.0, xs, name="path")
    headline, line = complaint([xs], [total, st.grad(total, xs)], [1.0, 0.0, 2.0, 0.0, 3.0])
    assert "in step 3 of 'dpath', going backward" in headline
    assert line == "distance = st.sqrt(x * x)"
    headline, _ = complaint([xs], st.grad(st.sqrt(xs * xs).sum(), xs), [1.0, 0.0])
    assert "for element [1], going backward" in headline


def test_nested_loops_and_branches():
    xs = st.vector("xs", "T")

    def outer(total, x):
        def shrink(y):
            return st.cond(y > 5, lambda: y - 2, lambda: st.sqrt(y - 5))

        return total + st.while_loop(lambda y: y > 0, shrink, x), None

    headline, _ = complaint([xs], st.scan(outer, 0.0, xs, name="outer")[0], [7.0, 10.0])
    assert re.match(r"sqrt\(-1.0\) gave NaN, in step 3 of '\w+', in step 1 of 'outer'", headline)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_blame_follows_elements_past_a_nan_that_is_discarded(dtype):
    x = st.vector("x", 3, dtype)
    harmless = st.log(x)
    harmful = st.arccos(x)
    mixed = st.exp(st.stack([harmless, harmful])).astype("float64") @ np.ones((3, 2))
    kept = st.zeros(2).at[np.array([0, 1])].add(-mixed.sum(1))
    headline, line = complaint([x], st.where(np.array([False, True]), kept, 0), [-0.5, 0.5, 2.0])
    assert headline.startswith("arccos(2.0) gave NaN for element [2]")
    assert line == "harmful = st.arccos(x)"


def test_reductions_and_complex_numbers_make_nan_too():
    x, z = st.vector("x", "N"), st.scalar("z", "complex128")
    assert complaint([x], x.sum(), [np.inf, -np.inf])[0].startswith("sum gave NaN")
    assert complaint([z], abs(z / z + 1), 0j)[0].startswith("divide(0j, 0j) gave NaN")


def test_discarded_nan_and_spare_lanes_are_not_reported():
    x = st.vector("x", "N")
    loss = st.where(x > 0, x * st.log(x), 0).sum()
    f = st.function([x], [loss, st.grad(loss, x)], debug=True)
    assert_allclose(f([np.e, -1, np.nan, 0, 1])[1], [2, 0, 0, 0, 1])
    assert_allclose(st.function([x], (x * st.log(x)).sum(), debug=True)([np.e]), np.e)


def test_nan_that_was_passed_in_warns_and_does_not_hide_one_that_is_made():
    x = st.vector("x", "N")
    with pytest.warns(RuntimeWarning, match=r"the input 'x' .*first at \[1\]") as caught:
        assert np.isnan(st.function([x], st.log(x).sum(), debug=True)([1, np.nan]))
    assert caught[0].filename == __file__
    with pytest.warns(RuntimeWarning, match="the constant"):
        st.function([x], st.where(x > 0, x, np.nan), debug=True)([-1])
    assert "log(-1.0)" in complaint([x], st.log(x).sum(), [np.nan, -1])[0]


def test_a_nan_stops_the_updates_and_nothing_prints_twice(capsys):
    state, x = st.shared(4.0, "state"), st.scalar("x")
    complaint([x], [], 5.0, updates={state: st.sqrt(st.debug_print("rest", state - x))})
    assert state.value == 4
    assert capsys.readouterr().out == "rest: -1.0\n"


def test_jitted_and_pickled_functions_debug_too():
    with pytest.raises(FloatingPointError, match="going backward"):
        st.value_and_grad(lambda x: st.sqrt(x * x), debug=True)(0.0)
    for f in st.jit(np.log, debug=True), st.function([x := st.scalar("x")], st.log(x), debug=True):
        with pytest.raises(FloatingPointError, match="going forward"):
            pickle.loads(pickle.dumps(f))(-1.0)


def test_pdb_steps_through_the_source_that_is_compiled():
    f = st.function(*garch(), debug=True)
    assert f.source.replace("support.plain", "support.compiled") == st.emit(*garch())
    commands = io.StringIO("step\np locals().get('t')\n" * 100 + "continue\n")
    shown = io.StringIO()
    skip = ["symtensor.*", "numpy.*"]
    debugger = pdb.Pdb(stdin=commands, stdout=shown, skip=skip, nosigint=True, readrc=False)
    value, _ = debugger.runcall(f, [0.1, 0.1, 0.8], [1.0, 2.0])
    assert re.findall(r"-> var = omega.*\n\(Pdb\) (\d)", shown.getvalue()) == ["0", "1"]
    assert_allclose(value, 0.5 * (np.log(2.5) + 1 / 2.5 + np.log(2.2) + 4 / 2.2))


def test_a_nan_keeps_its_culprit_through_windows():
    x = st.vector("x", 4)
    pooled = st.nn.sum_pool(st.concatenate([st.log(x[:2]), st.sqrt(x[2:])]), (2,))
    headline, _ = complaint([x], pooled[1], [-1.0, 1.0, 1.0, -4.0])
    assert headline.startswith("sqrt(-4.0) gave NaN")
