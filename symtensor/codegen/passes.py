"""The passes that turn a differentiated graph into the one that is lowered, for every target.

`symtensor emit --passes` prints what each of them changes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from symtensor.codegen.cpu import rows as cpu_rows
from symtensor.codegen.cuda import rows as cuda_rows
from symtensor.codegen.lower.conv.lowering import keep_convolutions
from symtensor.codegen.lower.lu import share_factors
from symtensor.codegen.lower.overlaying import with_overlays
from symtensor.codegen.lower.prepare import prepare
from symtensor.expr.graph import Compound, all_nodes, toposort
from symtensor.expr.node import Expr
from symtensor.expr.primitives.factorisations import Solve
from symtensor.expr.primitives.products import Matmul
from symtensor.expr.primitives.shapes import Reshape
from symtensor.expr.pruning import prune
from symtensor.expr.simplify import simplify
from symtensor.expr.size import Symbol
from symtensor.loop.deferring import defer_failures
from symtensor.loop.passes import (
    accumulating,
    blocking,
    components,
    hoisting,
    maps,
    merging,
    reusing,
    sinking,
)
from symtensor.loop.passes.applying import LoopPass, anywhere, except_over_rows, rewrite_loops
from symtensor.loop.passes.checkpointing import in_chunks
from symtensor.loop.passes.formulas import stack_formulas
from symtensor.loop.passes.recomputing import recompute_histories

Roots = Sequence[Expr]
Likely = Mapping[Symbol, int] | None


class Pass(NamedTuple):
    """A rewrite of the whole graph. `run` gives roots of equal values, or None for no change."""

    name: str
    run: Callable[[Roots], Roots | None]
    #: Whether to skip it for a graph that has no loops or branches.
    needs_bodies: bool = True
    #: Whether to simplify the graph, and drop what is no longer used, if it changed anything.
    tidies: bool = True


def passes_for(
    target: str, has_short_loops: bool = False, likely_sizes: Likely = None
) -> list[Pass]:
    """The passes for "numba" or "cuda", in the order in which they run."""
    is_cpu = target == "numba"
    rows = (cpu_rows if is_cpu else cuda_rows).rows_per_block
    convolutions = Pass("keep_convolutions", keep_convolutions, needs_bodies=False, tidies=False)
    reuse = Pass("reuse_functions", partial(reusing.reuse_functions, are_short=has_short_loops))
    likely = likely_sizes or {}

    def split_rows(roots: Roots) -> Roots:
        return _tidy(blocking.split_rows(roots, rows))

    return [
        *([convolutions] if is_cpu else []),
        Pass("stack_formulas", stack_formulas, needs_bodies=False, tidies=False),
        Pass("expand_checkpoints", _each_loop(anywhere(in_chunks)), tidies=False),
        Pass("simplify", _simplify_and_name, needs_bodies=False, tidies=False),
        Pass("merge_loops", _merge_loops, tidies=False),
        Pass("prune", lambda roots: simplify(prune(roots)), tidies=False),
        Pass("adjoint_as_maps", _each_loop(anywhere(maps.adjoint_as_maps))),
        *([reuse] if is_cpu else []),
        Pass("accumulate_in_place", accumulating.accumulate_in_place),
        Pass("hoist_invariants", _each_loop(anywhere(hoisting.hoist_invariants))),
        Pass("separate_sums", _each_loop(anywhere(sinking.separate_sums))),
        Pass("split_components", _split_components, tidies=False),
        Pass("recompute_histories", partial(recompute_histories, likely=likely, split=split_rows)),
        Pass("split_rows", split_rows, tidies=False),
        Pass("separate_sums_again", _each_loop(anywhere(sinking.separate_sums))),
        Pass("sink_sums", _each_loop(except_over_rows(sinking.sink_sums))),
        Pass("sink_outputs", _each_loop(except_over_rows(sinking.sink_outputs))),
        Pass("inline_sequences", _each_loop(hoisting.inline_sequences)),
        Pass("hoist_sequence_work", _each_loop(except_over_rows(hoisting.hoist_sequence_work))),
        # What has left an inner loop may also have left an outer one, which might not run.
        Pass("defer_failures", defer_failures),
        Pass("share_factors", share_factors, tidies=False),
        Pass("prepare", prepare, needs_bodies=False, tidies=False),
        Pass("overlay", with_overlays, needs_bodies=False),
    ]


def run_passes(
    roots: Roots, target: str, has_short_loops: bool = False, likely_sizes: Likely = None
) -> Iterator[tuple[str, Roots]]:
    """The name of each pass in turn, and the roots after it."""
    for each in passes_for(target, has_short_loops, likely_sizes):
        if not each.needs_bodies or any(isinstance(node, Compound) for node in toposort(roots)):
            new = each.run(roots)
            if new is not None and not all(map(operator.is_, new, roots)):
                roots = _tidy(new) if each.tidies else new
        yield each.name, roots


def _tidy(roots: Roots) -> Roots:
    return simplify(prune(simplify(roots)))


def _each_loop(rewrite: LoopPass) -> Callable[[Roots], Roots | None]:
    return partial(rewrite_loops, rewrite=rewrite)


def _simplify_and_name(roots: Roots) -> Roots:
    """Simplify, and call each new node by the Python variable that held the old one."""
    roots = simplify(roots)
    for node in all_nodes(roots):
        node.name = node.name or node.alias
        # The product under `v = a @ x` is what gets computed and saved, not its reshaping.
        if isinstance(node, Expr) and isinstance(node.op, Reshape) and node.name:
            (inner,) = node.inputs
            if isinstance(inner.op, Matmul | Solve) and not inner.name:
                inner.name = node.name
    return roots


def _merge_loops(roots: Roots) -> Roots:
    roots = simplify(merging.merge_loops(roots))
    # Fusing one loop shows that the next one's carries start equal, and so on.
    while (shared := rewrite_loops(roots, anywhere(merging.share_carries))) is not None:
        roots = simplify(merging.merge_loops(simplify(shared)))
    return roots


def _split_components(roots: Roots) -> Roots:
    roots = simplify(roots, components.by_components)
    # Splitting one loop's outputs shows that the next one's sequences are in components.
    while (split := rewrite_loops(roots, anywhere(components.split_components))) is not None:
        roots = simplify(split, components.by_components)
    return roots
