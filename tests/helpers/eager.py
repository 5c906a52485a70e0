"""symtensor's spellings in plain Python and NumPy, so that a model can be its own reference."""

import numpy as np
from scipy.special import erf, erfc, expit as sigmoid, logsumexp

__all__ = ["erf", "erfc", "logsumexp", "sigmoid"]


def __getattr__(name):
    return getattr(np, name)


def _map(fn, *trees):
    first = trees[0]
    if first is None:
        return None
    if isinstance(first, dict):
        return {key: _map(fn, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, tuple | list):
        items = [_map(fn, *parts) for parts in zip(*trees, strict=True)]
        return type(first)(*items) if hasattr(first, "_fields") else type(first)(items)
    return fn(*trees)


def _stack(rows, axis=0):
    return _map(lambda *parts: np.stack(parts, axis), *rows)


def scan(step, init, xs=None, *, length=None, axis=0, reverse=False):
    """Needs at least one step."""
    lengths = [] if length is None else [int(length)]
    _map(lambda x: lengths.append(x.shape[axis]), xs)
    carry, ys = init, [None] * lengths[0]
    for t in range(lengths[0])[:: -1 if reverse else 1]:
        carry, ys[t] = step(carry, _map(lambda x, t=t: np.take(x, t, axis), xs))
    return carry, _stack(ys)


def fori_loop(lower, upper, body, init):
    for i in range(lower, upper):
        init = body(i, init)
    return init


def while_loop(cond, body, init):
    while cond(init):
        init = body(init)
    return init


def cond(pred, if_true, if_false, *operands):
    return (if_true if pred else if_false)(*operands)


def vmap(fn, in_axes=0, out_axes=0):
    def mapped(*args):
        axes = in_axes if isinstance(in_axes, tuple) else [in_axes] * len(args)
        pairs = list(zip(args, axes, strict=True))
        rows = next(x.shape[axis] for x, axis in pairs if axis is not None)
        results = [
            fn(*(x if axis is None else np.take(x, row, axis) for x, axis in pairs))
            for row in range(rows)
        ]
        return _stack(results, out_axes)

    return mapped


def apply(fn, *args):
    return np.vectorize(fn)(*args)


def set_at(x, index, value):
    x = np.array(x)
    x[index] = value
    return x


def add_at(x, index, value):
    x = np.array(x)
    np.add.at(x, index, value)
    return x
