"""The checker is checked: faults planted in rewrites, backward rules and lowering are caught."""

import dataclasses
import itertools
import random
import re

import pytest

from symtensor.backprop import registry, reversal
from symtensor.codegen.cpu import module
from symtensor.codegen.cpu.support import plain
from symtensor.codegen.lower import fusion
from symtensor.expr import identities
from symtensor.expr.primitives.shapes import zeros_of
from symtensor.loop.passes import blocking, hoisting, merging
from tests.fuzz.campaign import failure_of
from tests.fuzz.checker import check
from tests.fuzz.generator import KINDS, draw_program
from tests.fuzz.shrinking import shrink
from tests.fuzz.trial import Disagreement

_MOST_PROGRAMS = 100
_LONGEST_PROGRAM = 25


def _add_rule(patch, name, rule):
    patch.setitem(identities.RULES, name, [rule, *identities.RULES.get(name, ())])


def difference_with_itself_is_zero(patch):
    _add_rule(patch, "subtract", lambda x, a, b: zeros_of(x) if a is b else None)
    return r"extreme=True.* (v\d+) - \1\n"


def slice_of_the_same_shape_is_the_array(patch):
    _add_rule(patch, "slice", lambda x, whole: whole if x.shape == whole.shape else None)
    return "::-1"


def carries_that_start_equal_stay_equal(patch):
    def by_start_alone(carries, binder):
        first = {}
        pairs = ((c.param, first.setdefault(c.init, c.param)) for c in carries)
        return {param: kept for param, kept in pairs if param is not kept}

    patch.setattr(merging, "_equal_carries", by_start_alone)
    return r"xp.scan\(\w+, \((v\d+), \1"


def invariant_is_hoisted_from_a_loop_of_no_steps(patch):
    patch.setattr(hoisting, "is_at_least", lambda *_: True)
    return r"fori_loop\(0, xp.where"


def blocks_of_rows_are_not_put_back_in_place(patch):
    patch.setattr(blocking, "moveaxis", lambda x, source, target: _moved(x, source, target))
    return r"rows_per_block.*def row.*def step"


def _moved(x, source, target, moveaxis=blocking.moveaxis):
    return x if target else moveaxis(x, source, target)


def slope_of_tanh_lacks_a_square(patch):
    def rule(bp, y, delta):
        bp.push_gradient_to(y.inputs[0], delta * (1 - y))

    patch.setitem(registry._registered, "tanh", rule)
    return r"order=[12].*tanh"


def overwritten_elements_keep_their_gradient(patch):
    def rule(bp, y, delta):
        adding = dataclasses.replace(y.op, accumulate=True)
        adding.backward(y, delta, bp)

    patch.setitem(registry._registered, "scatter", rule)
    return r"order=[12].*\[v\d+\]\.set"


def slope_of_arctan2_divides_by_squares(patch):
    def rule(bp, y, delta):
        a, b = y.inputs
        bp.push_gradient_to(a, delta * b / (a * a + b * b))
        bp.push_gradient_to(b, -delta * a / (a * a + b * b))

    patch.setitem(registry._registered, "arctan2", rule)
    return r"kind=magnitudes.*arctan2"


def arctan_does_not_level_off(patch):
    def rule(bp, y, delta):
        (x,) = y.inputs
        bp.push_gradient_to(x, delta * (1 - x * x / (1 + x * x)))

    patch.setitem(registry._registered, "arctan", rule)
    return r"kind=dropped.*xp.arctan"


def backward_loop_runs_forward(patch):
    def keeping_direction(header, **changes):
        changes.pop("reverse", None)
        return dataclasses.replace(header, **changes)

    patch.setattr(reversal, "replace", keeping_direction)
    return r"order=[12].*xp.scan"


def arrays_are_overwritten_while_still_needed(patch):
    patch.setattr(fusion.Plan, "_is_done_with", lambda *_: True)
    return r"TILE_BYTES.*def step"


def all_buffers_share_one_slot(patch):
    assign_slots = module.assign_slots
    patch.setattr(module, "assign_slots", lambda stages: dict.fromkeys(assign_slots(stages), 0))
    return r"TILE_BYTES"


def lanes_beyond_the_tail_are_summed(patch):
    patch.setattr(plain, "first_lanes", lambda tile, count, other: tile)
    return r"TILE_BYTES.*sum"


def programs_matching(pattern):
    """Short programs that use what the fault is in. Drawing one costs far less than checking it."""
    kind = next((kind for kind in KINDS if pattern.startswith(f"kind={kind}")), "general")
    for seed in range(50_000):
        program = draw_program(random.Random(seed), kind=kind)
        is_short = program.source().count("\n") <= _LONGEST_PROGRAM
        if is_short and re.search(pattern, str(program), re.DOTALL):
            yield program


def is_caught(program):
    try:
        check(program)
    except (Disagreement, IndexError):
        return True
    return False


@pytest.mark.extended
@pytest.mark.parametrize(
    "plant",
    [
        difference_with_itself_is_zero,
        slice_of_the_same_shape_is_the_array,
        carries_that_start_equal_stay_equal,
        invariant_is_hoisted_from_a_loop_of_no_steps,
        blocks_of_rows_are_not_put_back_in_place,
        slope_of_tanh_lacks_a_square,
        overwritten_elements_keep_their_gradient,
        slope_of_arctan2_divides_by_squares,
        arctan_does_not_level_off,
        backward_loop_runs_forward,
        arrays_are_overwritten_while_still_needed,
        all_buffers_share_one_slot,
        lanes_beyond_the_tail_are_summed,
    ],
)
def test_a_planted_fault_is_caught(plant, monkeypatch):
    with monkeypatch.context() as patch:
        candidates = itertools.islice(programs_matching(plant(patch)), _MOST_PROGRAMS)
        witness = next(filter(is_caught, candidates), None)
    assert witness is not None
    assert not is_caught(witness)


def test_a_failing_program_shrinks_to_its_cause(monkeypatch):
    witness = next(filter(is_caught, programs_matching(slope_of_tanh_lacks_a_square(monkeypatch))))
    # A smaller program may be ill-typed, and so fail in another way.
    small = shrink(witness, lambda x: isinstance(failure_of(x, ["python"]), Disagreement))
    assert "tanh" in small.source()
    assert len(small.statements) < len(witness.statements)
