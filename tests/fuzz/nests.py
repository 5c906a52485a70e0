"""Random nests of loops over affine indices, run as plain Python and built with fori_loop.

The indices are drawn so that steps often depend on each other, wrap around or leave their arrays.
`python -m tests.fuzz.nests FIRST LAST [BACKEND]` checks a range of seeds.
"""

import functools
import operator
import sys

import numpy as np

import symtensor as st

#: The axes of each array, by the name of their size. The last two are only read.
ARRAYS = {"a": "n", "b": "n", "c": "m", "g": "nm", "h": "nm", "x": "n", "w": "nm"}
WRITTEN = "abcgh"


class Drawing:
    """Draws a program as nested tuples. An index is (counter, factor, size, offset)."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.names = [*self.pick(["a", "ab", "ac", "g", "gh", "ag", "abg"]), *self.pick(["x", "w"])]
        self.wildness = self.pick([0, 0, 0.05, 0.2])
        self.edges = self.pick([0, 0, 0.4])
        self.program = [self.loop({}) for _ in range(rng.integers(1, 3))]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, p):
        return self.rng.random() < p

    def loop(self, counters):
        name, size = "ijk"[len(counters)], self.pick("nnm")
        if counters and self.chance(0.7):
            size = "m" if "n" in counters.values() else "n"
        first, last = (
            (None, 0, None, self.pick([0, 1, 1, 2])),
            (None, 0, size, -self.pick([0, 1, 1])),
        )
        if counters and self.chance(0.25):
            outer = self.pick(list(counters))
            size, bound = counters[outer], (outer, 1, None, self.pick([0, 1]))
            first, last = self.pick([(first, bound), (bound, (None, 0, size, 0))])
        inner = {**counters, name: size}
        self.margins = first[3], -min(last[3], 0)
        body = [self.statement(inner) for _ in range(self.pick([1, 1, 2, 3]))]
        return "for", name, first, last, self.pick([1, 1, 1, 1, -1, 2]), body

    def statement(self, counters, depth=0):
        is_matrix = any(len(ARRAYS[name]) > 1 for name in self.names)
        if (
            len(counters) < 3
            and not depth
            and self.chance([0.15, 0.6][is_matrix] / len(counters) ** 2)
        ):
            return self.loop(counters)
        if depth < 2 and self.chance(0.15):
            test = self.pick([self.value(counters, 1), ("counter", self.pick(list(counters)))])
            sides = [
                [self.statement(counters, depth + 1) for _ in range(n)]
                for n in (1, self.pick([0, 1]))
            ]
            return "if", test, *sides
        if depth < 2 and self.chance(self.edges / 2):
            return self.at_an_edge(counters, depth)
        if self.chance(0.15):
            return "total", self.pick([1.0, 0.5]), self.value(counters, 2)
        name = self.pick([name for name in self.names if name in WRITTEN])
        if len(ARRAYS[name]) == 2 and self.chance(0.2):
            cut, row = (
                self.pick([slice(None), slice(1, None), slice(None, None, -1)]),
                self.pick([0, 1]),
            )
            places = [self.place(name, counters)[1] for _ in range(2)]
            target, source = ((*p[:row], cut, *p[row + 1 :]) for p in places)
            return self.pick(["set", "add"]), (name, target), ("sin", ("read", (name, source)))
        return self.pick(["set", "set", "add"]), self.place(name, counters), self.value(counters, 2)

    def at_an_edge(self, counters, depth):
        """A branch on a counter, in which indices go one further than they otherwise would."""
        counter = self.pick(list(counters))
        ends = [(None, 0, None, 0), (None, 0, counters[counter], -1)]
        tests = [(self.pick(["gt", "ne", "ge"]), ends[0]), (self.pick(["lt", "ne", "le"]), ends[1])]
        margins, self.margins = self.margins, (1, 1)
        inside = self.statement(counters, depth + 1)
        self.margins = margins
        test = "inside", counter, self.pick([tests, tests, tests[:1], tests[1:]])
        return "if", test, [inside], [self.statement(counters, depth + 1)]

    def place(self, name, counters):
        return name, tuple(self.index(size, counters) for size in ARRAYS[name])

    def index(self, size, counters):
        fitting = [name for name in counters if counters[name] == size]
        if self.chance(self.wildness):
            counter = self.pick(list(counters))
            return (
                counter,
                self.pick([1, 1, -1, 2]),
                self.pick([None, None, size]),
                self.pick([-2, -1, 0, 1, 2]),
            )
        if not fitting or self.chance(0.1):
            return None, 0, None, self.pick([0, 0, 1, -1])
        counter, (before, after) = self.pick([fitting[-1], self.pick(fitting)]), self.margins
        if self.chance(0.1):
            return counter, -1, size, -1
        if self.chance(self.edges):
            way = self.pick(["%", "%", "min", "max", "wraps"])
            offset = {"%": self.pick([-2, -1, 1, 3]), "min": self.pick([1, 1, 2])}.get(way, -1)
            index = counter, 1, None, offset
            return index if way == "wraps" else (way, index, size)
        return counter, 1, None, self.pick([0, 0, -before, -min(before, 1), after])

    def value(self, counters, depth):
        if not depth or self.chance(0.25):
            if self.chance(0.12):
                return self.pick([("total",), ("counter", self.pick(list(counters)))])
            return "read", self.place(self.pick(self.names), counters)
        operands = (self.value(counters, depth - 1) for _ in range(2))
        return self.pick([("mix", *operands), ("sin", self.value(counters, depth - 1))])


class Run:
    """Runs a program on NumPy arrays. The state is a dict of arrays and the scalar `total`."""

    def __init__(self, sizes):
        self.sizes = sizes

    def index(self, item, at):
        if isinstance(item, slice):
            return item
        if len(item) == 3:
            way, index, size = item[0], self.index(item[1], at), self.sizes[item[2]]
            if way == "%":
                return np.remainder(index, size)
            return np.minimum(index, size - 1) if way == "min" else np.maximum(index, 0)
        counter, factor, size, offset = item
        start = offset + (self.sizes[size] if size else 0)
        return factor * at[counter] + start if counter else start

    def value(self, item, state, at):
        kind, *parts = item
        if kind == "read":
            return state[parts[0][0]][tuple(self.index(i, at) for i in parts[0][1])]
        if kind == "counter":
            return at[parts[0]] % 3 - 0.7
        if kind == "total":
            return state["total"]
        values = [self.value(part, state, at) for part in parts]
        return np.sin(values[0]) if kind == "sin" else 0.6 * values[0] - 0.3 * values[1]

    def test(self, item, state, at):
        if item[0] != "inside":
            return self.value(item, state, at).real > 0
        counter = at[item[1]]
        tests = (getattr(operator, name)(counter, self.index(end, at)) for name, end in item[2])
        return functools.reduce(operator.and_, tests)

    def block(self, statements, state, at):
        for kind, *parts in statements:
            state = getattr(self, f"run_{kind}")(state, at, *parts)
        return state

    def run_total(self, state, at, factor, item):
        old = state["total"] if factor == 1 else factor * state["total"]
        return {**state, "total": old + self.value(item, state, at)}

    def run_set(self, state, at, place, item, adds=False):
        value, index = self.value(item, state, at), tuple(self.index(i, at) for i in place[1])
        return {**state, place[0]: self.updated(state[place[0]], index, value, adds)}

    def run_add(self, state, at, place, item):
        return self.run_set(state, at, place, item, adds=True)

    def updated(self, array, index, value, adds):
        array[index] = array[index] + value if adds else value
        return array

    def run_if(self, state, at, test, if_true, if_false):
        return self.block(if_true if self.test(test, state, at) else if_false, state, at)

    def run_for(self, state, at, name, first, last, step, body):
        steps = range(self.index(first, at), self.index(last, at))
        for i in steps[::step]:
            state = self.block(body, state, {**at, name: i})
        return state


class Build(Run):
    """Builds the same program as expressions."""

    def updated(self, array, index, value, adds):
        return array.at[index].add(value) if adds else array.at[index].set(value)

    def changing(self, state, blocks, at):
        """The part of the state that blocks may change, and each block as a function of it."""
        changed = {name: state[name] for name in sorted(set().union(*map(_written, blocks)))}

        def run(block, part, at):
            new = self.block(block, {**state, **part}, at)
            return {name: new[name] for name in changed}

        return changed, run

    def run_if(self, state, at, test, *sides):
        part, run = self.changing(state, sides, at)
        branches = [lambda side=side: run(side, part, at) for side in sides]
        return {**state, **st.cond(self.test(test, state, at), *branches)}

    def run_for(self, state, at, name, first, last, step, body):
        first, last = self.index(first, at), self.index(last, at)
        part, run = self.changing(state, [body], at)
        bounds = (first, last) if step == 1 else (0, (last - first + abs(step) - 1) // abs(step))

        def one(t, part):
            i = t if step == 1 else last - 1 - t if step < 0 else first + step * t
            return run(body, part, {**at, name: i})

        return {**state, **st.fori_loop(*bounds, one, part)}


def _written(statements):
    names = set()
    for kind, *parts in statements:
        if kind in ("for", "if"):
            names |= _written(parts[-1]) | _written(parts[-2] if kind == "if" else [])
        else:
            names.add("total" if kind == "total" else parts[0][0])
    return names


def _loss(state):
    return sum(np.sum(np.sin(value + i)) for i, value in enumerate(state.values()))


def check(seed, backend="python"):
    """Compare one program's arrays and gradient at several sizes. Returns its number of loops."""
    drawn = Drawing(seed)
    rng, names = drawn.rng, [*drawn.names, "total"]
    fixed = drawn.pick([{}, {}, {"m": 5}, {"n": 6, "m": 5}, {"n": 17, "m": 4}])
    # An input with a size of its own has to be checked, where the others' indices are proved.
    own = drawn.pick([None, None, *drawn.names])
    axes = {name: [fixed.get(size, size) for size in ARRAYS.get(name, "")] for name in names}
    if own is not None:
        axes[own][0] = "own"
    inputs = {name: st.tensor(name, axes[name]) for name in names}
    frame = st.tensor("frame", [fixed.get(size, size) for size in "nm"])
    state = Build(dict(zip("nm", frame.shape, strict=True))).block(drawn.program, inputs, {})
    wrt = list(inputs.values())
    f = st.function([frame, *wrt], [state, st.grad(_loss(state), wrt)], backend=backend)
    cases = [(6, 5, 0), (4, 7, 2), (5, 4, -1), (3, 2, 0), (1, 3, 0), (3, 0, -3), (0, 2, 0)]
    for n, m, more in cases[: 3 if "n" in fixed else None]:
        sizes = {"n": n, "m": m, **fixed}
        sizes["own"] = max(sizes[ARRAYS[own or "a"][0]] + more, 0)
        values = {name: rng.normal(size=[sizes.get(a, a) for a in axes[name]]) for name in names}
        _compare(f, Run(sizes), drawn.program, values, rng)
    return len(st.loops(state))


def _compare(f, run, program, values, rng):
    frame = np.zeros((run.sizes["n"], run.sizes["m"]))
    # The imaginary part of the loss is its slope along these directions.
    moves = {name: rng.normal(size=x.shape) for name, x in values.items()}
    try:
        want = run.block(program, {k: x + 1e-30j * moves[k] for k, x in values.items()}, {})
    except IndexError:
        try:
            f(frame, *values.values())
        except IndexError:
            return
        raise AssertionError(f"no IndexError for {run.sizes}") from None
    got, gradients = f(frame, *values.values())
    for name, value in want.items():
        np.testing.assert_allclose(got[name], value.real, rtol=1e-9, atol=1e-12, err_msg=name)
    slope = sum(np.sum(g * move) for g, move in zip(gradients, moves.values(), strict=True))
    np.testing.assert_allclose(slope, _loss(want).imag * 1e30, rtol=1e-8, atol=1e-10)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            check(seed, *sys.argv[3:])
        except Exception as error:
            print(seed, repr(error)[:300])
