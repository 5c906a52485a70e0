"""Filters of hidden states. They give expressions, so their likelihoods can be fitted."""

from symtensor.filters.linear import kalman as kalman
from symtensor.filters.markov import hmm as hmm
from symtensor.namespace import publish

publish(globals())
