"""Random programs mean the same to NumPy, to the reference evaluator and to emitted source."""

import random

import hypothesis
import pytest

from tests.fuzz.checker import check
from tests.fuzz.generator import KINDS, draw_program, programs
from tests.helpers import extended_except
from tests.helpers.programs import find_program


@pytest.mark.extended
@hypothesis.settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
@hypothesis.given(programs())
def test_programs_drawn_by_hypothesis(program):
    check(program)


@pytest.mark.parametrize("first", extended_except(range(0, 100, 25), 0))
def test_programs_drawn_from_seeds(first):
    conclusive = [check(draw_program(random.Random(seed))) for seed in range(first, first + 25)]
    # A checker that excused every difference as rounding would pass anything.
    assert sum(conclusive) >= 23


@pytest.mark.extended
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "general"])
def test_programs_of_each_kind(kind):
    # Only compiled code fuses products.
    backend = "numba" if kind == "edges" else "python"
    for seed in range(max(KINDS[kind][0], 2)):
        assert check(draw_program(random.Random(seed), kind=kind), [backend])


@pytest.mark.extended
@pytest.mark.parametrize("seed", range(100, 106))
def test_compiled_programs(seed):
    check(draw_program(random.Random(seed)), ["numba"])


@pytest.mark.extended
@pytest.mark.cuda_host
@pytest.mark.parametrize("seed", range(106, 116))
def test_programs_as_cuda(seed):
    find_program("g++")
    check(draw_program(random.Random(seed)), ["emulated"])
