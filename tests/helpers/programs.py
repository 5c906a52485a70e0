"""Programs that tests need from the system, and that pip does not install."""

import os
import shutil
import sys
from pathlib import Path

import pytest


def missing(what):
    """Skips the test, or fails it if SYMTENSOR_REQUIRE_PROGRAMS is set, as it is in CI."""
    stop = pytest.fail if os.environ.get("SYMTENSOR_REQUIRE_PROGRAMS") else pytest.skip
    stop(f"needs {what}")


def find_program(*names):
    """The path of the first of these programs that is beside Python or on the search path."""
    for name in names:
        if path := shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name):
            return path
    return missing(names[0])
