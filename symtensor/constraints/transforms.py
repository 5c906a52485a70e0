"""Smooth maps from free coordinates onto the values that each constraint allows.

A value reaches the boundary as a single coordinate goes to infinity, which lets a fit see it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import symtensor as st
from symtensor.expr.node import Expr

#: Up to this length a running sum is a small product, which compiles faster than a loop.
_SHORT = 16


def _running_sum(x: Expr) -> Expr:
    """The sums of the first 0, 1, 2, ... elements of the last axis."""
    n = int(x.shape[-1])
    if n <= _SHORT:
        return x @ np.triu(np.ones((n, n + 1)), 1)
    return st.cumulative_sum(x, axis=-1, include_initial=True)


def _log_sech(x: Expr) -> Expr:
    return math.log(2) - st.logaddexp(x, -x)


@dataclass(frozen=True)
class Transform:
    """No constraint, on a value of some `shape`. Subclasses have constraints."""

    shape: tuple[int, ...]

    @property
    def free_shape(self) -> tuple[int, ...]:
        """The shape of the free coordinates."""
        return self.shape

    def free(self, value: np.ndarray) -> np.ndarray:
        """The coordinates of a value. They are not all finite unless it is strictly inside."""
        return value

    def value(self, z: Expr) -> tuple[Expr, Any]:
        """The value at some coordinates, and terms whose sum is the log of the Jacobian."""
        return z, 0.0

    def bounded(self) -> np.ndarray:
        """Which coordinates lead to a boundary. Those have no units."""
        return np.full(self.free_shape, type(self) is not Transform)

    def on_boundary(self, z: np.ndarray, is_infinite: np.ndarray) -> np.ndarray:
        """Which elements of the value are on the boundary, if some coordinates are infinite."""
        return is_infinite


@dataclass(frozen=True)
class Interval(Transform):
    """Elements between bounds, of which one side may be infinite. The bounds are flattened."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    def _bounds(self) -> list[Any]:
        return [x[0] if len(x) == 1 else np.reshape(x, self.shape) for x in (self.low, self.high)]

    def free(self, value: np.ndarray) -> np.ndarray:
        low, high = self._bounds()
        above = 0 if math.isinf(self.low[0]) else np.log(value - low)
        return np.asarray(above - (0 if math.isinf(self.high[0]) else np.log(high - value)))

    def value(self, z: Expr) -> tuple[Expr, Any]:
        low, high = self._bounds()
        if math.isinf(self.high[0]):
            return low + st.exp(z), z
        if math.isinf(self.low[0]):
            return high - st.exp(-z), -z
        log_slope = np.log(high - low) - st.softplus(z) - st.softplus(-z)
        return low + (high - low) * st.sigmoid(z), log_slope


class Simplex(Transform):
    """Each coordinate is the logit of the share that an element takes of what is left."""

    @property
    def free_shape(self) -> tuple[int, ...]:
        return *self.shape[:-1], self.shape[-1] - 1

    def free(self, value: np.ndarray) -> np.ndarray:
        after = np.cumsum(value[..., :0:-1], -1)[..., ::-1]
        return np.log(value[..., :-1]) - np.log(after)

    def value(self, z: Expr) -> tuple[Expr, Any]:
        taken = st.concatenate([st.softplus(-z), np.zeros((*self.shape[:-1], 1))], -1)
        logs = -_running_sum(st.softplus(z)) - taken
        return st.exp(logs), logs

    def on_boundary(self, z: np.ndarray, is_infinite: np.ndarray) -> np.ndarray:
        is_zero = np.zeros(self.shape, bool)
        is_zero[..., :-1] = is_infinite & (z < 0)
        is_zero[..., 1:] |= np.logical_or.accumulate(is_infinite & (z > 0), -1)
        return is_zero | ((~is_zero).sum(-1, keepdims=True) == 1)


class Ordered(Transform):
    """The coordinates are the first element, and the logs of the gaps."""

    def free(self, value: np.ndarray) -> np.ndarray:
        return np.concatenate([value[..., :1], np.log(np.diff(value))], -1)

    def value(self, z: Expr) -> tuple[Expr, Any]:
        return z[..., :1] + _running_sum(st.exp(z[..., 1:])), z[..., 1:]

    def bounded(self) -> np.ndarray:
        return np.broadcast_to(np.arange(self.shape[-1]) > 0, self.shape)

    def on_boundary(self, z: np.ndarray, is_infinite: np.ndarray) -> np.ndarray:
        return is_infinite | np.roll(is_infinite & (z < 0), -1, -1)


class PositiveDefinite(Transform):
    """The coordinates are the logs of the deviations, and arctanh of the partial correlations."""

    @property
    def free_shape(self) -> tuple[int, ...]:
        return *self.shape[:-2], math.comb(self.shape[-1] + 1, 2)

    def free(self, value: np.ndarray) -> np.ndarray:
        try:
            factor = np.linalg.cholesky(value)
        except np.linalg.LinAlgError:
            return np.full(self.free_shape, np.nan)
        rest = np.sqrt(np.cumsum(factor[..., ::-1] ** 2, -1))[..., ::-1]
        rows, columns = np.tril_indices(self.shape[-1], -1)
        angles = np.arcsinh(factor[..., rows, columns] / rest[..., rows, columns + 1])
        return np.concatenate([np.log(rest[..., 0]), angles], -1)

    def value(self, z: Expr) -> tuple[Expr, Any]:
        n = self.shape[-1]
        is_below, places = np.tri(n, k=-1, dtype=bool), np.zeros((n, n), int)
        places[is_below] = np.arange(n, self.free_shape[-1])
        angles = st.where(is_below, z[..., places], 0)
        log_sech = st.where(is_below, _log_sech(angles), 0)
        # The log of the length of each row of the Cholesky factor, from each column on.
        log_rest = z[..., :n, None] + _running_sum(log_sech)[..., :n]
        factor = (st.tanh(angles) + np.eye(n)) * st.exp(log_rest)
        weights = is_below + np.diag(n - 1 - np.arange(n))
        terms = (weights * log_rest + 2 * log_sech).sum(-1) + 2 * z[..., :n] + math.log(2)
        return factor @ factor.mT, terms

    def on_boundary(self, z: np.ndarray, is_infinite: np.ndarray) -> np.ndarray:
        n = self.shape[-1]
        has_vanished, is_tied = is_infinite[..., :n], np.zeros(self.shape, bool)
        is_tied[..., np.tri(n, k=-1, dtype=bool)] = is_infinite[..., n:]
        marked = is_tied | has_vanished[..., None]
        return marked | marked.mT


class Stationary(Transform):
    """The coordinates are arctanh of the partial autocorrelations."""

    @property
    def free_shape(self) -> tuple[int, ...]:
        return self.shape or (1,)

    def free(self, value: np.ndarray) -> np.ndarray:
        phi = np.array(value, ndmin=1)
        for k in reversed(range(1, phi.shape[-1])):
            last, earlier = phi[..., k, None], phi[..., :k]
            phi[..., :k] = (earlier + last * earlier[..., ::-1]) / (1 - last**2)
        return np.arctanh(phi)

    def value(self, z: Expr) -> tuple[Expr, Any]:
        *stack, order = self.free_shape

        def step(polynomials: tuple[Expr, Expr], partial: Expr) -> tuple[Any, None]:
            """Durbin and Levinson's recursion, on the lag polynomial and its reverse."""
            forward, backward = polynomials
            lagged = st.concatenate([np.zeros((*stack, 1)), backward[..., :-1]], -1)
            r = partial[..., None]
            return (forward - r * lagged, lagged - r * forward), None

        phi = st.tanh(z)
        if order > 1:
            one = np.broadcast_to(np.eye(order + 1)[0], (*stack, order + 1))
            phi = -st.scan(step, (one, one), phi, axis=-1, name="levinson")[0][0][..., 1:]
        lags = np.arange(1, order + 1)
        log_below, log_above = (math.log(2) - st.softplus(sign * 2 * z) for sign in (1, -1))
        return phi.reshape(self.shape), (lags // 2 + 1) * log_below + (lags + 1) // 2 * log_above

    def on_boundary(self, z: np.ndarray, is_infinite: np.ndarray) -> np.ndarray:
        return np.broadcast_to(is_infinite.any(-1, keepdims=True), z.shape).reshape(self.shape)
