"""The Hessian of a large model, from differences of its exact gradient where they can be trusted.

The exact Hessian of a loop is four times the code of its gradient, and takes far longer to compile
than most fits take to run. So it is compiled only if the differences fail their checks.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symtensor.fitting.model import IMPOSSIBLE

#: A step, in standard errors. One that turns out this many times too long or short is taken again.
_STEP, _LATITUDE = 1e-5, 10
#: The error that is allowed, relative to the smallest eigenvalue, and the least that is assumed.
_ALLOWED, _LEAST_ERROR = 1e-6, 1e-11
#: If the differences to the two sides disagree by more than this, there is a kink or noise.
_SMOOTH = 3e-4
#: A bounded coordinate with less curvature than this is on its way to the boundary.
_FLAT = 1e-3


class Differences:
    """A function from free coordinates to the Hessian. `compile_exact` gives its fallback."""

    def __init__(
        self,
        gradient: Callable[[np.ndarray], np.ndarray],
        compile_exact: Callable[[], Callable[[np.ndarray], np.ndarray]],
        bounded: np.ndarray,
    ) -> None:
        self._gradient, self._compile_exact = gradient, compile_exact
        self._exact: Callable[[np.ndarray], np.ndarray] | None = None
        self._widest = np.where(bounded, 1, np.inf)
        #: Each coordinate's standard error if the others were known, as last measured.
        self._scales = np.full(len(bounded), 0.1)

    def __call__(self, z: np.ndarray) -> np.ndarray:
        if self._exact is None:
            try:
                hessian = self._checked(z)
            except IMPOSSIBLE:
                hessian = None
            if hessian is not None:
                return hessian
            self._exact = self._compile_exact()
        return self._exact(z)

    def _sides(self, z: np.ndarray, centre: np.ndarray, i: int) -> np.ndarray:
        """The differences to either side of coordinate `i`, or NaN if no step suits it."""
        for _ in range(4):
            scale, sides = self._scales[i], []
            for step in (_STEP * scale, -_STEP * scale):
                moved = z.copy()
                moved[i] += step
                sides.append((self._gradient(moved) - centre) / (moved[i] - z[i]))
            self._scales[i] = min(abs((sides[0][i] + sides[1][i]) / 2) ** -0.5, self._widest[i])
            if not np.isfinite(self._scales[i]):
                break
            if 1 / _LATITUDE < self._scales[i] / scale < _LATITUDE:
                return np.array(sides)
        return np.full((2, len(z)), np.nan)

    def _checked(self, z: np.ndarray) -> np.ndarray | None:
        centre = self._gradient(z)
        ahead, behind = np.stack([self._sides(z, centre, i) for i in range(len(z))], 1)
        units, rows = np.outer(self._scales, self._scales), (ahead + behind) / 2
        if not (abs(ahead - behind) * units).max() < _SMOOTH:
            return None
        hessian = (rows + rows.T) / 2
        # Each mixed derivative has been measured twice, and the gap between them is the error.
        error = max((abs(rows - hessian) * units).max(), _LEAST_ERROR)
        # A coordinate that has reached its boundary has no curvature, and needs none.
        is_curved = abs(hessian.diagonal()) * units.diagonal() > _FLAT
        values = np.linalg.eigvalsh((hessian * units)[is_curved][:, is_curved])
        return hessian if error < _ALLOWED * abs(values).min(initial=1) else None
