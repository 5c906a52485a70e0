"""Run GradBench's evals against symtensor and its C++ tools, on one core, and print a table.

    python -m benchmarks.gradbench.compare CHECKOUT [EVAL ...] [--all-sizes]

Each eval makes its own inputs and validates our outputs. docs/gradbench.md has the method.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]

#: The middle one of each of an eval's default sizes, and the larger where two are in the middle.
MIDDLE_SIZES = {
    "hello": "",
    "ba": "--min 8 --max 8",
    "det": "-l 8",
    "gmm": "-d 20 -k 25",
    "ht": "--min 7 --max 7",
    "kmeans": "-k 100 -n 10000 -d 16",
    "llsq": "-n 512",
    "lse": "-n 80000",
    "lstm": "-l 4 -c 4096",
    "ode": "-n 10000 -s 10",
    "particle": "",
    "saddle": "",
}
#: The C++ tools to time, where they are not just `manual`. Its gradient of `ode` is a closed form,
#: which takes no steps.
RIVALS = {
    "hello": [],
    "lstm": ["manual", "codipack"],
    "ode": ["codipack"],
    "particle": [],
    "saddle": [],
}


def start(module, *arguments, cwd, **variables):
    return subprocess.Popen(
        [sys.executable, "-m", module, *arguments],
        cwd=cwd,
        env=os.environ | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def tell(process, line):
    process.stdin.write(line)
    process.stdin.flush()


def seconds(timings, name="evaluate"):
    return statistics.median(t["nanoseconds"] for t in timings if t["name"] == name) / 1e9


def time_rival(program, message):
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(message["input"], file)
        file.flush()
        lines = subprocess.check_output([program, file.name, message["function"]]).splitlines()
    return seconds(map(json.loads, lines[1:]))


def duration(time):
    scale, unit = (1e6, "µs") if time < 1e-3 else (1e3, "ms") if time < 1 else (1, "s")
    return f"{time * scale:.3g} {unit}"


def print_rows(message, response, valid, programs):
    """One row for each rival."""
    head = [message["module"], message["function"], message.get("description", "")]
    head.append("yes" if valid else "NO")
    if not response["success"]:
        print("|", " | ".join(head + [""] * 5), "|", flush=True)
        return
    ours = seconds(response["timings"])
    compiling = f"{seconds(response['timings'], 'prepare') - ours:.1f} s"
    theirs = {rival: time_rival(program, message) for rival, program in programs.items()}
    tails = [[rival, duration(time), f"{time / ours:.2f}x"] for rival, time in theirs.items()]
    for tail in tails or [[""] * 3]:
        print("|", " | ".join([*head, duration(ours), *tail, compiling]), "|", flush=True)


def run(checkout, name, options):
    """Pass messages between an eval and our tool. Returns whether all outputs were valid."""
    rivals = RIVALS.get(name, ["manual"])
    # The evals validate against `manual`.
    for rival in {"manual", *rivals} if rivals else ():
        make = ["make", "-s", "-C", checkout / "tools" / rival, f"bin/{name}"]
        subprocess.run(make, check=True, stdout=sys.stderr)
    programs = {rival: checkout / "tools" / rival / "bin" / name for rival in rivals}
    path = [str(checkout / "python" / "gradbench"), *filter(None, [os.getenv("PYTHONPATH")])]
    module, verdicts = f"gradbench.evals.{name}.run", []
    with (
        tempfile.TemporaryDirectory() as cache,
        start("benchmarks.gradbench.tool", cwd=ROOT, SYMTENSOR_CACHE_DIR=cache) as tool,
        start(module, *options, cwd=checkout, PYTHONPATH=os.pathsep.join(path)) as evaluation,
    ):
        for line in evaluation.stdout:
            tell(tool, line)
            answer = tool.stdout.readline()
            message, response = json.loads(line), json.loads(answer)
            if error := response.get("error") or message.get("error"):
                print(error, file=sys.stderr)
            if message["kind"] == "evaluate":
                last = message, response
            # The eval waits for the answer, so it is idle while a rival is timed.
            if message["kind"] == "analysis" or (message["kind"] == "evaluate" and error):
                verdicts.append(message.get("valid", False))
                # `hello` asks for its two functions four times.
                if name != "hello" or len(verdicts) <= 2:
                    print_rows(*last, verdicts[-1], programs)
            tell(evaluation, answer)
    return evaluation.returncode == 0 and bool(verdicts) and all(verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="the root of a clone of GradBench")
    parser.add_argument("evals", nargs="*", help=f"any of {', '.join(MIDDLE_SIZES)}; default: all")
    parser.add_argument("--all-sizes", action="store_true", help="take all the default sizes")
    parser.add_argument("--options", help="pass these to each eval, in place of the sizes")
    args = parser.parse_args()
    if unknown := set(args.evals) - set(MIDDLE_SIZES):
        parser.error(f"there is no eval {', '.join(sorted(unknown))}")
    if not (args.checkout / "tools" / "manual").is_dir():
        parser.error(f"{args.checkout} is not a clone of GradBench")

    os.environ.update(SYMTENSOR_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    print(
        "| eval | function | size | valid | symtensor | C++ tool | its time | ratio | compiling |"
    )
    print("| --- | --- | --- | --- | ---: | --- | ---: | ---: | ---: |", flush=True)
    failed = []
    for name in args.evals or MIDDLE_SIZES:
        options = args.options or ("" if args.all_sizes else MIDDLE_SIZES[name])
        if not run(args.checkout.resolve(), name, options.split()):
            failed.append(name)
    if failed:
        sys.exit(f"Not valid: {', '.join(failed)}")


if __name__ == "__main__":
    main()
