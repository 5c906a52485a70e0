"""Check many random programs: `PYTHONPATH=tests python -m fuzz.campaign --count 1000`."""

import argparse
import collections
import gc
import random
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

from fuzz.checker import check
from fuzz.generator import draw_program
from fuzz.running import BACKENDS
from fuzz.shrinking import shrink
from fuzz.trial import Disagreement

#: Seconds of processor time for one program. A fourth derivative may compile for a minute.
_PATIENCE = {"python": 4, "numba": 120, "emulated": 120}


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

    def still_fails(candidate):
        found = failure_of(candidate, backends)
        return found is not None and kind_of(found) == kind_of(error)

    small = shrink(program, still_fails)
    lines = traceback.format_exception(failure_of(small, backends) or error, limit=-3)
    print(small, "".join(lines)[:1500], sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--backend", choices=BACKENDS, default="python")
    parser.add_argument("--large", action="store_true", help="arrays big enough for threads")
    parser.add_argument("--shrink", type=int, default=1, help="failures of each kind to shrink")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    # Compiling makes many small objects, which the collector would otherwise walk too often.
    gc.set_threshold(100_000)
    outcomes, failures = collections.Counter(), collections.defaultdict(list)
    start = time.monotonic()
    for seed in range(options.first, options.first + options.count):
        if time.monotonic() - start > options.seconds:
            break
        program = draw_program(random.Random(seed), options.large)
        try:
            is_conclusive = check_in_time(program, [options.backend], _PATIENCE[options.backend])
            outcomes["agreed" if is_conclusive else "inconclusive"] += 1
        except TimeoutError:
            outcomes["too slow"] += 1
            print(f"seed {seed}: too slow", flush=True)
        except Exception as error:
            outcomes["failed"] += 1
            failures[kind_of(error)].append(seed)
            print(f"seed {seed}: {kind_of(error)}", flush=True)
            if len(failures[kind_of(error)]) <= options.shrink:
                report(program, error, [options.backend])
    print(f"{outcomes.total()} programs in {time.monotonic() - start:.0f} s: {dict(outcomes)}")
    for kind, seeds in failures.items():
        print(f"{len(seeds)} x {kind}: {seeds[:12]}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
