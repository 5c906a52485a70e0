"""Writing a file so that it appears whole or not at all, and a killed writer leaves no litter."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import shutil
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TypeAlias

if sys.platform != "win32":
    import fcntl

Destination: TypeAlias = str | os.PathLike[str]

_PARTIAL = re.compile(r"\.symtensor-[0-9a-f]{16}\.partial")
_ABANDONED_AFTER_SECONDS = 3600


def write_atomically(path: Destination, text: str) -> None:
    """Replace the file at `path` with one that holds `text`."""
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


@contextlib.contextmanager
def replacing(path: Destination) -> Iterator[IO[bytes]]:
    """Yield a new file that takes the place of `path`, and its mode, if the block ends well.

    Where the system allows, the file has no name until it is whole. Elsewhere a killed writer
    leaves a partial file, which the next write to that folder removes.
    """
    target = Path(os.path.realpath(path))
    partial = target.with_name(f"{_own_prefix()}{os.urandom(4).hex()}.partial")
    _remove_abandoned(target.parent)
    try:
        with contextlib.ExitStack() as opened:
            unnamed = _open_unnamed(target.parent)
            file = opened.enter_context(
                _open_named(partial, target) if unnamed is None else unnamed
            )
            yield file
            _flush(file)
            if unnamed is not None and not _link(unnamed, partial, target):
                file = opened.enter_context(_open_named(partial, target))
                unnamed.seek(0)
                shutil.copyfileobj(unnamed, file)
                _flush(file)
            if sys.platform == "win32":
                file.close()  # an open file cannot be renamed there
            os.replace(partial, target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _own_prefix() -> str:
    """How the names of this machine's partial files begin."""
    return f".symtensor-{zlib.crc32(os.fsencode(platform.node())):08x}"


def _open_unnamed(folder: Path) -> IO[bytes] | None:
    try:
        return open(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "r+b")
    except (AttributeError, OSError):  # only some of Linux's file systems have such files
        return None


@contextlib.contextmanager
def _open_named(partial: Path, target: Path) -> Iterator[IO[bytes]]:
    with open(partial, "xb") as file:
        _lock(file)
        _copy_mode(target, partial)
        yield file


def _link(unnamed: IO[bytes], partial: Path, target: Path) -> bool:
    """Give a file a name, unless a sandbox forbids that. A link cannot replace the target."""
    handle = Path(f"/proc/self/fd/{unnamed.fileno()}")
    _lock(unnamed)
    try:
        _copy_mode(target, handle)
        # Without some descriptor, Python would link the symbolic link and not its file.
        os.link(handle, partial, src_dir_fd=unnamed.fileno())
    except OSError:
        return False
    return True


def _copy_mode(target: Path, file: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.copymode(target, file)


def _flush(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def _lock(file: IO[bytes]) -> bool:
    """Mark a file as in use until it is closed, and say whether that could be done."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False


def _remove_abandoned(folder: Path) -> None:
    with contextlib.suppress(OSError):
        for name in filter(_PARTIAL.fullmatch, os.listdir(folder)):
            with contextlib.suppress(OSError):
                if _is_abandoned(folder / name):
                    os.unlink(folder / name)


def _is_abandoned(partial: Path) -> bool:
    details = partial.stat()
    if time.time() - details.st_mtime > _ABANDONED_AFTER_SECONDS:
        return True
    # Another machine's lock may not show here, and a writer locks its file only after making it.
    if not partial.name.startswith(_own_prefix()) or not details.st_size:
        return False
    with open(partial, "r+b") as file:
        return _lock(file)
