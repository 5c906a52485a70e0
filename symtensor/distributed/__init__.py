"""Training on several processes, which mpiexec starts. One process needs no MPI."""

from symtensor.distributed.normalising import sync_batch_norm as sync_batch_norm
from symtensor.distributed.ranks import rank as rank, size as size
from symtensor.distributed.reducing import (
    all_reduce as all_reduce,
    average_gradients as average_gradients,
)
from symtensor.distributed.state import broadcast as broadcast
from symtensor.namespace import publish

publish(globals())
