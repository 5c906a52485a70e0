"""Linear algebra, with the meanings of NumPy and SciPy. Leading axes are stacks of matrices."""

from symtensor.expr.primitives.arranging import matrix_transpose as matrix_transpose
from symtensor.expr.primitives.products import matmul as matmul
from symtensor.linalg.banded import solve_banded as solve_banded
from symtensor.linalg.decomposing import (
    eigh as eigh,
    eigvals as eigvals,
    eigvalsh as eigvalsh,
    qr as qr,
    svd as svd,
    svdvals as svdvals,
)
from symtensor.linalg.determinants import det as det, slogdet as slogdet
from symtensor.linalg.exponential import expm as expm
from symtensor.linalg.factors import (
    cho_factor as cho_factor,
    lu_factor as lu_factor,
    lu_solve as lu_solve,
)
from symtensor.linalg.hermitian_functions import logm as logm, sqrtm as sqrtm
from symtensor.linalg.least_squares import lstsq as lstsq, matrix_rank as matrix_rank, pinv as pinv
from symtensor.linalg.lyapunov import solve_discrete_lyapunov as solve_discrete_lyapunov
from symtensor.linalg.matrices import (
    block_diag as block_diag,
    cross as cross,
    diagonal as diagonal,
    matrix_power as matrix_power,
    multi_dot as multi_dot,
    outer as outer,
    trace as trace,
)
from symtensor.linalg.norms import (
    cond as cond,
    matrix_norm as matrix_norm,
    norm as norm,
    vector_norm as vector_norm,
)
from symtensor.linalg.solving import (
    cho_solve as cho_solve,
    cholesky as cholesky,
    inv as inv,
    solve as solve,
    solve_triangular as solve_triangular,
)
from symtensor.linalg.structured import companion as companion, toeplitz as toeplitz
from symtensor.namespace import publish
from symtensor.numpy.contractions import tensordot as tensordot, vecdot as vecdot
from symtensor.numpy.diagonals import diag_embed as diag_embed

publish(globals())
