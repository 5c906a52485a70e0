import copy
import itertools
import operator
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symtensor as st
from symtensor.expr.graph import toposort
from tests.helpers import numba_extended

ROOT = Path(st.__file__).parent.parent
THETA, DATA = np.array([0.1, 0.2, 0.7]), np.linspace(-1, 2, 9)


def copied(value):
    return pickle.loads(pickle.dumps(value))


def run_script(folder, text):
    script = folder / "script.py"
    script.write_text(text)
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, script],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr


@st.custom_gradient
def halved_gradient(x):
    return x, lambda delta: delta / 2


def model():
    """Loops of every kind, a rule of the user's, and sizes that are derived and computed."""
    theta, xs, n = st.vector("theta", 3), st.vector("xs"), st.scalar("n", "int64")

    def step(var, x):
        root = st.while_loop(lambda r: abs(r * r - var) > 1e-9, lambda r: (r + var / r) / 2, var)
        shock = st.cond(x > 0, lambda: x**2, lambda: st.gammaln(1 - x))
        return theta[0] + theta[1] * shock + theta[2] * var, halved_gradient(root)

    _, roots = st.scan(step, theta[0], xs[1::2], name="filter")
    _, powers = st.scan(lambda p, _: (p * theta[2], p), 1.0, length=n)
    loss = roots.sum() + powers.sum()
    return [theta, xs, n], {"loss": loss, "gradient": st.grad(loss, theta), "roots": roots}


@pytest.mark.parametrize("duplicate", [copied, copy.deepcopy])
def test_expressions_keep_their_structure(duplicate):
    inputs, outputs = model()
    new_inputs, new_outputs = duplicate((inputs, outputs))
    assert not set(toposort(outputs.values())) & set(toposort(new_outputs.values()))
    assert new_outputs["roots"].loop.name == "filter"
    assert new_outputs["roots"].origin == outputs["roots"].origin
    results = [
        st.function(xs, [ys, st.hessian(ys["loss"], xs[0])], backend="numpy")(THETA, DATA, 4)
        for xs, ys in ((inputs, outputs), (new_inputs, new_outputs))
    ]
    np.testing.assert_equal(*results)


@numba_extended
def test_functions_give_the_same_source_and_results(backend):
    f = st.function(*model(), backend=backend, name="fit")
    twin = copied(f)
    assert repr(twin) == repr(f)
    assert backend == "numpy" or twin.source == f.source
    np.testing.assert_equal(twin(THETA, xs=DATA, n=3), f(THETA, DATA, 3))
    with pytest.raises(ValueError, match="theta"):
        twin(DATA, DATA, 3)


@pytest.mark.extended
def test_a_very_deep_graph():
    chain = [st.scalar("x")]
    for _ in range(100_000):
        chain.append(-chain[-1])
    # The deepest is asked for first, and must be built on the copies of the others.
    new = copied(chain[::-1000])[::-1]
    order = toposort(new[-1:])
    assert len(order) == len(chain) and all(map(operator.is_, order[::1000], new))
    assert all(x.serial < y.serial for x, y in itertools.pairwise(order))
    assert new[0].serial > chain[-1].serial


def test_a_deep_loop_body_after_a_failed_pickle():
    def step(x, _):
        for _ in range(2000):
            x = st.sin(x)
        return x, None

    x = st.scalar("x")
    y, _ = st.scan(step, x, length=2)
    with pytest.raises((pickle.PicklingError, AttributeError)):
        pickle.dumps([y, step])
    new_y, new_x = copied((y, x))
    assert new_y.eval({new_x: 1.0}) == y.eval({x: 1.0})


def test_shared_state_is_copied_and_stays_shared_within_one_pickle():
    total, x = st.shared(np.zeros(2), "total"), st.vector("x", 2)
    add = st.function([x], [], updates={total: total + x}, backend="python")
    read = st.function([], 2 * total, backend="python")
    add([1, 2])
    new_add, new_read, new_total = copied((add, read, total))
    new_add([10, 20])
    np.testing.assert_array_equal(new_total.value, [11, 22])
    np.testing.assert_array_equal(new_read(), [22, 44])
    np.testing.assert_array_equal(read(), [2, 4])


def test_sizes_from_another_process_stay_apart_from_ours(tmp_path):
    run_script(
        tmp_path,
        """
import pickle, symtensor as st
x, named = st.vector("x"), st.vector("named", "T")
pickle.dump((x, named, x[::2], st.gammaln(x).sum()), open("graph.pickle", "wb"))
""",
    )
    # Both processes start counting at the same number, and hash strings differently.
    run_script(
        tmp_path,
        """
import pickle, sys
x, named, halves, total = pickle.load(open("graph.pickle", "rb"))
assert "numba" not in sys.modules
import symtensor as st
assert named.shape == st.vector("other", "T").shape
assert {halves.shape: 1}[x[::2].shape]
ours = [st.vector("x") for _ in range(3)]
f = st.function([x, *ours], [total, *(v.sum() for v in ours)], backend="numpy")
assert f([1, 2], [1], [1, 1, 1], [1, 1, 1, 1]) == [0, 1, 3, 4]
""",
    )


WORKERS = """
import numpy as np, symtensor as st

@st.jit
def decorated(x, *, scale=2.0):
    return scale * np.sum(x * x)

def plain(x):
    return np.sum(x * x)

def call(f, x):
    return f(x)

def check(apply):
    x, weights = st.vector("x"), st.shared(np.full(200_000, 2.0))
    f = st.function([x], (x * x).sum() * weights.mean() + st.constant(np.zeros(200_000)).max())
    data = np.arange(3.0)
    assert f(data) == decorated(data) == 10
    found = apply([f, decorated, st.value_and_grad(plain)], data)
    np.testing.assert_equal(list(found), [10, 10, (5, 2 * data)])

if __name__ == "__main__":
"""


@pytest.mark.extended
def test_multiprocessing(tmp_path):
    main = """
    import multiprocessing
    for method in {"spawn", "fork"} & set(multiprocessing.get_all_start_methods()):
        def apply(functions, data):
            with multiprocessing.get_context(method).Pool(1) as pool:
                return pool.starmap_async(call, [(f, data) for f in functions]).get(120)
        check(apply)
"""
    run_script(tmp_path, WORKERS + main)


@pytest.mark.extended
def test_joblib(tmp_path):
    main = """
    from joblib import Parallel, delayed
    check(lambda functions, data: Parallel(2)(delayed(f)(data) for f in functions))
"""
    run_script(tmp_path, WORKERS + main)


@pytest.mark.extended
def test_dask(tmp_path):
    main = """
    import dask
    for scheduler in ("threads", "processes"):
        def apply(functions, data):
            tasks = [dask.delayed(f, pure=True)(data) for f in functions]
            return dask.compute(*tasks, scheduler=scheduler, num_workers=1)
        check(apply)
"""
    run_script(tmp_path, WORKERS + main)
