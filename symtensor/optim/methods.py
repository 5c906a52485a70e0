"""The update rules, with PyTorch's options and defaults.

Arithmetic on options alone, such as a bias correction, is done in float64 whatever the parameters.
"""

from __future__ import annotations

from typing import Any

from symtensor.arguments.options import two_of
from symtensor.arguments.settings import FRACTION, NON_NEGATIVE, fixed_setting, is_fixed_at, setting
from symtensor.expr.primitives.maths import maximum, sqrt
from symtensor.optim.stepping import Step, Updates


def _rate(value: Any, name: str) -> Any:
    return setting(value, name, NON_NEGATIVE)


def sgd(
    params: Any,
    grads: Any,
    lr: Any,
    *,
    momentum: Any = 0.0,
    nesterov: bool = False,
    weight_decay: Any = 0.0,
) -> Updates:
    """One step of gradient descent, as a dict from shared variables to their new values.

    `params` is a shared variable or a nested container of them, and `grads` is laid out alike;
    None there leaves a parameter alone. The dict's other keys are the optimiser's state. Numeric
    options may be Scalars.

    With `g = grad + weight_decay * param`, a velocity that starts at zero becomes
    `v = momentum * v + g`. The step is `lr * v`, or `lr * (g + momentum * v)` with `nesterov`.
    """
    lr, momentum = _rate(lr, "lr"), _rate(momentum, "momentum")
    step = Step(params, grads, weight_decay)
    for p in step.parameters:
        direction = p.gradient
        if not is_fixed_at(momentum, 0):
            velocity = p.accumulated("velocity", momentum, p.gradient)
            direction = p.gradient + momentum * velocity if nesterov else velocity
        p.assign(p.value - lr * direction)
    return step.updates


def adagrad(
    params: Any,
    grads: Any,
    lr: Any = 0.01,
    *,
    lr_decay: Any = 0.0,
    weight_decay: Any = 0.0,
    initial_accumulator_value: float = 0.0,
    eps: Any = 1e-10,
    maximize: bool = False,
) -> Updates:
    """Like `sgd`, dividing each gradient by the root of the sum of its squares so far.

    After n steps, the rate is `lr / (1 + n * lr_decay)`.
    """
    lr, lr_decay, eps = _rate(lr, "lr"), _rate(lr_decay, "lr_decay"), _rate(eps, "eps")
    initial = fixed_setting(initial_accumulator_value, "initial_accumulator_value", NON_NEGATIVE)
    step = Step(params, grads, weight_decay, maximize)
    if not is_fixed_at(lr_decay, 0):
        lr = lr / (1 + (step.number() - 1) * lr_decay)
    for p in step.parameters:
        squares = p.accumulated("squares", 1, p.gradient**2, initial)
        p.assign(p.value - lr * p.gradient / (sqrt(squares) + eps))
    return step.updates


def adadelta(
    params: Any,
    grads: Any,
    lr: Any = 1.0,
    *,
    rho: Any = 0.9,
    eps: Any = 1e-6,
    weight_decay: Any = 0.0,
    maximize: bool = False,
) -> Updates:
    """Like `sgd`, scaling each gradient by the size of recent moves over that of recent gradients.

    Both are roots of mean squares, which keep the share `rho` of their old value in each step.
    """
    lr, rho, eps = _rate(lr, "lr"), setting(rho, "rho", FRACTION), _rate(eps, "eps")
    step = Step(params, grads, weight_decay, maximize)
    for p in step.parameters:
        square = p.accumulated("mean_square", rho, (1 - rho) * p.gradient**2)
        moves = p.slot("mean_square_move")
        move = sqrt(moves + eps) / sqrt(square + eps) * p.gradient
        p.advanced(moves, rho * moves + (1 - rho) * move**2)
        p.assign(p.value - lr * move)
    return step.updates


def rmsprop(
    params: Any,
    grads: Any,
    lr: Any = 0.01,
    *,
    alpha: Any = 0.99,
    eps: Any = 1e-8,
    weight_decay: Any = 0.0,
    momentum: Any = 0.0,
    centered: bool = False,
    maximize: bool = False,
) -> Updates:
    """Like `sgd`, dividing each gradient by the root of its recent mean square.

    That mean keeps the share `alpha` of its old value in each step. `centered` takes the variance
    in its place.
    """
    lr, alpha, eps = _rate(lr, "lr"), setting(alpha, "alpha", FRACTION), _rate(eps, "eps")
    momentum = _rate(momentum, "momentum")
    step = Step(params, grads, weight_decay, maximize)
    for p in step.parameters:
        square = p.accumulated("mean_square", alpha, (1 - alpha) * p.gradient**2)
        if centered:
            # For a steady gradient, rounding can make the difference negative.
            square = maximum(
                square - p.accumulated("mean", alpha, (1 - alpha) * p.gradient) ** 2, 0
            )
        direction = p.gradient / (sqrt(square) + eps)
        if not is_fixed_at(momentum, 0):
            direction = p.accumulated("velocity", momentum, direction)
        p.assign(p.value - lr * direction)
    return step.updates


def adam(
    params: Any,
    grads: Any,
    lr: Any = 0.001,
    *,
    betas: tuple[Any, Any] = (0.9, 0.999),
    eps: Any = 1e-8,
    weight_decay: Any = 0.0,
    amsgrad: bool = False,
    maximize: bool = False,
    decoupled_weight_decay: bool = False,
) -> Updates:
    """Like `sgd`, stepping by the recent mean of each gradient over the root of its mean square.

    The two keep the shares `betas` of their old values, and are corrected for starting at zero.
    `amsgrad` uses the largest mean square so far. `decoupled_weight_decay` makes this `adamw`.
    """
    lr, eps, decay = _rate(lr, "lr"), _rate(eps, "eps"), _rate(weight_decay, "weight_decay")
    first, second = (setting(beta, "betas", "[0, 1)") for beta in two_of(betas, "betas"))
    step = Step(params, grads, 0 if decoupled_weight_decay else decay, maximize)
    number = step.number()
    rate, correction = lr / (1 - first**number), (1 - second**number) ** -0.5
    kept = 1 - lr * decay if decoupled_weight_decay else 1
    for p in step.parameters:
        mean = p.accumulated("mean", first, (1 - first) * p.gradient)
        square = p.accumulated("mean_square", second, (1 - second) * p.gradient**2)
        if amsgrad:
            largest = p.slot("largest_mean_square")
            square = p.advanced(largest, maximum(largest, square))
        p.assign(kept * p.value - rate * mean / (sqrt(square) * correction + eps))
    return step.updates


def adamw(
    params: Any,
    grads: Any,
    lr: Any = 0.001,
    *,
    betas: tuple[Any, Any] = (0.9, 0.999),
    eps: Any = 1e-8,
    weight_decay: Any = 0.01,
    amsgrad: bool = False,
    maximize: bool = False,
) -> Updates:
    """`adam`, where `weight_decay` is no part of the gradient but shrinks each parameter itself.

    The factor is `1 - lr * weight_decay` a step.
    """
    return adam(
        params,
        grads,
        lr,
        betas=betas,
        eps=eps,
        weight_decay=weight_decay,
        amsgrad=amsgrad,
        maximize=maximize,
        decoupled_weight_decay=True,
    )
