"""hmm: the filter, smoother and likeliest path of a hidden Markov model."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import symtensor as st
from symtensor.arguments.dtypes import in_dtype
from symtensor.arguments.options import one_of
from symtensor.arguments.preconditions import unless
from symtensor.arguments.shapes import laid_out, shaped
from symtensor.expr.dtypes import FLOAT64
from symtensor.expr.node import Expr

#: While every state is at least this likely, what underflows cannot matter later.
_SAFE = 1e-140
#: How far probabilities may be from summing to 1.
_SLACK = 1e-4


def _probabilities(value: Any, name: str, shape: tuple[Any, ...], layout: str) -> Expr:
    x = shaped(value, shape, name, f"{layout} = {shape}")
    is_wrong = (x < 0).any(-1) | (abs(x.sum(-1) - 1) > _SLACK)
    return unless(is_wrong, f"{name} must hold probabilities that sum to 1 along each row", x)


def _less_finite(x: Expr, shift: Expr) -> Expr:
    """`x - shift`, where an impossible observation leaves -inf rather than NaN."""
    return x - st.where(shift == -math.inf, 0, shift)


class HiddenMarkov:
    """The expressions that `hmm` gives. Each is built when it is first used."""

    def __init__(self, log_emissions: Expr, transition: Expr, start: Expr) -> None:
        self._emissions, self._transition, self._start = log_emissions, transition, start

    def _scan(
        self, step: Callable[..., Any], first: Any, rows: Any, moves: Expr, **options: Any
    ) -> Any:
        """The results of `step(carry, row, move)`, where `moves` may have a time axis."""
        varying = moves if moves.ndim == 3 else None

        def with_move(carry: Any, now: Any) -> Any:
            return step(carry, now[0], moves if varying is None else now[1])

        return st.scan(with_move, first, (rows, varying), **options)[1]

    def _in_logs(self) -> tuple[Expr, Expr]:
        """The terms and the logs of the filtered laws, however unlikely a state becomes."""

        def step(log_prior: Expr, emission: Expr, move: Expr) -> Any:
            joint = log_prior + emission
            term = st.logsumexp(joint)
            log_law = _less_finite(joint, term)
            return st.logsumexp(log_law[:, None] + move, 0), (term, log_law)

        moves = st.log(self._transition)
        return self._scan(step, st.log(self._start), self._emissions, moves, name="hmm_in_logs")

    @cached_property
    def _filter(self) -> tuple[Expr, Expr]:
        """The terms and the filtered laws: in plain probabilities, which is faster, if safe."""

        def step(prior: Expr, weight: Expr, move: Expr) -> Any:
            joint = prior * weight
            total = joint.sum()
            law = joint / total
            ahead = law @ move
            return ahead, (total, law, ahead.min())

        def in_logs() -> tuple[Expr, Expr]:
            terms, log_laws = self._in_logs()
            return terms, st.exp(log_laws)

        peaks = st.stop_gradient(self._emissions).max(1)
        weights = st.exp(self._emissions - peaks[:, None])
        totals, laws, least = self._scan(step, self._start, weights, self._transition, name="hmm")
        is_safe = ((least > _SAFE) & (totals > _SAFE)).all()
        return st.cond(is_safe, lambda: (st.log(totals) + peaks, laws), in_logs)

    @property
    def loglik(self) -> Expr:
        """The log density of each observation, given the earlier ones."""
        return self._filter[0]

    @property
    def filtered(self) -> Expr:
        """The probability of each state at each step, given the observations up to it."""
        return self._filter[1]

    @cached_property
    def smoothed(self) -> Expr:
        """The probability of each state at each step, given all the observations."""

        def step(later: Expr, emission: Expr, move: Expr) -> Any:
            evidence = st.logsumexp(move + later, 1)
            joint = evidence + emission
            return _less_finite(joint, st.stop_gradient(joint).max()), evidence

        nothing, moves = st.zeros_like(self._start), st.log(self._transition)
        evidence = self._scan(step, nothing, self._emissions, moves, reverse=True, name="smoother")
        return st.softmax(self._in_logs()[1] + evidence)

    @cached_property
    def path(self) -> Expr:
        """The likeliest sequence of states, by Viterbi's algorithm."""

        def step(carry: Any, emission: Expr, move: Expr) -> Any:
            scores, sources = carry
            scores = scores + emission
            options = _less_finite(scores, scores.max())[:, None] + move
            return (options.max(0), options.argmax(0)), (scores.argmax(), sources)

        def back(state: Expr, now: Any) -> Any:
            best, sources = now
            state = st.where(state < 0, best, state)
            return sources[state], state

        first = st.log(self._start), st.zeros(self._start.shape, "int64")
        found = self._scan(step, first, self._emissions, st.log(self._transition), name="viterbi")
        return st.scan(back, -1, found, reverse=True, name="path")[1]


def hmm(log_emissions: Any, transition: Any, start: Any = "stationary") -> HiddenMarkov:
    """The filter of a Markov chain. `log_emissions[t, k]` is step `t`'s log density in state `k`.

    `transition[i, j]` is the probability of moving from `i` to `j`. With a leading time axis,
    `transition[t]` leads from step `t` to the next. `start` is "stationary" or the probabilities of
    the first state. For a missing observation, give a row of zeros.

    The result has `.loglik`, with a term for each step, the probabilities `.filtered` and
    `.smoothed`, and the likeliest `.path`.
    """
    emissions = in_dtype(log_emissions, "log_emissions", FLOAT64)
    steps, k = laid_out(emissions, "log_emissions", "(T, K)", 2).shape
    moves = in_dtype(transition, "transition", FLOAT64)
    shape, layout = ((steps, k, k), "(T, K, K)") if moves.ndim == 3 else ((k, k), "(K, K)")
    moves = _probabilities(moves, "transition", shape, layout)
    if not isinstance(start, str):
        law = _probabilities(in_dtype(start, "start", FLOAT64), "start", (k,), "(K,)")
        return HiddenMarkov(emissions, moves, law)
    one_of(start, "start", ["stationary"])
    return HiddenMarkov(emissions, moves, _stationary(moves[0] if moves.ndim == 3 else moves))


def _stationary(transition: Expr) -> Expr:
    """The law that the chain keeps. It solves the balance of flows, with a total of 1."""
    is_diagonal = st.eye(transition.shape[0], dtype=bool)
    # Summing the ways to leave a state avoids `1 - transition[k, k]`, which would cancel.
    leaving = st.where(is_diagonal, 0, transition)
    flows = st.diag(leaving.sum(1)) - leaving.T
    size = st.stop_gradient(leaving).max() + (transition.shape[0] == 1)
    law = st.linalg.solve(flows / size + 1, st.ones(transition.shape[0]))
    return st.where(law < 0, 0, law)
