"""Random numbers as pure functions of a key. There is no hidden state."""

from symtensor.namespace import publish
from symtensor.random.choosing import (
    categorical as categorical,
    choice as choice,
    permutation as permutation,
)
from symtensor.random.continuous import (
    exponential as exponential,
    multivariate_normal as multivariate_normal,
    normal as normal,
    uniform as uniform,
)
from symtensor.random.discrete import (
    bernoulli as bernoulli,
    binomial as binomial,
    integers as integers,
    poisson as poisson,
)
from symtensor.random.gammas import (
    beta as beta,
    dirichlet as dirichlet,
    gamma as gamma,
    standard_t as standard_t,
)
from symtensor.random.keys import fold_in as fold_in, key as key, split as split

t = standard_t

publish(globals())
