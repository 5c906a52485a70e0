"""An information matrix, split into the directions that the data determine and the rest."""

from __future__ import annotations

import numpy as np

#: With a unit diagonal, an eigenvalue below this may be mere rounding error.
SINGULAR = 1e-12
#: A slope along such a direction is rounding error too, if it is below this.
_LEVEL = 1e-7
#: A quantity is not identified if this share of its gradient lies along such directions.
_SHARE = 1e-5


class Curvature:
    """The eigenvalues of a matrix that is scaled to a unit diagonal, so that units do not matter.

    Only the coordinates that are `free` take part. `sizes` scales those whose diagonal is 0.
    """

    def __init__(self, matrix: np.ndarray, free: np.ndarray, sizes: np.ndarray) -> None:
        diagonal = abs(matrix.diagonal())
        self.scales = np.divide(1, np.sqrt(diagonal), out=sizes.copy(), where=diagonal > 0)
        scaled = matrix * self.scales[:, None] * self.scales
        self.values, vectors = np.linalg.eigh(scaled[free][:, free])
        #: Each column is an eigenvector, in the units of the coordinates.
        self.directions = np.zeros((len(free), len(vectors)))
        self.directions[free] = self.scales[free, None] * vectors

    def newton(self, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        """A Newton step downhill, and the square of its length in standard errors."""
        slopes, sizes = gradient @ self.directions, abs(self.values)
        slopes[(sizes < SINGULAR) & (abs(slopes) < _LEVEL)] = 0
        lengths = slopes / np.maximum(sizes, SINGULAR)
        return -(self.directions @ lengths), float(slopes @ lengths)

    def whitening(self) -> np.ndarray:
        """A basis in which the curvature is about 1, except where there is hardly any."""
        sizes = abs(self.values)
        return self.directions / np.sqrt(np.where(sizes < SINGULAR, 1, sizes))

    def inverse(self) -> np.ndarray:
        """The inverse within the directions that are determined."""
        is_kept = self.values > SINGULAR
        root = self.directions[:, is_kept] / np.sqrt(self.values[is_kept])
        return root @ root.T

    def is_undetermined(self, jacobian: np.ndarray) -> np.ndarray:
        """Which of some quantities change along a direction that is not determined."""
        squares = (jacobian @ self.directions) ** 2
        return squares[:, self.values <= SINGULAR].sum(1) > _SHARE**2 * squares.sum(1)
