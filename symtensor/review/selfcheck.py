"""What an export does when it is run as a script. It needs only NumPy, as exports carry a copy."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

Arrays = list[np.ndarray]
#: From the arguments and then the shared values, to the outputs and then the updated values.
Run = Callable[[Arrays], Arrays]

#: The ranges from which arguments are made up, in the order in which they are tried.
RANGES = ((0.1, 0.3), (0.5, 1.5), (-0.5, 0.5))
#: Of a larger output, this many evenly spaced elements are recorded.
_SAMPLE = 32


class Gradient(NamedTuple):
    """The positions of a Scalar output, of its gradient, and of the argument that this is for."""

    value: int
    gradient: int
    argument: int


def made_up(types: Sequence[tuple[str, tuple[int, ...]]], attempt: int) -> Arrays:
    """Arguments that most models accept: vectors increase, and square matrices are definite."""
    generator, arrays = np.random.RandomState(attempt), []
    for dtype, shape in types:
        x = np.asarray(generator.uniform(*RANGES[attempt], shape))
        if np.dtype(dtype).kind not in "fc":
            x = np.ones(shape) if attempt != 1 else np.zeros(shape)
        elif len(shape) == 1 and attempt:
            x = np.sort(x)
        elif len(shape) == 2 and shape[0] == shape[1]:
            x = (x + x.T) / (4 * max(shape[0], 1)) + 0.5 * np.eye(shape[0])
        arrays.append(np.array(x, dtype, order="C"))
    return arrays


def sample(x: Any) -> np.ndarray:
    """The elements of an output that are recorded."""
    flat = np.ravel(x)
    return flat[:: max(-(-flat.size // _SAMPLE), 1)]


def _tolerance(*arrays: np.ndarray) -> float:
    is_single = any(x.dtype.kind in "fc" and np.finfo(x.dtype).bits < 64 for x in arrays)
    return 1e-3 if is_single else 1e-8


def finite_difference(run: Run, arrays: Arrays, position: int) -> tuple[np.ndarray, Arrays]:
    """A small change of one argument, and the change that it makes in each output."""
    x = arrays[position]
    size = 1e-2 if _tolerance(*arrays) > 1e-8 else 1e-6
    change = size * (abs(x) + 0.01) * np.random.RandomState(position).uniform(0.5, 1, x.shape)
    ends = [np.array(x + side * change, x.dtype) for side in (1, -1)]
    above, below = (run([*arrays[:position], end, *arrays[position + 1 :]]) for end in ends)
    changes = [a - b if a.dtype.kind == "f" else a for a, b in zip(above, below, strict=True)]
    return ends[0] - ends[1], changes


def mismatch(gradient: np.ndarray, change: np.ndarray, effect: np.ndarray) -> float:
    """How far a gradient is from the `effect` of a `change`, as a share of what is allowed."""
    terms = gradient.astype(float) * change
    allowed = (2e-2 if _tolerance(gradient, change) > 1e-8 else 1e-5) * abs(terms).sum()
    return float(abs(terms.sum() - effect) / max(allowed, np.finfo(float).tiny))


def _leaves(tree: Any) -> Iterator[np.ndarray]:
    if isinstance(tree, tuple | list | dict):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from _leaves(part)
    elif tree is not None:
        yield np.asarray(tree)


def check(
    function: Callable[..., Any],
    shared: dict[str, Any],
    example: Arrays | None,
    *,
    read: Sequence[str],
    updated: Sequence[str],
    arguments: Sequence[str],
    recorded: Sequence[tuple[str, np.ndarray]],
    gradients: Sequence[tuple[int, int, int]],
    unchecked: Sequence[str],
) -> int:
    """Compare `function` with what was `recorded` and with finite differences. 1 is failure."""
    if example is None:
        print("Nothing was recorded. Export the function again, with example=(its arguments).")
        return 1
    count, verdicts = len(example), []

    def run(arrays: Arrays) -> Arrays:
        shared.update(zip(read, arrays[count:], strict=True))
        return [*_leaves(function(*arrays[:count])), *(shared[key] for key in updated)]

    def tell(holds: Any, text: str) -> None:
        verdicts.append(bool(holds))
        print(f"{'ok    ' if holds else 'FAILED'}  {text}")

    arrays = [*example, *(np.asarray(shared[key]) for key in read)]
    results, tolerance = run(arrays), _tolerance(*arrays, *(x for _, x in recorded))
    for result, (name, wanted) in zip(results, recorded, strict=True):
        found, is_exact = sample(result), wanted.dtype.kind not in "fc"
        scale = 0 if is_exact else abs(wanted[np.isfinite(wanted)]).max(initial=0)
        holds = found.shape == wanted.shape and np.allclose(
            found, wanted, 0, tolerance * scale, True
        )
        tell(holds, f"{name} against its recorded value")
    for value, gradient, argument in gradients:
        change, effects = finite_difference(run, arrays, argument)
        holds = mismatch(results[gradient], change, effects[value]) <= 1
        names = recorded[gradient][0], recorded[value][0], arguments[argument]
        tell(holds, "{} against finite differences of {} in {}".format(*names))
    for name in unchecked:
        print(f"skipped {name}: no finite difference of a Scalar output matched it at export")
    return int(not all(verdicts))
