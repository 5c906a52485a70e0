"""Running Python afresh."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd=ROOT, **variables):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": str(ROOT), **variables},
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )


def output_of(code, **settings):
    result = python("-c", code, **settings)
    assert result.returncode == 0, result.stderr
    return result.stdout
