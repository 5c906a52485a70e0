"""The uncompiled twin of host/calls.py."""

import math
from typing import Any

from numpy.typing import NDArray

from ..host.table import HostTable
from ..status import Status


def call_host(status: Status, index: int, *arrays: tuple[NDArray[Any], int, Any]) -> bool:
    """Call a host on each (buffer, offset, shape). Its exceptions pass through the kernel."""
    views = [
        buffer[offset : offset + math.prod(shape)].reshape(shape)
        for buffer, offset, shape in arrays
    ]
    HostTable.of(status).run(index, views)
    return False
