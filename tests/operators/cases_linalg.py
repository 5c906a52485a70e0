import numpy as np
import scipy.linalg

import symtensor as st
from tests.helpers import normal
from tests.helpers.pytorch import torch
from tests.operators.harness import Case


def complex_normal(seed, *shape):
    return normal(seed, *shape) + 1j * normal(seed + 50, *shape)


U, V, W = normal(0, 3), normal(1, 4), normal(2, 3)
SQUARE, OTHER = normal(3, 3, 3) + 2 * np.eye(3), normal(4, 3, 3)
TALL, WIDE, STACK = normal(5, 4, 3), normal(6, 3, 4), normal(7, 2, 3, 3) + 2 * np.eye(3)
Z, Z_TALL, Z_WIDE = complex_normal(8, 3, 3), complex_normal(9, 4, 2), complex_normal(10, 2, 3)
#: Each triangle is that of a positive definite matrix, and they differ.
DEFINITE = OTHER / 2 + 3 * np.eye(3)
SHAPES = {
    "tall": TALL,
    "wide": WIDE,
    "stack": STACK,
    "complex tall": Z_TALL,
    "complex wide": Z_WIDE,
}
#: Factors whose product has rank 2 however they move.
FACTORS = [normal(11, 4, 2), normal(12, 2, 3)]


def case(spelling, label, *values, through=None, xp=np, sample=False, oracle=None, **options):
    """`through(function, *values)` calls ours or the oracle; by default it passes the options."""
    ours, theirs = st, xp
    for part in spelling.split("."):
        ours, theirs = getattr(ours, part), getattr(theirs, part, None)

    def calling(function):
        if through:
            return lambda *values: through(function, *values)
        return lambda *values: function(*values, **options)

    pair = calling(ours), calling(oracle or theirs)
    return Case(f"st.{spelling}", *pair, values, label, "numpy", sample=sample)


def phases(columns):
    """What makes the largest entry of each column positive."""
    sizes = abs(columns)
    first = np.argmax(sizes >= 0.9137 * sizes.max(-2, keepdims=True), -2, keepdims=True)
    return np.sign(np.take_along_axis(columns, first, -2)).conj()


def eigh(a, **options):
    w, v = np.linalg.eigh(a, **options)
    return w, v * phases(v)


def svd(a, full_matrices=True, **options):
    u, s, vh = np.linalg.svd(a, full_matrices=False, **options)
    u, v = u * phases(u), vh.conj().mT * phases(u)
    if full_matrices:
        rests = (np.linalg.qr(x, "complete").Q[..., s.shape[-1] :] for x in (u, v))
        u, v = (np.concatenate(pair, -1) for pair in zip((u, v), rests, strict=True))
    return u, s, v.conj().mT


def svd_of_hermitian(a, hermitian):
    return svd(np.tril(a, -1) + np.tril(a, -1).conj().T + np.diag(np.diag(a).real))


PRODUCTS = [
    case("matmul", "matrices", TALL, WIDE),
    case("matmul", "stack by vector", STACK, U),
    case("matmul", "complex", Z_TALL, Z_WIDE),
    case("dot", "vectors", U, W),
    case("dot", "stacks", STACK, normal(13, 2, 3, 4)),
    case("einsum", "chain", TALL, SQUARE, U, through=lambda f, *x: f("ij,jk,k->i", *x)),
    case("einsum", "traces", STACK, through=lambda f, x: f("...ii", x)),
    case("tensordot", "two axes", STACK, SQUARE),
    case("tensordot", "chosen axes", TALL, WIDE, axes=([0], [1])),
    case("outer", "", U, V),
    case("kron", "", TALL, normal(14, 2, 2)),
    Case("st.cross", st.cross, np.cross, [TALL, U], oracle_in="numpy"),
    *(case("convolve", mode, normal(15, 6), U, mode=mode) for mode in ("full", "same", "valid")),
    case("linalg.matrix_power", "positive", STACK / 2, n=5),
    case("linalg.matrix_power", "negative", SQUARE, n=-2),
]

ARRANGEMENTS = [
    case("linalg.diagonal", "", STACK),
    case("linalg.diagonal", "offset", WIDE, offset=1),
    Case("st.linalg.diag_embed", st.linalg.diag_embed, torch.diag_embed, [TALL]),
    Case(
        "st.linalg.diag_embed",
        lambda x: st.linalg.diag_embed(x, offset=-1),
        lambda x: torch.diag_embed(x, offset=-1),
        [U],
        "offset",
    ),
    case("linalg.block_diag", "", TALL, U, SQUARE, xp=scipy),
]

NORMS = [
    *(case("linalg.vector_norm", f"ord {p}", TALL, ord=p) for p in (1, 2, 3, np.inf, -1)),
    case("linalg.vector_norm", "axes", STACK, axis=(0, 2), keepdims=True),
    case("linalg.norm", "complex", Z),
    *(case("linalg.norm", f"ord {p}", TALL, ord=p) for p in ("fro", 1, -np.inf, 2, -2, "nuc")),
    case("linalg.norm", "ord 2 of axes", STACK, ord=2, axis=(2, 0), keepdims=True),
    case("linalg.norm", "rows", TALL, axis=1),
]

SYSTEMS = [
    *(case("linalg.det", label, a) for label, a in [("stack", STACK), ("complex", Z)]),
    *(case("linalg.slogdet", label, a) for label, a in [("stack", STACK), ("complex", Z)]),
    *(case("linalg.inv", label, a) for label, a in [("stack", STACK), ("complex", Z)]),
    case("linalg.solve", "vector", SQUARE, U),
    case("linalg.solve", "stack", STACK, WIDE),
    case("linalg.cholesky", "lower", DEFINITE),
    case("linalg.cholesky", "upper", DEFINITE, upper=True),
    case("linalg.solve_triangular", "upper", SQUARE, WIDE, xp=scipy),
    case("linalg.solve_triangular", "adjoint", Z, U, xp=scipy, trans="C", lower=True),
    case("linalg.solve_triangular", "unit", SQUARE, U, xp=scipy, unit_diagonal=True),
    case("linalg.cho_solve", "lower", DEFINITE, U, xp=scipy, through=lambda f, c, b: f((c, 1), b)),
    case(
        "linalg.cho_solve", "upper", DEFINITE, WIDE, xp=scipy, through=lambda f, c, b: f((c, 0), b)
    ),
    case("linalg.solve_discrete_lyapunov", "", OTHER / 4, DEFINITE, xp=scipy),
]

DECOMPOSITIONS = [
    case("linalg.eigh", "lower", OTHER, oracle=eigh),
    case("linalg.eigh", "upper stack", STACK, oracle=eigh, UPLO="U"),
    case("linalg.eigh", "complex", Z, oracle=eigh),
    case("linalg.eigh", "complex upper", Z, oracle=eigh, UPLO="U"),
    case("linalg.eigvalsh", "stack", STACK, sample=True),
    case("linalg.eigvalsh", "complex upper", Z, UPLO="U"),
    *(case("linalg.qr", label, a) for label, a in SHAPES.items()),
    case("linalg.qr", "complete", normal(16, 5, 2), mode="complete"),
    case("linalg.qr", "complete wide", WIDE, mode="complete"),
    case("linalg.qr", "complete complex", Z_TALL, mode="complete"),
    case("linalg.qr", "r", WIDE, mode="r"),
    *(case("linalg.svd", label, a, oracle=svd, full_matrices=False) for label, a in SHAPES.items()),
    case("linalg.svd", "full tall", normal(16, 5, 2), oracle=svd),
    case("linalg.svd", "full complex wide", Z_WIDE, oracle=svd),
    case("linalg.svd", "values", Z_TALL, compute_uv=False),
    case("linalg.svd", "hermitian", Z, oracle=svd_of_hermitian, hermitian=True),
]

LEAST_SQUARES = [
    *(case("linalg.pinv", label, a) for label, a in SHAPES.items()),
    case("linalg.pinv", "deficient", *FACTORS, through=lambda f, x, y: f(x @ y, rtol=None)),
    case("linalg.pinv", "repeated values", 2 * np.eye(4, 3)),
    case("linalg.pinv", "truncated", np.diag([3.0, 2.0, 0.5]) + Z / 10, rcond=0.4),
    case("linalg.pinv", "truncated tall", np.eye(4, 3) * [3, 0.5, 0.3] + TALL / 10, rtol=0.5),
    case("linalg.pinv", "hermitian", DEFINITE, hermitian=True),
    case("linalg.lstsq", "tall", TALL, V),
    case("linalg.lstsq", "wide", WIDE, SQUARE),
    case("linalg.lstsq", "complex", Z_TALL, TALL),
    case("linalg.lstsq", "deficient", *FACTORS, V, through=lambda f, x, y, b: f(x @ y, b)[::2]),
    case("linalg.lstsq", "repeated values", np.eye(4, 3), V, through=lambda f, *x: f(*x)[:3]),
]

EXPONENTIALS = [
    case("linalg.expm", "small", OTHER / 10, xp=scipy),
    case("linalg.expm", "stack", STACK - 3 * np.eye(3), xp=scipy),
    case("linalg.expm", "complex", Z, xp=scipy),
    case("linalg.expm", "large norm", 9 * (OTHER - OTHER.T), xp=scipy),
    case("linalg.expm", "zero", np.zeros((2, 2)), xp=scipy),
    *(
        case(f"linalg.{name}", label, a, xp=scipy, through=lambda f, x: f(x @ x.conj().mT))
        for name in ("sqrtm", "logm")
        for label, a in [("stack", STACK), ("complex", Z), ("repeated values", 2 * np.eye(3))]
    ),
]

CASES = PRODUCTS + ARRANGEMENTS + NORMS + SYSTEMS + DECOMPOSITIONS + LEAST_SQUARES + EXPONENTIALS
