"""Recurrent layers and packed sequences: padding, dropout and errors."""

import numpy as np
import pytest

import symtensor as st
from symtensor.expr import tree
from tests.helpers import assert_close, assert_equal, normal
from tests.operators.cases_recurrent import BATCH, GATES, INPUTS, STEPS, UNITS, X, layer_weights

nn = st.nn
LENGTHS = np.array([4, 2, 0])
IS_PADDING = np.arange(STEPS)[:, None] >= LENGTHS
WEIGHTS = layer_weights("gru")
x, lengths = st.tensor("x", ("T", "B", INPUTS)), st.vector("counts", "B", "int64")


@pytest.mark.parametrize(
    ("kind", "backend"),
    [
        *((kind, "numpy") for kind in GATES),
        *(
            pytest.param(kind, backend, marks=pytest.mark.slow)
            for kind, backend in [("gru", "python"), ("lstm", "numba")]
        ),
    ],
)
def test_nan_in_padding_does_not_leak(kind, backend):
    weights = tree.map_leaves(st.shared, layer_weights(kind, 2, 2))
    y, state = getattr(nn, kind)(x, None, weights, bidirectional=True, lengths=lengths)
    delta = st.tensor("delta", y.shape)
    grads = st.vjp(y, [x, weights], delta), st.grad(tree.flatten(state)[0][0].sum(), [x, weights])
    f = st.function([x, lengths, delta], tree.flatten([y, state, grads])[0], backend=backend)
    slopes = normal(2, STEPS, BATCH, 2 * UNITS)
    clean = f(X, LENGTHS, slopes)
    dirty, dirty_slopes = (np.where(IS_PADDING[..., None], np.nan, a) for a in (X, slopes))
    for found, wanted in zip(f(dirty, LENGTHS, dirty_slopes), clean, strict=True):
        assert np.isfinite(found).all()
        assert_equal(found, wanted)
    assert_equal((clean[0] == 0).all(-1), IS_PADDING)


def test_no_steps_leave_the_state():
    h0 = st.tensor("h0", (1, "B", UNITS))
    f = st.function([x, h0, lengths], nn.gru(x, h0, WEIGHTS, lengths=lengths), backend="python")
    start = normal(3, 1, BATCH, UNITS)
    assert_equal(f(X, start, LENGTHS)[1][:, 2], start[:, 2])
    y, h_n = f(X[:0], start, 0 * LENGTHS)
    assert y.shape == (0, BATCH, UNITS)
    assert_equal(h_n, start)
    assert f(X[:, :0], start[:, :0], LENGTHS[:0])[0].shape == (STEPS, 0, UNITS)


def test_dropout_acts_between_layers_only():
    # Each layer hands its input on, so only the two masks between three layers show.
    copying = [(np.eye(50), np.zeros((50, 50)), None, None)] * 3
    options = {"nonlinearity": "relu", "dropout": 0.5, "key": st.random.key(1)}
    y, h_n = nn.rnn(np.ones((20, 20, 50)), None, copying, **options)
    y, h_n = y.eval(), h_n.eval()
    assert_close(np.unique(y), [0.0, 4.0])
    assert abs((y > 0).mean() - 0.25) < 0.015
    assert [layer.max() for layer in h_n] == [1, 2, 4]


@pytest.mark.parametrize("backend", ["numpy", "python"])
def test_packing_and_padding_undo_each_other(backend):
    data, batch_sizes = nn.pack_padded_sequence(x, lengths)
    back, counts = nn.pad_packed_sequence(data, batch_sizes, x.shape[1])
    outputs = [data, batch_sizes, back, counts, st.grad((back**2).sum() / 2, x)]
    f = st.function([x, lengths], outputs, backend=backend)
    clean = np.where(IS_PADDING[..., None], 0, X)
    data, batch_sizes, back, counts, slope = f(np.where(clean, clean, np.nan), LENGTHS)
    assert_equal(data, np.concatenate([X[~IS_PADDING], np.zeros((6, INPUTS))]))
    assert_equal(batch_sizes, [2, 2, 1, 1])
    assert_equal(counts, LENGTHS)
    assert_equal([back, slope], [clean, clean])
    assert_equal(f(X[:0], 0 * LENGTHS)[3], 0 * LENGTHS)


def test_total_length_may_drop_empty_steps():
    padded, _ = nn.pad_packed_sequence(np.arange(3), [2, 1, 0, 0], 2, total_length=2)
    assert_equal(padded.eval(), [[0, 1], [2, 0]])


ROWS = np.ones((6, 2))
WRONG_COUNTS = [
    ("lengths", [5, 2, 1], lambda n: nn.gru(X, None, WEIGHTS, lengths=n)[1]),
    ("lengths", [4, 2, -1], lambda n: nn.gru(X, None, WEIGHTS, lengths=n)[0]),
    ("lengths", [1, 2, 1], lambda n: nn.pack_padded_sequence(X, n)[1]),
    ("lengths", [5, 2, 1], lambda n: nn.pack_padded_sequence(X, n)[0]),
    ("size", [4, 2, 1], lambda n: nn.pack_padded_sequence(X, n, size=6)[0]),
    ("batch_sizes", [4, 1, 1], lambda n: nn.pad_packed_sequence(ROWS, n, 3)[0]),
    ("batch_sizes", [1, 2, 1], lambda n: nn.pad_packed_sequence(ROWS, n, 3)[1]),
    ("batch_sizes", [3, 3, 1], lambda n: nn.pad_packed_sequence(ROWS, n, 3)[0]),
    ("total_length", [2, 2, 1], lambda n: nn.pad_packed_sequence(ROWS, n, 3, total_length=2)[0]),
]


@pytest.mark.parametrize(("argument", "counts", "build"), WRONG_COUNTS)
def test_wrong_counts_are_named(argument, counts, build):
    with pytest.raises(ValueError, match=rf"^{argument}\b"):
        build(np.array(counts))
    for backend in ("numpy", "python"):
        f = st.function([lengths], build(lengths), backend=backend)
        with pytest.raises(ValueError, match=rf"^{argument}\b"):
            f(counts)


@pytest.mark.parametrize(
    ("argument", "build"),
    [
        ("x", lambda: nn.gru(X[0], None, WEIGHTS)),
        ("h0", lambda: nn.gru(X, np.ones((BATCH, UNITS)), WEIGHTS)),
        ("h0", lambda: nn.gru(X, np.ones((2, BATCH, UNITS)), WEIGHTS)),
        ("state", lambda: nn.lstm(X, np.ones((2, BATCH, UNITS)), layer_weights("lstm"))),
        ("weights", lambda: nn.gru(X, None, WEIGHTS[0])),
        ("weights", lambda: nn.gru(X, None, WEIGHTS, bidirectional=True)),
        ("w_ih of weights", lambda: nn.lstm(X, None, WEIGHTS)),
        ("w_ih of weights", lambda: nn.gru(X, None, WEIGHTS * 2)),
        ("lengths", lambda: nn.gru(X, None, WEIGHTS, lengths=[1, 1])),
        ("nonlinearity", lambda: nn.rnn(X, None, WEIGHTS, nonlinearity="elu")),
        ("key", lambda: nn.gru(X, None, WEIGHTS, dropout=0.5)),
        ("dropout", lambda: nn.gru(X, None, WEIGHTS, dropout=2, key=st.random.key(0))),
    ],
)
def test_impossible_arguments_are_named(argument, build):
    with pytest.raises(ValueError, match=rf"\b{argument}\b"):
        build()
