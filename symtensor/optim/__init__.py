"""Optimisers. Each returns the `updates` of one step, for `symtensor.function`."""

from symtensor.namespace import publish
from symtensor.optim.clipping import clip_by_global_norm as clip_by_global_norm
from symtensor.optim.methods import (
    adadelta as adadelta,
    adagrad as adagrad,
    adam as adam,
    adamw as adamw,
    rmsprop as rmsprop,
    sgd as sgd,
)

publish(globals())
