"""Random programs that write in place: `python -m tests.fuzz.writes FIRST LAST [BACKEND]`.

A program is a nest of loops and branches over three vectors and a matrix. It is checked against
NumPy and finite differences, up to Hessian products. A *thrifty* one never needs an old version of
an array, so that what a step costs must not depend on the size of the arrays.
"""

import linecache
import sys
from random import Random

import numpy as np

import symtensor as st
from tests.fuzz import plain
from tests.fuzz.running import compiled
from tests.fuzz.thresholds import draw_thresholds
from tests.helpers.counting import cost_of_call

#: Indices stay below this, so a program takes the same path whatever the size of its arrays.
_USED = 7
_VECTORS, _SCALARS = ("a", "b", "c"), ("s", "u")
_STEP = 1e-6


class _Drawer:
    def __init__(self, random, is_thrifty):
        self.random, self.is_thrifty = random, is_thrifty
        self.lines, self.counters, self.depth, self.serial = [], [], 1, 0
        #: How many more statements there may be.
        self.room = random.randint(3, 7)

    def pick(self, *options):
        return self.random.choice(options)

    def say(self, line):
        self.lines.append("    " * self.depth + line)

    def fresh(self, stem):
        self.serial += 1
        return f"{stem}{self.serial}"

    def index(self):
        i, j = self.pick(*self.counters), self.pick(*self.counters)
        shifted = f"({i} + {self.random.randrange(_USED)}) % {_USED}"
        mixed = f"({i} * 3 + {j}) % {_USED}"
        return self.pick(shifted, shifted, mixed, f"k[{shifted}]", "p", str(self.pick(0, 2, 5)))

    def element(self):
        vector = self.pick(*_VECTORS, "w")
        return self.pick(*[f"{vector}[{self.index()}]"] * 3, f"m[{self.index()}, {self.index()}]")

    def place(self, length):
        """An array, and an index of `length` of its elements."""
        start, row = self.pick(0, 1, 3), self.index()
        window, picks = f"{start}:{start + length}", f"k[{start}:{start + length}]"
        vector, moving = self.pick(*_VECTORS), f"{row} + xp.arange({length})"
        return self.pick(
            *((vector, index) for index in (window, picks, moving)),
            *(("m", f"{row}, {index}") for index in (window, picks)),
            *(("m", f"{index}, {row}") for index in (window, picks)),
            ("m", f"{picks}, 1"),
        )

    def number(self):
        x, y = self.element(), self.pick(self.element(), *_SCALARS)
        part = "xp.sin({}[{}]).sum()".format(*self.place(3))
        return self.pick(
            x, f"xp.sin({x} * {y})", f"xp.tanh({x} + {y})", f"{x} / (2 + {y} ** 2)", part
        )

    def test(self):
        counter = self.pick(*self.counters)
        return self.pick(f"{self.element()} > 0.123", f"{counter} % 2 == 0", "s > u + 0.0123")

    def write(self):
        array = self.pick(*_VECTORS, "m")
        index = self.index() + (f", {self.index()}" if array == "m" else "")
        return self.update(array, index, self.number())

    def update(self, array, index, value):
        self.say(f"{array} = at({array})[{index}].{self.pick('set', 'add')}({value})")
        return {array}

    def write_several(self):
        length = self.pick(2, 3)
        (array, index), source = self.place(length), "{}[{}]".format(*self.place(length))
        value = self.pick(source, f"xp.sin({source} * s)", self.number())
        return self.update(array, index, value)

    def read(self):
        name = self.pick(*_SCALARS)
        self.say(f"{name} = 0.7 * {name} + {self.number()}")
        return {name}

    def choose(self):
        self.say(f"p = xp.where({self.test()}, {self.index()}, (p + 1) % {_USED})")
        return {"p"}

    def swap(self):
        names = self.random.sample(_VECTORS, self.pick(2, 2, 3))
        self.say(f"{', '.join(names)} = {', '.join([*names[1:], names[0]])}")
        return set(names)

    def keep(self):
        """A part of an array, or all of it, that is used after the array has been written."""
        name, vector = self.fresh("old"), self.pick(*_VECTORS)
        kept = ["{}[{}]".format(*self.place(3)), self.element()]
        kept += [] if self.is_thrifty else [vector, f"{vector}[::-1]", "m[1]", "m.T[2]", "2 * a"]
        self.say(f"{name} = {(value := self.pick(*kept))}")
        changed = self.block()
        is_whole = not any(value is x for x in kept[:2])
        self.say(f"s = s + xp.sum(xp.sin({name}{f'[{self.index()}]' * is_whole} * u))")
        return changed | {"s"}

    def whole(self):
        x, y = self.pick(*_VECTORS), self.pick(*_VECTORS, "w")
        options = [(x, y), (x, f"xp.sin({x} + {y})"), (x, f"{x}[::-1]"), (x, f"xp.zeros_like({x})")]
        options += [("u", f"xp.sin({x} * {y}).mean()"), (x, f"at({x})[1:].set({y}[:-1])")]
        options += [(x, f"at({y})[{self.index()}].set(s)"), ("m", "m.T[:, ::-1].T")]
        name, value = self.pick(*options)
        self.say(f"{name} = {value}")
        return {name}

    def function(self, counter=None):
        """Draw a function. Returns its name, the line of its header, and what it changes."""
        name, header = self.fresh("body"), len(self.lines)
        self.say(f"def {name}({counter + ', ' if counter else ''}state):")
        self.depth += 1
        self.say("STATE = state")
        self.counters += [counter] if counter else []
        changed = self.block()
        self.counters = [x for x in self.counters if x != counter]
        self.say("return STATE")
        self.depth -= 1
        return name, header, changed

    def close(self, header, changed, call):
        names = {*changed, *([] if self.pick(0, 1, 1, 1) else [self.pick(*_VECTORS)])}
        self.say(f"STATE = {call}")
        state = f"({', '.join(sorted(names))},)"
        self.lines[header:] = (line.replace("STATE", state) for line in self.lines[header:])
        return names

    def bounds(self):
        outer = self.pick(*self.counters)
        return self.pick(
            "0, 2", f"0, {outer} % 3", f"{outer} % 4, 3", "0, p % 3", "1, k[1] % 2 + 2"
        )

    def loop(self, bounds=None, counter=None):
        bounds = bounds or self.bounds()
        name, header, changed = self.function(counter or self.fresh("i"))
        return self.close(header, changed, f"xp.fori_loop({bounds}, {name}, STATE)")

    def repeat(self):
        name, header, changed = self.function(self.fresh("i"))
        self.say(f"def {name}_test(state):")
        self.say("    count, STATE = state")
        self.say(f"    return (count < 3) & ({self.test()})")
        step = f"lambda x: (x[0] + 1, {name}(*x))"
        return self.close(header, changed, f"xp.while_loop({name}_test, {step}, (0, STATE))[1]")

    def branch(self):
        first, header, changed = self.function()
        second, _, more = self.function() if self.pick(0, 1) else ("lambda x: x", 0, set())
        return self.close(
            header, changed | more, f"xp.cond({self.test()}, {first}, {second}, STATE)"
        )

    def statement(self):
        options = [self.write] * 4 + [self.write_several, self.read, self.read, self.choose]
        options += [self.swap] + ([] if self.is_thrifty else [self.whole])
        self.room -= 1
        if self.depth < 5 and self.room > 0:
            options += [self.loop, self.repeat, self.branch] * 3 + [self.keep] * 2
        return self.pick(*options)()

    def block(self):
        changed = self.statement()
        while self.room > 0 and self.pick(self.depth < 3, 1, 0):
            changed |= self.statement()
        return changed


class _PlainDrawer(_Drawer):
    """Draws thrifty programs in plain Python, for `st.jit`."""

    def update(self, array, index, value):
        self.say(f"{array}[{index}] {self.pick('=', '+=')} {value}")
        return set()

    def under(self, header, counter=None, *last):
        self.say(header)
        self.depth += 1
        self.counters += [counter] if counter else []
        self.block()
        for line in last:
            self.say(line)
        self.counters = [x for x in self.counters if x != counter]
        self.depth -= 1
        return set()

    def choose(self):
        self.say(f"p = {self.index()} if {self.test()} else (p + 1) % {_USED}")
        return set()

    def swap(self):
        vector, i, j = self.pick(*_VECTORS), self.index(), self.index()
        self.say(f"{vector}[{i}], {vector}[{j}] = {vector}[{j}], {vector}[{i}]")
        return super().swap() if self.pick(0, 1) else set()

    def loop(self, bounds=None, counter=None):
        bounds, counter = bounds or self.bounds(), counter or self.fresh("i")
        jump = (
            [f"if {self.test()}: {self.pick('break', 'continue')}", "u *= 0.9"]
            if self.counters
            else []
        )
        return self.under(f"for {counter} in range({bounds}):", counter, *self.pick([], [], jump))

    def repeat(self):
        self.say(f"{(count := self.fresh('i'))} = 0")
        return self.under(f"while {count} < 3 and {self.test()}:", count, f"{count} += 1")

    def branch(self):
        self.under(f"if {self.test()}:")
        return self.under("else:") if self.pick(0, 1) else set()


def draw_source(seed, is_thrifty, is_plain):
    """The text of `model(a, w, m, k, steps)`."""
    drawer = (_PlainDrawer if is_plain else _Drawer)(Random(seed), is_thrifty)
    drawer.say("a, m, b, c, s, u, p = a.copy(), m.copy(), xp.cos(a), a * w, a[0], w[1], k[0]")
    drawer.loop("0, steps", "t")
    whole, part = "xp.sin(a + 2 * b).sum() + (c * c).sum()", "a[1] * b[2] + c[3]"
    drawer.say(f"return s * u + xp.sin(m).sum() + {drawer.pick(whole, whole, part)}")
    return "\n".join(["def model(a, w, m, k, steps):", *drawer.lines])


class Program:
    """A model with its arguments, of which the first three are differentiated."""

    def __init__(self, seed):
        #: Of every four programs, two are thrifty. Half of those are in plain Python.
        self.seed, self.is_thrifty, self.is_plain = seed, seed % 4 < 2, seed % 8 < 2
        self.source = draw_source(seed, self.is_thrifty, self.is_plain)
        self.thresholds = {} if self.is_thrifty else draw_thresholds(Random(seed))

    def model(self, xp):
        at = (lambda x: x.at) if xp is st else plain.At
        namespace, file = {"xp": np if self.is_plain else xp, "at": at}, f"<writes {self.seed}>"
        linecache.cache[file] = (0, None, f"{self.source}\n".splitlines(True), file)
        exec(compile(self.source, file, "exec"), namespace)
        return st.jit(namespace["model"]) if self.is_plain and xp is st else namespace["model"]

    def arguments(self, size, steps):
        """The arguments of the model, then a direction for each of the first three."""
        rng = np.random.default_rng(self.seed)
        shapes = [(size,), (size,), (size, 12)] * 2
        arrays = [np.resize(rng.normal(size=(12, *shape[1:])), shape) for shape in shapes]
        return [*arrays[:3], rng.integers(0, _USED, 12), np.int64(steps), *arrays[3:]]

    def function(self, backend, size="n"):
        """Gives the value, the gradient, its product with the Hessian, and the slope."""
        wrt = [st.vector("a", size), st.vector("w", size), st.matrix("m", size, 12)]
        fixed = [st.vector("k", 12, "int64"), st.scalar("steps", "int64")]
        directions = [st.tensor(f"v{x.name}", x.shape) for x in wrt]
        value = self.model(st)(*wrt, *fixed)
        gradient = st.grad(value, wrt)
        if self.seed % 2:
            product = st.jvp(gradient, wrt, directions)
        else:
            product = st.grad(_dot(gradient, directions), wrt)
        results = [value, gradient, product, st.jvp(value, wrt, directions)]
        return st.function([*wrt, *fixed, *directions], results, backend=backend)

    def check_values(self, backend):
        size = 70 if self.seed % 3 == 0 else 13
        f = compiled(self, backend, lambda name: self.function(name, size if size == 70 else "n"))
        given = self.arguments(size, 4)
        value, gradient, product, slope = f(*given)

        def moved(step):
            return [x + step * v for x, v in zip(given, given[5:], strict=False)] + given[3:]

        model = self.model(plain)
        np.testing.assert_allclose(value, model(*given[:5]), 1e-10, 1e-10)
        above, below = moved(_STEP), moved(-_STEP)
        expected = (model(*above[:5]) - model(*below[:5])) / (2 * _STEP)
        np.testing.assert_allclose([slope, _dot(gradient, given[5:])], expected, 1e-5, 1e-5)
        for got, high, low in zip(product, f(*above)[1], f(*below)[1], strict=True):
            np.testing.assert_allclose(got, (high - low) / (2 * _STEP), 1e-4, 1e-4)
        return f

    def check_cost(self, f):
        """More steps add as much work and memory for large arrays as for small ones."""
        small, large = (
            np.subtract(*(cost_of_call(f, *self.arguments(size, steps)) for steps in (5, 1)))
            for size in (16, 48)
        )
        np.testing.assert_array_equal(large, small)


def _dot(xs, ys):
    return sum((x * y).sum() for x, y in zip(xs, ys, strict=True))


def check(seed, backend="python"):
    """Check the program with this number."""
    program = Program(seed)
    try:
        f = program.check_values(backend)
        if program.is_thrifty and backend == "python" and seed % 3:
            program.check_cost(f)
    except Exception as error:
        error.add_note(f"program {seed}:\n{program.source}")
        raise


if __name__ == "__main__":
    for number in range(int(sys.argv[1]), int(sys.argv[2])):
        check(number, *sys.argv[3:])
