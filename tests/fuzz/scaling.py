"""Measure how costs grow: `python -m tests.fuzz.scaling`. A ratio near 10 is linear."""

import time
import tracemalloc

import numpy as np

import symtensor as st


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - start


def graph_costs(nodes):
    """Seconds to build and to differentiate a chain of about this many nodes."""
    x = st.scalar("x")

    def build():
        y = x
        for _ in range(nodes // 3):
            y = st.sin(y) * x + y
        return y

    y, building = timed(build)
    return {"build (s)": building, "differentiate (s)": timed(st.grad, y, x)[1]}


def loop_costs(steps):
    """Seconds and megabytes for the value and gradient of a recurrence of this many steps."""
    rate, xs = st.scalar("rate"), st.vector("xs", "T")
    last, _ = st.scan(lambda c, x: (st.tanh(rate * c + x), None), 0.0, xs)
    f = st.function([rate, xs], [last, st.grad(last, rate)])
    data = np.random.default_rng(0).normal(size=steps)
    tracemalloc.start()
    f(0.9, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"run (s)": min(timed(f, 0.9, data)[1] for _ in range(3)), "memory (MB)": peak / 1e6}


def main():
    for measure, size in ((graph_costs, 10_000), (loop_costs, 1_000_000)):
        small, large = measure(size), measure(10 * size)
        print(f"{measure.__name__:20}{size:>12,}{10 * size:>12,}{'ratio':>8}")
        for name in small:
            print(
                f"{name:20}{small[name]:12.3f}{large[name]:12.3f}{large[name] / small[name]:8.1f}"
            )


if __name__ == "__main__":
    main()
