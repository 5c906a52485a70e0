"""The frame of a host call.

A compiled kernel describes a call in a frame of words: the host's number, how many words follow,
and then for each array its address, the code of its dtype's character, its rank and its sizes.
"""

from typing import Any, NamedTuple

import numpy as np

# How many words come before the first array of a frame, and before the sizes of an array.
FRAME_HEADER = 2
ARRAY_HEADER = 3


class Layout(NamedTuple):
    """The dtype and rank of an array in a frame, and the position of its first word."""

    dtype: np.dtype[Any]
    rank: int
    start: int
