"""Drawing a whole program: its sizes, its dtypes, its kind and the compiler's settings."""

import contextlib
from dataclasses import replace
from random import Random

import numpy as np
from hypothesis import strategies

from tests.fuzz import branching, dropping, operations, rounding
from tests.fuzz.builder import Unsuitable, require
from tests.fuzz.control import Drawer, batch_of_loops, history, last_row
from tests.fuzz.programs import Dim, Program
from tests.fuzz.shrinking import without_dead_code
from tests.fuzz.thresholds import draw_thresholds

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_SMALL = [3, 2, 4, 5, 2, 3, 6, 1]
_AROUND_LANES = [7, 8, 9, 12, 15, 16, 17, 20, 31, 32, 33]
_AROUND_TILES = [63, 64, 65, 70, 127, 128, 129, 140]
_LONG = [257, 300, 1023, 1030]
_THREADED = [2049, 5000, 40_001]
_MOST_LINES = (50, 24, 12, 10)
_MOST_ATTEMPTS = 60


def _draw_dims(random, large):
    pools = [_SMALL, _SMALL, random.choice([_SMALL, _AROUND_LANES, _AROUND_LANES, _AROUND_TILES])]
    pools.append(random.choice([_SMALL, _SMALL, _AROUND_LANES, [1], [1], [0, 1], _LONG]))
    if large:
        pools[1:] = _AROUND_LANES + _AROUND_TILES, _LONG, _THREADED
    share_named = random.choice([0, 0, 1, 2, 4])
    names = random.sample(operations.AWKWARD_NAMES[:18], len(pools))
    dims = [
        Dim(random.choice(pool), name if random.randrange(4) < share_named else None)
        for name, pool in zip(names, pools, strict=True)
    ]
    # With one or two sizes, most values have the same type and can take each other's memory.
    return dims if large else random.sample(dims, random.choice([4, 4, 2, 2, 1]))


def _draw_dtypes(random):
    real = random.choice(["float64", "float64", "float64", "float32"])
    others = [*_INTEGERS, "bool", "int64", "float32", "float64", "complex64", "complex128"]
    extra = [random.choice(others) for _ in range(random.choice([0, 0, 1, 2, 6]))]
    return [np.dtype(name) for name in [real, real, *extra]]


def general(b):
    """Any operations, on any data."""
    order = b.one_of(0, 0, 0, 1, 1, 1, 1, 2, 4)
    extreme = b.chance(0.15 if order else 0.3)
    b.choose_operations(extreme)
    b.visible += [b.new_input(b.any_shape(), b.one_of(*b.dtypes)) for _ in range(2)]
    if b.chance(0.15):
        b.attempt([history])
    b.draw(b.between(0, 3))
    if b.chance(0.6):
        b.attempt([*b.control, batch_of_loops, batch_of_loops])
    b.draw(b.between(1, 4))
    used = set().union(*(statement.names_used() for statement in b.statements))
    outputs = [x for x in b.visible[2:] if x.name not in used and not b.chance(0.15)][-5:]
    outputs += [b.recent(b.visible) for _ in range(b.between(0 if outputs else 1, 2))]
    if b.chance(0.03):
        outputs += filter(None, [b.attempt([last_row])])
    return {
        "outputs": tuple(outputs),
        "order": order,
        "wrt": frozenset(item.value.name for item in b.inputs if not b.chance(0.2)),
        "forward_mode": b.chance(0.15),
        "extreme": extreme,
        "zeros": b.chance(0.1),
        "also": b.one_of(*[None] * 8, "updates", "sizes"),
    }


def _short(also):
    """What draws a short program on ordinary data, for the further check that `also` names."""

    def draw(b):
        b.choose_operations(extreme=False)
        b.visible += [b.new_input(b.any_shape()[:2], b.real)]
        require(b.visible[0].ndim and all(dim.size for dim in b.visible[0].shape))
        b.draw(b.between(1, 3))
        return {"outputs": (b.visible[-1], b.mixed(b.visible[0], b.pick())), "also": also}

    return draw


#: For each kind of program: its weight, what draws it, and what a program that was drawn must meet.
KINDS = {
    "general": (55, general, None),
    "dropped": (20, dropping.draw, dropping.is_telling),
    "untaken": (6, branching.untaken, branching.would_fail),
    "chain": (1, branching.chain, None),
    "ties": (2, rounding.ties, rounding.has_a_spectrum),
    "edges": (5, rounding.edges, rounding.is_on_an_edge),
    "magnitudes": (3, rounding.magnitudes, None),
    "long": (1, rounding.long_loop, None),
    "picks": (2, _short("picks"), None),
    "jit": (2, _short("jit"), None),
    "threads": (1, _short("threads"), None),
    "frames": (2, _short("frames"), None),
}


def _attempt(random, large, kind, variant):
    _, draw, is_telling = KINDS[kind]
    dims, dtypes = _draw_dims(random, large), _draw_dtypes(random)
    b = Drawer(random, dims, dtypes, 400_000 if large else 1500, variant)
    settings = draw(b)
    everything = frozenset(item.value.name for item in b.inputs)
    program = Program(
        tuple(b.inputs),
        tuple(b.statements),
        seed=b.between(0, 255),
        kind=kind,
        thresholds={} if large else draw_thresholds(random),
        **{"wrt": everything, "forward_mode": b.chance(0.3), **settings},
    )
    program = without_dead_code(program)
    require(is_telling is None or is_telling(program))
    # Each derivative multiplies the size of the graph, so only short programs get high orders.
    lines = program.source().count("\n")
    return replace(program, order=min(program.order, sum(lines <= most for most in _MOST_LINES)))


def draw_program(random, large=False, kind=None):
    """A well-typed program. With `large`, its arrays are big enough to be given to threads."""
    kind = kind or random.choice([name for name, row in KINDS.items() for _ in range(row[0])])
    if kind == "general":
        return _attempt(random, large, kind, 0)
    # Many attempts may be needed, and Hypothesis has only so many random numbers to give.
    random = Random(random.getrandbits(32))
    while True:
        variant = random.getrandbits(32)
        for _ in range(_MOST_ATTEMPTS):
            with contextlib.suppress(Unsuitable):
                return _attempt(random, large, kind, variant)


def programs():
    """The Hypothesis strategy of well-typed programs."""
    return strategies.randoms(use_true_random=False).map(draw_program)
