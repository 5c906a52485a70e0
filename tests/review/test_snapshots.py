"""Emitted source is the same in every process, and changes only when a person accepts that.

After a deliberate change, refresh the snapshots and read their diff before committing it:

    SYMTENSOR_REFRESH_SNAPSHOTS=1 ./run test tests/review/test_snapshots.py
"""

import ast
import os
from pathlib import Path

import pytest

import symtensor as st
from tests.helpers.processes import output_of
from tests.review.models import MODELS

SNAPSHOTS = Path(__file__).with_name("snapshots")
SUFFIXES = {"numba": ".py.txt", "cuda": ".cu"}

DIGESTS = """
import hashlib, os, pathlib
import symtensor as st
from tests.review.models import MODELS

# What a process has built before must not matter either.
for _ in range(int(os.environ["PYTHONHASHSEED"])):
    MODELS["newton"]()

def batched():
    w, xs = st.matrix("w", 40, 40), st.tensor("xs", ("T", None, 40))
    _, hs = st.scan(lambda h, x: (st.tanh(h @ w + x), h), xs[0], xs, checkpoint=4)
    loss = st.logsumexp(st.linalg.solve(w, hs.sum(0).T))
    return [w, xs], {"loss": loss, "gradients": st.grad(loss, (w, xs))}

for model in [*MODELS.values(), batched]:
    f = st.function(*model(), backend="python")
    f.export("model.py")
    f.report("report.html")
    files = (pathlib.Path(name).read_text("utf-8") for name in ("model.py", "report.html"))
    for text in (f.source, st.emit(*model(), target="cuda"), *files):
        print(hashlib.sha256(text.encode()).hexdigest())
"""


@pytest.mark.extended
def test_source_exports_and_reports_are_the_same_in_every_process(tmp_path):
    first = output_of(DIGESTS, cwd=tmp_path, PYTHONHASHSEED="0", SYMTENSOR_THREADS="1")
    second = output_of(DIGESTS, cwd=tmp_path, PYTHONHASHSEED="7", SYMTENSOR_THREADS="5")
    assert len(set(first.split())) == 16
    assert first.split() == second.split()


@pytest.mark.parametrize("target", SUFFIXES)
@pytest.mark.parametrize("name", MODELS)
def test_snapshot(name, target):
    source = st.emit(*MODELS[name](), target=target, name=name)
    path = SNAPSHOTS / f"{name}{SUFFIXES[target]}"
    if os.environ.get("SYMTENSOR_REFRESH_SNAPSHOTS"):
        path.write_text(source, encoding="utf-8")
    assert source == path.read_text(encoding="utf-8"), __doc__


@pytest.mark.parametrize("name", MODELS)
def test_every_name_that_is_defined_is_used(name):
    module = ast.parse(st.emit(*MODELS[name]()))
    imported = {node.name for node in ast.walk(module) if isinstance(node, ast.alias)} - {"numpy"}
    assert imported <= {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
    for function in (node for node in module.body if isinstance(node, ast.FunctionDef)):
        names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
        loops = (node for node in ast.walk(function) if isinstance(node, ast.For))
        used = {x.id for x in names if isinstance(x.ctx, ast.Load)} | {x.target.id for x in loops}
        assert {x.id for x in names} == used
