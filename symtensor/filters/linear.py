"""kalman: the filter, smoother and forecasts of a linear Gaussian state-space model."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import symtensor as st
from symtensor.arguments.dtypes import in_dtype
from symtensor.arguments.options import as_size, one_of
from symtensor.arguments.preconditions import unless
from symtensor.arguments.shapes import laid_out, shaped
from symtensor.expr.dtypes import FLOAT64
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.filters import recursions
from symtensor.filters.recursions import Belief, Evidence

#: With more states than this, the covariance leaves the registers and is worth avoiding.
_FEW_STATES = 8
#: Chandrasekhar's recursions subtract their way down from the first variance, and never correct
#: their rounding. They are exact enough unless that is this many times the variance of one step.
_MOST_CANCELLED = 1e5
#: A stationary transition dies out within two to the power of this many steps.
_MOST_SQUARINGS = 50


class Moments(NamedTuple):
    """A mean vector and a covariance matrix for each step."""

    mean: Expr
    cov: Expr


def _matrix(value: Any, name: str, layout: str, steps: Any, rows: Any, columns: Any) -> Expr:
    """A matrix of the model, which may have a leading time axis. A number stands for a 1 by 1."""
    x = in_dtype(value, name, FLOAT64)
    x = st.atleast_2d(x)
    wanted = f"({layout}) = {rows, columns}, or that after a time axis of {steps}"
    return shaped(x, (steps, rows, columns)[-min(x.ndim, 3) :], name, wanted)


def _covariance(value: Any, name: str, letter: str, steps: Any, size: Any) -> Expr:
    """A covariance of the model, or the diagonal of one."""
    x = in_dtype(value, name, FLOAT64)
    if x.ndim == 1:
        return shaped(x, (size,), name, f"({letter},) = ({size},) if it is a diagonal")
    x = _matrix(x, name, f"{letter}, {letter}", steps, size, size)
    return _symmetric(x, name)


def _symmetric(x: Expr, name: str) -> Expr:
    if x.shape[-1] == 1:
        return x
    is_skew = abs(x - x.mT) > 1e-4 * abs(x).max()
    return unless(is_skew, f"{name} must be symmetric", (x + x.mT) / 2)


def _is_stable(transition: Expr) -> Expr:
    """Whether all the eigenvalues are inside the unit circle, so that some power is small."""

    def size(power: Expr) -> Expr:
        return abs(power).sum(1).max()

    if transition.shape[0] == 1:
        return size(transition) < 1
    _, power = st.while_loop(
        lambda state: (state[0] < _MOST_SQUARINGS) & (size(state[1]) > 0.9),
        lambda state: (state[0] + 1, state[1] @ state[1]),
        (0, st.stop_gradient(transition)),
    )
    return size(power) <= 0.9


class Kalman:
    """The expressions that `kalman` gives. Each is built when it is first used."""

    def __init__(self, ys: Expr, matrices: dict[str, Expr], start: Any) -> None:
        self._ys, self._matrices = ys, matrices
        self._varying = {name: x for name, x in matrices.items() if x.ndim == 3}
        self._is_stationary = isinstance(start, str) and start == "stationary"
        self._start = self._first_belief(start)

    def _first_belief(self, start: Any) -> Belief:
        first = self._matrices | {name: x[0] for name, x in self._varying.items()}
        transition = first["transition"]
        m = transition.shape[0]
        if self._is_stationary:
            reason = (
                'start="stationary" needs a transition whose eigenvalues are inside the unit '
                'circle; for a random walk or a trend, use start="diffuse"'
            )
            stable = unless(~_is_stable(transition), reason, transition)
            return Belief(
                st.zeros(m), st.linalg.solve_discrete_lyapunov(stable, first["state_cov"])
            )
        if isinstance(start, str):
            one_of(start, "start", ["stationary", "diffuse"])
            return Belief(st.zeros(m), st.zeros((m, m)), st.eye(m), st.asarray(m))
        if not isinstance(start, tuple | list) or len(start) not in (2, 3):
            message = 'start is "stationary", "diffuse", (mean, cov) or (mean, cov, is_diffuse)'
            raise located(TypeError, message)
        mean = shaped(st.atleast_1d(in_dtype(start[0], "mean", FLOAT64)), (m,), "the start's mean")
        cov = st.atleast_1d(in_dtype(start[1], "cov", FLOAT64))
        cov = shaped(st.diag(cov) if cov.ndim == 1 else cov, (m, m), "the start's cov")
        belief = Belief(mean, _symmetric(cov, "the start's cov"))
        if len(start) == 2:
            return belief
        is_diffuse = shaped(start[2], (m,), "is_diffuse") != 0
        return belief._replace(unknown=st.diag(is_diffuse.astype(FLOAT64)), rank=is_diffuse.sum())

    def _forward(self) -> tuple[Belief, tuple[Expr, Belief, recursions.Update]]:
        """The belief about the step after the last, and each step's results."""

        def step(belief: Belief, now: Any) -> Any:
            y, model = now["y"], self._matrices | now
            belief, term, updates = recursions.update(belief, y, model["design"], model["obs_cov"])
            ahead = recursions.predict(belief, model["transition"], model["state_cov"])
            return ahead, (term, belief, updates)

        return st.scan(step, self._start, {"y": self._ys, **self._varying}, name="kalman")

    @cached_property
    def _filter(self) -> tuple[Belief, tuple[Expr, Belief, recursions.Update]]:
        return self._forward()

    @cached_property
    def loglik(self) -> Expr:
        """The log density of each step's observations, given the earlier ones."""
        transition, design, state_cov, obs_cov = self._matrices.values()
        is_large = not isinstance(transition.shape[-1], int) or transition.shape[-1] > _FEW_STATES
        if not (is_large and self._is_stationary and self._ys.shape[1] == 1) or self._varying:
            return self._filter[1][0]
        y, z, noise, cov = self._ys[:, 0], design[0], obs_cov.reshape(()), self._start.cov
        has_gaps = (st.isnan(y[:-1]) & ~st.isnan(y[1:])).any()
        is_exact = z @ cov @ z < _MOST_CANCELLED * (z @ state_cov @ z + noise)
        return st.cond(
            is_exact & ~has_gaps,
            lambda: recursions.stationary_terms(y, transition, z, noise, cov),
            lambda: self._forward()[1][0],
        )

    @property
    def filtered(self) -> Moments:
        """The law of each state, given the observations up to it."""
        return Moments(*self._filter[1][1][:2])

    @property
    def is_diffuse(self) -> Expr:
        """The steps after which part of the state is unknown. `cov` leaves out that infinity."""
        unknown = self._filter[1][1].unknown
        if unknown is None:
            return st.zeros(self._ys.shape[0], bool)
        return (unknown * unknown).sum((1, 2)) > recursions.UNKNOWN

    @cached_property
    def smoothed(self) -> Moments:
        """The law of each state, given all the observations."""

        def step(later: Evidence, now: Any) -> Any:
            belief, updates, varying = now
            later = later.before((self._matrices | varying)["transition"])
            return later.including(updates, self._ys.shape[1]), later.applied_to(belief)

        history = *self._filter[1][1:], self._varying
        nothing = Evidence.none(self._start)
        return Moments(*st.scan(step, nothing, history, reverse=True, name="smoother")[1])

    def forecast(self, steps: Any) -> Moments:
        """The law of the observations in each of the next `steps`."""
        if self._varying:
            raise located(
                ValueError,
                f"{' and '.join(self._varying)} vary with time, so the future needs them too; "
                "extend them, append rows of NaN to ys, and read .filtered",
            )
        transition, design, state_cov, obs_cov = self._matrices.values()
        noise = st.diag(obs_cov) if obs_cov.ndim == 1 else obs_cov

        def step(belief: Belief, _: None) -> Any:
            cov = design @ belief.cov @ design.T + noise
            if belief.unknown is not None:
                is_unknown = ((design @ belief.unknown) ** 2).sum(1) > recursions.UNKNOWN * (
                    design**2
                ).sum(1)
                cov = st.where(st.diag(is_unknown), st.inf, cov)
            return recursions.predict(belief, transition, state_cov), (design @ belief.mean, cov)

        length = as_size(steps, "steps")
        return Moments(*st.scan(step, self._filter[0], length=length, name="forecast")[1])


def kalman(
    ys: Any, transition: Any, design: Any, state_cov: Any, obs_cov: Any, start: Any = "stationary"
) -> Kalman:
    """The Kalman filter for `x[t+1] = transition @ x[t] + noise`, `ys[t] = design @ x[t] + noise`.

    `ys` is `(T, p)` or `(T,)`, with NaN for missing values. A matrix may have a leading time axis,
    a number stands for a 1 by 1 matrix, and a vector for a row or a diagonal covariance. The law of
    `x[0]` is "stationary", exactly "diffuse", `(mean, cov)`, or `(mean, cov, is_diffuse)` with a
    bool for each state.

    The result has `.loglik`, with a term for each step; `.filtered` and `.smoothed` for the states
    and `.forecast(steps)` for the observations, each with `.mean` and `.cov`; and `.is_diffuse`.
    """
    y = laid_out(in_dtype(ys, "ys", FLOAT64), "ys", "(T, p) or (T,)", 1, 2)
    y = y[:, None] if y.ndim == 1 else y
    (steps, p), m = y.shape, st.atleast_2d(transition).shape[-1]
    noise = _covariance(state_cov, "state_cov", "m", steps, m)
    matrices = {
        "transition": _matrix(transition, "transition", "m, m", steps, m, m),
        "design": _matrix(design, "design", "p, m", steps, p, m),
        "state_cov": st.diag(noise) if noise.ndim == 1 else noise,
        "obs_cov": _covariance(obs_cov, "obs_cov", "p", steps, p),
    }
    return Kalman(y, matrices, start)
