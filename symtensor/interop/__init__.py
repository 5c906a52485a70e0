"""Bridges to SymPy and PyTorch, neither of which is imported before it is used."""

from symtensor.interop.pytorch import torch_function
from symtensor.interop.sympy_in import from_sympy
from symtensor.interop.sympy_out import to_sympy
from symtensor.interop.typesetting import latex

__all__ = ["from_sympy", "latex", "to_sympy", "torch_function"]
