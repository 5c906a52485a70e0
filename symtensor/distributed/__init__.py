"""Training on several processes, which mpiexec starts. One process needs no MPI."""

from symtensor.distributed.normalising import sync_batch_norm
from symtensor.distributed.ranks import rank, size
from symtensor.distributed.reducing import all_reduce, average_gradients
from symtensor.distributed.state import broadcast

__all__ = ["all_reduce", "average_gradients", "broadcast", "rank", "size", "sync_batch_norm"]
