"""A function as the tools of this package see it."""

from __future__ import annotations

import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from symtensor.codegen.cpu.module import Module
from symtensor.expr.leaves import Shared
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.size import Requirement, Symbol
from symtensor.expr.tree import Structure

Destination: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Model:
    """The driver in `module` takes `inputs`, then `shared`, and returns an array for each root.

    The roots are the leaves of `structure`, then the new values of `updated`.
    """

    name: str
    inputs: Sequence[Expr]
    shared: Sequence[Shared]
    updated: Sequence[Shared]
    roots: Sequence[Expr]
    structure: Structure
    #: Each named size, with the input and the axis that give it.
    sizes: Mapping[Symbol, tuple[Expr, int]]
    requirements: Sequence[Requirement]
    module: Module

    def refuse_host_calls(self, action: str) -> None:
        """Raise if the kernels call back into Python, which `action` cannot provide for."""
        hosts = dict.fromkeys(map(str, self.module.tables.hosts))
        if hosts:
            raise located(
                ValueError,
                f"cannot {action}: {self.name!r} calls back into Python for {' and '.join(hosts)}",
            )


def write_atomically(path: Destination, text: str) -> None:
    """Whoever reads `path`, even after a crash, finds all of the old file or all of the new."""
    target = Path(os.path.realpath(path))
    unfinished = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(unfinished, "x", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            unfinished.chmod(target.stat().st_mode)
        os.replace(unfinished, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if unfinished.exists():
            unfinished.unlink()
