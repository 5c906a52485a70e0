"""Linear algebra, with the meanings of NumPy and SciPy. Leading axes are stacks of matrices."""

from symtensor.expr.primitives.arranging import matrix_transpose
from symtensor.expr.primitives.products import matmul
from symtensor.linalg.decomposing import eigh, eigvalsh, qr, svd, svdvals
from symtensor.linalg.determinants import det, slogdet
from symtensor.linalg.exponential import expm
from symtensor.linalg.hermitian_functions import logm, sqrtm
from symtensor.linalg.least_squares import lstsq, matrix_rank, pinv
from symtensor.linalg.matrices import (
    block_diag,
    cross,
    diagonal,
    matrix_power,
    multi_dot,
    outer,
    trace,
)
from symtensor.linalg.norms import cond, matrix_norm, norm, vector_norm
from symtensor.linalg.solving import (
    cho_solve,
    cholesky,
    inv,
    solve,
    solve_discrete_lyapunov,
    solve_triangular,
)
from symtensor.numpy.contractions import tensordot, vecdot
from symtensor.numpy.diagonals import diag_embed

__all__ = [
    "block_diag",
    "cho_solve",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diag_embed",
    "diagonal",
    "eigh",
    "eigvalsh",
    "expm",
    "inv",
    "logm",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_discrete_lyapunov",
    "solve_triangular",
    "sqrtm",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
