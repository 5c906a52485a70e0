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
        from scipy.linalg.lapack import dsyevd

        self.matrix, roots = matrix, np.sqrt(abs(matrix.diagonal()))
        self.scales = 1 / roots if 0 not in roots.tolist() else np.where(roots, 1 / roots, sizes)
        basis = np.diag(self.scales).compress(free, 1)
        # A small fit is over in a millisecond, of which NumPy's eigh would take a fifth.
        self.values, vectors, _ = dsyevd(basis.T @ matrix @ basis)
        self.least = self.values[0] if len(vectors) else 1.0
        #: Each column is an eigenvector, in the units of the coordinates.
        self.directions = basis @ vectors

    def newton(self, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        """A Newton step downhill, and the square of its length in standard errors."""
        slopes, sizes = gradient @ self.directions, self.values
        if self.least < SINGULAR:
            slopes[(abs(sizes) < SINGULAR) & (abs(slopes) < _LEVEL)] = 0
            sizes = np.maximum(abs(sizes), SINGULAR)
        lengths = slopes / sizes
        return -(self.directions @ lengths), float(slopes @ lengths)

    def whitening(self) -> np.ndarray:
        """A basis in which the curvature is about 1, except where there is hardly any."""
        sizes = abs(self.values)
        return self.directions / np.sqrt(np.where(sizes < SINGULAR, 1, sizes))

    def root_of_inverse(self) -> np.ndarray:
        """`root`, so that `root @ root.T` is the inverse within the determined directions."""
        is_kept = self.values > SINGULAR
        return self.directions.compress(is_kept, 1) / np.sqrt(self.values[is_kept])

    def is_undetermined(self, jacobian: np.ndarray) -> np.ndarray:
        """Which of some quantities change along a direction that is not determined."""
        squares = (jacobian @ self.directions) ** 2
        return squares[:, self.values <= SINGULAR].sum(1) > _SHARE**2 * squares.sum(1)
