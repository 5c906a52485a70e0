"""What the CUDA schedule adds to the kernel IR: steps of the driver, and statements of kernels."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from symtensor.codegen import ir
from symtensor.expr.dtypes import INT64
from symtensor.expr.origin import Origin
from symtensor.expr.size import Dim, substitute

WARP = 32
BLOCK_THREADS = 256


class Builtin(ir.Local):
    """A number that every thread knows without being told. Its name is the C++ for it."""


def _builtin(text: str) -> Dim:
    return Builtin(text, INT64).dim


LANE, BLOCK_RANK, BLOCKS = map(_builtin, ["lane()", "Grid::block()", "Grid::blocks()"])


class Team(enum.Enum):
    """The threads that run a statement together. A value is the name of a C++ class."""

    THREAD = "Thread"
    BLOCK = "Block"
    GRID = "Grid"

    def __init__(self, name: str) -> None:
        numbers = (_builtin(f"{name}::{part}()") for part in ("rank", "size", "warp", "warps"))
        self.rank, self.size, self.warp, self.warps = numbers


@dataclass(eq=False)
class Strided(ir.For):
    """A loop over range(start, stop, stride), which are all known only as the kernel runs."""

    stride: Dim = 1


@dataclass(eq=False)
class Section(ir.If):
    """Statements that each thread of a team runs on its own share of the work."""


@dataclass(eq=False)
class Launch:
    """A kernel, and the driver's call of it."""

    name: str
    title: str | None
    origin: Origin | None
    body: list[ir.Statement]
    blocks: Dim
    threads: int
    #: Whether all threads of a block run the body in step, and share its sections.
    is_cooperative: bool = False
    #: Tells which of several failures comes first.
    position: ir.Local | None = None
    #: Whether it must do nothing if an earlier launch has failed.
    is_guarded: bool = False
    #: Buffers of which each worker has its own part of a pool, and the number of workers.
    pools: dict[ir.Buffer, ir.Buffer] = field(default_factory=dict)
    workers: Dim = 1
    #: Buffers that live in shared memory.
    shared: list[ir.Buffer] = field(default_factory=list)


@dataclass(eq=False)
class Fetch:
    """The driver waits for the device and reads a local, which is kept at `view`."""

    local: ir.Local
    view: ir.View | None = None


@dataclass(eq=False)
class Products:
    """`count` products like `first`, whose three matrices each move by one of `strides`."""

    first: ir.Product
    count: Dim = 1
    strides: tuple[Dim, ...] = (0, 0, 0)


#: A step of the driver: one of the three classes above, a library's Routine, or a statement that
#: the driver runs itself (a loop or a branch around further steps, Assign, Allocate, Host, Break).
Step: TypeAlias = Any


def guess(dim: Dim, named: int = 1_000) -> int:
    """A size, if each part of it that is not fixed is `named`."""
    return max(substitute(dim, lambda _: named), 0)


def written_in(block: list[ir.Statement]) -> set[ir.Local | ir.Buffer]:
    """Everything that a block may write."""
    return {x for statement in ir.walk(block) for x in ir.writes(statement)}
