"""Random plain programs, against CPython and finite differences.

`python -m tests.fuzz.scripts --count 5000 --compiled 500` is the full campaign.
"""

import argparse
import collections
import linecache
import math
import random
import signal
import sys
import traceback

import numba
import numpy as np

import symtensor as st
from symtensor.script.errors import Refused
from tests.helpers.plain import assert_same, has_slope, in_python, jit_on

#: The one refusal that these programs may get: a write through a name that data has chosen.
_ALLOWED = "may or may not be the array that is written"
_DEEPEST = 3


class Writer:
    """Writes one function. Arrays in `vectors` have the length of `x`, and `views` any above 1."""

    def __init__(self, rng, helpers, is_helper):
        self.rng, self.helpers, self.is_helper = rng, helpers, is_helper
        self.floats, self.integers, self.counters = ["s", "t"], ["p", "q"], []
        self.vectors, self.views = (["x", "a"] if is_helper else ["x", "a", "b"]), []
        self.loops, self.serial, self.lines = 0, 0, []

    def pick(self, *choices):
        choice = self.rng.choice(choices)
        return choice() if callable(choice) else choice

    def new(self, stem):
        self.serial += 1
        return f"{stem}{self.serial}"

    def array(self):
        return self.pick(*self.vectors, *self.views * 2)

    def integer(self, depth=1):
        if not depth or self.rng.random() < 0.4:
            return self.pick(*self.integers, *self.counters * 3, str(self.rng.randint(0, 4)))
        a, b = self.integer(depth - 1), self.integer(depth - 1)
        divisor = self.pick("2", "3", "-3", "5", f"({b} % 3 + 1)")
        return self.pick(
            *(f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"({a} // {divisor})"),
            *(f"({a} % {divisor})", f"min({a}, {b})", f"abs({a})", f"({a} & 3)", f"(-{a})"),
            lambda: f"int(3.3 * {self.element()} + 0.17)",
            lambda: f"({a} if {self.test(0)} else {b})",
        )

    def index(self, size):
        return self.pick(
            "0", "1", "-1", *[f"{self.integer(1)} % {size}"] * 3, f"-1 - {self.integer(1)} % {size}"
        )

    def element(self):
        if self.rng.random() < 0.25:
            i, j = self.index("len(m)"), self.index("len(x)")
            return self.pick(f"m[{i}, {j}]", f"m[{i}][{j}]", f"m.T[{j}, {i}]")
        array = self.array()
        return f"{array}[{self.index(f'len({array})')}]"

    def number(self, depth=1):
        if not depth or self.rng.random() < 0.3:
            return self.pick(
                *self.floats, self.element, self.element, f"{self.rng.uniform(-1, 1):.2f}"
            )
        a, b = self.number(depth - 1), self.number(depth - 1)
        return self.pick(
            *(f"({a} + {b})", f"({a} - 0.5 * {b})", f"({a} * math.sin({b}))", f"np.tanh({a})"),
            *(
                f"({a} / (1 + {b} * {b}))",
                f"max({a}, {b} + 0.013)",
                f"({a} + 0.1 * ({self.integer(1)} % 7))",
            ),
            lambda: f"({a} if {self.test(0)} else {b})",
            lambda: f"(math.sqrt({a}) if {a} > 0.011 else {b})",
            lambda: f"0.3 * np.sum({self.array()}[{self.index('2')} :])",
            lambda: f"0.2 * sum(v * {a} for v in {self.array()} if v > 0.017)",
        )

    def test(self, depth=1):
        if depth and self.rng.random() < 0.3:
            a, b = self.test(depth - 1), self.test(depth - 1)
            return self.pick(f"({a} and {b})", f"({a} or {b})", f"(not {a})")
        return self.pick(
            lambda: f"{self.number(depth)} > {self.number(0)} + 0.0137",
            lambda: f"-0.61 < {self.element()} < 0.43",
            lambda: f"{self.integer(depth)} % 3 {self.pick('==', '!=', '<')} 1",
        )

    def vector(self):
        a, b = self.pick(*self.vectors), self.pick(*self.vectors)
        row = f"m[{self.index('len(m)')}]"
        return self.pick(
            f"np.sin({a}) + 0.5 * {row}", f"{a}[::-1] * 0.7", f"np.tanh({a} * {b})", f"{a}.copy()"
        )

    def view(self):
        a = self.pick(*self.vectors)
        return self.pick(
            *(self.array, f"{a}[1:]", f"{a}[:-1]", f"{a}[::-1]", f"{a}[::2]", "m.ravel()[2:7]"),
            lambda: f"m[{self.index('len(m)')}]",
            lambda: f"m[:, {self.index('len(x)')}]",
            lambda: f"{a}[{self.integer(1)} % 2 :]",
        )

    def emit(self, depth, text):
        self.lines.append("    " * (depth + 1) + text)

    def block(self, depth, may_jump=False):
        scope = [list(x) for x in (self.floats, self.views)]
        for _ in range(
            self.rng.randint(1, 2) if depth else self.rng.randint(2, 2 if self.is_helper else 4)
        ):
            is_compound = (
                depth < _DEEPEST - self.is_helper and self.rng.random() < 0.55 - 0.15 * depth
            )
            self.compound(depth) if is_compound else self.emit(depth, self.simple())
        if may_jump and self.rng.random() < 0.35:
            self.emit(depth, self.pick(*["break", "continue"] * 2 * bool(self.loops), self.result))
        self.floats, self.views = scope

    def simple(self):
        update = self.pick("=", "=", "+=", "-=")
        a, b = self.rng.sample(self.vectors, 2)
        choices = [
            *[lambda: f"{self.pick('s', 't')} {update} {self.number()}"] * 3,
            *[lambda: f"{self.element()} {update} {self.number()}"] * 5,
            *[lambda: f"{self.pick('p', 'q')} = {self.integer(2)} % 11 - 3"] * 2,
            *[lambda: self.defined(self.views, "view", self.view())] * 2,
            lambda: self.defined(self.floats, "u", self.number()),
            lambda: "{0}, {1} = {1}, {0}".format(self.element(), self.element()),
            lambda: f"{self.array()}[{self.index('2')} :] *= np.cos({self.number(1)})",
            lambda: f"{a}[1:] {update} 0.5 * {self.pick(a, b)}[:-1]",
            lambda: f"{a}[:] {update} {self.vector()}",
            lambda: f"{a} {self.pick('=', '+=')} {self.vector()}",
            lambda: f"m[{self.index('len(m)')}] {update} {self.vector()}",
            lambda: f"{a}[{b} > 0.019] = {self.number(1)}",
            lambda: f"np.multiply({b}, np.cos({self.number(1)}), out={a})",
            lambda: f"{a}, {b} = {b}, {a}",
        ]
        arguments = f"{a}, {self.pick(a, b, b)}, m, {self.number()}, {self.integer()}"
        choices += [f"t += {name}({arguments})" for name in self.helpers] * 3
        return self.pick(*choices)

    def defined(self, names, stem, value):
        names.append(self.new(stem))
        return f"{names[-1]} = {value}"

    def compound(self, depth):
        kind, i = self.pick("if", "if", "range", "range", "over", "while"), self.new("i")
        if kind == "if":
            for keyword in self.pick(["if"], ["if", "else"], ["if", "elif", "else"]):
                self.emit(depth, "else:" if keyword == "else" else f"{keyword} {self.test()}:")
                self.block(depth + 1, may_jump=keyword != "else")
            return
        scope = [list(x) for x in (self.floats, self.views, self.counters)]
        if kind == "range":
            n, k = f"len({self.array()})", f"{self.integer(1)} % 4"
            bounds = self.pick("5", n, k, f"1, {n}", f"{n} - 1, -1, -2", f"{k}, 5, {k} + 1")
            self.emit(depth, f"for {i} in range({bounds}):")
        elif kind == "while":
            self.emit(depth, f"{i} = 0")
            self.emit(depth, f"while {i} < 4 and ({i} < 1 or {self.test()}):")
            self.emit(depth + 1, f"{i} += 1")
        elif self.rng.random() < 0.4:
            self.emit(depth, f"for {i}, row{i} in enumerate({self.pick('m', 'm.T')}):")
            self.views.append(f"row{i}")
        else:
            pairs = f"zip({self.array()}, reversed({self.array()}))"
            self.emit(depth, f"for {i}, (v{i}, w{i}) in enumerate({pairs}):")
            self.floats += [f"v{i}", f"w{i}"]
        self.counters.append(i)
        self.loops += 1
        self.block(depth + 1)
        self.loops -= 1
        self.floats, self.views, self.counters = scope
        if self.rng.random() < 0.15:
            self.emit(depth, "else:")
            self.block(depth + 1)

    def result(self):
        if self.is_helper:
            return f"return np.sin({self.number(1)})"
        arrays = " + ".join(
            f"np.sum(np.sin({a} + np.arange(len(x))))" for a in self.rng.sample(self.vectors, 2)
        )
        return f"return s + np.sin(t) + 0.1 * p - 0.2 * q + {arrays} + np.sum(np.cos(m[1:] - m[0]))"

    def function(self, name):
        if self.is_helper:
            self.lines += [f"def {name}(x, a, m, s, p):", "    t, q = 0.5, 1"]
        else:
            self.lines += [f"def {name}(x, m, s, p):", "    t, q = 0, 2"]
            self.emit(
                0, f"a, b = {self.pick('np.zeros_like(x)', 'np.ones(len(x))', 'x * x')}, np.cos(x)"
            )
        self.block(0)
        self.emit(0, self.result())
        return "\n".join(self.lines) + "\n\n"


def draw(seed):
    """The source of a program whose function is `main`."""
    rng = random.Random(seed)
    helpers = ["helper"] * (rng.random() < 0.4)
    text = "".join(Writer(rng, [], True).function(name) for name in helpers)
    return text + Writer(rng, helpers, False).function("main")


def load(text, name):
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    namespace = {"np": np, "math": math, "__name__": "drawn"}
    exec(compile(text, name, "exec"), namespace)
    return namespace["main"]


def check(seed, backend, text=None):
    """Raise unless the program agrees with CPython. Return "right", "refused" or "chaotic"."""
    fn, rng = load(text or draw(seed), f"<program {seed}>"), np.random.default_rng(seed)
    # numba's rules for numbers are Python's here, so its own compiler need not run.
    both = st.value_and_grad(numba.njit(fn) if seed % 3 == 0 else fn, (0, 1, 2))
    # A second length is traced again, with named sizes.
    lengths = (5, 5, 6) if seed % 4 == 0 and backend != "numba" else (5, 5)
    with jit_on(backend):
        for n in lengths:
            args = rng.normal(size=n), rng.normal(size=(3, n)), rng.normal(), int(rng.integers(5))
            try:
                value, gradients = both(*args)
            except Refused as error:
                if _ALLOWED not in str(error):
                    raise
                return "refused"
            if not max(np.abs(x).max() for x in gradients) < 1e5 and is_chaotic(fn, args):
                return "chaotic"
            assert_same(value, in_python(fn, *args), rtol=1e-7)
            for position, gradient in enumerate(gradients):
                if not has_slope(fn, args, position, gradient, rng):
                    return "chaotic"
    return "right"


def is_chaotic(fn, args):
    """Whether the last digits of the arguments decide the result."""
    moved = [x * (1 + 1e-13) for x in args[:3]]
    return not abs(in_python(fn, *moved, args[3]) - in_python(fn, *args)) < 1e-9


def outcome(seed, backend, text=None):
    """What `check` returns, or the error that it raises."""

    def give_up(*_):
        raise KeyboardInterrupt

    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, 120 if backend == "numba" else 20)
    try:
        return check(seed, backend, text)
    except Exception as error:
        return error
    except KeyboardInterrupt as error:
        if signal.getitimer(signal.ITIMER_PROF)[0]:
            raise
        return TimeoutError("too slow").with_traceback(error.__traceback__)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def shrunk(seed, backend, error):
    """The program without the statements that its failure does not need."""

    def kind(found):
        return isinstance(found, Exception) and (
            type(found),
            traceback.extract_tb(found.__traceback__)[-1].name,
        )

    lines = draw(seed).splitlines(True)
    for i in reversed(range(len(lines))):
        indent = len(lines[i]) - len(lines[i].lstrip())
        end = next(
            (j for j in range(i + 1, len(lines)) if not lines[j].startswith(" " * (indent + 1))),
            i + 1,
        )
        shorter = lines[:i] + lines[end:]
        if indent > 1 and kind(outcome(seed, backend, "".join(shorter))) == kind(error):
            lines = shorter
    return "".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--compiled", type=int, default=0, help="how many of them numba compiles")
    parser.add_argument("--backend", default="python", help="for the others: python, or numpy")
    parser.add_argument(
        "--shrink", action="store_true", help="print each failing program, shortened"
    )
    options, tally = parser.parse_args(), collections.Counter()
    for seed in range(options.first, options.first + options.count):
        backend = "numba" if seed - options.first < options.compiled else options.backend
        found = outcome(seed, backend)
        tally["failed" if isinstance(found, Exception) else found] += 1
        if isinstance(found, Exception):
            print(
                f"seed {seed}:",
                "".join(traceback.format_exception(found, limit=-2))[-700:],
                flush=True,
            )
            if options.shrink:
                print(shrunk(seed, backend, found), flush=True)
        if tally.total() % 100 == 0 or tally.total() == options.count:
            print(dict(tally), flush=True)
    sys.exit(bool(tally["failed"]))


if __name__ == "__main__":
    main()
