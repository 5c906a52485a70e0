"""How many threads a call may use."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# Pools of processes, such as joblib's and dask's, set these to give each worker its share.
_SHARES = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS")
_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def thread_count() -> int:
    """Return SYMTENSOR_THREADS, or else this process's share of the CPUs on offer."""
    setting = os.environ.get("SYMTENSOR_THREADS", "").strip()
    if setting:
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"SYMTENSOR_THREADS must be a positive integer, not {setting!r}")
        return int(setting)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(cpus or 1, _quota(), _share()))


def _share() -> float:
    for name in _SHARES:
        # OpenMP takes a count for each level of nesting. Bad values are for their owners to refuse.
        setting = os.environ.get(name, "").partition(",")[0].strip()
        if setting.isdecimal() and int(setting):
            return int(setting)
    return math.inf


@functools.cache
def _quota() -> float:
    """Return the tightest limit on processor time, in CPUs and rounded up."""
    limits = []
    for folder in _own_cgroups():
        # Version 2 has both numbers in one file. "No limit" is "max" there, and -1 in version 1.
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        words = " ".join(_text(folder / name) for name in names).split()
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits, default=math.inf)


def _own_cgroups() -> Iterator[Path]:
    """Yield the folders of this process's cgroup and of those above it, which also limit it.

    A container may see its own cgroup at the top, and then the other folders do not exist.
    """
    for line in _text(_MEMBERSHIP).splitlines():
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            own = PurePosixPath(name.lstrip("/"))
            top = _CGROUPS / "cpu" if controllers else _CGROUPS
            yield from (top / group for group in (own, *own.parents))


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
