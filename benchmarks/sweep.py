"""The cost of a filter's step against the size of its state: `python benchmarks/sweep.py [plot]`.

It times the value and gradient of the race's Kalman filter, with half of the states observed, and
of its hidden Markov model. "Fixed" has all sizes in its types. "Named" names them, the length too,
and is called with one set. "General" is the program that serves a named function's other sizes.
Each time is the best of several calls, and the entrants take turns. The plot is docs/sweep.svg.
"""

import sys
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import workloads
from entrants import symtensor_graph

import symtensor as st
from symtensor.runtime.function import Function
from symtensor.runtime.graph import FunctionGraph

STATES = [2, 3, 4, 6, 8, 9, 12, 16, 17, 24, 32, 48, 64, 96, 128]
#: Each of these costs another compilation.
NAMED_STATES = [2, 4, 8, 9, 16, 32, 64]
STEPS, ROUNDS, SECONDS = 200, 5, 0.02


def kalman(rng, n):
    loss, (_, *others), data = workloads.kalman(rng, n, n // 2, STEPS)
    # The race's transition is stable only for a few states.
    transition = 0.6 * np.eye(n) + 0.2 * rng.standard_normal((n, n)) / np.sqrt(n)
    return loss, [transition, *others], data


#: How to build each model for some states, and the names of the axes of its arguments.
MODELS = {
    "Kalman filter": (kalman, ["nn", "mn", "nn", "mm", "n", "nn", "Tm"]),
    "HMM": (lambda rng, n: workloads.hmm(rng, n, STEPS), ["nn", "n", "n", "T"]),
}
ENTRANTS = ("fixed", "named", "general")


def microseconds_a_step(functions, arrays):
    expected, best = functions["fixed"](*arrays), dict.fromkeys(functions, np.inf)
    for f in functions.values():
        for found, wanted in zip(f(*arrays), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-8 * np.abs(wanted).max())
    for _ in range(ROUNDS):
        for entrant, f in functions.items():
            deadline = time.perf_counter() + SECONDS
            while (start := time.perf_counter()) < deadline:
                f(*arrays)
                best[entrant] = min(best[entrant], time.perf_counter() - start)
    return {entrant: 1e6 * seconds / STEPS for entrant, seconds in best.items()}


def sweep(build, axes):
    general = None
    for n in STATES:
        loss, params, data = build(np.random.default_rng(0), n)
        named = symtensor_graph(loss, params, data, shapes=list(map(tuple, axes)))
        general = general or Function(FunctionGraph(*named), "numba", "main", fixes_sizes=False)
        functions = {"fixed": st.function(*symtensor_graph(loss, params, data))}
        functions |= {"named": st.function(*named)} if n in NAMED_STATES else {}
        yield n, microseconds_a_step(functions | {"general": general}, [*params, *data])


def row(model, n, times):
    def cell(entrant):
        if entrant not in times:
            return ""
        ratio = f" ({times[entrant] / times['fixed']:.2f}x)" if entrant != "fixed" else ""
        return f"{times[entrant]:.3g}{ratio}"

    return f"| {model} | {n} | {' | '.join(map(cell, ENTRANTS))} |"


def plot(table, path):
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sweep"})
    figure, panels = plt.subplots(1, len(table), figsize=(8, 3.4), layout="constrained")
    for axes, (model, times) in zip(panels, table.items(), strict=True):
        for entrant, style in zip(ENTRANTS, ("-", "o", ":"), strict=True):
            points = [(n, each[entrant]) for n, each in times.items() if entrant in each]
            axes.loglog(*zip(*points, strict=True), style, label=entrant, markersize=4)
        ticks = [n for n in times if n.bit_count() == 1]
        axes.set_xticks(ticks, map(str, ticks))
        axes.set_xticks([], minor=True)
        axes.set(title=model, xlabel="states", ylabel="µs a step (value and gradient)")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].legend(frameon=False, fontsize=8)
    figure.savefig(path, metadata={"Date": None} if str(path).endswith(".svg") else None)


def main(path=Path(__file__).parents[1] / "docs" / "sweep.svg"):
    print("| model | states | fixed, µs a step | named | general |")
    print("| --- | --- | --- | --- | --- |")
    table = {model: {} for model in MODELS}
    for model, (build, axes) in MODELS.items():
        for n, times in sweep(build, axes):
            table[model][n] = times
            print(row(model, n, times), flush=True)
    plot(table, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
