"""Running functions on the device or its stand-in, and comparing them with the reference."""

import numpy as np

import symtensor as st
from symtensor.codegen.cuda import placement, schedule
from symtensor.codegen.cuda.steps import Team
from symtensor.expr import tree
from tests.helpers.cuda import strict_cupy

#: Orders of preference that make small test cases take the paths of large ones.
PLACEMENTS = {
    "thread": [Team.THREAD, Team.BLOCK, Team.GRID, None],
    "block": [Team.BLOCK, Team.GRID, None],
    "driver": [Team.GRID, None, Team.THREAD, Team.BLOCK],
}


def force_placement(monkeypatch, name):
    def team_for(statement):
        return min(placement.options_for(statement), key=[*PLACEMENTS[name], Team.THREAD].index)

    if name != "chosen":
        monkeypatch.setattr(schedule, "team_for", team_for)


def on_host(results):
    leaves, structure = tree.flatten(results)
    return structure.fill(x.get()[()] for x in leaves)


def check(inputs, outputs, *calls, tolerance=1e-11, **options):
    """Compare each call with the reference, in both orders of warps, and return the function.

    The tolerance is relative to an array's largest finite magnitude.
    """
    f = st.function(inputs, outputs, backend="cupy", **options)
    reference = st.function(inputs, outputs, backend="numpy", **options)
    for arguments in calls:
        wanted = tree.flatten(reference(*arguments))[0]
        for strict_cupy.settings.backward in (False, True):
            found = tree.flatten(on_host(f(*arguments)))[0]
            for i, (a, b) in enumerate(zip(found, wanted, strict=True)):
                if b.dtype.kind not in "fc":
                    np.testing.assert_array_equal(a, b, f"output {i}", strict=True)
                    continue
                bound = tolerance * np.abs(b).max(where=np.isfinite(b), initial=0)
                np.testing.assert_allclose(a, b, 0, bound, err_msg=f"output {i}", strict=True)
    return f


def counted(f, *arguments):
    """What one call costs on the stand-in, once its workspace exists."""
    arguments = list(map(strict_cupy.asarray, arguments))
    f(*arguments)
    strict_cupy.events.clear()
    f(*arguments)
    return strict_cupy.events.copy()
