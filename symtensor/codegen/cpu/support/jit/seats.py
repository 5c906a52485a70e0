"""The row of words through which a worker of the pool gets its work (see threads.py)."""

from .calling import WORDS_PER_ARGUMENT

# The words of a seat. Seat 0 is the caller's.
STATE = 0
LOCK = 1  # held, except to wake the worker
ENTRY = 2
SHARED_FRAME = 3
OUTCOME = 4
OWN_FRAME = 8  # the status's address and length, then the ends of the range
FIRST = OWN_FRAME + WORDS_PER_ARGUMENT
LAST = FIRST + WORDS_PER_ARGUMENT
STATUS = 16
SEAT_SIZE = 32

MAX_THREADS = 256
POOL_IN_USE = -100
