"""torch_function: a compiled model as one node of PyTorch's autograd graph."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.backprop.gradients import vjp
from symtensor.expr import state, tree
from symtensor.expr.leaves import as_expr
from symtensor.expr.origin import located
from symtensor.runtime.function import Function
from symtensor.runtime.jit import jit
from symtensor.runtime.tracing import Trace


def torch_function(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function of expressions so that it takes and returns PyTorch's CPU tensors.

    Arguments and results may be nested containers. Each call is one `torch.autograd.Function`,
    compiled as by `jit`, whose backward pass runs `fn` again with its vjp. Derivatives of any
    order work. Only tensors among the arguments get gradients.
    """
    if isinstance(fn, Function) or not callable(fn):
        raise located(TypeError, f"torch_function needs a Python function to trace, not {fn!r:.60}")
    return _TorchFunction(fn)


class _TorchFunction:
    def __init__(self, fn: Callable[..., Any]) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._jitted = jit(fn)
        self._models: dict[tree.Structure, _Model] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree.flatten((args, kwargs))
        if structure not in self._models:
            self._models[structure] = _Model(_on_leaves(self._jitted, structure))
        return self._models[structure].apply(*leaves)

    def __getstate__(self) -> dict[str, Any]:
        return {"_jitted": self._jitted, "_models": {}}


def _on_leaves(fn: Callable[..., Any], structure: tree.Structure) -> Callable[..., Any]:
    def flat(*leaves: Any) -> Any:
        args, kwargs = structure.fill(leaves)
        return fn(*args, **kwargs)

    return flat


class _Model:
    """A function of flat arguments, with the vjps that have been asked of it."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn, self.compiled = fn, jit(fn)
        self._pullbacks: dict[tuple[tuple[bool, ...], ...], _Model] = {}

    def apply(self, *leaves: Any) -> Any:
        call = _Call(self)
        outputs = _autograd_function().apply(call, *leaves)
        return call.layout.fill(outputs)

    def pullback(self, wanted: tuple[bool, ...], used: tuple[bool, ...]) -> _Model:
        """From the arguments, then the deltas of the `used` results, to the `wanted` gradients."""

        fn = self.fn

        def gradients(*leaves: Any) -> Any:
            arguments, deltas = leaves[: len(wanted)], list(leaves[len(wanted) :])
            # Nodes of their own, so that the deltas count as constants whatever they depend on.
            own = [x.copy() if flag else x for x, flag in zip(arguments, wanted, strict=True)]
            results = _chosen(tree.flatten(fn(*own))[0], used)
            return vjp([as_expr(y) for y in results], _chosen(own, wanted), deltas)

        if (wanted, used) not in self._pullbacks:
            self._pullbacks[wanted, used] = _Model(gradients)
        return self._pullbacks[wanted, used]


@dataclass
class _Call:
    """Carries a model into autograd, and the structure of its results back out."""

    model: _Model
    layout: tree.Structure = tree.LEAF


def _chosen(items: Any, flags: tuple[bool, ...]) -> list[Any]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def _to_numpy(tensor: Any) -> np.ndarray:
    if tensor.device.type != "cpu":
        raise TypeError(f"torch_function takes CPU tensors, not one on {tensor.device}")
    return tensor.numpy(force=True)


@functools.cache
def _autograd_function() -> Any:
    import torch

    def trace_of(model: _Model, leaves: Any) -> tuple[Trace, list[Any]]:
        arrays = [_to_numpy(x) if torch.is_tensor(x) else x for x in leaves]
        return model.compiled._prepared(*arrays)

    def require_unchanged(ctx: Any, leaves: Any) -> None:
        """The backward pass runs the function again, which must give the same graph."""
        now, then = trace_of(ctx.model, leaves)[0].form, ctx.trace.form
        is_same = now is then or (now.key, now.fingerprints) == (then.key, then.fingerprints)
        if not is_same or any(x.array is not array for x, array in ctx.shared.items()):
            raise located(
                RuntimeError,
                "something that the torch_function reads from outside has changed since its "
                "forward pass; pass it as an argument, or call backward before changing it",
            )

    class Symtensor(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, call: _Call, *leaves: Any) -> tuple[Any, ...]:
            ctx.trace, data = trace_of(call.model, leaves)
            with state.recording() as ctx.shared:
                returned = ctx.trace.function(*data, *ctx.trace.extra)
            results, call.layout = tree.flatten(returned)
            outputs = tuple(torch.from_numpy(np.asarray(y)) for y in results)
            ctx.model = call.model
            # PyTorch notices a saved tensor that is changed later, but not an array.
            others = (None if torch.is_tensor(x) else x for x in leaves)
            ctx.others = [x.copy() if isinstance(x, np.ndarray) else x for x in others]
            ctx.save_for_backward(*(x if torch.is_tensor(x) else None for x in leaves))
            # Zeros for an unused result would cost work, and could meet an infinite derivative.
            ctx.set_materialize_grads(False)
            return outputs

        @staticmethod
        def backward(ctx: Any, *deltas: Any) -> tuple[Any, ...]:
            pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
            leaves = [other if tensor is None else tensor for tensor, other in pairs]
            wanted, used = ctx.needs_input_grad[1:], tuple(delta is not None for delta in deltas)
            if not any(used):
                return (None,) * len(ctx.needs_input_grad)
            require_unchanged(ctx, leaves)
            pullback = ctx.model.pullback(wanted, used)
            gradients = iter(pullback.apply(*leaves, *_chosen(deltas, used)))
            return None, *(next(gradients) if flag else None for flag in wanted)

    return Symtensor
