"""Time value-and-gradient of each workload in symtensor and its peers, in one run.

Every entrant lives in its own process with an empty compile cache. They are timed in turn, round
after round, so that a slow moment of the machine hits them all. Results are compared with JAX's,
or with the first other peer's where JAX does not run; one that differs is reported and not ranked.
An entrant that passes MEMORY_BYTES or COMPILE_SECONDS is stopped, so that it cannot take the
machine with it. The exit status is 1 if symtensor gives a wrong result or fails on a workload that
it supports. Needs the `peers` extra, and a C compiler for CasADi.
"""

import argparse
import contextlib
import importlib
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time

import gpu_entrants
import numpy as np
import psutil
import report
from entrants import ENTRANTS, OURS, PEERS
from workloads import Workload

MEMORY_BYTES = 4 * 2**30
COMPILE_SECONDS = 240
ROUND_SECONDS = 0.25
TOLERANCES = {"float32": 1e-3, "float64": 1e-8}  # relative to an array's largest magnitude


def load_workloads(module):
    entries = importlib.import_module(module).WORKLOADS
    return {name: Workload(*entry) for name, entry in entries.items()}


def build_model(module, name):
    return load_workloads(module)[name].build(np.random.default_rng(0))


def serve(pipe, module, name, entrant, cache, gpu):
    """Compile one entrant and send its results, then time it whenever the pipe asks."""
    sys.path.insert(0, str(report.REPOSITORY))  # race this checkout, not an installed copy
    os.environ["SYMTENSOR_CACHE_DIR"] = os.environ["NUMBA_CACHE_DIR"] = cache
    os.environ["CUPY_CACHE_DIR"] = cache
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the entrants share one GPU
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache}"
    os.dup2(2, 1)  # whatever a library prints stays out of the table
    try:
        model = build_model(module, name)
        os.makedirs(cache)
        os.chdir(cache)  # CasADi builds its C in the current folder
        start = time.perf_counter()
        call = (gpu_entrants.ENTRANTS if gpu else ENTRANTS)[entrant](*model)
        first = [np.array(r.tolist()) for r in call()]
        first_seconds = time.perf_counter() - start
        # The timed calls reuse memory, as the second does and the first does not.
        pipe.send((first_seconds, [first, [np.array(r.tolist()) for r in call()]]))
    except NotImplementedError as error:
        pipe.send(f"{report.UNSUPPORTED}: {error}".splitlines()[0][:100])
        return
    except Exception as error:
        pipe.send(f"{report.FAILED}: {type(error).__name__}: {error}".splitlines()[0][:100])
        return
    while seconds := pipe.recv():
        call()
        times, end = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end:
            call()
            times.append(time.perf_counter() - start)
        pipe.send(statistics.median(times))


def first_reply(process, pipe):
    deadline = time.monotonic() + COMPILE_SECONDS
    while not pipe.poll(0.05):
        with contextlib.suppress(psutil.NoSuchProcess):
            root = psutil.Process(process.pid)
            family = [root, *root.children(recursive=True)]
            too_large = sum(p.memory_info().rss for p in family) > MEMORY_BYTES
            if too_large or time.monotonic() > deadline:
                for member in family:
                    member.kill()
                return "stopped: " + ("too much memory" if too_large else "too slow to compile")
    try:
        return pipe.recv()
    except EOFError:
        return report.CRASHED


def agree(got, want, tolerance):
    return len(got) == len(want) and all(
        g.shape == w.shape and np.abs(g - w).max() <= tolerance * np.abs(w).max()
        for g, w in zip(got, want, strict=True)
    )


def time_in_turn(pipes, rounds):
    """Return the median microseconds a call of each entrant that lasts all the rounds."""
    times = {entrant: [] for entrant in pipes}
    for _ in range(rounds):
        for entrant in list(times):
            time.sleep(0.15)  # let the previous entrant's threads stop spinning
            try:
                pipes[entrant].send(ROUND_SECONDS)
                times[entrant].append(pipes[entrant].recv())
            except (EOFError, OSError):
                del times[entrant]
    return {entrant: 1e6 * statistics.median(seconds) for entrant, seconds in times.items()}


def dismiss(process, pipe):
    with contextlib.suppress(OSError):  # it has ended already
        pipe.send(0)
    process.join(10)
    process.kill()


def race(module, name, entrants, rounds, gpu=False):
    """Return {entrant: {"first_s", "call_us", "checked_against"}, or why it was not timed}."""
    tolerance = TOLERANCES[build_model(module, name)[1][0].dtype.name]
    context = multiprocessing.get_context("spawn")
    rows, pipes, referee, reference = {}, {}, None, None
    with tempfile.TemporaryDirectory() as root, contextlib.ExitStack() as cleanup:
        # JAX is the first of the peers, so it gives the reference whenever it runs.
        for entrant in (e for e in (*PEERS, *OURS) if e in entrants):
            pipe, far = context.Pipe()
            args = (far, module, name, entrant, os.path.join(root, entrant), gpu)
            process = context.Process(target=serve, args=args, daemon=True)
            process.start()
            cleanup.callback(dismiss, process, pipe)
            far.close()
            reply = first_reply(process, pipe)
            if isinstance(reply, str):
                rows[entrant] = reply
                continue
            first_seconds, results = reply
            if referee is None and entrant in PEERS:
                referee, reference = entrant, results[0]
            if all(agree(result, reference or results[0], tolerance) for result in results):
                rows[entrant] = {"first_s": first_seconds, "checked_against": referee}
                pipes[entrant] = pipe
            else:
                rows[entrant] = report.WRONG
        times = time_in_turn(pipes, rounds)
    for entrant in pipes:
        timed = entrant in times
        rows[entrant] = rows[entrant] | {"call_us": times[entrant]} if timed else report.CRASHED
    return rows


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads or groups (default: all)")
    parser.add_argument("--entrants", help=f"default: all of {','.join(ENTRANTS)}")
    parser.add_argument("--workloads", help="module holding WORKLOADS")
    parser.add_argument("--gpu", action="store_true", help="race on a GPU, with more workloads")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", help="also write the rows to this file")
    parser.add_argument(
        "--markdown", action="store_true", help="print tables for the docs (progress: stderr)"
    )
    args = parser.parse_args()
    available = gpu_entrants.ENTRANTS if args.gpu else ENTRANTS
    args.entrants = args.entrants.split(",") if args.entrants else list(available)
    args.workloads = args.workloads or ("gpu_entrants" if args.gpu else "workloads")
    workloads = load_workloads(args.workloads)
    names = {*workloads, *(workload.group for workload in workloads.values())}
    for given, known in ((args.names, names), (args.entrants, set(available))):
        if unknown := sorted(set(given) - known):
            parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(sorted(known))}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    return args


def main():
    args = parse_arguments()
    report.compile_bytecode()
    table, groups = {}, {}
    for name, workload in load_workloads(args.workloads).items():
        if args.names and not {name, workload.group} & set(args.names):
            continue
        entrants = [e for e in args.entrants if workload.has_sequence or e != "symtensor_named"]
        table[name] = race(args.workloads, name, entrants, args.rounds, args.gpu)
        groups[name] = workload.group
        progress = sys.stderr if args.markdown else sys.stdout
        print(report.text(name, workload.group, table[name]), file=progress, flush=True)
    if args.json:
        with open(args.json, "w") as file:
            json.dump(table, file, indent=1)
    if args.markdown:
        print(report.markdown(table, groups, args.rounds))
    if faults := report.faults(table):
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
