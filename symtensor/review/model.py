"""A function as the tools of this package see it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from symtensor.codegen.cpu.module import Module
from symtensor.expr.leaves import Shared
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.expr.size import Requirement, Symbol
from symtensor.expr.tree import Structure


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
    #: Groups of axes that are paired by position.
    paired: Sequence[Sequence[tuple[Expr, int]]]
    module: Module

    def refuse_host_calls(self, action: str) -> None:
        """Raise if the kernels call back into Python, which `action` cannot provide for."""
        hosts = dict.fromkeys(map(str, self.module.tables.hosts))
        if hosts:
            raise located(
                ValueError,
                f"cannot {action}: {self.name!r} calls back into Python for {' and '.join(hosts)}",
            )
