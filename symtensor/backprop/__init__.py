"""Differentiation: the reverse sweep, its rules, the reversal of loops, and what builds on them."""

from symtensor.backprop.checking import check_grad
from symtensor.backprop.custom_rules import custom_gradient
from symtensor.backprop.jacobians import hessian, jacobian, jvp

__all__ = ["check_grad", "custom_gradient", "hessian", "jacobian", "jvp"]
