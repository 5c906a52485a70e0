"""The kernel IR: imperative statements over flat buffers and small values in registers.

It names no target. A target's schedule turns each `Kernel` into what it can run, and its printer
spells the result. Offsets and extents are size polynomials, in which a `Local` may be an atom.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from symtensor.expr.dtypes import INT64, DType
from symtensor.expr.origin import Origin, inherited_origin
from symtensor.expr.size import Computed, Dim, Shape, Size, computed_in, count, of_atom
from symtensor.loop.loop import Derivation

#: The shape of a value in registers. A string stands for the target's number of lanes.
TileShape: TypeAlias = tuple[int | str, ...]

_serials = itertools.count()


@dataclass(eq=False)
class Buffer:
    """Flat memory. `role` is "input", "constant", "output" or "scratch"."""

    name: str
    dtype: DType
    shape: Shape
    role: str = "scratch"
    note: str | None = None
    contents: np.ndarray | None = None
    #: The loop whose steps it holds, for the error if there is no memory for it.
    keeper: str | None = None

    @property
    def size(self) -> Dim:
        return count(self.shape)


@dataclass(frozen=True)
class View:
    """Elements of a buffer at `offset + sum(index * stride)`."""

    buffer: Buffer
    offset: Dim = 0
    shape: Shape = ()
    strides: Shape = ()


@dataclass(frozen=True)
class Address:
    """Where a view starts, as an argument of a routine."""

    view: View


@dataclass(eq=False)
class Local:
    """A variable that holds a scalar or a tile. One that `is_named` is kept for the reader."""

    name: str
    dtype: DType
    shape: TileShape = ()
    is_named: bool = False
    note: str | None = None
    serial: int = field(default_factory=_serials.__next__)

    @property
    def dim(self) -> Size:
        """This int64 scalar, for use in offsets and extents."""
        return of_atom(Computed(self))  # type: ignore[arg-type]


def local_of(atom: Computed) -> Local:
    """The local behind an atom of a lowered size."""
    return cast(Local, atom.value)


@dataclass(frozen=True, eq=False)
class Literal:
    value: np.generic
    shape: TileShape = ()

    @property
    def dtype(self) -> DType:
        return self.value.dtype


@dataclass(frozen=True, eq=False)
class Index:
    """A size polynomial as a value."""

    dim: Dim
    dtype: DType = INT64
    shape: TileShape = ()


@dataclass(frozen=True, eq=False)
class Lanes:
    """Which lanes a load or store covers: `width` elements `stride` apart, but at most `count`."""

    width: str
    stride: Dim
    count: Dim | None
    #: For a load, how many of the first lanes it may have to skip. Then `count` may be negative.
    skip: Dim | None = None
    #: Whether the buffer is too large for the cache, so that what follows is worth prefetching.
    is_streamed: bool = False


@dataclass(frozen=True, eq=False)
class Load:
    """A read. If any of its `guards` is negative, it gives 0 and touches no memory."""

    view: View
    lanes: Lanes | None = None
    guards: tuple[Dim, ...] = ()

    @property
    def dtype(self) -> DType:
        return self.view.buffer.dtype

    @property
    def shape(self) -> TileShape:
        return (self.lanes.width,) if self.lanes else self.view.shape  # type: ignore[return-value]


@dataclass(frozen=True, eq=False)
class Call:
    """A pure function: a row of the elementwise table, or an operation on tiles.

    Arguments are values, static settings, and tuples of those.
    """

    function: str
    arguments: tuple[Any, ...]
    dtype: DType
    shape: TileShape = ()
    origin: Origin | None = field(default_factory=inherited_origin)


Value: TypeAlias = Local | Literal | Index | Load | Call


@dataclass(eq=False, kw_only=True)
class Cited:
    """A statement that emitted source shows under a line of the model."""

    origin: Origin | None = field(default_factory=inherited_origin)
    #: The line that it is shown under instead, because it only prepares for that one.
    moved_to: Origin | None = None


@dataclass(eq=False)
class Assign(Cited):
    target: Local
    value: Value
    note: str | None = None


@dataclass(eq=False)
class Store(Cited):
    view: View
    value: Value
    lanes: Lanes | None = None
    note: str | None = None


@dataclass(eq=False)
class Output(Cited):
    """What a Kernel does with a value at each point: store it, or `combine` it into its place.

    A reduction is `over` some axes and starts from its identity. With `combine` but no such axes,
    values are combined with what is in memory, and places may repeat.
    """

    view: View
    value: Value
    combine: str | None = None
    over: tuple[Local, ...] = ()
    note: str | None = None


@dataclass(eq=False)
class Kernel:
    """Scalar statements at every point of a grid, then its outputs.

    Points are independent, except along the first `ordered` axes: there a place may repeat, and
    is written in C order. An axis appears only in offsets, guards and `Index` values, which is
    where the targets rewrite it.
    """

    axes: list[tuple[Local, Dim]]
    body: list[Statement]
    outputs: list[Output]
    title: str
    origin: Origin
    ordered: int = 0


@dataclass(eq=False)
class For:
    """A serial loop over range(start, stop, step), or the same indices backward."""

    index: Local
    stop: Dim
    body: list[Statement]
    start: Dim = 0
    step: int | str = 1
    reverse: bool = False
    title: str | None = None
    origin: Origin | None = None
    #: Whether it may run for long without touching new memory, and so should poll for a stop.
    polls: bool = False
    #: The work of all iterations, where that is known better than from the body.
    cost: Dim | None = None
    #: Whether it is a loop of the graph, as opposed to one over the elements of an array.
    is_step: bool = False
    #: The buffers that keep nothing from one iteration to the next.
    private: list[Buffer] = field(default_factory=list)
    derivations: tuple[Derivation, ...] = ()


@dataclass(eq=False)
class Parallel:
    """Independent iterations. Each concurrent worker has its own copy of the `private` buffers."""

    index: Local
    stop: Dim
    body: list[Statement]
    private: list[Buffer]
    name: str
    title: str
    origin: Origin
    #: The work of all iterations, where that is known better than from the body.
    cost: Dim | None = None


@dataclass(eq=False)
class Repeat:
    """Runs its body again and again, until a `Break` in it."""

    body: list[Statement]
    title: str
    origin: Origin
    #: If given, the body allocates by this size, and ends by breaking or else enlarging it.
    room: Local | None = None


@dataclass(eq=False)
class Break:
    pass


@dataclass(eq=False)
class If:
    condition: Value
    body: list[Statement]
    otherwise: list[Statement] = field(default_factory=list)
    title: str | None = None
    origin: Origin | None = field(default_factory=inherited_origin)
    moved_to: Origin | None = None


@dataclass(eq=False)
class Peeled(If):
    """One step of a loop, which runs if the loop has any. No local of its own outlives it."""

    derivations: tuple[Derivation, ...] = ()


@dataclass(eq=False)
class Fail:
    """Ends the call with an error. `message` is a format string for the integer `details`."""

    kind: type[Exception]
    message: str
    details: tuple[Value, ...]


@dataclass(eq=False)
class Product:
    """out = a @ b, for matrices that each have a stride of 1. `out` is contiguous.

    The zeros of `a`, if `absorbing` is 0, or of `b`, if it is 1, give zero even against NaN.
    """

    out: View
    a: View
    b: View
    title: str
    origin: Origin
    absorbing: int | None = None
    serial: bool = False


@dataclass(eq=False)
class Routine(Cited):
    """A call that may overwrite any buffer among its arguments, except the `unchanged` one."""

    function: str
    arguments: tuple[Any, ...]
    result: Local | None = None
    unchanged: Buffer | None = None


class Scratch(NamedTuple):
    """Flat memory that a routine works in."""

    name: str
    dtype: DType
    size: Dim


@dataclass(frozen=True)
class Recipe:
    """How the targets call a routine, which has one name on all of them.

    On the CPU it is `function(out, x, *cpu_scratch, count, *settings, *cpu_settings)`. In a CUDA
    kernel, `function<Team>(out, x, *cuda_scratch, *settings)` solves one problem. The CUDA driver
    calls `function(cupy, out, x, *settings)` for the whole stack.
    """

    function: str
    #: Sizes and flags.
    settings: tuple[Dim | bool, ...]
    #: The operations of one problem.
    cost: Dim
    cpu_scratch: tuple[Scratch, ...] = ()
    cpu_settings: tuple[Dim | bool, ...] = ()
    #: The number of problems in one thread's call is a multiple of this, except in the last.
    grain: int = 1
    #: None if CUDA kernels have no version of it.
    cuda_scratch: tuple[Scratch, ...] | None = None
    #: Whether that version is better than the library's even where the driver could call that.
    suits_a_block: bool = False


@dataclass(eq=False)
class Stacked:
    """A routine that fills each row of `out` from that of `source`. Both are contiguous."""

    recipe: Recipe
    out: View
    source: View
    origin: Origin
    scratch: list[Buffer] = field(default_factory=list)

    @property
    def cost(self) -> Dim:
        return self.out.shape[0] * self.recipe.cost


@dataclass(eq=False)
class Host:
    """A call back into Python, with contiguous arrays. The last may receive a result."""

    op: Any
    arrays: tuple[View, ...]


@dataclass(eq=False)
class Allocate:
    """From here on the size of `buffer`, which depends on data, is known."""

    buffer: Buffer


Statement: TypeAlias = (
    Assign
    | Store
    | Kernel
    | For
    | Parallel
    | Repeat
    | Break
    | If
    | Fail
    | Product
    | Routine
    | Stacked
    | Host
    | Allocate
)


@dataclass(eq=False)
class Program:
    """A function from `inputs` to `outputs`."""

    inputs: list[Buffer]
    outputs: list[Buffer]
    body: list[Statement]


def blocks_of(statement: Statement) -> list[list[Statement]]:
    """The lists of statements directly inside one."""
    if isinstance(statement, If):
        return [statement.body, statement.otherwise]
    return [statement.body] if isinstance(statement, For | Parallel | Repeat | Kernel) else []


def line_of(statement: Statement) -> Origin | None:
    """The line of the model that a statement is shown under, if it has one of its own."""
    return getattr(statement, "moved_to", None) or getattr(statement, "origin", None)


def walk(block: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement of a block, nested ones included."""
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


_HOLDERS = frozenset([View, Address, Index, Lanes, Load, Call, Output])
_VARIABLES = (Local, Buffer)


def mentioned(item: Any) -> Iterator[Local | Buffer]:
    """The locals and buffers in a value, view, size, or tuple of those, once for each use."""
    pending = [item]
    while pending:
        item = pending.pop()
        kind = type(item)
        if kind is tuple or kind is list:
            pending += reversed(item)
        elif kind in _HOLDERS:
            pending += reversed(vars(item).values())
        elif kind is Size:
            yield from computed_in([item])  # type: ignore[misc]
        elif isinstance(item, _VARIABLES):
            yield item


def reads(statement: Statement) -> Iterator[Local | Buffer]:
    """What a statement itself may read, apart from the blocks inside it."""
    if isinstance(statement, Store):
        view = statement.view
        return mentioned((view.offset, view.strides, statement.value, statement.lanes))
    if isinstance(statement, Allocate):
        return mentioned(statement.buffer.shape)
    if isinstance(statement, Stacked):
        settings = (*statement.recipe.settings, *statement.recipe.cpu_settings)
        return mentioned((statement.out, statement.source, statement.scratch, settings))
    skipped = ("target", "index", "result", "private", "derivations", "origin", "moved_to")
    return mentioned([part for name, part in vars(statement).items() if name not in skipped])


def writes(statement: Statement) -> Iterator[Local | Buffer]:
    """What a statement itself may write, apart from the blocks inside it."""
    if isinstance(statement, Assign):
        yield statement.target
    elif isinstance(statement, For | Parallel):
        yield statement.index
    elif isinstance(statement, Store | Product):
        yield (statement.view if isinstance(statement, Store) else statement.out).buffer
    elif isinstance(statement, Kernel):
        yield from (output.view.buffer for output in statement.outputs)
    elif isinstance(statement, Allocate):
        yield statement.buffer
    elif isinstance(statement, Stacked):
        yield from (statement.out.buffer, *statement.scratch)
    elif isinstance(statement, Host) and not statement.op.passes_through:
        yield statement.arrays[-1].buffer
    elif isinstance(statement, Routine):
        buffers = (x for x in mentioned(statement.arguments) if isinstance(x, Buffer))
        yield from (x for x in buffers if x is not statement.unchanged)
        yield from [statement.result] if statement.result else []


def touched(block: Iterable[Statement]) -> dict[Local | Buffer, None]:
    """Everything that a block reads or writes, in order of appearance."""
    return {x: None for s in walk(block) for x in itertools.chain(reads(s), writes(s))}
