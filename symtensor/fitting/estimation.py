"""fit: maximum likelihood estimates, with standard errors in the parameters' own units."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import symtensor as st
from symtensor.arguments.options import one_of, whole_number
from symtensor.expr import tree
from symtensor.expr.node import Expr
from symtensor.expr.origin import located
from symtensor.fitting.curvature import Curvature
from symtensor.fitting.model import Model, terms
from symtensor.fitting.parameters import Layout
from symtensor.fitting.progress import Progress
from symtensor.fitting.search import Failure, Minimum, Point, Search
from symtensor.fitting.summary import Summary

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


def _loss(z: Expr, *model: Any) -> tuple[Expr, Expr, int]:
    """The loss, its gradient, and the number of terms, which is -1 for a sum."""
    found = terms(z, *model)
    loss = -found.sum()
    return loss, st.grad(loss, z), found.size if found.ndim else -1  # type: ignore[return-value]


def _second_order(z: Expr, density: Any, layout: Layout, data: Any) -> tuple[Expr, Expr, Expr]:
    """The Hessian of the loss, and the parameters' elements with their Jacobian."""
    elements = layout.elements(z)
    return st.hessian(-terms(z, density, layout, data).sum(), z), elements, st.jacobian(elements, z)


def _scores(z: Expr, *model: Any) -> Expr:
    return st.jacobian(terms(z, *model).ravel(), z, mode="forward")


def _covariance(
    layout: Layout, minimum: Minimum, jacobian: np.ndarray, method: str, scores: Any
) -> tuple[np.ndarray, list[str]]:
    """The covariance of the elements, by the delta method, and why it is NaN for some."""
    information = scores.T @ scores if method == "opg" else minimum.hessian
    is_flat = information.diagonal() == 0
    curvature = Curvature(information, ~(minimum.is_level | is_flat), np.ones(len(is_flat)))
    spread = jacobian @ curvature.inverse()
    if method == "sandwich":
        influence = scores @ spread.T
        cov = influence.T @ influence
    else:
        cov = spread @ jacobian.T
    notes = np.full(len(cov), "", object)
    notes[curvature.is_undetermined(jacobian)] = "not identified: others can make up for it"
    is_idle = (is_flat | minimum.is_level) & ~minimum.is_infinite
    notes[jacobian[:, is_idle].any(1)] = "not identified: the likelihood has no curvature in it"
    if minimum.is_infinite.any():
        notes[layout.on_boundary(minimum.point.z, minimum.is_infinite)] = "on its boundary"
    cov = (cov + cov.T) / 2
    cov[notes != ""] = cov[:, notes != ""] = math.nan
    return cov, notes.tolist()


def _no_maximum(failure: Failure, model: Model, cause: Exception | None) -> ConvergenceError:
    layout = model.layout
    params = layout.as_dict(layout.elements(st.constant(failure.point.z)).eval())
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
    """The length of the first array among the data."""
    for item in data:
        leaves = (
            [item] if isinstance(item, list) and np.isscalar(item[0]) else tree.flatten(item)[0]
        )
        for leaf in leaves:
            if np.ndim(leaf):
                return len(leaf)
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
    report, model = Progress(progress), Model(loglik, start, data)
    report.say("compiling the gradient")
    first_order = model.compiled(_loss)
    loss, gradient, count = first_order(model.start)
    if not count:
        raise located(ValueError, "there are no observations")
    if count < 0 and cov != "hessian":
        raise located(ValueError, f"cov={cov!r} needs a term for each observation, not their sum")
    model.require_finite(loss, gradient)
    report.say("compiling the Hessian")
    second_order = _Latest(model.compiled(_second_order))
    search = Search(
        lambda z: first_order(z)[:2],
        lambda z: second_order(z)[0],
        Point(model.start, loss, gradient),
        model.layout.bounded(),
        max_steps,
        report,
    )
    try:
        with np.errstate(all="ignore"):
            minimum = search.run()
    except Failure as failure:
        raise _no_maximum(failure, model, search.error) from None
    z, loss, _ = minimum.point
    _, elements, jacobian = second_order(z)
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


class _Latest:
    """A function of an array that is not computed again for the very same array."""

    def __init__(self, function: Callable[[np.ndarray], Any]) -> None:
        self._function = function
        self._latest: tuple[Any, Any] = None, None

    def __call__(self, z: np.ndarray) -> Any:
        if z is not self._latest[0]:
            self._latest = z, self._function(z)
        return self._latest[1]
