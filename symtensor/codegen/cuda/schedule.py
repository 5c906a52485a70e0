"""The CUDA schedule: from a program's statements to the steps of a driver that launches kernels.

Neighbouring small statements, whole loops included, become one launch of a thread or a block. A
parallel loop is one launch with a thread or a block to an iteration. Large kernels get the grid,
and what is left is run by the driver.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from symtensor import costs
from symtensor.codegen import ir
from symtensor.codegen.cpu.vectorise import with_axis_at
from symtensor.codegen.cuda.placement import team_for, team_for_problems
from symtensor.codegen.cuda.steps import (
    BLOCK_RANK,
    BLOCK_THREADS,
    BLOCKS,
    WARP,
    Fetch,
    Launch,
    Products,
    Section,
    Step,
    Strided,
    Team,
    written_in,
)
from symtensor.codegen.cuda.thread_mapping import absorbing_phase, as_kernel, phases_for
from symtensor.codegen.lower import values
from symtensor.codegen.lower.stacked import part_of, places_of
from symtensor.expr import size as sizes
from symtensor.expr.dtypes import BOOL, INT64, DType
from symtensor.expr.size import Dim

#: The most blocks in one launch. Kernels loop over any work that is left.
_MOST_BLOCKS = 4096
#: Each worker of a parallel loop has its own workspace, so there are no more than can run at once.
_MOST_WORKERS = {Team.THREAD: 65_536, Team.BLOCK: 1_024}
#: Functions of integers that Python computes as the device would.
DRIVER_FUNCTIONS = {"maximum", "minimum", "equal", "not_equal", "less", "less_equal"}
DRIVER_FUNCTIONS |= {"greater", "greater_equal"}


def schedule(block: list[ir.Statement], name: str) -> tuple[list[Step], set[ir.Local]]:
    """The driver's steps, and the locals that it computes itself. The block is changed."""
    teams: dict[ir.Statement, Team | None] = {}
    placed = _place(block, teams)
    known = _driver_locals(placed, teams)
    return _Scheduler(name, teams, known).steps(placed, set()), known


def _locals_in(item: object) -> list[ir.Local]:
    return [x for x in ir.mentioned(item) if isinstance(x, ir.Local)]


def _place(block: list[ir.Statement], teams: dict[ir.Statement, Team | None]) -> list[ir.Statement]:
    """Give a team to each statement that the driver reaches."""
    placed: list[ir.Statement] = []
    for statement in block:
        team = teams[statement] = team_for(statement)
        if team is None and isinstance(statement, ir.If) and _can_guard(statement):
            placed += _guarded(statement, teams)
            continue
        if team is None:
            for inner in ir.blocks_of(statement):
                inner[:] = _place(inner, teams)
        placed.append(statement)
    return placed


def _can_guard(branch: ir.If) -> bool:
    """Whether the kernels of both sides can be launched, and left to test the condition."""
    inner = [*branch.body, *branch.otherwise]
    if any(isinstance(s, ir.Routine | ir.Stacked) or team_for(s) is None for s in inner):
        return False
    extents = [n for s in inner if isinstance(s, ir.Kernel) for _, n in s.axes]
    return written_in(inner).isdisjoint(ir.mentioned(extents))


def _guarded(branch: ir.If, teams: dict[ir.Statement, Team | None]) -> list[ir.Statement]:
    taken = ir.Local("taken", BOOL, is_named=True)
    placed: list[ir.Statement] = [ir.Assign(taken, branch.condition)]
    teams[placed[0]] = Team.THREAD
    for test, side in (
        (taken, branch.body),
        (values.elementwise("invert", taken), branch.otherwise),
    ):
        for statement in side:
            placed.append(ir.If(test, [statement]))
            teams[placed[-1]] = team_for(statement)
    return placed


def _is_known(value: object, known: set[ir.Local]) -> bool:
    """Whether the driver can compute a value from these locals."""
    if isinstance(value, ir.Call):
        is_simple = value.function in DRIVER_FUNCTIONS
        return is_simple and all(_is_known(x, known) for x in value.arguments)
    is_integer = isinstance(value, ir.Local | ir.Literal | ir.Index) and value.dtype == INT64
    return is_integer and known.issuperset(_locals_in(value))


def _driver_locals(
    block: list[ir.Statement], teams: dict[ir.Statement, Team | None]
) -> set[ir.Local]:
    """The counters of the driver's loops, and the integers that depend on nothing but those."""
    loops = [s for s in ir.walk(block) if isinstance(s, ir.For | ir.Parallel)]
    assignments = [s for s in ir.walk(block) if isinstance(s, ir.Assign)]
    known = {s.target for s in assignments if s.target.dtype == INT64 and not s.target.shape}
    known -= {s.target for s in assignments if s not in teams}
    known |= {loop.index for loop in loops if loop in teams and teams[loop] is None}
    while lost := {s.target for s in assignments if not _is_known(s.value, known)} & known:
        known -= lost
    return known


def _for_team(block: list[ir.Statement], team: Team) -> list[ir.Statement]:
    """Statements as one thread, or each thread of a block, runs them."""
    result: list[ir.Statement] = []
    for s in block:
        if isinstance(s, ir.Kernel | ir.Product):
            for one in phases_for(s if isinstance(s, ir.Kernel) else as_kernel(s), team):
                always = values.literal(True, BOOL)
                result += [Section(always, one.body, [], s.title, s.origin)] if one.body else []
        elif isinstance(s, ir.Routine):
            result.append(replace(s, function=f"{s.function}<{team.value}>"))
        elif isinstance(s, ir.Stacked):
            result += _one_by_one(s, team)
        else:
            for inner in ir.blocks_of(s):
                inner[:] = _for_team(inner, team)
            result.append(s)
    return result


def _one_by_one(s: ir.Stacked, team: Team) -> list[ir.Statement]:
    problems, row = s.out.shape[0], ir.Local("row", INT64)
    one = s if problems == 1 else part_of(s, row.dim, 1)
    arguments = (*places_of(one), *s.recipe.settings)
    # The operand and the result may be different rows of one history.
    unchanged = None if s.source.buffer is s.out.buffer else s.source.buffer
    call = ir.Routine(f"{s.recipe.function}<{team.value}>", arguments, unchanged=unchanged)
    return [call if problems == 1 else ir.For(row, problems, [call])]


def _as_products(loop: ir.Parallel) -> Products | None:
    """A loop that only multiplies evenly spaced matrices."""
    if len(loop.body) != 1 or not isinstance(product := loop.body[0], ir.Product):
        return None
    firsts, strides = [], []
    for view in (product.out, product.a, product.b):
        first, second = (with_axis_at(view.offset, loop.index, at) for at in (0, 1))
        is_even = view.offset == first + (second - first) * loop.index.dim
        if not is_even or not sizes.is_at_least(second, first):
            return None
        firsts.append(replace(view, offset=first))
        strides.append(second - first)
    out, a, b = firsts
    return Products(replace(product, out=out, a=a, b=b), loop.stop, tuple(strides))


def _ceiling(total: Dim, each: int) -> Dim:
    return sizes.floor_divide(total + each - 1, each)


def _blocks_for(threads: Dim) -> Dim:
    return sizes.minimum(_ceiling(threads, BLOCK_THREADS), _MOST_BLOCKS)


class _Scheduler:
    """Makes the steps of one block at a time."""

    def __init__(
        self, name: str, teams: dict[ir.Statement, Team | None], known: set[ir.Local]
    ) -> None:
        self.name, self.teams, self.known = name, teams, known
        self.done: list[Step] = []
        #: The small statements that the next launch will run, and who would best run each.
        self.run: dict[ir.Statement, Team] = {}
        #: Locals of the device whose current values the driver has read.
        self.fetched: set[ir.Local] = set()

    def steps(self, block: list[ir.Statement], fetched: set[ir.Local]) -> list[Step]:
        inner = _Scheduler(self.name, self.teams, self.known)
        inner.fetched = set(fetched)
        for statement in block:
            inner.add(statement, self.teams[statement])
            inner.fetched -= written_in([statement])
        inner.flush()
        return inner.done

    def add(self, s: ir.Statement, team: Team | None) -> None:
        if isinstance(s, ir.Assign) and s.target in self.known:
            if s.target in ir.touched(self.run):
                self.flush()
            self.done.append(s)
        elif isinstance(s, ir.Allocate):
            self.fetch(s.buffer.shape)
            self.done.append(s)
        elif isinstance(s, ir.Parallel):
            self.parallel(s, team)
        elif team is Team.GRID:
            self.on_grid(s)
        elif team is not None:
            self.extend_run(s, team)
        elif isinstance(s, ir.Product):
            self.product(s)
        elif isinstance(s, ir.Routine):
            self.library(s)
        elif isinstance(s, ir.Stacked):
            self.stack(s)
        else:
            self.on_driver(s)

    def extend_run(self, s: ir.Statement, team: Team) -> None:
        # A block is no help to a loop that one thread runs best.
        joined = {**self.run, s: team}
        loops = (x for x in joined if isinstance(x, ir.For | ir.Repeat))
        is_mixed = Team.BLOCK in joined.values() and any(joined[x] is Team.THREAD for x in loops)
        if is_mixed or len(self.run) >= costs.GPU_LONGEST_KERNEL:
            self.flush()
        self.run[s] = team

    def flush(self) -> None:
        if not self.run:
            return
        is_block = Team.BLOCK in self.run.values()
        titles = (s.title for s in self.run if isinstance(s, ir.For | ir.Repeat) and s.title)
        name = next(titles, self.name).partition(":")[0]
        body = _for_team(list(self.run), Team.BLOCK if is_block else Team.THREAD)
        threads = BLOCK_THREADS if is_block else 1
        self.done += [Launch(name, None, None, body, 1, threads, is_block)] if body else []
        self.run = {}

    def fetch(self, item: object) -> None:
        """Let the driver know the locals in `item`."""
        for local in _locals_in(item):
            if local not in self.known and local not in self.fetched:
                self.flush()
                self.done.append(Fetch(local))
                self.fetched.add(local)

    def issue(self, step: Step, needs: object, new_buffers: list[ir.Buffer] | None = None) -> None:
        self.flush()
        self.fetch(needs)
        for buffer in new_buffers or []:
            if sizes.computed_in(buffer.shape):
                self.add(ir.Allocate(buffer), None)
        self.done.append(step)

    def on_grid(self, s: ir.Statement) -> None:
        if isinstance(s, ir.Routine):
            # Only the right-hand sides of a solve are shared out, as they need no barrier.
            sides = [x for x in s.arguments if isinstance(x, sizes.Size) or type(x) is int][1]
            self.routine_on_grid(s, sides)
            return
        kernel = s.body[0] if isinstance(s, ir.If) else s
        assert isinstance(kernel, ir.Kernel)
        name = kernel.outputs[0].view.buffer.name
        for one in phases_for(kernel, Team.GRID):
            body = one.body
            if isinstance(s, ir.If):
                body = [replace(s, body=body)]
            blocks = _blocks_for(one.threads)
            launch = Launch(name, kernel.title, kernel.origin, body, blocks, BLOCK_THREADS)
            launch.position = one.position
            if one.body:
                self.issue(launch, blocks, one.new_buffers)

    def routine_on_grid(self, routine: ir.Routine, threads: Dim) -> None:
        blocks = _blocks_for(threads)
        body = _for_team([routine], Team.GRID)
        self.issue(Launch(routine.function, None, None, body, blocks, BLOCK_THREADS), blocks)

    def parallel(self, loop: ir.Parallel, team: Team | None) -> None:
        products = _as_products(loop) if team is not Team.THREAD else None
        if products is not None:
            self.by_library(products)
            return
        if team is None:
            self.on_driver(loop)
            return
        by_blocks = team is Team.BLOCK
        workers = sizes.minimum(loop.stop, _MOST_WORKERS[team])
        start, stride = (BLOCK_RANK, BLOCKS) if by_blocks else (Team.GRID.rank, Team.GRID.size)
        rows = Strided(loop.index, loop.stop, _for_team(loop.body, team), start, stride=stride)
        # Small blocks spread few rows over many processors, and leave each thread all registers.
        blocks, threads = (workers, BLOCK_THREADS) if by_blocks else (_ceiling(workers, WARP), WARP)
        launch = Launch(loop.name, loop.title, loop.origin, [rows], blocks, threads, by_blocks)
        launch.position, launch.workers = loop.index, workers
        used = ir.touched(launch.body)
        for x in filter(used.__contains__, loop.private):
            launch.pools[x] = ir.Buffer(f"{x.name}_pool", x.dtype, (workers, *x.shape))
        self.issue(launch, blocks, list(launch.pools.values()))

    def product(self, s: ir.Product) -> None:
        offsets = _locals_in([view.offset for view in (s.out, s.a, s.b)])
        if all(local in self.known or local in self.fetched for local in offsets):
            self.by_library(Products(s))
        else:
            self.on_grid(as_kernel(s))

    def by_library(self, products: Products) -> None:
        first = products.first
        self.issue(products, (first.out, first.a, first.b, products.count, products.strides))
        if first.absorbing is not None and (one := absorbing_phase(products)).body:
            blocks = _blocks_for(one.threads)
            launch = Launch("absorb_zeros", None, first.origin, one.body, blocks, BLOCK_THREADS)
            self.issue(launch, blocks)

    def stack(self, s: ir.Stacked) -> None:
        if not s.recipe.suits_a_block:
            self.issue(replace(s, scratch=[]), list(ir.reads(s)))
            return
        row, name = ir.Local("row", INT64), s.recipe.function
        body: list[ir.Statement] = [part_of(s, row.dim, 1)]
        loop = ir.Parallel(row, s.out.shape[0], body, s.scratch, name, name, s.origin)
        self.parallel(loop, team_for_problems(s))

    def library(self, s: ir.Routine) -> None:
        """A call of cuSOLVER or cuBLAS, and the kernels that fit it to the IR's layout."""
        info = ir.View(ir.Buffer("info", np.dtype("int32"), ()))
        if s.function == "lu_factor":
            matrix, pivots, n = s.arguments
            self.routine_on_grid(ir.Routine("transpose_in_place", (matrix, n)), n * n)
            self.issue(ir.Routine(s.function, (*s.arguments, (ir.Address(info),))), s.arguments)
            self.routine_on_grid(ir.Routine("store_pivots", (matrix, pivots, n)), n)
        elif s.function == "cholesky_factor":
            self.cholesky(ir.Routine(s.function, (*s.arguments, (ir.Address(info),))))
            assert s.result is not None
            failed = values.elementwise(
                "not_equal", ir.Load(info), values.literal(0, info.buffer.dtype)
            )
            self.extend_run(ir.Assign(s.result, failed), Team.THREAD)
        else:
            self.solve(s, info)

    def scratch(self, name: str, dtype: DType, size: Dim) -> tuple[ir.Address]:
        buffer = ir.Buffer(name, dtype, (size,))
        if sizes.computed_in(buffer.shape):
            self.add(ir.Allocate(buffer), None)
        return (ir.Address(ir.View(buffer)),)

    def solve(self, s: ir.Routine, info: ir.View) -> None:
        """The libraries want each right-hand side contiguous, and the pivots as integers."""
        matrix, b, n, k, setting = s.arguments
        sides = b if k == 1 else self.scratch("sides", b[0].view.buffer.dtype, n * k)
        if k != 1:
            self.routine_on_grid(ir.Routine("copy_transposed", (sides, b, n, k)), n * k)
        arguments: tuple[object, ...] = (matrix, sides, n, k, setting)
        if s.function == "lu_solve":
            pivots = self.scratch("pivots", info.buffer.dtype, n)
            load = ir.Routine("load_pivots", (pivots, matrix, n), None, matrix[0].view.buffer)
            self.routine_on_grid(load, n)
            arguments += (pivots, (ir.Address(info),))
        self.issue(replace(s, arguments=arguments), arguments)
        if k != 1:
            self.routine_on_grid(ir.Routine("copy_transposed", (b, sides, k, n)), n * k)

    def cholesky(self, call: ir.Routine) -> None:
        """cuSOLVER stops at NaN, so a block factors such a matrix again, from a copy."""
        matrix, n, info = call.arguments
        copy = self.scratch("unfactored", matrix[0].view.buffer.dtype, n * n)
        self.routine_on_grid(ir.Routine("copy_matrix", (copy, matrix, n)), n * n)
        self.issue(call, (matrix, n))
        self.routine_on_grid(ir.Routine("clear_upper", (matrix, n)), n * n)
        self.extend_run(ir.Routine("cholesky_past_nan", (matrix, copy, n, info)), Team.BLOCK)

    def on_driver(self, s: ir.Statement) -> None:
        if isinstance(s, ir.If) and not _is_known(s.condition, self.known):
            taken = ir.Local("taken", BOOL, is_named=True)
            self.extend_run(ir.Assign(taken, s.condition), Team.THREAD)
            s.condition = taken
        self.issue(s, list(ir.reads(s)))
        unchanged = self.fetched - written_in([s])
        for inner in ir.blocks_of(s):
            inner[:] = self.steps(inner, unchanged)
