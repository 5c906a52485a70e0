"""Errors name their cause and the line of the user's code."""

import re

import numpy as np
import pytest

import symtensor as st
from tests.helpers import assert_equal

x, y, m = st.vector("x", 3), st.vector("y", 4), st.matrix("m", 2, 3)
sized, other, i = st.vector("sized", "n"), st.vector("other", "k"), st.scalar("i", "int64")


def line_of(function):
    return rf"test_errors\.py:{function.__code__.co_firstlineno}\b"


def leaked():
    inside = []
    st.scan(lambda c, row: (c, inside.append(row)), None, m)
    return inside[0]


MISTAKES = [
    (ValueError, r"broadcast `x` \(float64\[3\]\) with `y` \(float64\[4\]\)", lambda: x + y),
    (ValueError, "multiply `m`.* by `y`", lambda: m @ y),
    (ValueError, "cannot reshape", lambda: m.reshape(4)),
    (ValueError, "concatenate `x`.*`m`.*ranks", lambda: st.concatenate([x, m])),
    (np.exceptions.AxisError, "axis 2 .* `m`", lambda: m.sum(2)),
    (np.linalg.LinAlgError, "square.*`m`", lambda: st.linalg.inv(m)),
    (TypeError, "float16", lambda: st.vector("half", 2, "float16")),
    (OverflowError, "300 does not fit uint8", lambda: x.astype("uint8") + 300),
    (TypeError, r"`x\[0\] > 0.0`.*st\.where", lambda: 1 if x[0] > 0 else 2),
    (TypeError, "size n is not known", lambda: range(sized.shape[0])),
    (TypeError, "no value yet", lambda: float(x[0])),
    (TypeError, r"\.at\[index\]\.set", lambda: x.__setitem__(0, 1.0)),
    (TypeError, "cannot depend on data", lambda: st.zeros(i)),
    (TypeError, "cannot depend on data", lambda: x[:i]),
    (IndexError, "mask `x > 0.0`", lambda: x[x > 0]),
    (IndexError, "index 3 .* axis 0 of `x`", lambda: x[3]),
    (TypeError, "'c' .* int64 .* float64", lambda: st.scan(lambda c, v: (c + v, None), i, x)),
    (TypeError, r"'c' .*\[3\].*\[4\]", lambda: st.scan(lambda c, v: (y, None), x, x)),
    (TypeError, r"starts as \(\*, \*\)", lambda: st.scan(lambda c, v: (v, None), (0.0, 0.0), x)),
    (TypeError, "must return a pair", lambda: st.scan(lambda c, v: c + v, 0.0, x)),
    (ValueError, "3 steps.*`y`", lambda: st.scan(lambda c, v: (c, v), 0.0, (x, y))),
    (ValueError, "sequences or a length", lambda: st.scan(lambda c, v: (c, v), 0.0)),
    (TypeError, r"branches.*\[3\].*\[4\]", lambda: st.cond(i > 0, lambda: x, lambda: y)),
    (TypeError, "bool Scalar", lambda: st.while_loop(lambda c: c > 0, lambda c: c - 1, x)),
    (ValueError, "as many rows", lambda: st.vmap(st.add)(x, y)),
    (ValueError, "`y`.*missing from the inputs", lambda: st.function([x], x[0] + y)),
    (ValueError, "another variable", lambda: st.function([st.vector("x", 3)], x)),
    (ValueError, "size n.*missing", lambda: st.function([x], x * sized.shape[0])),
    (ValueError, "`row`.*only inside the step", lambda: st.function([m], leaked())),
    (TypeError, "only shared", lambda: st.function([x], x, updates={x: x})),
    (TypeError, "dtypes differ", lambda: st.function([i], i, updates={st.shared(0): i / 2})),
]

BAD_CALLS = [
    (TypeError, "missing 'i'", lambda f: f(np.ones((2, 3)))),
    (TypeError, "takes 2 arguments, not 3", lambda f: f(np.ones((2, 3)), 0, 0)),
    (TypeError, "no input called 'j'", lambda f: f(np.ones((2, 3)), j=0)),
    (TypeError, "two values for 'm'", lambda f: f(np.ones((2, 3)), m=0)),
    (ValueError, "'m'.*rank 1, not 2", lambda f: f(np.ones(3), 0)),
    (ValueError, r"'m'.*\(2, 4\).*axis 1 must be 3", lambda f: f(np.ones((2, 4)), 0)),
    (TypeError, "'i' needs int64.*0.5", lambda f: f(np.ones((2, 3)), 0.5)),
    (TypeError, "'m' needs float64", lambda f: f(np.full((2, 3), 1j), 0)),
    (TypeError, "'m' needs float64", lambda f: f(None, 0)),
    (ValueError, "'m' is not an array", lambda f: f([[1, 2, 3], [4]], 0)),
]


@pytest.mark.parametrize(("kind", "cause", "mistake"), MISTAKES, ids=[row[1] for row in MISTAKES])
def test_mistakes_in_building(kind, cause, mistake):
    with pytest.raises(kind, match=f"{cause}.*{line_of(mistake)}"):
        mistake()


def test_mistakes_in_calling(backend):
    f = st.function([m, i], m[i], backend=backend)
    for kind, cause, mistake in BAD_CALLS:
        with pytest.raises(kind, match=f"{cause}.*{line_of(mistake)}"):
            mistake(f)


FAILURES = {
    "broadcast": lambda a, indices, n: sized + other,
    "index": lambda a, indices, n: st.scan(lambda c, j: (c + sized[j], None), 0.0, indices)[0],
    "update": lambda a, indices, n: other.at[indices + 1].add(1.0),
    "solve": lambda a, indices, n: st.linalg.inv(a),
    "cholesky": lambda a, indices, n: st.linalg.cholesky(a),
    "length": lambda a, indices, n: st.scan(lambda c, _: (c + 1.0, None), 0.0, length=n)[0],
    "power": lambda a, indices, n: indices ** (n - 1),
    "max": lambda a, indices, n: indices.max(),
}


def test_a_failed_call_names_its_line_and_keeps_shared_state(backend):
    a, indices, n = (
        st.matrix("a", 2, 2),
        st.vector("indices", None, "int64"),
        st.scalar("n", "int64"),
    )
    calls, log = st.shared(0), st.shared(np.zeros(2))
    outputs = {name: build(a, indices, n) for name, build in FAILURES.items()}
    updates = {calls: calls + 1, log: log.at[0].add(1.0)}
    f = st.function([sized, other, a, indices, n], outputs, updates=updates, backend=backend)
    good = {"sized": np.ones(3), "other": np.ones(3), "a": np.eye(2), "indices": [0, 1], "n": 2}
    for names, kind, cause, change in [
        ("broadcast", ValueError, "`sized`.*`other`.*literal size 1", {"other": [1.0]}),
        ("index", IndexError, "index -4 .*`sized`.* size 3", {"indices": [0, -4]}),
        ("update", IndexError, "index 3 .*`other`", {"indices": [2]}),
        ("index update", IndexError, f"index {2**62}|{2**62 + 1}", {"indices": [2**62]}),
        ("solve cholesky", np.linalg.LinAlgError, "matrix is", {"a": np.zeros((2, 2))}),
        ("cholesky", np.linalg.LinAlgError, "positive definite", {"a": -np.eye(2)}),
        ("length power", ValueError, "negative", {"n": -1}),
        ("power", ValueError, "negative integer power", {"n": 0}),
        ("max", ValueError, "empty axis of `indices`", {"indices": []}),
    ]:
        with pytest.raises(kind, match=cause) as raised:
            f(**good | change)
        assert any(re.search(line_of(FAILURES[name]), str(raised.value)) for name in names.split())
    assert calls.value == 0
    assert_equal(log.value, np.zeros(2))
    assert f(**good)["index"] == 2 and calls.value == 1


def test_a_gradient_fails_at_the_line_of_its_value(backend):
    def value():
        return sized[i] ** 2

    f = st.function([sized, i], st.grad(value(), sized), backend=backend)
    with pytest.raises(IndexError, match=rf"test_errors\.py:{value.__code__.co_firstlineno + 1}\b"):
        f(np.ones(2), 2)
