"""Time the waits: a new process's first result, with an empty and a warm cache, and a tiny call.

Each first result is timed in a process of its own, from before the library is imported. JAX runs
both as it comes and with its persistent compilation cache filled. The last two columns are the
part of symtensor's time that `st.function` takes. Beside the race's workloads there are straight
lines of 250 operations on vectors, with their gradients.
Needs the `peers` extra.
"""

import argparse
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np
import report
from entrants import ENTRANTS, symtensor_graph
from workloads import WORKLOADS


def pointwise(xp, x, w, i):
    return xp.tanh(x * w + 0.01 * i) + 0.5 * x


def with_sums(xp, x, w, i):
    return xp.sin(x) * w + xp.sum(x) * (1e-5 * i)


def straight_line(step, length, rng):
    """Fifty steps of five operations, which Python unrolls."""

    def loss(xp, x, w):
        for i in range(1, 51):
            x = step(xp, x, w, i)
        return xp.sum(x)

    return loss, list(rng.standard_normal((2, length))), []


MODELS = {name: workload.build for name, workload in WORKLOADS.items()} | {
    f"{step.__name__}_{length}": functools.partial(straight_line, step, length)
    for step in (pointwise, with_sums)
    for length in (64, 1000)
}


def first_result(name, entrant):
    """Seconds to the first result, and for symtensor those of them that `st.function` takes."""
    loss, params, data = MODELS[name](np.random.default_rng(0))
    start = time.perf_counter()
    if entrant != "symtensor":
        ENTRANTS[entrant](loss, params, data)()
        return [time.perf_counter() - start]
    from symtensor import function

    graph = symtensor_graph(loss, params, data)
    built = time.perf_counter()
    f = function(*graph)
    compiled = time.perf_counter()
    f(*params, *data)
    return [time.perf_counter() - start, compiled - built]


def in_new_process(name, entrant, cache):
    settings = {
        "PYTHONPATH": str(report.REPOSITORY),
        "SYMTENSOR_CACHE_DIR": cache,
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [sys.executable, __file__, "--one", name, entrant]
    output = subprocess.check_output(command, env=os.environ | settings, timeout=240)
    return list(map(float, output.split()))


def cold_and_warm(name, entrant, rounds):
    """For each figure of `first_result`, its medians with an empty and a warm cache."""
    pairs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            pairs.append([in_new_process(name, entrant, cache) for _ in ("cold", "warm")])
    return np.median(pairs, axis=0).T


def row_of(name, rounds):
    ours, compiling = cold_and_warm(name, "symtensor", rounds)
    (theirs,) = cold_and_warm(name, "jax", rounds)
    return [*ours, *theirs, *compiling]


def tiny_calls():
    """Microseconds for a call of each library on two NumPy arrays of three numbers."""
    sys.path.insert(0, str(report.REPOSITORY))
    import jax

    import symtensor as st

    jax.config.update("jax_enable_x64", True)

    def model(a, b):
        return a * b + a

    x, y = st.vector("x", 3), st.vector("y", 3)
    in_jax, a, b = jax.jit(model), np.ones(3), np.ones(3)
    function, jitted = st.function([x, y], model(x, y)), st.jit(model)
    calls = {
        "st.function": lambda: function(a, b),
        "st.jit": lambda: jitted(a, b),
        "jax.jit": lambda: in_jax(a, b).block_until_ready(),
    }
    for call in calls.values():
        call()
    rounds = [{k: timeit.timeit(call, number=5000) for k, call in calls.items()} for _ in range(9)]
    return {key: statistics.median(times[key] for times in rounds) / 5000 * 1e6 for key in calls}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS), help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        print(*first_result(*args.one))
        return
    report.compile_bytecode()
    times = {name: row_of(name, args.rounds) for name in args.names}
    times["geometric mean"] = list(
        map(statistics.geometric_mean, zip(*times.values(), strict=True))
    )
    header = ["seconds", "symtensor, empty", "symtensor, warm", "JAX, empty", "JAX, warm"]
    header += ["st.function, empty", "st.function, warm"]
    body = [[name, *(f"{t:.2f}" for t in row)] for name, row in times.items()]
    print(report.markdown_table(header, body), end="\n\n")
    body = [[name, f"{t:.1f}"] for name, t in tiny_calls().items()]
    print(report.markdown_table(["tiny call", "microseconds"], body))


if __name__ == "__main__":
    main()
