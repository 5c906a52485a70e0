"""Each program here gives under jit what it gives in Python, and has the gradient of that."""

import collections
import copy
import dataclasses
import functools
import itertools
import math
import operator
import types

import numpy as np
import pytest

import symtensor as st
from tests.helpers import extended_except
from tests.helpers.plain import assert_same, has_slope, in_python, jit_on

pytestmark = pytest.mark.filterwarnings("error::symtensor.script.errors.UnrollingWarning")
PROGRAMS = []
TABLE = np.array([0.5, 1.5, -2.0, 4.0])
SERIES = [math.sin(i) for i in range(40)]


def program(fn):
    """It takes a vector `x` and a matrix `m` of 6 columns, and returns one number."""
    PROGRAMS.append(fn)
    return fn


def weighed(*arrays):
    """A number that changes with each element, and with their order."""
    return sum(
        np.sum(np.ravel(a) * np.cos(np.arange(np.size(a)) + k)) for k, a in enumerate(arrays)
    )


# Views and second names.


@program
def slices_and_rows(x, m):
    tail, row, column = x[2:], m[1], m[:, 3]
    tail[::2] *= 2
    row += column[0]
    column[-1] = tail[1]
    m.T[4, 1:3] -= x[:2]
    m[None, ..., ::-1][0, 2, 0] = 7
    return weighed(x, m, tail, row, column)


@program
def reshapes_are_views(x, m):
    flat, block = m.ravel(), x[:6].reshape(2, 3)
    for i in range(0, len(flat), 3):
        flat[i] += x[1]
    block[1] *= block[0]
    m.reshape(-1, 2)[:, 1] **= 2
    copied = m.flatten()
    copied[0] = 9
    m.flat[::7] = 1
    np.flip(m, 0)[0] = np.expand_dims(x, 0)[0, :6]
    return weighed(x, m, copied, np.swapaxes(m, 0, 1))


@program
def views_of_arrays_that_numpy_made(x, m):
    a = np.arange(12.0).reshape(3, 4)
    corner, flipped, ones = a[1:, 2:], a.T[::-1], np.ones((2, 3), order="F")
    odd = a.ravel()[1::5]
    a[2, 3] = x[0]
    corner *= x[1]
    odd += x[2]
    ones.T[1] = x[:2]
    return weighed(a, corner, flipped, odd, ones)


@program
def rows_are_written_while_looping(x, m):
    for k, row in enumerate(m):
        row *= x[k % 3]
        if k + 1 < len(m):
            m[k + 1] += row
    return weighed(m)


@program
def overlapping_assignment(x, m):
    x[1:] = x[:-1]
    x[::-1] += x
    m[0], m[1] = m[1], m[0]
    m[[2, 3]] = m[[3, 2]]
    return weighed(x, m)


def kick(v, x):
    v += x * x


@program
def helpers_write_their_arguments(x, m):
    v = np.zeros_like(x)
    for _ in range(5):
        kick(v, x)
        kick(v[1:], v[:-1] * 0.01)
    kick(x, x)
    return weighed(v, x)


@program
def a_row_outlives_a_write(x, m):
    total = 0.0
    for i in range(len(m)):
        row, number = m[i], m[i, 0]
        m[i, 0] = x[i]
        total += row[0] * number
    return total


@program
def slices_that_vary(x, m):
    total = 0
    for t in range(3, len(x)):
        total += x[t - 3 : t] @ m[0, :3] + x[:t].sum() * np.mean(x[t:])
        x[t + 1 :] -= 0.1 * x[t]
        a, b = x[t - 2 : t]
        total += a * b + np.sum(x[t - 5 :]) + np.sum(x[t::-2] ** 2)
    return total


@program
def swaps_and_rotation(x, m):
    a, b, c = x.copy(), np.zeros_like(x), np.ones_like(x)
    for _ in range(7):
        for i in range(1, len(x)):
            c[i] = np.sin(a[i - 1]) + b[i]
        a, b, c = b, c, a
        if a[1] > b[1]:
            a, b = b, a
    a[0] = 3
    return weighed(a, b, c)


def smoothed(u, v):
    for _ in range(5):
        v[1:] = 0.5 * (u[1:] + u[:-1])
        u, v = v, u
    return u


@program
def a_helper_swaps(x, m):
    return weighed(smoothed(x.copy(), np.zeros_like(x)), x)


@program
def the_caller_keeps_names_for_rotated_buffers(x, m):
    u, v, w = x.copy(), np.zeros_like(x), np.ones_like(x)
    a, b, c = u, v, w
    for _ in range(5 + int(abs(x[0]) * 10)):
        c[1:] = np.sin(a[:-1]) + b[1:]
        a, b, c = b, c, a
    smoothed(m[0].copy(), (row := m[1].copy()))
    return weighed(u, v, w, a, row)


@program
def negative_powers(x, m):
    return sum(2**-k * (-1) ** k * x[k] for k in range(len(x)))


@program
def a_function_is_defined_in_each_step(x, m):
    total = 0.0
    for rate in np.concatenate([x] * 20):

        def decay(v, rate=rate):
            return v * np.exp(-rate * rate)

        if rate > 0:
            total = decay(total) + sum(map(lambda v: decay(v), (1, 2)))
    return total


@program
def numbers_that_a_loop_hides(x, m):
    total, count = 0.0, 0
    for v in x:
        total, count = total + v, count + 1
    return total * len(str(10**count))


@program
def a_name_joins_a_buffer(x, m):
    previous, work = x, np.zeros_like(x)
    for _ in range(6):
        work[:] = np.tanh(previous) + x
        work[0] += previous[1]
        previous = work
    return weighed(previous, x)


@program
def rebinding_leaves_the_start(x, m):
    y = x
    for _ in range(6):
        y = y + 0.1 * np.sin(y)
        y[0] = x[1]
    best = m[0]
    for row in m:
        if row.sum() > best.sum():
            best = row
    return weighed(x, y, best)


@program
def out_and_methods(x, m):
    a, b = np.empty(6), np.zeros((6, 6))
    np.multiply(x[:6], 2, out=a)
    np.add(a, m[0], a)
    np.exp(a, out=a, where=a < 0)
    np.dot(m.T, m, out=b)
    np.fill_diagonal(b, x[0])
    np.add.at(a, [0, 0, 2], x[:3])
    np.sum(m, axis=0, out=b[1])
    np.copyto(b[2], a)
    x.sort()
    m[0].fill(a[1])
    return weighed(a, b, x, m, np.asarray(a).copy(), np.diagonal(b))


@program
def masks(x, m):
    x[x < 0] = 0.25
    m[m > 0] = np.log(m[m > 0])
    m[m < -1] *= 2
    m[m[:, 0] > 0] = 1
    m[:, x[:6] > 0.3] = x[0]
    chosen = x[x > 0.2]
    return (
        weighed(x, m) + chosen.mean() * len(chosen) + np.max(chosen) + sum(chosen**2) + chosen.std()
    )


@program
def selections_are_arrays(x, m):
    chosen, total = x[x > -0.3], 0
    tail = chosen[1:]
    chosen *= 2
    tail[0] = chosen[-1]
    np.sin(chosen, out=chosen)
    chosen += np.arange(len(chosen))
    for k, v in enumerate(chosen):
        total = total / 2 + v * k
    rows = chosen @ m[:1, :2].repeat(len(chosen), 0)
    return total + weighed(tail, rows, np.cumsum(m[m > 0])) + np.median(chosen) + chosen.dot(chosen)


@program
def masks_of_one_axis(x, m):
    total, columns = 0, x[:6] > -0.3
    for v in x:
        rows = m[:, 0] > v
        if rows.any():
            total += weighed(m[rows].mean(axis=0))
            m[rows, 1] += m[rows, 2] * v
    m[..., columns] *= x[:6][columns]
    return total + weighed(m, m[1:, columns])


@program
def positions_of_a_mask(x, m):
    total = len(np.flatnonzero(m > 1)) + x[np.nonzero(x < 0)].sum()
    for i in np.where(x > 0)[0]:
        total = total / 2 + x[i] * i
    for i, j in np.argwhere(m > 0.5):
        m[i, j - 1] += total
    return total + weighed(m, *(m > 0).nonzero())


@program
def integer_arrays_cut_fractions(x, m):
    counts = np.zeros(4, dtype=int)
    for v in x:
        counts[int(abs(v) * 3) % 4] += 1
        counts[0] += 2.7
        counts[-1] = -3 * v
    return weighed(counts * x[:4])


# Control flow.


@program
def exits(x, m):
    total = 0
    for i in range(len(m)):
        for j in range(6):
            if m[i, j] > 1:
                break
            if m[i, j] < -0.5:
                if j > 3:
                    continue
                total -= 1
            total += m[i, j]
        else:
            total *= 1.5
        total += j * x[i]
    return total + i


@program
def while_else(x, m):
    k, total = 0, 0.0
    while k < len(x) and x[k] < 1:
        total += x[k] ** 2
        k += 1
        if total > 2:
            break
    else:
        total = -total
    while (half := total / 2) > 0.3:
        total = half
    return total + k


def first_above(m, level):
    for i in range(m.shape[0]):
        for j in range(m.shape[1]):
            if m[i, j] > level:
                return (i, j), m[i] * 2
    return (-1, -1), m[0]


def newton(a):
    y = 1.0
    while True:
        new = 0.5 * (y + a / y)
        if abs(new - y) < 1e-12:
            return new
        y = new


@program
def returns(x, m):
    (i, j), row = first_above(m, 1.2)
    if i < 0:
        return x[0]
    elif j == 0:
        return row[1]
    return m[i, j] * row.sum() + newton(2 + x[0] ** 2)


@program
def short_circuits(x, m):
    total = 0.0
    for i in range(len(x) + 3):
        if (i < len(x) and x[i] > 0 and math.log(x[i]) < 0) or i == 0:
            total += 1 + x[0]
        if 0 <= i - 2 < len(x) > i and not x[i - 2] > 0:
            total += x[i] if x[i] < 0 else np.sqrt(x[i])
    return total + (x[0] > 0 and x[1]) + (max(x[2], 0) or 5) + (x[3] in (x[1], x[3]))


@program
def ranges(x, m):
    step = 1 + int(abs(x[0]) * 2)
    total = 0.0
    for i in range(len(x) - 1, -1, -2):
        total = 0.5 * total + x[i] * x[-i]
    for i in range(0, len(x), step):
        total = 0.5 * total + x[i]
    for i in reversed(range(len(x) - 1, 0, -step)):
        total = 0.5 * total + x[i]
    for k, (a, b) in enumerate(zip(reversed(x), m[:, 0], strict=False), 2):
        total += k * a * b
    for i, j in itertools.product(range(5), range(1, 6)):
        total += m[i, j] * i
    for (i, j), v in np.ndenumerate(m):
        total += v * (i - j)
    for n in itertools.count(1):
        if n * n > 30 + total**2:
            break
    for v in SERIES:
        total += v * total * 0.01
    return total + n


@program
def types_settle(x, m):
    previous, sums, best, count = None, 0, None, 0
    for row in m:
        if previous is not None:
            sums += row * previous
        if best is None or row[0] < best:
            best = row[0]
        previous = row
        count += row[1] > 0
    for t in range(len(x)):
        if t == 0:
            level = x[0]
        else:
            level += 0.3 * (x[t] - level)
    return weighed(sums) + best * count + level


def if_positive(v):
    if v > 0:
        return v


@program
def values_that_may_be_none(x, m):
    best, total = None, 0
    for v in x:
        if v < 1 and (best is None or v > best):
            best = v
        found = if_positive(v)
        total += found if found else -1
    return total if best is None else total * best


class Visits:
    def __init__(self):
        self.count = 0

    def __enter__(self):
        self.count += 1

    def __exit__(self, *_):
        pass

    def __iter__(self):
        for k in (1, 2):
            self.count += k
            yield k


@dataclasses.dataclass
class Ledger:
    start: np.ndarray
    entries: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))

    def __post_init__(self):
        self.start += 1


@program
def code_that_runs_unnamed(x, m):
    visits, ledger = Visits(), Ledger(m[0])
    for v in x:
        with visits:
            for k in visits:
                if v > 0:
                    break
                ledger.entries[k - 1] += v
    return visits.count * weighed(ledger.entries, m)


@program
def long_elif(x, m):
    total = 0.0
    for v in x:
        if v < -1:
            y = v * v
        elif v < 0:
            continue
        elif v < 0.5:
            y = 1
        elif v < 99:
            y = np.sin(v)
        else:
            raise ValueError(f"{v:.2f} is too large")
        assert y >= -1, "too small"
        total += y
    return total


@program
def try_with_and_match(x, m):
    total, options = 0.0, {"kind": "square"}
    for v in x:
        try:
            total += options["offset"]
        except KeyError:
            total += 1
        finally:
            total *= 0.9
        with np.errstate(all="ignore"):
            if v < 0:
                continue
            total += np.log(v)
        match options["kind"]:
            case "square":
                total += v * v
    return total


# Numbers.


@program
def integers(x, m):
    seed, total = int(abs(x[0]) * 100), 0
    for i in range(20):
        seed = (seed * 1103515245 + 12345) % 2**31
        q, r = divmod(seed - 2**30, 7 - 2 * i)
        total += q % 5 + r // 2 + (seed >> 20) + (i & 3) ** 2 + (i > 3) + (i > 5) - (-i // 3)
    return total * x[1] + round(x[2] * 5)


@program
def mathematics(x, m):
    total = 0.0
    for v in x:
        u = float(v)
        total += math.exp(u) + math.log(1 + u * u, 3) + math.atan2(u, 2) + math.hypot(u, 1, 2)
        total += math.floor(u) + math.lgamma(3.5 + u) + math.erf(u) + math.copysign(1, u) + u % 0.7
        total += math.isnan(u) + math.sqrt(abs(u)) + pow(2, u) + math.gamma(u) + math.fmod(u, 0.3)
    return total


@program
def extremes_with_nan(x, m):
    nan = np.float64("nan") * x[0] * 0 if x[0] > 99 else np.nan
    total = min(x[0], nan) + max(x[1], nan, x[2]) + np.isnan(max(nan, x[3])) + min(x) + max(m[0])
    return total + max(range(6), key=lambda i: x[i]) + min((v for v in x if v > 50), default=2.0)


# Functions, containers and objects.


@program
def closures(x, m):
    total, calls = 0.0, 0

    def add(v, scale=2):
        nonlocal total, calls
        if v > 0:
            total += scale * v
            calls += 1

    square = lambda v: v * v + total  # noqa: E731
    for v in x:
        add(v)
        functools.partial(add, scale=0.1)(square(v))
    return total + calls


@program
def comprehensions(x, m):
    squares = np.array([v * v for v in x])
    table = np.array([[m[i, j] * x[j] for j in range(6)] for i in range(len(m))])
    total = sum(a * b for a, b in zip(x, squares, strict=True) if a > 0)
    total += sum(m[i, j] for i in range(5) for j in range(i)) + any(v > 1 for v in x)
    named = {name: v for name, v in zip("ab", x, strict=False)}
    return total + weighed(table) + named["b"] + all(abs(v) < 1 for v in x) + math.prod(x[:3])


@program
def containers(x, m):
    state = {"level": 0.0, "rows": [x[:6].copy(), np.zeros(6)], "pair": (1, 2.0)}
    window, counts = collections.deque([0.0] * 3, maxlen=3), [0] * 5
    for t, row in enumerate(m):
        state["level"] += row[0]
        state["rows"][1] += row * state["rows"][0]
        state["rows"].reverse()
        state["pair"] = state["pair"][1], state["level"]
        window.append(row[1])
        counts[t % 5] += window[0] * TABLE[t % 4] + (1.0, 2.0, 3.0)[t % 3]
        if row[2] > 0:
            counts[0] = row[3]
    return weighed(*state["rows"], np.array(counts)) + sum(state["pair"]) + sum(window)


@program
def lists_grow(x, m):
    path, levels, states, y = [x[0], x[1]], [], [m[0]], m[0]
    for t in range(2, 120):
        path.append(0.5 * path[-1] - 0.3 * path[t - 2] + x[t % 6])
        levels.append((path[-1], t))
        y = np.tanh(y + m[t % 5])
        states.append(y)
    path.append(1.0)
    total = sum(path[-50:]) + len(levels) + levels[7][0] + states[-1][2]
    for level, t in levels:
        total += level / t
    joined = (f(states) for f in (np.concatenate, np.vstack, np.hstack, np.column_stack))
    return total + weighed(np.array(path), np.stack(states, 1), np.vstack(path), *joined)


@program
def lists_of_layers(x, m):
    layers, h = [m[:3, :3], m[1:3, :3], m[:4, :2]], x[:3]
    for k in range(len(layers)):
        h = np.tanh(layers[k] @ h)
    for name, layer in {"a": m[:4, :4]}.items():
        h = layer @ h * len(name)
    sizes = 0
    for k in range(9):
        sizes += k
    return weighed(h, np.linspace(0, 1, sizes), np.array(sorted([3, sizes])))


Point = collections.namedtuple("Point", "x v")


@dataclasses.dataclass
class Tank:
    level: float
    history: np.ndarray

    @property
    def outflow(self):
        return 0.3 * self.level if self.level > 0 else 0.0

    def step(self, t, rain):
        self.level += rain - self.outflow
        self.history[t] = self.level

    def __add__(self, other):
        return Tank(max(self.level, other), self.history)


class Leaky(Tank):
    __slots__ = ("__lost",)

    def __init__(self, n):
        super().__init__(1, np.zeros(n))
        self.__lost = 0

    def __call__(self, t, rain):
        super().step(t, rain)
        self.__lost += 0.1 * self.level
        return self.__lost


@program
def objects(x, m):
    tank, point, box = Leaky(len(x)), Point(0.0, 1.0), types.SimpleNamespace(total=0)
    for t, rain in enumerate(x):
        box.total += tank(t, rain)
        point = Point(point.x + point.v, point.v - rain * point.x)._replace(x=rain)
    twin = copy.deepcopy(tank)
    twin.history[0] = 5
    return weighed(tank.history, twin.history) + box.total + point.v + (tank + x[0]).level


def powers(v, n):
    for k in range(n):
        yield v**k


def halved(v, depth):
    return v if depth == 0 or v < 0.1 else halved(v / 2, depth - 1)


@program
def generators_and_recursion(x, m):
    first, *rest = x[:4]
    total = functools.reduce(operator.mul, rest) + sum(powers(first, 4)) + halved(abs(x[1]), 5)
    return total + isinstance(x, np.ndarray) + isinstance(first, float) + (m.shape == (len(m), 6))


@pytest.mark.parametrize(
    "fn",
    extended_except(PROGRAMS, exits, swaps_and_rotation, slices_and_rows, objects),
    ids=lambda fn: fn.__name__,
)
def test_as_in_python(fn):
    rng, value, both = np.random.default_rng(1), st.jit(fn), st.value_and_grad(fn, (0, 1))
    with jit_on("numpy"):
        for length in (7, 9, 8):
            args = rng.normal(size=length), rng.normal(size=(length - 1, 6))
            before = copy.deepcopy(args)
            assert_same(value(*args), in_python(fn, *args))
            assert_same(args, before)
    with jit_on("python"):
        result, gradients = both(*args)
    assert_same(result, in_python(fn, *args))
    for position, gradient in enumerate(gradients):
        assert has_slope(fn, args, position, gradient, rng)
