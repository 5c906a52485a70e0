"""What a program means: NumPy, with Python loops. Nothing here imports symtensor."""

import contextlib
from types import SimpleNamespace

import numpy as np
import scipy.linalg
import scipy.special

ndtr, log_ndtr, erf = scipy.special.ndtr, scipy.special.log_ndtr, scipy.special.erf
#: What happens to a carry where a scan cuts its gradient.
_at_cuts = [lambda carry: carry]


def __getattr__(name):
    return getattr(np, name)


def _nan_unless_finite(factorise):
    """`factorise`, giving NaN for each matrix of a stack that is not finite."""

    def factorise_or_nan(a, **options):
        is_finite = np.isfinite(a).all((-2, -1))
        parts = factorise(np.where(is_finite[..., None, None], a, 0), **options)
        return [np.where(is_finite.T, part.T, np.nan).T for part in parts]

    return factorise_or_nan


def _of_the_spectrum(function):
    def of_a_matrix(a):
        values, vectors = np.linalg.eigh(a)
        return (vectors * function(values)[..., None, :]) @ np.swapaxes(vectors, -1, -2)

    return of_a_matrix


def _solve_or_nan(a, b):
    try:
        return np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        return np.full_like(b, np.nan)


linalg = SimpleNamespace(**vars(np.linalg), expm=scipy.linalg.expm)
linalg.eigh, linalg.svd = map(_nan_unless_finite, (np.linalg.eigh, np.linalg.svd))
linalg.sqrtm, linalg.logm = map(_of_the_spectrum, (np.sqrt, np.log))
linalg.solve = _solve_or_nan


def softplus(x):
    return np.logaddexp(x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def logsumexp(x, axis, keepdims):
    top = np.max(x, axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0)
    total = np.log(np.exp(x - top).sum(axis, keepdims=True)) + top
    return total if keepdims else total.squeeze(axis)


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def argsort(x, axis):
    return np.argsort(x, axis, kind="stable")


def _taps(x, kernel, stride, padding, dilation, filling):
    """For each place in a kernel, that place and what it reads from `x` in all windows."""
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * len(kernel), constant_values=filling)
    for place in np.ndindex(*kernel):
        spans = zip(place, kernel, x.shape[2:], strict=True)
        index = [slice(i * dilation, n - (k - 1 - i) * dilation, stride) for i, k, n in spans]
        yield place, x[:, :, *index]


def _conv(x, w, stride, padding, dilation, groups):
    total = 0
    for place, read in _taps(x, w.shape[2:], stride, padding, dilation, 0):
        pairs = zip(np.split(read, groups, 1), np.split(w[:, :, *place], groups), strict=True)
        total += np.concatenate([np.einsum("nc...,oc->no...", *pair) for pair in pairs], 1)
    return total


def _pooling(combine, filling):
    def pool(x, kernel, stride, padding):
        return combine([read for _, read in _taps(x, kernel, stride, padding, 1, filling)], 0)

    return pool


nn = SimpleNamespace(conv=_conv, max_pool=_pooling(np.max, -np.inf), sum_pool=_pooling(np.sum, 0))


@contextlib.contextmanager
def _cutting(action):
    _at_cuts.append(action)
    try:
        yield
    finally:
        _at_cuts.pop()


@contextlib.contextmanager
def cuts_recorded():
    """Yields a list that receives the carries at which scans cut their gradients."""
    carries = []
    with _cutting(lambda carry: carries.append(carry) or carry):
        yield carries


def cuts_replayed(carries):
    """Holds those carries fixed, so that finite differences give the truncated gradient."""
    remaining = iter(carries)
    return _cutting(lambda carry: next(remaining, carry))


class At:
    """`At(x)[index].set(v)` is symtensor's `x.at[index].set(v)`."""

    def __init__(self, array, index=None):
        self.array, self.index = array, index

    def __getitem__(self, index):
        return At(self.array, index)

    def set(self, values):
        result = np.array(self.array)
        result[self.index] = values
        return result

    def add(self, values):
        result = np.array(self.array)
        # Broadcast first, as ufunc.at mishandles values with fewer axes than the index.
        np.add.at(result, self.index, np.broadcast_to(values, result[self.index].shape).copy())
        return result


def _stacked(rows, sample):
    """Each result stacked over `rows`. With no rows, `sample` gives the shapes."""
    if rows:
        return tuple(np.stack(column) for column in zip(*rows, strict=True))
    return tuple(np.zeros((0, *np.shape(y)), y.dtype) for y in sample())


def _blank_rows(arrays):
    return tuple(np.zeros(x.shape[1:], x.dtype) for x in arrays)


def scan(step, init, xs, length=None, reverse=False, checkpoint=None, truncate=None):
    steps = range(len(xs[0]) if xs else length)
    carry, ys = init, [None] * len(steps)
    for done, t in enumerate(reversed(steps) if reverse else steps):
        if truncate and done and done % truncate == 0:
            carry = _at_cuts[-1](carry)
        carry, ys[t] = step(carry, tuple(x[t] for x in xs or ()))
    return carry, _stacked(ys, lambda: step(init, _blank_rows(xs or ()))[1])


def fori_loop(lower, upper, body, carry):
    for i in range(lower, upper):
        carry = body(np.int64(i), carry)
    return carry


def while_loop(test, body, carry):
    while test(carry):
        carry = body(carry)
    return carry


def cond(predicate, if_true, if_false, *operands):
    return (if_true if predicate else if_false)(*operands)


def vmap(function, axes):
    def mapped(*arrays):
        arrays = [np.moveaxis(x, axis, 0) for x, axis in zip(arrays, axes, strict=True)]
        rows = [function(*row) for row in zip(*arrays, strict=True)]
        return _stacked(rows, lambda: function(*_blank_rows(arrays)))

    return mapped
