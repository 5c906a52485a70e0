"""Special functions, with the meanings of `scipy.special`."""

from symtensor.expr.primitives.maths import (
    erf as erf,
    erfc as erfc,
    expm1 as expm1,
    log1p as log1p,
    sigmoid as _sigmoid,
)
from symtensor.expr.primitives.reductions import logsumexp as logsumexp
from symtensor.namespace import publish
from symtensor.special.bessel import i0e as i0e, i1e as i1e
from symtensor.special.exponentials import (
    log_expit as log_expit,
    log_softmax as log_softmax,
    softmax as softmax,
    softplus as softplus,
)
from symtensor.special.gammas import (
    betaln as betaln,
    digamma as digamma,
    gamma as gamma,
    gammaln as gammaln,
    multigammaln as multigammaln,
    polygamma as polygamma,
)
from symtensor.special.incomplete import (
    betainc as betainc,
    gammainc as gammainc,
    gammaincc as gammaincc,
    stdtr as stdtr,
)
from symtensor.special.probability import (
    erfcx as erfcx,
    erfinv as erfinv,
    log_ndtr as log_ndtr,
    logit as logit,
    ndtr as ndtr,
    ndtri as ndtri,
    sinc as sinc,
    xlog1py as xlog1py,
    xlogy as xlogy,
)

expit = _sigmoid
psi = digamma

publish(globals())
