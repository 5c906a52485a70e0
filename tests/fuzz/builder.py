"""The state of a program that is being drawn, and ways to get a value of a wanted type."""

import contextlib
import itertools
from random import Random

import numpy as np

from tests.fuzz.programs import ONE, Dim, Input, Statement, Value, count

BOOL, INT64, FLOAT64 = map(np.dtype, ("bool", "int64", "float64"))


class Unsuitable(Exception):
    """The statement that was chosen does not fit the operands that were chosen."""


def require(condition):
    if not condition:
        raise Unsuitable


class Builder:
    """Collects statements. `dims` and `dtypes` are the few that this program's inputs share."""

    def __init__(self, random, dims, dtypes, largest, variant):
        self.random, self.dims, self.dtypes, self.largest = random, dims, dtypes, largest
        self.real = next(dtype for dtype in dtypes if dtype.kind == "f")
        self.inputs, self.statements, self.visible = [], [], []
        #: How deep the current function is nested, and how often it runs.
        self.depth, self.repeats = 0, 1
        self.is_mapped = False
        #: The value that the next `pick` gives if it can.
        self.focus = None
        #: Whether NaN and infinities are meant to pass through what is being drawn.
        self.is_spoilt = False
        self._numbers = itertools.count()
        self._variant = Random(variant)

    def variant(self, *options):
        """A choice that stays the same over attempts, so that the hard options get their share."""
        return self._variant.choice(options)

    def chance(self, probability):
        return self.random.randrange(100) >= 100 * (1 - probability)

    def one_of(self, *options):
        return self.random.choice(options)

    def between(self, low, high):
        return self.random.randint(low, high)

    def name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def fits(self, shape):
        size = count(Dim(max(dim.size, 1)) for dim in shape)
        return len(shape) <= 4 and size <= self.largest and size * self.repeats <= 6 * self.largest

    def variable(self, shape, dtype):
        return Value(self.name("v"), tuple(shape), np.dtype(dtype))

    def any_shape(self):
        shape = [self.one_of(*self.dims) for _ in range(self.one_of(1, 2, 1, 2, 0, 2, 3))]
        while shape and not self.fits(shape):
            shape.pop()
        return tuple(shape)

    def new_input(self, shape, dtype, bound=None, **filling):
        require(not any(dim.is_computed for dim in shape))
        value = self.variable(shape, dtype)
        is_fixed = not any(dim.name for dim in shape)
        self.inputs.append(Input(value, bound, is_fixed and self.chance(0.12), **filling))
        return value

    def emit(self, text, shape, dtype, rounds=False, is_pinned=False):
        require(self.fits(shape))
        value = self.variable(shape, dtype)
        rounds = rounds and value.dtype.kind in "fc"
        self.add(Statement((value,), text, rounds=rounds, is_pinned=is_pinned))
        return value

    def add(self, statement):
        self.statements.append(statement)
        self.visible += statement.targets

    @contextlib.contextmanager
    def function(self, parameters, repeats=1, is_mapped=False):
        """Collect the statements of an inner function in the list that this yields."""
        outer = self.statements, self.visible, self.depth, self.repeats, self.is_mapped
        self.is_mapped |= is_mapped
        self.statements, self.visible = [], [*self.visible, *parameters]
        self.depth += 1
        self.repeats *= max(repeats, 1)
        try:
            yield self.statements
        finally:
            self.statements, self.visible, self.depth, self.repeats, self.is_mapped = outer

    def can_return(self, values):
        """Whether values of an inner function have shapes that are known out here."""
        known = {dim for x in self.visible for dim in x.shape}
        return all(dim in known for x in values for dim in x.shape if dim.is_computed)

    def recent(self, candidates):
        """One of `candidates`, and most often one of the last."""
        require(candidates)
        reach = min(self.one_of(1, 2, 4, 8, 100), len(candidates))
        return candidates[-self.between(1, reach)]

    def pick(self, kinds="biufc", rank=0):
        """A visible value of one of the dtype `kinds`, with at least `rank` axes."""
        found = [x for x in self.visible if x.dtype.kind in kinds and x.ndim >= rank]
        focus, self.focus = self.focus, None
        if focus in found:
            return focus
        if found and not self.chance(0.05):
            return self.recent(found)
        shape, dtypes = self.any_shape(), [d for d in self.dtypes if d.kind in kinds]
        require(len(shape) >= rank and dtypes)
        self.visible.append(self.new_input(shape, self.one_of(*dtypes)))
        return self.visible[-1]

    def exactly(self, shape, dtype):
        """A value of this very type: one that exists, one made from another, or a new input."""
        shape = tuple(shape)
        require(self.fits(shape))
        found = [x for x in self.visible if x.shape == shape and x.dtype == dtype]
        if found and (self.chance(0.7) or any(dim.is_computed for dim in shape)):
            return self.recent(found)
        fresh = self.new_input(shape, dtype)
        return self.mixed(fresh, self.pick()) if self.chance(0.3) else fresh

    def broadcasting_to(self, shape, dtype=None):
        """A value that broadcasts to `shape`."""
        if self.chance(0.25):
            kept = shape[self.between(0, len(shape)) :]
            fewer = [ONE if self.chance(0.25) else dim for dim in kept]
            return self.exactly(fewer, dtype or self.one_of(*self.dtypes))
        if self.chance(0.3):
            return self.exactly(shape, dtype or self.one_of(*self.dtypes))
        x = self.squeezed_into(self.pick(), shape)
        return self.cast(x, dtype) if dtype else x

    def squeezed_into(self, x, shape):
        """`x`, reduced and transposed until it broadcasts to `shape`."""
        places = {}
        for axis in reversed(range(x.ndim)):
            free = [i for i, d in enumerate(shape) if d == x.shape[axis] and i not in places]
            if free:
                places[free[-1]] = axis
        kept = sorted(places.values())
        if dropped := tuple(axis for axis in range(x.ndim) if axis not in kept):
            dtype = np.zeros(1, x.dtype).sum().dtype
            x = self.emit(f"{x}.sum(axis={dropped})", [x.shape[i] for i in kept], dtype, True)
        order = [kept.index(places[place]) for place in sorted(places)]
        if order != sorted(order):
            x = self.emit(f"xp.transpose({x}, {order})", [x.shape[i] for i in order], x.dtype)
        axes = range(min(places, default=len(shape)), len(shape))
        if len(axes) > x.ndim:
            index = ", ".join(":" if i in places else "None" for i in axes)
            x = self.emit(
                f"{x}[{index}]", [shape[i] if i in places else ONE for i in axes], x.dtype
            )
        return x

    def cast(self, x, dtype):
        """`x` as `dtype`, by way of whatever keeps the conversion defined."""
        if x.dtype.kind == "c" and dtype.kind != "c":
            part = self.one_of("xp.real", "xp.imag", "abs")
            x = self.emit(f"{part}({x})", x.shape, np.finfo(x.dtype).dtype, True)
        if x.dtype == dtype:
            return x
        if dtype == BOOL:
            return self.emit(f"{x} > {self.one_of(0, 1, 0.3)}", x.shape, BOOL)
        if x.dtype.kind == "f" and dtype.kind in "iu":
            bounded = f"xp.where(abs({x}) < 30, {x} * 3.3, 1).astype('int64')"
            return self.cast(self.emit(bounded, x.shape, INT64), dtype)
        return self.emit(f"{x}.astype('{dtype}')", x.shape, dtype)

    def mixed(self, base, x):
        """A value of the type of `base` that also depends on `x`."""
        x = self.cast(self.squeezed_into(x, base.shape), base.dtype)
        forms = {
            "b": ["{0} ^ {1}", "{0} | {1}"],
            "f": ["{0} + {1}", "xp.tanh({0} + {1})", "0.5 * {0} + {1}", "{0} * xp.cos({1})"],
        }.get(base.dtype.kind, ["{0} + {1}", "{1} - {0}"])
        return self.emit(self.one_of(*forms).format(base, x), base.shape, base.dtype, True)

    def small_count(self, most):
        """An integer scalar in `[0, most]` that depends on data."""
        x = self.cast(self.squeezed_into(self.pick(), ()), INT64)
        return self.emit(f"{x} % {most + 1}", (), INT64)

    def index_into(self, x, axis, shape):
        """Integers of the given shape that are valid on an axis of `x`."""
        size = x.shape[axis].size
        require(size > 0 and self.fits(shape))
        found = [v for v in self.visible if v.shape == tuple(shape) and v.dtype.kind in "iu"]
        if not found or self.chance(0.3):
            return self.new_input(shape, self.one_of("int64", "int32"), size)
        text = f"{self.cast(self.recent(found), INT64)} % {x}.shape[{axis}]"
        return self.emit(text + self.one_of("", "", f" - {x}.shape[{axis}]"), shape, INT64)
