"""Quantisers and pruning, with the surrogate gradients that let them train."""

from symtensor.quant.levels import dequantize_linear, fixed_point, min_max, pow2, quantize_linear
from symtensor.quant.surrogates import straight_through
from symtensor.quant.weights import binarize, binary_sigmoid, binary_tanh, inq, inq_select, prune

__all__ = [
    "binarize",
    "binary_sigmoid",
    "binary_tanh",
    "dequantize_linear",
    "fixed_point",
    "inq",
    "inq_select",
    "min_max",
    "pow2",
    "prune",
    "quantize_linear",
    "straight_through",
]
