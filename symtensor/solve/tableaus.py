"""The adaptive Runge-Kutta methods, each a table of coefficients."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from symtensor.expr.node import Expr


@dataclass(frozen=True)
class Tableau:
    """A method whose first stage is the slope at the start of a step, and whose last ends it."""

    #: For each stage after the first, its weights on the stages before it.
    rows: tuple[tuple[float, ...], ...]
    #: The weights of the solution less those of a solution that is one order less accurate.
    errors: tuple[float, ...]
    order: int
    #: The weight of each stage after the first on itself. Unless it is 0, the method is implicit.
    diagonal: float = 0.0
    #: By how much the estimate of a step's error is enlarged, as errors add up over the steps.
    caution: float = 1.0

    @property
    def stages(self) -> int:
        return len(self.errors)

    @property
    def lower(self) -> np.ndarray:
        """The rows as a square matrix, without the diagonal."""
        return np.array([[*row, *[0.0] * (self.stages - len(row))] for row in ((), *self.rows)])

    @property
    def diagonals(self) -> np.ndarray:
        return self.diagonal * (np.arange(self.stages) > 0)

    @property
    def matrix(self) -> np.ndarray:
        return self.lower + np.diag(self.diagonals)

    @property
    def nodes(self) -> np.ndarray:
        """How far through the step each stage is taken."""
        return self.matrix.sum(1).round(15)

    def weights_at(self, part: Expr | float) -> Expr | np.ndarray:
        """The weights for the state after a `part` of the step, by Hermite interpolation."""
        first, last, rest = np.eye(self.stages)[0], np.eye(self.stages)[-1], 1 - part
        ends = part * rest * (rest * first - part * last)
        return part * part * (3 - 2 * part) * self.matrix[-1] + ends


#: Dormand and Prince (1980).
DOPRI5 = Tableau(
    rows=(
        (1 / 5,),
        (3 / 40, 9 / 40),
        (44 / 45, -56 / 15, 32 / 9),
        (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
        (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
        (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
    ),
    errors=(71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40),
    order=5,
)

#: The implicit half of ARK4(3)6L[2]SA by Kennedy and Carpenter (2003), which is L-stable.
ESDIRK4 = Tableau(
    rows=(
        (1 / 4,),
        (8611 / 62500, -1743 / 31250),
        (5012029 / 34652500, -654441 / 2922500, 174375 / 388108),
        (
            15267082809 / 155376265600,
            -71443401 / 120774400,
            730878875 / 902184768,
            2285395 / 8070912,
        ),
        (82889 / 524892, 0, 15625 / 83664, 69875 / 102672, -2260 / 8211),
    ),
    errors=(
        82889 / 524892 - 4586570599 / 29645900160,
        0,
        15625 / 83664 - 178811875 / 945068544,
        69875 / 102672 - 814220225 / 1159782912,
        -2260 / 8211 + 3700637 / 11593932,
        1 / 4 - 61727 / 225920,
    ),
    order=4,
    diagonal=1 / 4,
    caution=10.0,
)

METHODS = {"dopri5": DOPRI5, "stiff": ESDIRK4}
