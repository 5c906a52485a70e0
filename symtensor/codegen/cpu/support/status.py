"""The status array, through which a kernel hears that it should stop and says why it failed."""

import numpy as np
from numpy.typing import NDArray

Status = NDArray[np.int64]

# Positions in the array.
FLAG = 0
FIRST_DETAIL = 1
MAX_DETAILS = 6
HOSTS = 7  # the address of the words of a HostTable
STATUS_SIZE = 8

# Values of the flag, which is otherwise 0.
STOP = 1
CHECK_SIGNALS = 2

# What a kernel returns, other than 0 for success and a positive site for a failure.
STOPPED = -1
RAISED = -2


def new_status() -> Status:
    """Return a status array that asks for nothing."""
    return np.zeros(STATUS_SIZE, np.int64)
