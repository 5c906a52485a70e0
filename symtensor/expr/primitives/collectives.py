"""Host calls that several processes make together."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from symtensor.expr.node import Expr, Node
from symtensor.expr.op import Type
from symtensor.expr.primitives.host import HostCall


@dataclass(frozen=True)
class Collective(HostCall):
    """Its result is a vector. Unless its `turn` is 0, its last input is only waited for."""

    #: When the user's call was made, and then each derivative that led to this one.
    lineage: tuple[int, ...] = field(repr=False)
    turn: int = field(default=0, kw_only=True, repr=False)
    turns: int = field(default=1, kw_only=True, repr=False)
    has_effect = True


@dataclass(frozen=True)
class After(HostCall):
    """Its first input, once the second has been computed."""

    label: str
    has_effect = True
    passes_through = True

    def infer(self, *inputs: Expr) -> Type:
        return inputs[0].type

    def call(self, *arrays: np.ndarray) -> None:
        pass

    def __str__(self) -> str:
        return self.label


def is_collective(node: Node) -> bool:
    """Whether other processes must compute `node` too."""
    return isinstance(node, Expr) and isinstance(node.op, Collective)
