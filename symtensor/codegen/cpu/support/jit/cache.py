"""Keeps machine code on disk between processes.

The cache holds code that will be run, so it uses only a folder that nobody else can write to.
Any trouble with the disk counts as a miss: the kernel is then compiled again.
"""

import contextlib
import hashlib
import os
import re
import stat
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

MAX_BYTES = 256 * 2**20

_ENTRY = re.compile(r"[0-9a-f]{64}\.kernel")
_UNFINISHED = re.compile(r"[0-9a-f]{64}\.\w+\.partial")
_ABANDONED_AFTER_SECONDS = 3600
_CHECKSUM_SIZE = hashlib.sha256().digest_size

# For each folder, how much this process may still write before it measures the folder again.
_allowance: dict[Path, int] = {}


class CacheInfo(NamedTuple):
    """The state of the cache. A folder is not usable if others own it or can write to it."""

    directory: Path
    usable: bool
    entries: int
    size: int
    max_size: int


def directory() -> Path:
    """Return SYMTENSOR_CACHE_DIR, or else a folder in the platform's cache for this user."""
    chosen = os.environ.get("SYMTENSOR_CACHE_DIR")
    if chosen:
        return Path(os.path.expanduser(chosen))
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(base), "symtensor")


def info() -> CacheInfo:
    """Return where the cache is, and how many kernels and bytes it holds."""
    folder = directory()
    usable = not os.path.lexists(folder) or _is_private_folder(folder)
    sizes = [details.st_size for _, details in _files(folder, _ENTRY)]
    return CacheInfo(folder, usable, len(sizes), sum(sizes), MAX_BYTES)


def clear() -> None:
    """Delete every kernel in the cache. Other files in its folder stay."""
    folder = directory()
    for path, _ in _files(folder, _ENTRY) + _files(folder, _UNFINISHED):
        path.unlink(missing_ok=True)


def read(key: str) -> bytes | None:
    """Return what was written under `key`, a SHA-256 in hex, if it is there and intact."""
    folder = directory()
    if not _is_private_folder(folder):
        return None
    path = folder / f"{key}.kernel"
    try:
        with open(path, "rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum = file.read(_CHECKSUM_SIZE)
            content = file.read()
    except OSError:
        return None
    if checksum != _checksum(key, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the time of change serves as the time of last use
    return content


def write(key: str, content: bytes) -> None:
    """Keep `content` under `key`, if the disk allows it."""
    folder = directory()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private_folder(folder):
            return
        handle, unfinished = tempfile.mkstemp(".partial", f"{key}.", folder)
        try:
            with open(handle, "wb") as file:
                file.write(_checksum(key, content) + content)
            os.replace(unfinished, folder / f"{key}.kernel")
        except BaseException:
            _remove(Path(unfinished))
            raise
        _allowance[folder] = _allowance.get(folder, 0) - _CHECKSUM_SIZE - len(content)
        if _allowance[folder] < 0:
            _trim(folder)


def _trim(folder: Path) -> None:
    """Remove what killed writers left, and the least recently used entries beyond the limit."""
    for path, details in _files(folder, _UNFINISHED):
        if time.time() - details.st_mtime > _ABANDONED_AFTER_SECONDS:
            _remove(path)
    headroom = MAX_BYTES // 16
    total = 0
    for path, details in sorted(_files(folder, _ENTRY), key=lambda file: -file[1].st_mtime_ns):
        total += details.st_size
        if total > MAX_BYTES - headroom:
            _remove(path)
    _allowance[folder] = headroom


def _files(folder: Path, pattern: re.Pattern[str]) -> list[tuple[Path, os.stat_result]]:
    if not _is_private_folder(folder):
        return []
    found = []
    with contextlib.suppress(OSError):
        for name in filter(pattern.fullmatch, os.listdir(folder)):
            with contextlib.suppress(OSError):  # another process may have just removed it
                found.append((folder / name, os.stat(folder / name)))
    return found


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _is_private_folder(folder: Path) -> bool:
    try:
        details = folder.stat()
    except OSError:
        return False
    return stat.S_ISDIR(details.st_mode) and _is_private(details)


def _is_private(details: os.stat_result) -> bool:
    if sys.platform == "win32":
        return True  # access lists, which stat does not show, guard a user's folders
    return details.st_uid == os.geteuid() and not details.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
