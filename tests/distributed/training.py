"""A program for mpiexec: `training.py FOLDER` trains in several ways and saves what it learnt."""

import sys
from pathlib import Path

import numpy as np

import symtensor as st

BATCH = 12
#: How many rows each of two ranks has, whether it knows that when it compiles, and its back end.
RUNS = {
    "equal": ((6, 6), False, "numpy"),
    "unequal": ((7, 5), False, "python"),
    "fixed": ((2, 10), True, "numba"),
    "empty": ((0, 12), True, "python"),
}


def train(rows, is_fixed, backend, normalise, comm=None):
    """The weights and the running statistics after five steps on the same rows of one batch."""
    data = np.random.default_rng(0)
    inputs, targets = 3 + data.normal(size=(BATCH, 4))[rows], data.normal(size=BATCH)[rows]
    own = np.random.default_rng(1 + st.distributed.rank(comm))
    shapes = {"w": (4, 8), "scale": 8, "shift": 8, "v": 8}
    params = {name: st.shared(own.normal(size=shape), name) for name, shape in shapes.items()}
    running = {"mean": st.shared(np.zeros(8)), "var": st.shared(np.ones(8))}
    st.distributed.broadcast(params, comm=comm)

    x = st.matrix("x", len(inputs) if is_fixed else "N", 4)
    target = st.vector("target", x.shape[0])
    affine = params["scale"], params["shift"]
    h, *statistics = normalise(x @ params["w"], *running.values(), *affine, training=True)
    errors = (st.tanh(h) @ params["v"] - target) ** 2
    loss = errors.sum() / st.distributed.all_reduce(x.shape[0], "mean", comm=comm)
    grads = st.distributed.average_gradients(st.grad(loss, params), comm=comm)
    updates = {p: p - 0.05 * grads[name] for name, p in params.items()}
    updates.update(zip(running.values(), statistics, strict=True))
    step = st.function([x, target], loss, updates=updates, backend=backend)
    for _ in range(5):
        step(inputs, targets)
    return {name: variable.value for name, variable in (params | running).items()}


def derivatives(rank):
    """With s the sum of x over the ranks, three orders of the sum of their (rank + 1) * s**4."""
    x = st.scalar("x")
    orders = [(rank + 1) * st.distributed.all_reduce(x) ** 4]
    for _ in range(3):
        orders.append(st.grad(orders[-1], x))
    return st.function([x], st.stack(orders), backend="python")(0.5 + rank)


def every_dtype(rank):
    values = [np.array([rank + 1, 3], dtype) for dtype in ("int8", "uint64", "f4", "complex64")]
    totals = list(map(st.distributed.all_reduce, values))
    return {str(total.dtype): total for total in st.function([], totals, backend="python")()}


def disagreement(rank):
    try:
        st.distributed.all_reduce(np.ones((2, 3) if rank else (3, 2))).eval()
    except ValueError as error:
        return str(error)
    return "no error"


def main(folder):
    from mpi4py import MPI

    rank = st.distributed.rank()
    assert st.distributed.size() == 2
    for name, (sizes, *options) in RUNS.items():
        rows = slice(sum(sizes[:rank]), sum(sizes[: rank + 1]))
        learnt = train(rows, *options, st.distributed.sync_batch_norm)
        np.savez(folder / f"{name}_{rank}.npz", **learnt)
    alone = train(slice(None), False, "numpy", st.nn.batch_norm, MPI.COMM_SELF)
    np.savez(folder / f"alone_{rank}.npz", **alone)
    found = {"error": disagreement(rank), "derivatives": derivatives(rank), **every_dtype(rank)}
    np.savez(folder / f"others_{rank}.npz", **found)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
