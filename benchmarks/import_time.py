"""Time `import symtensor`, and the loading that its first use brings, against `import numpy`.

Each figure is the least of several fresh processes, with bytecode cached.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STATEMENTS = [
    "import numpy",
    "import symtensor",
    "import numpy, symtensor",
    "import symtensor; symtensor.vector",
]
TIMER = "import time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"


def seconds(statement: str, bytecode: str) -> float:
    environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", TIMER.format(statement)]
    return float(subprocess.check_output(command, cwd=ROOT, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=15)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as bytecode:
        rounds = [[seconds(each, bytecode) for each in STATEMENTS] for _ in range(repeats + 1)]
    best = [min(times) for times in zip(*rounds[1:], strict=True)]
    for statement, time in zip(STATEMENTS, best, strict=True):
        print(f"{statement:36} {1000 * time:7.1f} ms {time / best[0]:6.2f}x")


if __name__ == "__main__":
    main()
