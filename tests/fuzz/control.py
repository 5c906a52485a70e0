"""Ways to draw loops, branches and mapped functions."""

import contextlib

from tests.fuzz import library, operations
from tests.fuzz.builder import BOOL, INT64, Builder, Unsuitable, require
from tests.fuzz.programs import Dim, Function, Statement, tuple_of

_DEEPEST = 3


class Drawer(Builder):
    """A Builder that also draws control flow, from a random subset of the operations."""

    #: What the next body is to be made of.
    waiting = None

    def inside(self, operation, nest):
        """The float results of `operation`, drawn within the loops and maps that `nest` lists."""
        start = len(self.visible)
        if nest:
            self.waiting = lambda: self.inside(operation, nest[1:])
            nest[0](self)
            made = self.statements[-1].targets
        else:
            operation(self)
            made = self.visible[start:][-1:]
        require(any(x.dtype.kind == "f" for x in made))
        return tuple(x for x in made if x.dtype.kind == "f")

    def choose_operations(self, extreme):
        # A few operations used often meet each other in more ways than all of them used once.
        share = self.one_of(0.8, 0.4, 0.2)
        weights = {op: w for op, w in operations.OPERATIONS.items() if self.chance(share)}
        weights |= {op: w for op, w in library.OPERATIONS.items() if self.chance(0.15)}
        weights |= {operations.binary: 3, operations.tempting: 2 * extreme}
        self.simple = [op for op, weight in weights.items() for _ in range(weight)]
        self.control = [scan, scan, scan, scan, fori, while_loop, cond, vmap, vmap]

    def draw(self, statements):
        for _ in range(statements):
            nests = self.depth < _DEEPEST and self.chance(0.13)
            self.attempt(self.control if nests else self.simple)

    def attempt(self, options):
        for _ in range(5):
            with contextlib.suppress(Unsuitable):
                return self.one_of(*options)(self)

    def draw_body(self):
        """Some statements, and the values that they define."""
        start = len(self.visible)
        if self.waiting:
            waiting, self.waiting = self.waiting, None
            return list(waiting())
        self.draw(self.between(1, 4))
        return self.visible[start:] or [self.pick()]

    def successor(self, carry, carries, made):
        """The next value of a carry."""
        alike = [x for x in [*carries, *made] if (x.shape, x.dtype) == (carry.shape, carry.dtype)]
        with contextlib.suppress(Unsuitable):
            match self.between(0, 9):
                case 0 | 1:
                    return self.one_of(*alike)
                case 2 | 3 if carry.ndim:
                    return operations.update(self, self.one_of(carry, carry, *alike))
                case 4 if carry.ndim:
                    return operations.shift(self, carry)
                case 5 if carry.ndim and carry.dtype.kind == "f":
                    weights = self.exactly(carry.shape[-1:] * 2, carry.dtype)
                    carry = self.emit(f"xp.tanh({carry} @ {weights})", carry.shape, carry.dtype)
                case 6:
                    carry = self.one_of(*alike)
        return self.mixed(carry, self.recent(made))

    def starts(self):
        """The first values of some carries, often several of one type."""
        values = [self.pick()]
        for _ in range(self.one_of(0, 1, 1, 2, 3)):
            last = values[-1]
            values.append(self.exactly(last.shape, last.dtype) if self.chance(0.4) else self.pick())
        return [
            self.emit(f"xp.zeros_like({x})", x.shape, x.dtype) if self.chance(0.15) else x
            for x in values
        ]

    def copies(self, values):
        return [self.variable(x.shape, x.dtype) for x in values]

    def mapped(self, longest):
        """A size, and some values with an axis of that size, each with the axis."""
        dim = self.one_of(*self.dims, *self.pick().shape * 2)
        require(dim.size * self.repeats <= longest)
        pairs = []
        for _ in range(self.one_of(1, 1, 2, 3)):
            found = [x for x in self.visible if dim in x.shape]
            if not found or (self.chance(0.3) and not dim.is_computed):
                shape = (dim, *self.any_shape()[:2])
                found = [
                    self.new_input(shape if self.fits(shape) else [dim], self.one_of(*self.dtypes))
                ]
            x = self.recent(found)
            pairs.append((x, x.shape.index(dim)))
        return dim, pairs

    def row_of(self, x, axis):
        return self.variable(x.shape[:axis] + x.shape[axis + 1 :], x.dtype)


def scan(b):
    init = b.starts() if b.chance(0.92) else []
    options = ", reverse=True" if b.chance(0.3) else ""
    options += f", checkpoint={b.one_of(2, 3, 'sqrt')!r}" if b.chance(0.1) else ""
    options += ", truncate=2" if b.chance(0.03) and "checkpoint" not in options else ""
    if b.chance(0.75):
        steps, pairs = b.mapped(140)
        rows = [b.row_of(x, axis) for x, axis in pairs]
        xs = tuple_of(f"xp.moveaxis({x}, {axis}, 0)" if axis else x for x, axis in pairs)
    else:
        steps, rows, xs = Dim(b.between(0, 4)), [], "None"
        length = b.small_count(4) if b.chance(0.5) else None
        options += f", length={length or steps.size}"
        steps = Dim(0, f"?{length}") if length else steps
    carries = b.copies(init)
    parameters = b.random.sample(carries + rows, len(carries + rows))
    with b.function(parameters, 4 if steps.is_computed else steps.size) as statements:
        made = b.draw_body()
        following = [b.successor(carry, carries, made) for carry in carries]
        choices = [*carries, *rows, *made, *following]
        ys = [b.recent(choices) for _ in range(b.between(0 if init else 1, 2))]
    shapes = [(steps, *y.shape) for y in ys]
    require(all(map(b.fits, shapes)) and b.can_return(ys))
    last, stacked = (
        b.copies(init),
        [b.variable(s, y.dtype) for s, y in zip(shapes, ys, strict=True)],
    )
    patterns = (tuple_of(carries), tuple_of(rows))
    result = f"{tuple_of(following)}, {tuple_of(ys)}"
    step = Function(b.name("step"), patterns, tuple(statements), result)
    text = f"xp.scan({step.name}, {tuple_of(init)}, {xs}{options})"
    pattern = f"{tuple_of(last)}, {tuple_of(stacked)}"
    b.add(Statement((*last, *stacked), text, (step,), pattern))
    if steps.is_computed and b.is_mapped:
        # Each row has a length of its own, so only sums over it are offered to later statements.
        b.visible = [x for x in b.visible if x not in stacked]
        for y in stacked:
            b.emit(f"{y}.sum(axis=0, dtype='{y.dtype}')", y.shape[1:], y.dtype, True)


def history(b):
    """An array whose length depends on data, for later statements to work on."""
    start, length = b.pick("f"), b.small_count(4)
    text = f"xp.scan(lambda c, _: (xp.cos(c), (c,)), {start}, None, length={length})[1][0]"
    b.emit(text, (Dim(0, f"?{length}"), *start.shape), start.dtype, True)


def last_row(b):
    """The last row of a history, which has none if its loop takes no steps."""
    history(b)
    rows = b.visible[-1]
    return b.emit(f"{rows}[-1]", rows.shape[1:], rows.dtype)


def fori(b):
    init, lower = b.starts(), b.between(0, 2)
    upper = b.small_count(5) if b.chance(0.5) else b.between(0, 5)
    counter, carries = b.variable((), INT64), b.copies(init)
    with b.function([counter, *carries], 4) as statements:
        made = b.draw_body()
        following = [b.successor(carry, carries, made) for carry in carries]
    patterns = (counter.name, tuple_of(carries))
    body = Function(b.name("body"), patterns, tuple(statements), tuple_of(following))
    last, text = b.copies(init), f"xp.fori_loop({lower}, {upper}, {body.name}, {tuple_of(init)})"
    b.add(Statement(tuple(last), text, (body,), tuple_of(last)))


def while_loop(b):
    init = [b.small_count(2), *b.starts()]
    tested, carries = b.copies(init), b.copies(init)
    with b.function(tested, 4) as statements:
        goes_on = f"{tested[0]} < 4"
        if b.chance(0.5):
            goes_on = (
                f"({goes_on}) & ({b.cast(b.squeezed_into(b.pick(), ()), BOOL)} | ({tested[0]} < 2))"
            )
    test = Function(b.name("test"), (tuple_of(tested),), tuple(statements), goes_on)
    with b.function(carries, 4) as statements:
        made = b.draw_body()
        following = [f"{carries[0]} + 1", *(b.successor(c, carries, made) for c in carries[1:])]
    body = Function(b.name("body"), (tuple_of(carries),), tuple(statements), tuple_of(following))
    last, text = b.copies(init), f"xp.while_loop({test.name}, {body.name}, {tuple_of(init)})"
    b.add(Statement(tuple(last), text, (test, body), tuple_of(last)))


def cond(b):
    predicate, operands, branches = b.cast(b.squeezed_into(b.pick(), ()), BOOL), b.starts(), []
    for _ in range(2):
        parameters = b.copies(operands)
        with b.function(parameters) as statements:
            made = b.draw_body()
            results = [x if b.chance(0.2) else b.successor(x, parameters, made) for x in parameters]
        names = tuple(x.name for x in parameters)
        branches.append(Function(b.name("branch"), names, tuple(statements), tuple_of(results)))
    results = b.copies(operands)
    text = f"xp.cond({predicate}, {branches[0].name}, {branches[1].name}, *{tuple_of(operands)})"
    b.add(Statement(tuple(results), text, tuple(branches), tuple_of(results)))


def vmap(b, loops=()):
    dim, pairs = b.mapped(300)
    rows = [b.row_of(x, axis) for x, axis in pairs]
    may_loop = b.depth + 1 < _DEEPEST and not b.waiting
    with b.function(rows, dim.size, is_mapped=True) as statements:
        made = [] if loops else b.draw_body()
        if loops or (may_loop and b.chance(0.3)):
            b.attempt(loops or [scan, while_loop, cond, fori])
            made = b.visible[-3:]
        results = [b.recent(made) for _ in range(b.between(1, 2))]
    require(all(b.fits((dim, *x.shape)) for x in results) and b.can_return(results))
    body = Function(b.name("row"), tuple(map(str, rows)), tuple(statements), tuple_of(results))
    values, axes = zip(*pairs, strict=True)
    stacked = [b.variable((dim, *x.shape), x.dtype) for x in results]
    text = f"xp.vmap({body.name}, {axes})(*{tuple_of(values)})"
    b.add(Statement(tuple(stacked), text, (body,), tuple_of(stacked)))


def batch_of_loops(b):
    """Rows that never mix, which the compiler may run in blocks."""
    vmap(b, [scan])


def flow(b, x, steps):
    """A function that takes a value like `x` through one of each of `steps`, and its result."""
    y = start = b.variable(x.shape, x.dtype)
    with b.function([start]) as statements:
        for options in steps:
            b.focus, known = y, len(b.visible)
            b.one_of(*options)(b)
            y = b.recent([v for v in b.visible[known:] if v.dtype.kind == "f"][-1:])
    require(not any(dim.is_computed or not dim.size for dim in y.shape))
    return Function(b.name("flow"), (start.name,), tuple(statements), y.name), y
