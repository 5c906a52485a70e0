"""Runs kernel source as the compiler does: from a string, here or in a new process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from symtensor.codegen.cpu import support
from symtensor.runtime.loading import executed

PACKAGE = support.__name__
ROOT = Path(support.__file__).parents[4]


def header(module):
    return (
        "import numpy as np\n"
        "from numpy import bool_, float32, float64, int8, int64, uint8, uint64\n"
        f"from {PACKAGE}.host.driver import Workspaces\n"
        f"from {PACKAGE}.{module} import *\n"
    )


def define(source, module="jit.kernel", **names):
    """Run `source` with the names of one support module, and return its globals."""
    return executed(header(module) + textwrap.dedent(source), names)


def start(source, module="jit.kernel", **environment):
    return subprocess.Popen(
        [sys.executable, "-c", header(module) + textwrap.dedent(source)],
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """Return what a process printed, once it has ended well."""
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()
