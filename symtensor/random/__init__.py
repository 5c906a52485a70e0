"""Random numbers as pure functions of a key. There is no hidden state."""

from symtensor.random.choosing import categorical, choice, permutation
from symtensor.random.continuous import exponential, normal, uniform
from symtensor.random.discrete import bernoulli, binomial, integers
from symtensor.random.gammas import beta, gamma
from symtensor.random.keys import fold_in, key, split

__all__ = [
    "bernoulli",
    "beta",
    "binomial",
    "categorical",
    "choice",
    "exponential",
    "fold_in",
    "gamma",
    "integers",
    "key",
    "normal",
    "permutation",
    "split",
    "uniform",
]
