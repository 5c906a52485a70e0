"""Quantisers and pruning, with the surrogate gradients that let them train."""

from symtensor.namespace import publish
from symtensor.quant.levels import (
    dequantize_linear as dequantize_linear,
    fixed_point as fixed_point,
    min_max as min_max,
    pow2 as pow2,
    quantize_linear as quantize_linear,
)
from symtensor.quant.surrogates import straight_through as straight_through
from symtensor.quant.weights import (
    binarize as binarize,
    binary_sigmoid as binary_sigmoid,
    binary_tanh as binary_tanh,
    inq as inq,
    inq_select as inq_select,
    prune as prune,
)

publish(globals())
