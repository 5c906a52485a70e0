"""What is left of some infusions, in closed form, as functions of a length of time `a`."""

import numpy as np

STARTS, AMOUNTS = np.array([1.0, 4.0, 4.5]), np.array([2.0, 3.0, 5.0])


def infused(start, stop, end=12.0):
    """What is left at `end` of a unit infusion into a tank that drains at the rate 0.1."""
    return 10 * (np.exp(0.1 * (min(stop, end) - end)) - np.exp(0.1 * (min(start, end) - end)))


def all_doses(a):
    return sum(x * infused(start, start + a) for start, x in zip(STARTS, AMOUNTS, strict=True))


def by_table(a):
    return sum(x * infused(10 * a * i, 10 * a * (i + 1)) for i, x in enumerate(AMOUNTS))


def pulse(a):
    return infused(8, 8 + a)


def repeated(a):
    return sum(infused(10 * a * i, 10 * a * i + a) for i in range(3))
