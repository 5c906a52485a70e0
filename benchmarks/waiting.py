"""Time the waits: a new process's first result, with an empty and a warm cache, and a tiny call.

Each first result is timed in a process of its own, from before the library is imported. JAX runs
both as it comes and with its persistent compilation cache filled. Needs the `peers` extra.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np
import report
from entrants import ENTRANTS
from workloads import WORKLOADS

TARGETED = ["garch", "kalman", "hmm", "ode", "elman", "lstm", "crf", "spiking", "mlp"]


def first_result(name, entrant):
    model = WORKLOADS[name].build(np.random.default_rng(0))
    start = time.perf_counter()
    ENTRANTS[entrant](*model)()
    return time.perf_counter() - start


def in_new_process(name, entrant, cache):
    settings = {
        "PYTHONPATH": str(report.REPOSITORY),
        "SYMTENSOR_CACHE_DIR": cache,
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [sys.executable, __file__, "--one", name, entrant]
    return float(subprocess.check_output(command, env=os.environ | settings, timeout=240))


def cold_and_warm(name, entrant, rounds):
    pairs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            pairs.append([in_new_process(name, entrant, cache) for _ in ("cold", "warm")])
    return [statistics.median(times) for times in zip(*pairs, strict=True)]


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
    parser.add_argument("names", nargs="*", default=TARGETED, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        print(first_result(*args.one))
        return
    times = {
        name: [t for e in ("symtensor", "jax") for t in cold_and_warm(name, e, args.rounds)]
        for name in args.names
    }
    times["geometric mean"] = list(
        map(statistics.geometric_mean, zip(*times.values(), strict=True))
    )
    header = ["seconds", "symtensor, empty", "symtensor, warm", "JAX, empty", "JAX, warm"]
    body = [[name, *(f"{t:.2f}" for t in row)] for name, row in times.items()]
    print(report.markdown_table(header, body), end="\n\n")
    body = [[name, f"{t:.1f}"] for name, t in tiny_calls().items()]
    print(report.markdown_table(["tiny call", "microseconds"], body))


if __name__ == "__main__":
    main()
