"""The compiler's thresholds, moved so that small programs take the paths of large ones."""

import contextlib
import importlib
from unittest import mock

from symtensor.expr.size import maximum

#: No choice among these values may change a result.
_CHOICES = {
    "codegen.lower.kinds._TILE_ROWS": [1, 2],
    "codegen.lower.fusion._REDO_COST": [0, 100],
    "codegen.lower.fusion._MAX_COST": [2, 20],
    "codegen.stages._LONGEST_STAGE": [5, 30],
    "expr.primitives.reductions._SHORT_SUM": [4],
    "codegen.cpu.schedule._THREADED_COST": [1, 200],
    "codegen.cpu.schedule._CHUNK_COST": [10, 100],
    "codegen.cpu.vectorise._FEW_ROWS": [2],
    "codegen.cpu.rows._SMALL_STATE": [0],
    "codegen.cpu.schedule._PART_ROUNDING": [1],
    "loop.passes.motion.NARROW": [0, 100],
    "loop.passes.motion._SMALL_PRODUCT": [0],
    "loop.passes.sinking._SMALL_STATE": [0, 4],
    "loop.passes.motion._GROWTH": [1, 1000],
}
_BLOCK = "runtime.cpu.rows_per_block"


def draw_thresholds(random):
    if random.randrange(5) < 2:
        return {}
    chosen = {
        name: random.choice(values) for name, values in _CHOICES.items() if random.randrange(2)
    }
    if random.randrange(2):
        chosen["codegen.lower.kinds._TILE_ELEMENTS"] = random.choice([1, 4])
        chosen["codegen.lower.kinds._TILE_BYTES"] = 0
    if random.randrange(2):
        chosen[_BLOCK] = random.choice([1, 2, 3, 4])
    return chosen


def _always_in_blocks(largest):
    """A choice of blocks that splits every loop which can be split."""

    def rows_per_block(single_rows, rows):
        if not isinstance(rows, int):
            halves_if_even = 1 + maximum(1 - rows % 2, 0)
            return 1 if largest == 1 else rows // halves_if_even
        return max(size for size in range(1, min(largest + 1, rows)) if rows % size == 0)

    return rows_per_block


@contextlib.contextmanager
def moved(thresholds):
    with contextlib.ExitStack() as stack:
        for path, value in thresholds.items():
            value = _always_in_blocks(value) if path == _BLOCK else value
            module, _, name = f"symtensor.{path}".rpartition(".")
            stack.enter_context(mock.patch.object(importlib.import_module(module), name, value))
        yield
