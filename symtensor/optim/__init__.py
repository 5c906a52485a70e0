"""Optimisers. Each returns the `updates` of one step, for `symtensor.function`."""

from symtensor.optim.clipping import clip_by_global_norm
from symtensor.optim.methods import adadelta, adagrad, adam, adamw, rmsprop, sgd

__all__ = ["adadelta", "adagrad", "adam", "adamw", "clip_by_global_norm", "rmsprop", "sgd"]
