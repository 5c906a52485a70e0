import functools

import pytest

import symtensor as st
from symtensor.fitting import model, parameters
from symtensor.runtime import programs
from symtensor.runtime.function import Function


@pytest.fixture
def evaluated(monkeypatch):
    """Fits run on the reference evaluator, as compiling each model would take seconds."""

    def function(graph, backend, *args, **options):
        return Function(graph, "numpy", *args, **options)

    monkeypatch.setattr(programs, "Function", function)
    monkeypatch.setattr(model, "_jitted", functools.cache(st.jit))
    yield
    parameters.elements_function.cache_clear()
