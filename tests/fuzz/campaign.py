"""Check many random programs: `python -m tests.fuzz.campaign --count 1000`."""

import argparse
import collections
import gc
import os
import random
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

from tests.fuzz.checker import check
from tests.fuzz.generator import KINDS, draw_program
from tests.fuzz.running import BACKENDS
from tests.fuzz.shrinking import shrink
from tests.fuzz.trial import Disagreement

#: Seconds of processor time for one program. A fourth derivative may compile for a minute.
_PATIENCE = {"python": 15, "numba": 120, "emulated": 120}


def kind_of(error):
    """What two failures with one cause are likely to have in common."""
    if isinstance(error, Disagreement):
        return error.stage
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "emitted source" if "<symtensor" in frame.filename else Path(frame.filename).name
    return f"{type(error).__name__} in {place}" + ("" if " " in place else f", {frame.name}")


def _give_up(*_):
    raise TimeoutError("the program took too much processor time")


def check_in_time(program, backends, seconds):
    signal.signal(signal.SIGPROF, _give_up)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return check(program, backends)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def failure_of(program, backends):
    try:
        check_in_time(program, backends, _PATIENCE[backends[0]])
    except Exception as error:
        return error
    return None


def report(program, error, backends):
    """Print the smallest program found that fails in the same way."""
    # Most faults show without compiling, which makes each try far quicker.
    uncompiled = failure_of(program, ["python"])
    if uncompiled is not None and not isinstance(uncompiled, TimeoutError):
        error, backends = uncompiled, ["python"]

    def still_fails(candidate):
        found = failure_of(candidate, backends)
        return found is not None and kind_of(found) == kind_of(error)

    small = shrink(program, still_fails)
    lines = traceback.format_exception(failure_of(small, backends) or error, limit=-3)
    print(small, "".join(lines)[:1500], sep="\n", flush=True)


def _processor_time():
    """Seconds used by this process and by the compilers that it has run."""
    return sum(os.times()[:4])


def _options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--part", default="1/1", help="K/N: check the K-th of every N programs")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--backend", choices=BACKENDS, default="python")
    parser.add_argument("--kind", choices=KINDS, help="draw only programs of this kind")
    parser.add_argument("--large", action="store_true", help="arrays big enough for threads")
    parser.add_argument("--shrink", type=int, default=1, help="failures of each kind to shrink")
    return parser.parse_args()


def main():
    options = _options()
    part, parts = map(int, options.part.split("/"))
    warnings.simplefilter("ignore")
    # Compiling makes many small objects, which the collector would otherwise walk too often.
    gc.set_threshold(100_000)
    outcomes = collections.defaultdict(collections.Counter)
    seconds, failures = collections.Counter(), collections.defaultdict(list)
    start = time.monotonic()
    for seed in range(options.first + part - 1, options.first + options.count, parts):
        if time.monotonic() - start > options.seconds:
            break
        before, failure = _processor_time(), None
        program = draw_program(random.Random(seed), options.large, options.kind)
        try:
            is_conclusive = check_in_time(program, [options.backend], _PATIENCE[options.backend])
            outcome = "agreed" if is_conclusive else "inconclusive"
        except TimeoutError:
            outcome = "too slow"
        except Exception as error:
            outcome, failure = "failed", error
        for key in (program.kind, "all"):
            outcomes[key][outcome] += 1
            seconds[key] += _processor_time() - before
        if outcome != "agreed":
            label = kind_of(failure) if failure else outcome
            print(f"seed {seed} ({program.kind}): {label}", flush=True)
        if failure:
            failures[label].append(seed)
            if len(failures[label]) <= options.shrink:
                report(program, failure, [options.backend])
        if outcomes["all"].total() % 100 == 0:
            print(f"up to seed {seed}: {dict(outcomes['all'])}", flush=True)
    for key in (key for key in [*KINDS, "all"] if key in outcomes):
        print(f"{key:11}{outcomes[key].total():6} in {seconds[key]:5.0f} s: {dict(outcomes[key])}")
    for label, seeds in failures.items():
        print(f"{len(seeds)} x {label}: {seeds[:12]}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
