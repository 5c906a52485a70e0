"""Finding the other processes, and making sure that they are all doing the same thing."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
from typing import Any

import numpy as np

from symtensor.expr.origin import located

#: Launchers give the number of processes in one of these.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
#: Some say only that they started this one.
_RANK_VARIABLES = ("PMIX_RANK", "PMI_RANK", "PMI_ID")


def rank(comm: Any = None) -> int:
    """The number of this process in the mpi4py communicator `comm` (default: all), from 0."""
    comm = communicator(comm)
    return 0 if comm is None else comm.Get_rank()


def size(comm: Any = None) -> int:
    """The number of processes in `comm` (default: all). Without mpiexec it is 1."""
    comm = communicator(comm)
    return 1 if comm is None else comm.Get_size()


def communicator(comm: Any) -> Any:
    """The communicator that `comm` stands for, or None if this process is alone in it."""
    if comm is None:
        comm = _world()
    elif not hasattr(comm, "Allreduce"):
        raise located(TypeError, f"comm must be an mpi4py communicator or None, not {comm!r:.60}")
    if comm is None or comm.Get_size() == 1:
        return None
    if "mpi4py.MPI" in sys.modules:
        _abort_on_uncaught_errors()
    return comm


def _world() -> Any:
    launched = next((int(os.environ[key]) for key in _SIZE_VARIABLES if key in os.environ), None)
    is_launched = launched is not None or any(key in os.environ for key in _RANK_VARIABLES)
    if launched == 1 or not (is_launched or sys.modules.get("mpi4py.MPI")):
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second, if it finds no MPI library
        raise ImportError(
            "this program was started by mpiexec, but st.distributed cannot reach the other "
            "ranks without mpi4py and an MPI library: pip install mpi4py mpich"
        ) from error
    if launched is not None and MPI.COMM_WORLD.Get_size() != launched:
        raise RuntimeError(
            f"mpiexec started {launched} ranks, but mpi4py finds {MPI.COMM_WORLD.Get_size()}; "
            "use the mpiexec of the MPI library that mpi4py loads"
        )
    return MPI.COMM_WORLD


@functools.cache
def _abort_on_uncaught_errors() -> None:
    """A rank that fails would otherwise wait at exit for the others, while they wait for it."""
    from mpi4py.run import set_abort_status

    report = sys.excepthook

    def report_and_abort(*error: Any) -> None:
        set_abort_status(1)
        report(*error)

    sys.excepthook = report_and_abort


def agree(comm: Any, action: str) -> None:
    """Raises on every rank, unless they all describe their next `action` in the same words."""
    digest = np.frombuffer(hashlib.blake2b(action.encode(), digest_size=8).digest(), np.int64)
    digests = np.empty(comm.Get_size(), np.int64)
    comm.Allgather(digest, digests)
    if (digests != digest).any():
        actions = comm.allgather(action)
        other = next(i for i, theirs in enumerate(actions) if theirs != actions[0])
        lines = "".join(f"\n  rank {i} is at {actions[i]}" for i in (0, other))
        raise ValueError(f"the ranks disagree:{lines}")
