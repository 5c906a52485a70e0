"""Recurrent layers. Each layer and direction is one scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from symtensor.arguments.dtypes import floats
from symtensor.arguments.options import one_of
from symtensor.arguments.settings import FRACTION, is_fixed_at, setting
from symtensor.arguments.shapes import shaped, with_rank
from symtensor.expr.leaves import Iota
from symtensor.expr.node import Expr, describe
from symtensor.expr.origin import located
from symtensor.expr.primitives.arranging import concatenate, stack, swapaxes
from symtensor.expr.primitives.elementwise import where
from symtensor.expr.primitives.maths import sigmoid, tanh
from symtensor.expr.primitives.promotion import common_dim
from symtensor.expr.primitives.shapes import filled, slice_axis
from symtensor.expr.size import Dim
from symtensor.loop.scan import scan
from symtensor.nn import dropping
from symtensor.nn.activations import relu
from symtensor.nn.packing import checked_lengths
from symtensor.random.keys import fold_in

#: The hidden vectors of a batch, and for an LSTM its cells.
State = tuple[Expr, ...]


class _Weights(NamedTuple):
    w_ih: Expr
    w_hh: Expr
    b_ih: Expr | None
    b_hh: Expr | None

    def summed(self, x: Expr, h: Expr) -> Expr:
        """The shares of the input and the state. The loop adds both biases as one."""
        biases = [b for b in (self.b_ih, self.b_hh) if b is not None]
        shares = x @ self.w_ih.T + h @ self.w_hh.T
        return shares + sum(biases[1:], biases[0]) if biases else shares


class _Cell(NamedTuple):
    name: str
    gates: int
    step: Callable[[_Weights, Expr, State], State]


def _affine(x: Expr, w: Expr, b: Expr | None) -> Expr:
    return x @ w.T if b is None else x @ w.T + b


def _gates(z: Expr, units: Dim, count: int) -> list[Expr]:
    return [slice_axis(z, 1, k * units, units) for k in range(count)]


def _lstm_step(weights: _Weights, x: Expr, state: State) -> State:
    h, c = state
    let_in, keep, candidate, let_out = _gates(weights.summed(x, h), h.shape[1], 4)
    c = sigmoid(keep) * c + sigmoid(let_in) * tanh(candidate)
    return sigmoid(let_out) * tanh(c), c


def _gru_step(weights: _Weights, x: Expr, state: State) -> State:
    (h,) = state
    from_x = _gates(_affine(x, weights.w_ih, weights.b_ih), h.shape[1], 3)
    from_h = _gates(_affine(h, weights.w_hh, weights.b_hh), h.shape[1], 3)
    reset, keep = sigmoid(from_x[0] + from_h[0]), sigmoid(from_x[1] + from_h[1])
    return (keep * h + (1 - keep) * tanh(from_x[2] + reset * from_h[2]),)


def _in_one_dtype(
    x: Any, starts: dict[str, Any], weights: Any, directions: int
) -> tuple[Expr, dict[str, Any], list[_Weights]]:
    is_listed = isinstance(weights, list | tuple) and all(
        isinstance(group, list | tuple) and len(group) in (2, 4) for group in weights
    )
    if not is_listed or not weights or len(weights) % directions:
        each = "each direction of each layer" if directions > 1 else "each layer"
        raise located(ValueError, f"weights must list one (w_ih, w_hh, b_ih, b_hh) for {each}")
    if any(w is None for group in weights for w in group[:2]):
        raise located(ValueError, "in weights, only a bias may be None")
    named = {
        f"{field} of weights[{i}]": w
        for i, group in enumerate(weights)
        for field, w in zip_longest(_Weights._fields, group)
    }
    x, *rest = floats(x=with_rank(x, "x", 3, 3), optional=starts | named)
    flat = rest[len(starts) :]
    groups = [_Weights(*flat[i : i + 4]) for i in range(0, len(flat), 4)]
    return x, dict(zip(starts, rest, strict=False)), groups


def _fitted(weights: _Weights, position: int, rows: Dim, inputs: Dim, units: Dim) -> _Weights:
    shapes = (rows, inputs), (rows, units), (rows,), (rows,)
    fitted: list[Any] = [
        None if w is None else shaped(w, shape, f"{field} of weights[{position}]")
        for field, w, shape in zip(_Weights._fields, weights, shapes, strict=True)
    ]
    return _Weights(*fitted)


def _pass(
    cell: _Cell, weights: _Weights, xs: Expr, start: State, lengths: Expr | None, reverse: bool
) -> tuple[State, Expr]:
    """One direction of one layer. Over its padding, a row's state stands still."""

    def step(state: State, inputs: tuple[Expr, Expr | None]) -> tuple[State, Expr]:
        x, t = inputs
        new = cell.step(weights, x, state)
        if t is not None:
            is_running = (t < lengths)[:, None]
            new = tuple(where(is_running, a, b) for a, b in zip(new, state, strict=True))
        return new, new[0]

    times = None if lengths is None else Iota(xs.shape[0])()
    return scan(step, start, (xs, times), reverse=reverse, name=cell.name)


def _without_padding(xs: Expr, lengths: Expr | None) -> Expr:
    if lengths is None:
        return xs
    return where((Iota(xs.shape[0])()[:, None] < lengths)[:, :, None], xs, 0)


def _stacked(
    cell: _Cell,
    x: Any,
    starts: dict[str, Any],
    weights: Any,
    bidirectional: bool,
    lengths: Any,
    dropout: Any,
    key: Any,
    batch_first: bool,
) -> tuple[Expr, State]:
    directions, rate = 2 if bidirectional else 1, setting(dropout, "dropout", FRACTION)
    if key is None and not is_fixed_at(rate, 0):
        raise located(ValueError, "dropout needs a key")
    xs, starts, groups = _in_one_dtype(x, starts, weights, directions)
    xs = swapaxes(xs, 0, 1) if batch_first else xs
    lengths = None if lengths is None else checked_lengths(lengths, xs)
    units = _units(groups[0], starts)
    shape = (len(groups), xs.shape[1], units)
    initial = [
        filled(0, xs.dtype, shape) if start is None else shaped(start, shape, name)
        for name, start in starts.items()
    ]
    finals = []
    # Padding is zeroed, not just ignored: NaN in it would reach the gradients of the weights.
    xs = _without_padding(xs, lengths)
    for first in range(0, len(groups), directions):
        if first and not is_fixed_at(rate, 0):
            xs = dropping.dropout(fold_in(key, first), xs, rate)
        outputs = []
        for i in range(first, first + directions):
            fitted = _fitted(groups[i], i, cell.gates * units, xs.shape[2], units)
            final, hs = _pass(cell, fitted, xs, tuple(s[i] for s in initial), lengths, i > first)
            finals.append(final)
            outputs.append(hs)
        xs = _without_padding(concatenate(outputs, 2), lengths)
    return swapaxes(xs, 0, 1) if batch_first else xs, tuple(map(stack, zip(*finals, strict=True)))


def _units(weights: _Weights, starts: dict[str, Any]) -> Dim:
    if weights.w_hh.ndim != 2:
        raise located(ValueError, f"w_hh of weights[0] is no matrix: {describe(weights.w_hh)}")
    given = [start.shape[2] for start in starts.values() if start is not None and start.ndim == 3]
    return common_dim([weights.w_hh.shape[1], *given])


def rnn(
    x: Any,
    h0: Any,
    weights: Sequence[Sequence[Any]],
    *,
    nonlinearity: str = "tanh",
    bidirectional: bool = False,
    lengths: Any = None,
    dropout: Any = 0.0,
    key: Any = None,
    batch_first: bool = False,
) -> tuple[Expr, Expr]:
    """Layers of `h = f(x @ w_ih.T + b_ih + h @ w_hh.T + b_hh)`, for "tanh" or "relu": `(y, h_n)`.

    With D directions, `x` is (T, B, I), `y` is (T, B, D * H), and `h0` and `h_n` are
    (layers * D, B, H); None starts from zeros. `batch_first` swaps T and B in `x` and `y`.
    `weights` lists one `(w_ih, w_hh, b_ih, b_hh)` for each layer and direction, forward first, and
    a bias may be None, or both left out. With `lengths`, row b runs over its first `lengths[b]`
    steps, and `y` is 0 after them. `dropout` acts between layers, and needs `key`.
    """
    one_of(nonlinearity, "nonlinearity", ("tanh", "relu"))
    squash = tanh if nonlinearity == "tanh" else relu
    cell = _Cell("rnn", 1, lambda weights, x, state: (squash(weights.summed(x, *state)),))
    options = bidirectional, lengths, dropout, key, batch_first
    y, (h_n,) = _stacked(cell, x, {"h0": h0}, weights, *options)
    return y, h_n


def lstm(
    x: Any,
    state: Any,
    weights: Sequence[Sequence[Any]],
    *,
    bidirectional: bool = False,
    lengths: Any = None,
    dropout: Any = 0.0,
    key: Any = None,
    batch_first: bool = False,
) -> tuple[Expr, tuple[Expr, Expr]]:
    """Long short-term memory, with the arguments of `rnn`: `(y, (h_n, c_n))`.

    `state` is `(h0, c0)` or None. The 4 * H rows of a weight are those of the input, forget, cell
    and output gates, in that order.
    """
    if state is not None and (not isinstance(state, tuple | list) or len(state) != 2):
        raise located(ValueError, "state must be a pair (h0, c0), or None")
    starts = dict(zip(("h0 of state", "c0 of state"), state or (None, None), strict=True))
    options = bidirectional, lengths, dropout, key, batch_first
    y, (h_n, c_n) = _stacked(_Cell("lstm", 4, _lstm_step), x, starts, weights, *options)
    return y, (h_n, c_n)


def gru(
    x: Any,
    h0: Any,
    weights: Sequence[Sequence[Any]],
    *,
    bidirectional: bool = False,
    lengths: Any = None,
    dropout: Any = 0.0,
    key: Any = None,
    batch_first: bool = False,
) -> tuple[Expr, Expr]:
    """Gated recurrent units, with the arguments of `rnn`: `(y, h_n)`.

    The 3 * H rows of a weight are those of the reset, update and candidate gates, in that order.
    The reset gate multiplies the state's share of the candidate, its bias included.
    """
    options = bidirectional, lengths, dropout, key, batch_first
    y, (h_n,) = _stacked(_Cell("gru", 3, _gru_step), x, {"h0": h0}, weights, *options)
    return y, h_n
