"""Bridges to SymPy and PyTorch, neither of which is imported before it is used."""

from symtensor.interop.pytorch import torch_function as torch_function
from symtensor.interop.sympy_in import from_sympy as from_sympy
from symtensor.interop.sympy_out import to_sympy as to_sympy
from symtensor.interop.typesetting import latex as latex
from symtensor.namespace import publish

publish(globals())
