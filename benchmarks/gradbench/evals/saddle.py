"""A saddle point, by a descent whose gradient goes through the steps of an ascent."""

import numpy as np

from ..descent import argmin, forward, reverse


def arguments(given):
    return (np.array(given["start"], dtype=float),)


def payoff(x, y):
    return x @ x - y @ y


def solver(outer, inner):
    def solve(start):
        def best_reply(x, mode):
            return argmin(lambda y: -payoff(x, y), start, mode)

        x = argmin(lambda x: payoff(x, best_reply(x, inner)), start, outer)
        return np.concatenate([x, best_reply(x, outer)])

    return solve


ff, fr = solver(forward, forward), solver(forward, reverse)
rf, rr = solver(reverse, forward), solver(reverse, reverse)
