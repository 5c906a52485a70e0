"""exp, log and their relatives."""


from .formula import Term, libm


def sigmoid(x: Term) -> Term:
    """Return 1 / (1 + exp(-x))."""
    return x.like(1) / (libm("exp", -x) + 1)


