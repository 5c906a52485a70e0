"""save and load: the values of shared variables in a versioned .npz file."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np

from symtensor.expr.conversion import to_array
from symtensor.expr.leaves import Shared
from symtensor.expr.state import assign, read
from symtensor.review.files import replacing

#: The newest format that this release reads, and the one that it writes.
FORMAT = 1
_FORMAT_KEY = "__symtensor_format__"
_UNNAMED = "shared"


def save(path: str | os.PathLike[str], state: Any) -> None:
    """Write the values of shared variables to an .npz file at exactly `path`.

    `state` is a shared variable, or nested dicts, lists and tuples of them. In a dict a variable
    goes by its key; elsewhere by its name, or by its position if it has none. The file appears
    whole or not at all, and holds no pickles.
    """
    variables = _by_key(state)
    arrays = dict(zip(variables, map(np.asarray, read(list(variables.values()))), strict=True))
    if not os.path.isdir(os.path.dirname(os.path.realpath(path))):
        raise FileNotFoundError(f"cannot save to {os.fspath(path)!r}: its folder does not exist")
    with replacing(path) as file:
        _write(file, {_FORMAT_KEY: np.array(FORMAT, np.int64), **arrays})


def load(path: str | os.PathLike[str], state: Any = None) -> dict[str, np.ndarray]:
    """Read a file that `save` wrote, assign its values to `state`, and return them by key.

    The file must have exactly the keys of `state`, with the same shapes, and values that the
    dtypes hold without loss. Otherwise this raises, and no variable changes.
    """
    where = repr(os.fspath(path))
    arrays = _read(path, where)
    if state is None:
        return arrays
    variables = _by_key(state)
    problems = [f"it lacks {key!r}" for key in variables if key not in arrays]
    problems += [f"nothing takes its {key!r}" for key in arrays if key not in variables]
    problems += [
        f"its {key!r} has shape {arrays[key].shape}, not {x.shape}"
        for key, x in variables.items()
        if key in arrays and arrays[key].shape != x.shape
    ]
    if problems:
        raise ValueError(f"{where} does not fit these variables: {'; '.join(problems)}")
    values: dict[Shared, np.ndarray] = {}
    for key, x in variables.items():
        value = to_array(arrays[key], x.dtype, f"the variable for {key!r} in {where}").copy()
        if x in values and values[x].tobytes() != value.tobytes():
            raise ValueError(f"{where} has different values for the one variable {x.name!r}")
        values[x] = value
    assign(values, values.values())
    for x in values:
        x.labels = ()
    return arrays


def _by_key(state: Any) -> dict[str, Shared]:
    variables: dict[str, Shared] = {}
    for path, x in _entries([state] if isinstance(state, Shared) else state, ()):
        key = "/".join(path)
        if not isinstance(x, Shared):
            place = f" at {key!r}" if path else ""
            raise TypeError(f"the state must hold shared variables, but has {x!r:.60}{place}")
        if key == _FORMAT_KEY or "\\" in key or not key.isprintable():
            raise ValueError(f"{key!r} cannot be a key in a file; put the variable in a dict")
        if variables.setdefault(key, x) is not x:
            raise ValueError(f"two variables go by {key!r}; rename one, or put them in a dict")
    return variables


def _entries(state: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if hasattr(state, "_asdict"):
        state = state._asdict()
    if isinstance(state, Mapping):
        for key, item in state.items():
            yield from _entries(item, (*path, str(key)))
    elif isinstance(state, list | tuple):
        for position, item in enumerate(state):
            is_named = isinstance(item, Shared) and item.name != _UNNAMED
            yield from _entries(item, (*path, str(item.name if is_named else position)))
    elif state is not None:
        yield path, state


def _write(file: IO[bytes], arrays: Mapping[str, np.ndarray]) -> None:
    import zipfile

    with zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            # A ZipInfo has a fixed date, so equal states give equal files.
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _read(path: str | os.PathLike[str], where: str) -> dict[str, np.ndarray]:
    import zipfile

    with open(path, "rb") as file:
        if not b"PK".startswith(file.read(2)):
            raise ValueError(f"{where} was not written by st.save: it is not an .npz file")
        with _as_damage(where):
            archive = zipfile.ZipFile(file)

        def array(name: str) -> np.ndarray:
            with _as_damage(where):
                # Reading a member to its end is what verifies its checksum.
                data = io.BytesIO(archive.read(name))
                return np.lib.format.read_array(data, allow_pickle=False)

        names, marker = archive.namelist(), f"{_FORMAT_KEY}.npy"
        if marker not in names:
            raise ValueError(f"{where} was not written by st.save; try numpy.load")
        _check_format(array(marker), where)
        return {name.removesuffix(".npy"): array(name) for name in names if name != marker}


def _check_format(version: np.ndarray, where: str) -> None:
    if version.shape or version.dtype.kind not in "iu" or version < 1:
        raise ValueError(f"{where} is damaged: its format is given as {version!r:.60}")
    if version > FORMAT:
        raise ValueError(
            f"{where} has format {version}, and this release reads up to format {FORMAT}; "
            "upgrade symtensor"
        )


@contextlib.contextmanager
def _as_damage(where: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # zipfile and NumPy raise a dozen kinds for bad bytes
        raise ValueError(f"{where} is truncated or damaged: {error}") from error
