"""The compiler's thresholds, moved so that small programs take the paths of large ones."""

import contextlib
from unittest import mock

from symtensor import costs
from symtensor.codegen.cpu import rows as cpu_rows
from symtensor.expr.size import maximum

#: No choice among these values may change a result.
_CHOICES = {
    "TILE_ROWS": [1, 2],
    "REDO_COST": [0, 100],
    "FUSED_COST": [2, 20],
    "LONGEST_STAGE": [5, 30],
    "SHORT_SUM": [4],
    "THREADED_COST": [1, 200],
    "CHUNK_COST": [10, 100],
    "FEW_REDUCED_ROWS": [2],
    "UNSPLIT_STATE": [0],
    "PART_ROUNDING": [1],
    "NARROW_STEP": [0, 100],
    "SMALL_PRODUCT": [0],
    "REGISTER_STATE": [0, 4],
    "MOVED_GROWTH": [1, 1000],
    "OVERLAID_SHARE": [0.1],
    "SAVED_INSTEAD": [0, 10],
    "LARGEST_HISTORY": [0],
    "SELECTED_COST": [0, 1000],
    "MOST_VARIANTS": [0],
    "SAVED_GROWTH": [0],
    "SAVED_ELEMENTS": [0],
    "STREAMED_BYTES": [0],
}
_BLOCK = "rows_per_block"


def draw_thresholds(random):
    if random.randrange(5) < 2:
        return {}
    chosen = {
        name: random.choice(values) for name, values in _CHOICES.items() if random.randrange(2)
    }
    if random.randrange(2):
        chosen["TILE_ELEMENTS"] = random.choice([1, 4])
        chosen["TILE_BYTES"] = 0
        chosen["SMALL_ARRAY"], chosen["COVERING_SHARE"] = chosen["TILE_ELEMENTS"], 1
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
        for name, value in thresholds.items():
            if name == _BLOCK:
                stack.enter_context(mock.patch.object(cpu_rows, name, _always_in_blocks(value)))
            # The cache of programs tells these choices apart by the capitals in `costs`.
            stack.enter_context(
                mock.patch.object(costs, name.upper(), value, create=name == _BLOCK)
            )
        yield
