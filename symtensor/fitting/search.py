"""Finding the minimum of a loss, and making sure that it is one.

SciPy's L-BFGS-B does the travelling, but its word that it has arrived cannot be trusted. So each
round takes the Hessian, and then stops, takes a Newton step, or starts SciPy again in the
coordinates that the Hessian makes round.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np

from symtensor.fitting.curvature import Curvature
from symtensor.fitting.model import IMPOSSIBLE

#: Squared distances from the minimum, in standard errors. The search always stops at the first,
#: and at the second if the problem is well conditioned.
_EXACT, _ARRIVED = 1e-18, 1e-14
#: The first is good enough if rounding allows no better. Within the second, Newton's steps will do.
_CLOSE, _NEAR = 1e-6, 1.0
#: The relative rounding error of a loss.
_ROUNDING = 1e-12
#: A bounded coordinate may be near its boundary if its slope and curvature are below the first.
#: The loss has levelled off once its slope is below the second.
_FLAT, _LEVEL = 1e-2, 1e-7
#: A bounded coordinate that is further than the first from its start is checked for noise, by a
#: step of the second.
_REMOTE, _NUDGE = 6, 0.05
#: This far from its start, a bounded coordinate has changed its parameter by a factor of 1e17.
_FAR = 40
_MOST_ROUNDS = 100


class Point(NamedTuple):
    """Free coordinates, with the loss and its gradient. An impossible point has infinite loss."""

    z: np.ndarray
    loss: float
    gradient: np.ndarray


class Minimum(NamedTuple):
    """Where a search ended. The masks are over the coordinates."""

    z: np.ndarray
    loss: float
    curvature: Curvature
    #: Those along which the loss has levelled off, which are held fixed.
    is_level: np.ndarray
    #: Those that are as good as infinite, which puts their parameter on its boundary.
    is_infinite: np.ndarray


class Failure(Exception):
    """Why a search gave up at `point`. `reason` has a `{}` for the parameter of `coordinate`."""

    def __init__(self, reason: str, point: Point, coordinate: int) -> None:
        self.reason, self.point, self.coordinate = reason, point, coordinate


class Search:
    """One search from `start`. `report` is told the best loss before each evaluation."""

    def __init__(
        self,
        loss: Callable[[np.ndarray], tuple[float, np.ndarray]],
        hessian: Callable[[np.ndarray], np.ndarray],
        start: Point,
        bounded: np.ndarray,
        max_steps: int,
        report: Callable[[float], None],
    ) -> None:
        self._loss, self._hessian, self._report = loss, hessian, report
        self._start, self._bounded, self._max_steps = start.z, bounded, max_steps
        self.best, self.steps = start, 0
        #: A guess at each coordinate's scale, for want of a curvature.
        self._sizes = np.where(bounded, 1, np.maximum(abs(start.z), 1))
        #: The latest error that the model raised at a trial point.
        self.error: Exception | None = None

    @property
    def _noise(self) -> float:
        return _ROUNDING * max(abs(self.best.loss), 1)

    def _at(self, z: np.ndarray) -> Point:
        self._report(self.best.loss)
        try:
            loss, gradient = self._loss(z)
            if math.isfinite(loss + gradient @ gradient):
                return Point(z, loss, gradient)
        except IMPOSSIBLE as error:
            self.error = error
        return Point(z, math.inf, np.zeros(len(z)))

    def _accept(self, point: Point, gain: float) -> bool:
        """Move to `point` if it lowers the loss by at least `gain`."""
        is_better = point.loss <= self.best.loss - gain
        self.best = point if is_better else self.best
        return is_better

    def _fail(self, reason: str, blame: np.ndarray) -> NoReturn:
        raise Failure(reason, self.best, int(np.argmax(abs(blame))))

    def run(self, newton_steps: int) -> Minimum:
        """Search until the minimum is certain, or raise Failure.

        Where Hessians are cheap, some `newton_steps` may get there before SciPy has to be asked.
        """
        if not newton_steps:
            self._travel(np.diag(self._sizes))
        previous = math.inf
        for _ in range(_MOST_ROUNDS):
            self._retreat()
            here = self.best
            hessian = self._hessian(here.z)
            if not np.isfinite(hessian).all():
                reason = "the curvature for {} is not finite; the likelihood may be unbounded there"
                self._fail(reason, (~np.isfinite(hessian)).sum(1) + self._travelled() / 1e9)
            level_sides = self._look_for_boundaries(hessian)
            if self.best is not here:
                continue
            curvature = Curvature(hessian, level_sides == 0, self._sizes)
            step, distance = curvature.newton(here.gradient)
            # A weak direction needs a closer approach, to tell it from one that is level.
            is_there = distance < max(_ARRIVED * curvature.least**2, _EXACT)
            if is_there or 0.9 * previous < distance < _CLOSE:
                previous = math.inf
                if curvature.least < 0 and self._leave_saddle(curvature):
                    continue
                is_idle = self._fade_with(level_sides == 1, hessian) & (level_sides == 0)
                is_infinite = (level_sides == 1) | self._runs_off(~is_idle * step, distance)
                z = here.z + step if is_there and curvature.least > _FLAT else here.z
                return Minimum(z, here.loss, curvature, (level_sides > 0) | is_idle, is_infinite)
            if self.steps >= self._max_steps:
                break
            previous, is_early = distance, self.steps < newton_steps
            if not self._advance(curvature, step, distance, is_early):
                self._require_kink(curvature)
                z, loss, _ = self.best
                curvature = Curvature(self._hessian(z), level_sides == 0, self._sizes)
                return Minimum(z, loss, curvature, level_sides > 0, level_sides == 1)
        reason = f"the likelihood was still rising after {self.steps} steps, with {{}} moving most"
        is_cut_short = self.steps >= self._max_steps
        self._fail(reason + "; max_steps allows no more" * is_cut_short, self._travelled())

    def _travelled(self) -> np.ndarray:
        return abs(self.best.z - self._start) / self._sizes

    def _travel(self, basis: np.ndarray, method: str = "L-BFGS-B") -> None:
        """Let SciPy minimise over the combinations of the columns of `basis`."""
        from scipy.optimize import minimize

        origin, uses_gradient = self.best, method != "Nelder-Mead"

        def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
            point = self._at(origin.z + basis @ x)
            self._accept(point, 0)
            # A line search backs off from a high loss, but gives up at an infinite one.
            loss = point.loss if point.loss < math.inf else 2 * origin.loss - self.best.loss + 1
            return loss - origin.loss, point.gradient @ basis

        count, zero = basis.shape[1], np.zeros(basis.shape[1])
        if uses_gradient:
            options = {"maxiter": max(self._max_steps - self.steps, 1), "gtol": 1e-6}
            self.steps += minimize(objective, zero, jac=True, method=method, options=options).nit
        else:
            simplex = np.vstack([zero, 0.1 * np.eye(count)])
            settings = {"initial_simplex": simplex, "xatol": 1e-8, "fatol": 1e-10, "adaptive": True}
            minimize(lambda x: objective(x)[0], zero, method=method, options=settings)
        # So far out, slopes underflow, and nothing would show the way back.
        is_far = self._bounded & (abs(self.best.z - self._start) > _FAR)
        for i in np.flatnonzero(is_far):
            z = self.best.z.copy()
            z[i] = np.clip(z[i], self._start[i] - _FAR, self._start[i] + _FAR)
            self._accept(self._at(z), -self._noise)

    def _advance(
        self, curvature: Curvature, step: np.ndarray, distance: float, is_early: bool
    ) -> bool:
        """Go downhill from a point that is not the minimum. False means that there is no way."""
        here = self.best
        self.steps += 1
        # A long step in a bounded coordinate would only land on a plateau.
        length = 4 / max([4, *map(abs, step[self._bounded].tolist())])
        for _ in range(8):
            point = self._at(here.z + length * step)
            if self._accept(point, 0.1 * length * distance - self._noise):
                break
            length /= 4
        if distance < _CLOSE or (distance < _NEAR and length == 1) or (is_early and length > 0.05):
            return True
        for method in ("L-BFGS-B", "BFGS", "Nelder-Mead"):
            self._travel(curvature.whitening(), method)
            if here.loss - self.best.loss > max(self._noise, min(1e-3 * distance, 1e-7)):
                return True
        return False

    def _look_for_boundaries(self, hessian: np.ndarray) -> np.ndarray:
        """For each coordinate, on how many sides the loss levels off. It may find a better point.

        The loss is flat near a boundary whether or not the minimum is there, so only walking tells.
        """
        sides = np.zeros(len(hessian), int)
        for i in self._bounded.nonzero()[0].tolist():
            if abs(hessian[i, i]) < _FLAT and abs(self.best.gradient[i]) < _FLAT:
                sides[i] = self._levels_off(i, 1) + self._levels_off(i, -1)
        return sides

    def _moved(self, point: Point, coordinate: int, stride: float) -> Point:
        z = point.z.copy()
        z[coordinate] += stride
        return self._at(z)

    def _is_noisy(self, point: Point, coordinate: int) -> bool:
        """Whether rounding errors in the loss rival its slope."""
        near = self._moved(point, coordinate, _NUDGE)
        rises = _NUDGE * np.array([point.gradient[coordinate], near.gradient[coordinate]])
        return (
            math.inf > abs(near.loss - point.loss - rises.mean()) > self._noise + abs(rises).mean()
        )

    def _retreat(self) -> None:
        """Take each bounded coordinate back to where the loss first levels off or turns to noise.

        Formulas lose their digits near a boundary, as gammaln(y + n) - gammaln(n) does for a large
        n, and their errors pass for gains.
        """
        for i in (self._bounded & (self._travelled() > _REMOTE)).nonzero()[0].tolist():
            here, way = self.best, self.best.z[i] - self._start[i]
            is_noisy = self._is_noisy(here, i)
            if not is_noisy and abs(here.gradient[i]) > _LEVEL / 10:
                continue
            last = self._moved(here, i, -way)
            for _ in range(min(int(abs(way)) - 1, _FAR)):
                point = self._moved(last, i, np.sign(way))
                slope, last_slope = abs(point.gradient[i]), abs(last.gradient[i])
                if last_slope < _FLAT and is_noisy and self._is_noisy(point, i):
                    self.best = last
                    break
                if slope <= min(last_slope, _LEVEL) and self._accept(point, -10 * _LEVEL):
                    break
                last = point

    def _levels_off(self, coordinate: int, stride: int) -> bool:
        last = lowest = self.best
        for _ in range(2 * _FAR):
            point = self._moved(last, coordinate, stride)
            slope, last_slope = abs(point.gradient[coordinate]), abs(last.gradient[coordinate])
            is_remote = (point.z - self._start)[coordinate] * stride > _REMOTE
            if is_level := is_remote and last_slope < _FLAT and self._is_noisy(point, coordinate):
                break
            if point.loss > lowest.loss + self._noise:
                is_level = point.loss == math.inf and last_slope < _LEVEL
                break
            last, lowest = point, point if point.loss <= lowest.loss else lowest
            if is_level := slope <= min(last_slope, _LEVEL):
                break
        self._accept(lowest, max(self._noise, _LEVEL) if is_level else self._noise)
        return bool(is_level)

    def _fade_with(self, is_infinite: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        """The coordinates that lose their effect at a boundary, as a component of weight 0 does."""
        if not is_infinite.any():
            return is_infinite
        further = self._hessian(self.best.z - is_infinite * np.sign(self.best.gradient))
        return abs(further.diagonal()) < 0.5 * abs(hessian.diagonal())

    def _leave_saddle(self, curvature: Curvature) -> bool:
        """Move along the direction of negative curvature, if that helps."""
        trials = (self.best.z + t * curvature.directions[:, 0] for t in (1, -1, 0.1, -0.1, 0.01))
        return any(self._accept(self._at(z), 100 * self._noise) for z in trials)

    def _runs_off(self, step: np.ndarray, distance: float) -> np.ndarray:
        """The bounded coordinates that still take long steps, as they go to infinity together.

        If a parameter without a constraint does so, there is no maximum.
        """
        is_moving = self._bounded & (abs(step) > 0.01)
        is_growing = ~self._bounded & (abs(step) > 1e-3 * abs(self.best.z))
        if is_growing.any() and not is_moving.any():
            # At a true minimum, the loss is about a half higher one standard error away.
            for length in np.array([1, 1e-2, 1e-4]):
                point = self._at(self.best.z + length / math.sqrt(distance) * step)
                if point.loss < self.best.loss + 0.01 * length**2:
                    reason = "the likelihood keeps rising as {} goes to infinity, so has no maximum"
                    self._fail(reason, is_growing * self._travelled())
                if point.loss < math.inf:
                    break
        return is_moving

    def _require_kink(self, curvature: Curvature) -> None:
        """Raise unless the slope, which does not vanish here, changes its sign here."""
        here = self.best
        slopes = abs(here.gradient) * curvature.scales
        for i in np.argsort(-slopes)[: max((slopes > 1e-3).sum(), 1)]:
            is_moved = np.arange(len(slopes)) == i
            point = self._at(here.z - is_moved * np.sign(here.gradient) * 1e-4 * curvature.scales)
            if point.loss == math.inf:
                reason = (
                    "the likelihood rises up to where it is undefined, as {} changes; "
                    "it may be unbounded, or a parameter may need a constraint"
                )
                self._fail(reason, is_moved)
            if point.gradient[i] * here.gradient[i] > 0:
                reason = "no step raises the likelihood, although its slope for {} is not 0"
                self._fail(reason + "; it may have jumps or noise", is_moved)
