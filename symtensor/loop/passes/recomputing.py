"""Checkpoints that nobody asked for, where a backward loop would read too large a history.

Both loops run in chunks. The forward one keeps the carries with which each chunk starts, and the
backward one computes each chunk's part of the history again from those.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeGuard

from symtensor import costs
from symtensor.expr.graph import Compound, all_nodes, region, users_of
from symtensor.expr.node import Binder, Expr, Node
from symtensor.expr.origin import building_for
from symtensor.expr.recomputed_prints import without_prints
from symtensor.expr.rewrite import edit, in_every_region
from symtensor.expr.size import Dim, Symbol, leaves_of, substitute
from symtensor.loop.loop import For, Loop
from symtensor.loop.passes.checkpointing import Chunk, above_root


def history_bytes(nodes: Sequence[Node]) -> list[Dim]:
    """For each backward loop, the most that it can read from histories."""
    loops = (x for x in nodes if isinstance(x, Loop) and x.header.is_adjoint)
    # An argument has no deps, and takes no memory of ours.
    return [_bytes([x for x in loop.sequences if x.deps]) for loop in loops]


def recompute_histories(
    roots: Sequence[Expr],
    likely: Mapping[Symbol, int],
    split: Callable[[Sequence[Expr]], Sequence[Expr]],
) -> list[Expr] | None:
    """Give checkpoints to the loops that need them, if named sizes have the `likely` values.

    They need none if their histories are small enough once `split` has cut their rows into blocks.
    """
    if not _has_large_history(roots, likely):
        return None
    if not _has_large_history(in_blocks := split(roots), likely):
        return None
    # Checkpoints within blocks are best, since blocks run on threads. They cannot shorten a history
    # that is written in one loop over blocks and read in another. Then the rows stay together.
    both = _with_checkpoints(in_blocks, likely)
    return _with_checkpoints(roots, likely) if _has_large_history(both, likely) else both


def _with_checkpoints(roots: Sequence[Expr], likely: Mapping[Symbol, int]) -> list[Expr]:
    def in_region(roots: Sequence[Expr], binder: Binder | None) -> Sequence[Expr]:
        nodes = region(roots, binder)
        recomputation = _Recomputation(nodes, roots)
        for node in nodes:
            if isinstance(node, Loop) and recomputation.pays(node, likely):
                recomputation.chunked(node)
        edits = {
            old: new
            for loop, chunked in recomputation.done.items()
            if not _stays_whole(loop)
            for old, new in zip(loop.results, chunked.finals, strict=True)
        }
        return edit(roots, edits, binder) if edits else roots

    return in_every_region(roots, in_region)


def _stays_whole(loop: Loop) -> bool:
    """Whether a loop also runs as written, so that a failure cites its step and not a chunk."""
    return loop.can_fail and not (loop.header.is_adjoint or loop.has_effect)


def _has_large_history(roots: Sequence[Expr], likely: Mapping[Symbol, int]) -> bool:
    histories = (_likely_value(x, likely) for x in history_bytes(list(all_nodes(roots))))
    return any(x is not None and x > costs.LARGEST_HISTORY for x in histories)


def _likely_value(dim: Dim, likely: Mapping[Any, int]) -> int | None:
    is_known = all(leaf in likely for leaf in leaves_of(dim))
    return max(substitute(dim, likely.__getitem__), 0) if is_known else None


def _bytes(arrays: Sequence[Expr]) -> Dim:
    return sum(x.size * x.dtype.itemsize for x in arrays)


class _Recomputation:
    """The loops of one region that run in chunks."""

    def __init__(self, nodes: Sequence[Node], roots: Sequence[Expr]) -> None:
        self._nodes, self._users, self._roots = set(nodes), users_of(nodes), set(roots)
        # Loops of one length must have the very same chunks.
        self.period_for = functools.cache(above_root)
        self.done: dict[Loop, Loop] = {}

    def is_history(self, x: Expr) -> TypeGuard[For]:
        """Whether `x` is only ever walked by loops, and can be computed again."""
        if not isinstance(x, For) or x in self._roots:
            return False
        if x.loop.header.has_checkpoints:
            return False
        # An effect must happen once: in the loop over chunks, which then replaces this one.
        if x.loop.has_effect and (x.loop not in self._nodes or without_prints(x.loop).has_effect):
            return False
        users = self._users.get(x, ())
        return all(isinstance(user, Loop) and x in set(user.sequences) for user in users)

    def pays(self, loop: Loop, likely: Mapping[Symbol, int]) -> bool:
        """Whether the loop's history is too large, and checkpoints would be much smaller."""
        if not loop.header.is_adjoint:
            return False
        histories = [x for x in dict.fromkeys(loop.sequences) if self.is_history(x)]
        sources = dict.fromkeys(x.loop for x in histories)
        states = [carry.init for source in sources for carry in source.carries]
        dims = [_bytes(histories), _bytes(states), loop.length]
        history, state, steps = (_likely_value(dim, likely) for dim in dims)
        if history is None or state is None or steps is None:
            return False
        return history > costs.LARGEST_HISTORY and 2 * state * math.isqrt(steps) <= history

    def chunked(self, loop: Loop) -> Loop:
        """The loop over its chunks, whose outputs are the checkpoints."""
        if loop not in self.done:
            with building_for(loop.origin):
                self.done[loop] = _RecomputingChunk(loop, self).over_all(loop, stacks_carries=True)
        return self.done[loop]


class _RecomputingChunk(Chunk):
    """A chunk that runs the same steps of other loops, in place of reading their histories."""

    def __init__(self, loop: Loop, recomputation: _Recomputation) -> None:
        super().__init__(loop, recomputation.period_for(loop.length))
        self._recomputation = recomputation
        self._runs: dict[Loop, Compound] = {}

    def rows(self, sequence: Expr) -> Expr:
        if not self._recomputation.is_history(sequence):
            return super().rows(sequence)
        source = sequence.loop
        if source not in self._runs:
            checkpoints = zip(self._recomputation.chunked(source).fors, source.carries, strict=True)
            feeds = [self.step.feed(x, carry.param.name) for x, carry in checkpoints]
            self.feeds += feeds
            with building_for(source.origin):
                run = self.steps_of(source, [feed.param for feed in feeds])
            self._runs[source] = without_prints(run)
        return self._runs[source].results[sequence.op.index]  # type: ignore[attr-defined]
