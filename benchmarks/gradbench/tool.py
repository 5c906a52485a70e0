"""symtensor as a tool of GradBench: one JSON message a line on stdin, one response on stdout.

    python -m benchmarks.gradbench.tool

A module in `evals/` has the functions that its eval names. Its `arguments(given)` unpacks the
input, and its optional `output(function, result)` packs a result for JSON. Neither is timed.
"""

import importlib
import json
import sys
import time
import traceback

import symtensor as st


def module_named(name):
    return importlib.import_module(f"{__package__}.evals.{name}")


def evaluate(module, function, given):
    """The output of a function, and the times of its first call and of each later one."""
    module = module_named(module)
    # A new `jit` for each input compiles for its exact shapes, whatever came before.
    compiled, arguments = st.jit(getattr(module, function)), module.arguments(given)
    runs = given if isinstance(given, dict) else {}

    def call(name):
        start = time.perf_counter_ns()
        result = compiled(*arguments)
        timings.append({"name": name, "nanoseconds": time.perf_counter_ns() - start})
        return result

    timings, elapsed = [], 0
    result = call("prepare")
    while len(timings) <= runs.get("min_runs", 1) or elapsed < runs.get("min_seconds", 0):
        result = call("evaluate")
        elapsed += timings[-1]["nanoseconds"] / 1e9
    output = module.output(function, result) if hasattr(module, "output") else result
    return {"output": output, "timings": timings}


def respond(message):
    """The line that answers a message."""
    response = {"id": message["id"]}
    try:
        match message["kind"]:
            case "start":
                response["tool"] = "symtensor"
            case "define":
                module_named(message["module"])
                response["success"] = True
            case "evaluate":
                response |= evaluate(message["module"], message["function"], message["input"])
                response["success"] = True
        # GradBench's validator would take NaN for a match.
        return json.dumps(response, default=lambda array: array.tolist(), allow_nan=False)
    except Exception:
        return json.dumps({"id": message["id"], "success": False, "error": traceback.format_exc()})


if __name__ == "__main__":
    for line in sys.stdin:
        print(respond(json.loads(line)), flush=True)
