"""Gives expressions the functions behind their operators and methods. See `expr/hooks.py`."""

from symtensor import api, dispatch
from symtensor.expr.hooks import hooks
from symtensor.expr.leaves import size_value
from symtensor.expr.pickling import reduce_node
from symtensor.expr.primitives.complex_parts import complex_elementwise
from symtensor.expr.primitives.indexing import getitem
from symtensor.expr.primitives.markers import labelled
from symtensor.expr.printing import formula
from symtensor.interop.scipy_functions import namesake_in_scipy
from symtensor.interop.typesetting import for_notebook
from symtensor.numpy.updating import At

vars(hooks).update(
    {name: getattr(api, name) for name in vars(api)["__all__"]},
    at=At,
    call_function=dispatch.call_function,
    call_ufunc=dispatch.call_ufunc,
    namesake_in_scipy=namesake_in_scipy,
    complex_elementwise=complex_elementwise,
    for_notebook=for_notebook,
    formula=formula,
    getitem=getitem,
    labelled=labelled,
    reduce_node=reduce_node,
    size_value=size_value,
)
