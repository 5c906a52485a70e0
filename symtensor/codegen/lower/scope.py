"""Where the values of one region are while it is being lowered."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symtensor.codegen.ir import (
    Allocate,
    Assign,
    Buffer,
    Fail,
    If,
    Index,
    Kernel,
    Literal,
    Load,
    Local,
    Output,
    Statement,
    Store,
    Value,
    View,
    mentioned,
)
from symtensor.codegen.lower import values, views
from symtensor.codegen.lower.hints import hint
from symtensor.codegen.lower.kinds import is_tile
from symtensor.codegen.lower.overlays import Shifted
from symtensor.codegen.lower.rounding import Rounding
from symtensor.expr.dtypes import INT64, DType
from symtensor.expr.inequalities import upper_bound
from symtensor.expr.leaves import Constant
from symtensor.expr.node import Binder, Expr
from symtensor.expr.origin import Origin, building_for
from symtensor.expr.primitives.gathering import Gather
from symtensor.expr.primitives.markers import Marker, is_unset
from symtensor.expr.primitives.shapes import Broadcast, Reshape, Slice, Transpose
from symtensor.expr.primitives.windows import Windows
from symtensor.expr.size import (
    FUNCTIONS,
    Atom,
    Computed,
    Derived,
    Dim,
    Shape,
    Symbol,
    computed_in,
    count,
    literal_text,
    maximum,
    of_atom,
)

_MOST_STEPS = 2**36

#: Gives the contiguous memory for a value, once its size is known.
Destination = Callable[[], View]


def grid(shape: Shape) -> tuple[list[tuple[Local, Dim]], list[Dim]]:
    """The axes of a kernel over `shape`, and the position that they stand for."""
    axes: list[tuple[Local, Dim]] = []
    index: list[Dim] = []
    for extent in shape:
        if extent != 1:
            axes.append((Local("ijklmn"[min(len(axes), 5)], INT64), extent))
        index.append(0 if extent == 1 else axes[-1][0].dim)
    return axes, index


def filling(target: View, value: Value, origin: Origin) -> Kernel:
    """The kernel that sets every element of a view to one scalar."""
    axes, index = grid(target.shape)
    output = Output(views.indexed(target, index), value)
    return Kernel(axes, [], [output], f"fill {target.buffer.name}", origin)


class Scope:
    """A block of statements, with the registers and memory of the nodes computed in it.

    A value moves between registers and memory when it is first needed there. For a node of an
    outer scope that happens in that scope, ahead of the loop or branch now being lowered.
    """

    def __init__(
        self,
        outer: Scope | None = None,
        binder: Binder | None = None,
        step: tuple[str, Value] | None = None,
        rounding: Rounding | None = None,
    ) -> None:
        self.outer, self.binder = outer, binder
        #: That of the whole graph, which the outermost scope is given.
        self.rounding: Rounding = outer.rounding if outer else rounding or Rounding(set(), set())
        #: The name of the loop whose body this is, if it is one, and the number of its step.
        self.step = step
        #: What errors call the loop that is being lowered into this block.
        self.next_loop = "a loop"
        #: The index of that loop and its number of steps, in the graph, if that is known.
        self.counter: tuple[Expr, Dim] | None = None
        self.block: list[Statement] = []
        self.tiles: dict[Expr, Value] = {}
        self.views: dict[Expr, View] = {}
        self.destinations: dict[Expr, Destination] = {}
        #: The views that have memory of their own.
        self.copied: set[Expr] = set()
        #: The buffers that are only used inside this block.
        self.scratch: list[Buffer] = []
        #: Whether a triangular matrix, or the matrix that some LU factors are of, is singular.
        self.is_singular: dict[Expr, Local] = {}
        #: What has been tested already, with the test.
        self.tested: set[tuple[str, Expr | Local]] = set()
        #: For the elements of sequences that derivatives have computed, the lines of those.
        self.lines: dict[Expr, Origin] = {}
        self._sizes: dict[Derived, Dim] = {}
        self._packed: dict[tuple[int, View], View] = {}

    def owner(self, x: Expr) -> Scope:
        """The scope that computes `x`."""
        scope = self
        while scope.outer is not None and scope.binder not in x.scope:
            scope = scope.outer
        return scope

    def is_invariant(self, x: Expr) -> bool:
        """Whether a loop lies between here and where `x` is computed."""
        scope, owner = self, self.owner(x)
        while scope is not owner and scope.step is None:
            assert scope.outer is not None
            scope = scope.outer
        return scope is not owner

    def dim(self, dim: Dim) -> Dim:
        """A size of the graph, in terms of locals."""

        if isinstance(dim, int) or not computed_in([dim]):
            return dim
        return sum(k * count(map(self._atom, atoms)) for atoms, k in dim.terms)

    def _atom(self, atom: Atom) -> Dim:
        if isinstance(atom, Computed):
            return self.position(atom.value)
        sources = computed_in([of_atom(atom)])
        if isinstance(atom, Symbol) or not sources:
            return of_atom(atom)
        scope = self
        while scope.outer is not None and not any(scope.binder in x.scope for x in sources):
            scope = scope.outer
        if atom not in scope._sizes:
            size = FUNCTIONS[atom.function](scope.dim(atom.left), scope.dim(atom.right))
            if computed_in([size]):
                size = scope.assign("size", Index(size), is_named=True).dim
            scope._sizes[atom] = size
        return scope._sizes[atom]

    def shape(self, shape: Sequence[Dim]) -> Shape:
        return tuple(map(self.dim, shape))

    def position(self, x: Expr) -> Dim:
        """A single int64, for use in offsets."""
        return as_dim(self.tile(x))

    def define(self, x: Expr, value: Value) -> Value:
        """Make `value` the register of `x`."""
        is_known_so = isinstance(value, Local) and value.name == x.name
        if not is_known_so and (x.name or x.note or not isinstance(value, Local | Literal | Index)):
            value = self.assign(hint(x), value, is_named=bool(x.name), note=x.note)
        self.tiles[x] = value
        return value

    def assign(
        self, name: str, value: Value, is_named: bool = False, note: str | None = None
    ) -> Local:
        """A new local that holds `value`."""
        local = Local(name, value.dtype, value.shape, is_named or bool(note))
        self.block.append(Assign(local, value, note))
        return local

    def tile(self, x: Expr) -> Value:
        """`x`, which is small, in registers."""
        scope = self.owner(x)
        if x not in scope.tiles:
            if isinstance(x.op, Constant) and x.size == 1:
                return scope.define(x, Literal(x.op.value.flat[0]))
            load = Load(views.squeezed(scope.view(x)))
            # A step's part of a sequence reads better by its name than as an offset and a shape.
            with building_for(scope.lines.get(x)):
                scope.tiles[x] = scope.assign(
                    hint(x), load, bool(load.shape and not x.deps and x.scope)
                )
        return scope.tiles[x]

    def view(self, x: Expr) -> View:
        """`x` in memory."""
        scope = self.owner(x)
        if x not in scope.views:
            scope.views[x] = scope._find_view(x)
        return scope.views[x]

    def _find_view(self, x: Expr) -> View:
        if isinstance(x.op, Constant):
            name = hint(x)
            return views.whole(Buffer(name, x.dtype, x.shape, "constant", x.note, x.op.value))
        if x in self.tiles:
            view = self.allocate(f"{hint(x)}_array", x.dtype, x.shape)
            self.block.append(Store(views.squeezed(view), self.tiles[x]))
            return view
        return self.derived_view(x)

    def derived_view(self, x: Expr) -> View:
        """A node that moves elements, as a view of its input's memory."""
        op, source = x.op, self.view(x.inputs[0])
        shape = self.shape(x.shape)
        if isinstance(op, Broadcast):
            return views.stretched(source, shape, op.axes)
        if isinstance(op, Transpose):
            return views.permuted(source, op.axes)
        if isinstance(op, Slice):
            return views.sliced(source, self.shape(op.starts), op.steps, shape)
        if isinstance(op, Windows):
            # Libraries refuse matrices whose rows overlap. Kernels read windows without this copy.
            view = views.windows(source, op.sliding, shape)
            return self.packed(x, view) if op.sliding.may_overlap(op.taps) else view
        if isinstance(op, Shifted):
            (axes, index), view = grid(shape), self.allocate(hint(x), x.dtype, x.shape)
            shifted, guards = op.source(x.inputs[0], index, self.dim)
            load = Load(views.indexed(source, shifted), guards=guards)
            output = Output(views.indexed(view, index), load)
            self.block.append(Kernel(axes, [], [output], view.buffer.name, x.origin))
            return view
        if isinstance(op, Marker):
            return View(source.buffer, source.offset, shape, source.strides)
        if isinstance(op, Gather):
            source = views.indexed(source, [self.position(index) for index in x.inputs[1:]])
        assert isinstance(op, Reshape | Gather), op
        found = views.reshaped(source, shape)
        if found is None:
            copy = self.packed(x.inputs[0], source)
            found = views.dense(copy.buffer, copy.offset, shape)
        return found

    def packed(self, x: Expr, view: View) -> View:
        """The elements of a view of `x` in contiguous memory, which must not be written."""
        if views.is_contiguous(view):
            return views.dense(view.buffer, view.offset, view.shape)
        key = x.serial, view
        if key not in self._packed:
            self._packed[key] = views.whole(self.buffer(f"{hint(x)}_packed", x.dtype, view.shape))
            self.copy(view, self._packed[key], x.origin)
        return self._packed[key]

    def copy(self, source: View, target: View, origin: Origin) -> None:
        """Copy between views of one shape."""
        axes, index = grid(target.shape)
        output = Output(views.indexed(target, index), Load(views.indexed(source, index)))
        self.block.append(Kernel(axes, [], [output], f"copy to {target.buffer.name}", origin))

    def put(self, x: Expr, target: View) -> None:
        """Write `x`, which is in registers or memory, to `target`."""
        if is_tile(x):
            self.block.append(Store(views.squeezed(target), self.tile(x)))
        elif isinstance(x.op, Broadcast) and not x.op.axes:
            self.block.append(filling(target, self.tile(x.inputs[0]), x.origin))
        elif not is_unset(x) and self.view(x) != target:
            self.copy(self.view(x), target, x.origin)

    def buffer(
        self,
        name: str,
        dtype: DType,
        shape: Shape,
        role: str = "scratch",
        allocator: Scope | None = None,
    ) -> Buffer:
        """New memory of a lowered shape, which this scope or an outer `allocator` asks for."""
        buffer = Buffer(name, dtype, shape, role)
        if computed_in(shape):
            (allocator := allocator or self)._refuse_huge(shape)
            allocator.block.append(Allocate(buffer))
        scope: Scope | None = self
        while scope is not None and role == "scratch":
            scope.scratch.append(buffer)
            scope = scope.outer
        return buffer

    def _refuse_huge(self, shape: Shape) -> None:
        """Within a loop, the size of a buffer is an int64, which must not wrap around."""
        for local in mentioned(shape) if self.outer is not None else ():
            if isinstance(local, Local) and ("size", local) not in self.tested:
                self.tested.add(("size", local))
                message = f"cannot keep {{0}} steps of {literal_text(self.next_loop)}"
                error = self.failure(MemoryError, message, [local], None)
                self.fail_if(values.elementwise("greater", local, Index(_MOST_STEPS)), error)

    def allocate(self, name: str, dtype: DType, shape: Sequence[Dim]) -> View:
        """New memory of a shape of the graph."""
        # What has a largest size over the steps of a loop is allocated once, before the loop.
        scope, room = self, tuple(shape)
        while computed_in(room) and scope.step and scope.outer:
            larger = scope._largest(room)
            if larger is None:
                break
            scope, room = scope.outer, tuple(maximum(dim, 0) for dim in larger)
        buffer = self.buffer(name, dtype, scope.shape(room), allocator=scope)
        return views.dense(buffer, 0, self.shape(shape))

    def _largest(self, shape: Shape) -> Shape | None:
        """A shape that is known before this loop, and holds `shape` in any of its steps."""

        def varies(dim: Dim) -> bool:
            return any(self.binder in x.scope for x in computed_in([dim]))

        bounds = []
        for dim in shape:
            bound = upper_bound(dim, *self.counter) if self.counter and varies(dim) else dim
            if bound is None or varies(bound):
                return None
            bounds.append(bound)
        return tuple(bounds)

    def place(self, x: Expr) -> View:
        """The contiguous memory that `x` is to be computed into."""
        if x not in self.views:
            if x in self.destinations:
                self.take_over(x, self.destinations[x]())
            else:
                self.views[x] = self.allocate(hint(x), x.dtype, x.shape)
        return self.views[x]

    def take_over(self, x: Expr, memory: View) -> None:
        """Let `x` be what the contiguous `memory` holds from now on."""
        self.views[x] = views.dense(memory.buffer, memory.offset, self.shape(x.shape))

    def failure(
        self, kind: type[Exception], message: str, details: Sequence[Value], origin: Origin | None
    ) -> Fail:
        """An error that also says in which step it happened. `message` formats the details."""
        details, scope = list(details), self
        while scope.outer is not None:
            if scope.step is not None and len(details) < 5:
                message += f", in step {{{len(details)}}} of {literal_text(repr(scope.step[0]))}"
                details.append(scope.step[1])
            scope = scope.outer
        location = f" (at {literal_text(origin)})" if origin else ""
        return Fail(kind, message + location, tuple(details))

    def fail_if(self, condition: Value, failure: Fail) -> None:
        self.block.append(If(condition, [failure]))


def as_dim(value: Value) -> Dim:
    """An int64 scalar that is a local, a literal or a size, as a size."""
    if isinstance(value, Literal):
        return int(value.value)  # type: ignore[call-overload]
    assert isinstance(value, Local | Index)
    return value.dim
