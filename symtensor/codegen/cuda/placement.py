"""Choosing who runs each statement, by a rough count of the cycles that each choice would take."""

from __future__ import annotations

import math
from collections.abc import Iterable

from symtensor import costs
from symtensor.codegen import ir
from symtensor.codegen.cuda.steps import BLOCK_THREADS, WARP, Team, guess
from symtensor.codegen.op_counts import cost_of
from symtensor.expr.size import Dim, Size, count


def team_for(statement: ir.Statement) -> Team | None:
    """Who runs a statement that the driver reaches; for a Parallel, who runs each iteration.

    None stands for the driver itself, with its libraries.
    """
    options = options_for(statement)
    return min(options, key=options.__getitem__)


def options_for(statement: ir.Statement) -> dict[Team | None, float]:
    """The cycles that a statement takes with each team that can run it."""
    if isinstance(statement, ir.Routine):
        return _for_routine(statement)
    if isinstance(statement, ir.Stacked):
        return _for_stack(statement)
    options: dict[Team | None, float] = {}
    length = costs.GPU_LIKELY_LENGTH
    if not _needs_driver([statement], in_loop=False):
        if isinstance(statement, ir.Parallel):
            rows = guess(statement.stop)
            for team, busy in _busy().items():
                each = _cycles(statement.body, team, costs.LIKELY_STEPS)
                options[team] = math.ceil(rows / busy) * each
        else:
            for team in (Team.THREAD, Team.BLOCK):
                options[team] = _cycles([statement], team, length)
    if isinstance(statement, ir.Kernel):
        # A smaller team saves the launch only if there is a neighbour to share one with.
        options[Team.GRID] = costs.GPU_LAUNCH / 4 + _cycles(
            [statement], Team.GRID, costs.GPU_LIKELY_LENGTH
        )
    elif isinstance(statement, ir.Product):
        options[None] = costs.GPU_LAUNCH + _cycles([statement], Team.GRID, length)
    elif blocks := ir.blocks_of(statement):
        once = costs.GPU_LAUNCH + sum(_from_driver(s) for block in blocks for s in block)
        options[None] = _trips(statement) * once
    return options or {None: costs.GPU_LAUNCH}


def _from_driver(statement: ir.Statement) -> float:
    team, cycles = min(options_for(statement).items(), key=lambda option: option[1])
    return cycles + (costs.GPU_LAUNCH if team is Team.GRID else 0)


def _sizes(routine: ir.Routine) -> list[Dim]:
    return [x for x in routine.arguments if isinstance(x, Size) or type(x) is int]


def _busy() -> dict[Team, int]:
    return {Team.THREAD: costs.GPU_BUSY_THREADS, Team.BLOCK: costs.GPU_BUSY_BLOCKS}


def _for_routine(routine: ir.Routine) -> dict[Team | None, float]:
    """The order of the matrix alone decides, so that cuSOLVER only gets factors of its own."""
    n, *sides = _sizes(routine)
    if isinstance(n, Size) or n > costs.GPU_BLOCK_FACTORISATION:
        return {None: 3 * costs.GPU_LAUNCH + _cycles([routine], Team.GRID, costs.LIKELY_STEPS)}
    team = Team.GRID if sides and guess(sides[0]) > BLOCK_THREADS else Team.BLOCK
    return {team: _cycles([routine], team, costs.GPU_LIKELY_LENGTH)}


def _for_stack(s: ir.Stacked) -> dict[Team | None, float]:
    """With None, the driver calls the library, or launches a thread or a block to a problem."""
    if not s.recipe.suits_a_block:
        work = costs.GPU_OPERATION * guess(s.cost) / costs.GPU_BUSY_THREADS
        return {None: costs.GPU_LIBRARY_CALL + work}
    options: dict[Team | None, float] = {None: costs.GPU_LAUNCH / 4 + min(_shared_out(s).values())}
    return options | {team: _cycles([s], team, costs.GPU_LIKELY_LENGTH) for team in _busy()}


def team_for_problems(s: ir.Stacked) -> Team:
    """Who solves each problem of a stack that has a launch of its own."""
    options = _shared_out(s)
    return min(options, key=options.__getitem__)


def _shared_out(s: ir.Stacked) -> dict[Team, float]:
    problems = guess(s.out.shape[0], costs.GPU_LIKELY_LENGTH)
    return {
        team: math.ceil(problems / busy) * _one_problem(s.recipe, team, costs.LIKELY_STEPS)
        for team, busy in _busy().items()
    }


def _one_problem(recipe: ir.Recipe, team: Team, named: int) -> float:
    """A routine keeps few threads of a block busy, and has many barriers."""
    work = costs.GPU_OPERATION * guess(recipe.cost, named)
    return work if team is Team.THREAD else work / WARP + costs.GPU_BARRIER * math.sqrt(work) / 4


def _needs_driver(block: Iterable[ir.Statement], in_loop: bool) -> bool:
    for statement in block:
        if isinstance(statement, ir.Host | ir.Allocate):
            return True
        if isinstance(statement, ir.Stacked) and statement.recipe.cuda_scratch is None:
            return True
        if isinstance(statement, ir.Break) and not in_loop:
            return True
        is_inside = in_loop or isinstance(statement, ir.Repeat)
        if any(_needs_driver(inner, is_inside) for inner in ir.blocks_of(statement)):
            return True
    return False


def _trips(statement: ir.Statement) -> int:
    if isinstance(statement, ir.For | ir.Parallel):
        return max(guess(statement.stop, costs.LIKELY_STEPS), 1)
    return costs.LIKELY_STEPS if isinstance(statement, ir.Repeat) else 1


def _cycles(block: Iterable[ir.Statement], team: Team, named: int) -> float:
    return sum(_cycles_of(statement, team, named) for statement in block)


def _cycles_of(s: ir.Statement, team: Team, named: int) -> float:
    def shared(points: Dim, each: int) -> float:
        threads = {Team.THREAD: 1, Team.BLOCK: BLOCK_THREADS, Team.GRID: costs.GPU_BUSY_THREADS}
        barrier = 0 if team is Team.THREAD else costs.GPU_BARRIER
        rounds = math.ceil(guess(points, named) / threads[team])
        return barrier + rounds * each * costs.GPU_OPERATION

    if isinstance(s, ir.Kernel):
        each = guess(cost_of([*s.body, *s.outputs]) or 1)
        return shared(count(extent for _, extent in s.axes), each)
    if isinstance(s, ir.Product):
        return shared(count((*s.a.shape, s.b.shape[1])), 3)
    if isinstance(s, ir.Routine):
        n, *sides = _sizes(s)
        return shared(sides[0] if sides else n, guess(n * n, named))
    if isinstance(s, ir.Stacked):
        return guess(s.out.shape[0], named) * _one_problem(s.recipe, team, named)
    if blocks := ir.blocks_of(s):
        return _trips(s) * sum(_cycles(block, team, named) for block in blocks)
    # The warps of a block all repeat the work on registers.
    return costs.GPU_OPERATION * guess(cost_of([s]) or 1) * (1 if team is Team.THREAD else 2)
