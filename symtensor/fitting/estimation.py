"""fit: maximum likelihood estimates, with standard errors in the parameters' own units."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import symtensor as st
from symtensor.arguments.options import one_of, whole_number
from symtensor.expr.graph import all_nodes
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.fitting.curvature import SINGULAR, Curvature
from symtensor.fitting.differencing import Differences
from symtensor.fitting.model import Model, terms
from symtensor.fitting.parameters import Layout, elements_function
from symtensor.fitting.progress import FitProgress
from symtensor.fitting.search import Failure, Minimum, Point, Search
from symtensor.fitting.summary import Summary

#: The exact Hessian compiles in a second or two if the gradient has no more nodes than this.
_SMALL_GRAPH = 700
#: For so few coordinates it also costs little more than a gradient, and Newton's steps come first.
_FEW, _NEWTON_STEPS = 4, 10
_COVARIANCES = {
    "hessian": "inverse Hessian",
    "sandwich": "sandwich",
    "opg": "outer product of gradients",
}


class ConvergenceError(RuntimeError):
    """A fit found no maximum. `.params` is where it stopped."""

    params: dict[str, Any]


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """The result of `fit`. `cov` has a row for each element, in the order of the summary."""

    params: dict[str, Any]
    se: dict[str, Any]
    cov: np.ndarray
    loglik: float
    aic: float
    bic: float
    nobs: int | None
    _layout: Layout = field(kw_only=True)
    _method: str = field(kw_only=True)
    _notes: list[str] = field(kw_only=True)

    def summary(self) -> Summary:
        """The table of estimates. It prints as text, shows as HTML, and has `.to_frame()`."""
        heading = {
            "log-likelihood": f"{self.loglik:.6f}",
            "AIC": f"{self.aic:.3f}",
            "BIC": f"{self.bic:.3f}",
            "observations": str(self.nobs or "unknown"),
            "covariance": _COVARIANCES[self._method],
        }
        rows = (np.concatenate(list(map(np.ravel, x.values()))) for x in (self.params, self.se))
        return Summary(heading, self._layout.labels(), next(rows), next(rows), self._notes)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _loss(z: Expr, *model: Any) -> tuple[Expr, Expr, Expr]:
    """The loss, its gradient, and the numbers of terms (-1 for a sum) and of nodes in the graph."""
    found = terms(z, *model)
    loss = -found.sum()
    gradient = st.grad(loss, z)
    counts = found.size if found.ndim else -1, len(list(all_nodes([gradient])))
    return loss, gradient, st.array(counts)


def _hessian(z: Expr, *model: Any) -> Expr:
    return st.hessian(-terms(z, *model).sum(), z)


def _scores(z: Expr, *model: Any) -> Expr:
    return st.jacobian(terms(z, *model).ravel(), z, mode="forward")


def _covariance(
    layout: Layout, minimum: Minimum, jacobian: np.ndarray, method: str, scores: Any
) -> tuple[np.ndarray, list[str]]:
    """The covariance of the elements, by the delta method, and why it is NaN for some."""
    curvature = minimum.curvature
    information = scores.T @ scores if method == "opg" else curvature.matrix
    is_left_out = (information.diagonal() == 0) | minimum.is_level
    if method == "opg" or is_left_out.any():
        curvature = Curvature(information, ~is_left_out, np.ones(len(information)))
    root = curvature.root_of_inverse()
    spread = jacobian @ root
    if method == "sandwich":
        spread = spread @ (scores @ root).T
    cov, notes = spread @ spread.T, np.full(len(spread), "", object)
    if curvature.least <= SINGULAR or (is_left_out | minimum.is_infinite).any():
        notes[curvature.is_undetermined(jacobian)] = "not identified: others can make up for it"
        is_idle = jacobian[:, is_left_out & ~minimum.is_infinite].any(1)
        notes[is_idle] = "not identified: the likelihood has no curvature in it"
        notes[layout.on_boundary(minimum.z, minimum.is_infinite)] = "on its boundary"
        cov[notes != ""] = cov[:, notes != ""] = math.nan
    return cov, notes.tolist()


def _no_maximum(failure: Failure, layout: Layout, cause: Exception | None) -> ConvergenceError:
    params = layout.as_dict(elements_function(layout)(failure.point.z)[0])
    reason = failure.reason.format(repr(layout.owners()[failure.coordinate]))
    shown = (
        f"{name}={np.array2string(np.asarray(x), precision=6, threshold=8)}"
        for name, x in params.items()
    )
    message = (
        f"the fit did not converge: {reason}. "
        + (f'At some points the model raised "{cause}". ' if cause else "")
        + f"It stopped with the log-likelihood {-failure.point.loss:.6g} at {', '.join(shown)}"
    )
    error = located(ConvergenceError, message)
    error.params = params
    return error


def _length_of(data: Any) -> int | None:
    """The length of the first array or list among the data."""
    for item in data.values() if isinstance(data, dict) else data:
        if isinstance(item, dict | tuple):
            return _length_of(item)
        if isinstance(item, list) or np.ndim(item):
            return len(item)
    return None


def fit(
    loglik: Callable[..., Any],
    start: Any,
    *data: Any,
    cov: str = "hessian",
    nobs: int | None = None,
    max_steps: int = 5000,
    progress: bool | None = None,
) -> Fit:
    """Maximise `loglik(params, *data)`, which gives a log density for each observation or a sum.

    `start` is a dict of starting values, which `st.constraints` can constrain. `cov` is "hessian",
    "sandwich" or "opg". `nobs` is by default the number of terms, or for a sum the length of the
    first data. Progress goes to stderr after two seconds, unless `progress` says always or never.
    If no maximum is found in `max_steps`, it raises ConvergenceError with the reason.

    The result has `.params` and `.se`, which are dicts like `start`, and `.cov`, `.loglik`, `.aic`,
    `.bic`, `.nobs` and `.summary()`.
    """
    one_of(cov, "cov", _COVARIANCES)
    whole_number(max_steps, "max_steps", 1)
    nobs = None if nobs is None else whole_number(nobs, "nobs", 1)
    report = FitProgress("fit", progress)
    with report.covering_compilations():
        return _fit(Model(loglik, start, data), data, cov, nobs, max_steps, report)


def _fit(
    model: Model, data: Any, cov: str, nobs: int | None, max_steps: int, report: FitProgress
) -> Fit:
    report.say("compiling the gradient")
    first_order = model.compiled(_loss)
    loss, gradient, (count, nodes) = first_order(model.start)
    if not count:
        raise located(ValueError, "there are no observations")
    if count < 0 and cov != "hessian":
        raise located(ValueError, f"cov={cov!r} needs a term for each observation, not their sum")
    if nobs is None:
        model.require_paired(int(count))
    model.require_finite(loss, gradient)

    def slope(z: np.ndarray) -> np.ndarray:
        return first_order(z)[1]

    def exact_hessian() -> Callable[[np.ndarray], np.ndarray]:
        report.say("compiling the Hessian")
        return model.compiled(_hessian)

    bounded, is_small = model.layout.bounded(), nodes <= _SMALL_GRAPH
    hessian = exact_hessian() if is_small else Differences(slope, exact_hessian, bounded)
    first = Point(model.start, loss, gradient)
    search = Search(lambda z: first_order(z)[:2], hessian, first, bounded, max_steps, report)
    with np.errstate(all="ignore"):
        try:
            minimum = search.run(_NEWTON_STEPS if is_small and len(bounded) <= _FEW else 0)
        except Failure as failure:
            raise _no_maximum(failure, model.layout, search.error) from None
        z, loss = minimum.z, minimum.loss
        elements, jacobian = elements_function(model.layout)(z)
        scores = None if cov == "hessian" else model.compiled(_scores)(z)
        matrix, notes = _covariance(model.layout, minimum, jacobian, cov, scores)
    nobs = nobs or (int(count) if count > 0 else _length_of(data))
    return Fit(
        params=model.layout.as_dict(elements),
        se=model.layout.as_dict(np.sqrt(matrix.diagonal())),
        cov=matrix,
        loglik=-float(loss),
        aic=2 * float(loss) + 2 * len(z),
        bic=2 * float(loss) + len(z) * math.log(nobs or math.nan),
        nobs=nobs,
        _layout=model.layout,
        _method=cov,
        _notes=notes,
    )
