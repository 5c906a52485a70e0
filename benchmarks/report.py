"""The results of a race as text and as Markdown.

`rows` maps each entrant of one workload to its timings, or to a string that says why it has none.
`table` maps each workload to its rows.
"""

import compileall
import contextlib
import importlib.metadata
import os
import platform
import statistics
import subprocess
from pathlib import Path

import psutil
from entrants import ENTRANTS, OURS, PEERS

REPOSITORY = Path(__file__).resolve().parents[1]
PACKAGES = ("numba", "numpy", "scipy", "jax", "pytensor", "casadi", "torch")
UNSUPPORTED, FAILED, CRASHED, WRONG = "unsupported", "failed", "crashed", "WRONG RESULT"


def compile_bytecode():
    """pip has done this for the peers. Without it, each first result pays to parse the package."""
    compileall.compile_dir(REPOSITORY / "symtensor", quiet=1)


def timings(rows, key):
    return {entrant: row[key] for entrant, row in rows.items() if isinstance(row, dict)}


def speedup(rows, entrant):
    """The fastest peer's time over this entrant's, or None where either is missing."""
    timed = timings(rows, "call_us")
    peers = [timed[peer] for peer in PEERS if peer in timed]
    return min(peers) / timed[entrant] if peers and entrant in timed else None


def faults(table):
    """Describe each of symtensor's wrong results and failures."""
    return [
        f"{entrant} on {name}: {row}"
        for name, rows in table.items()
        for entrant, row in rows.items()
        if entrant in OURS and isinstance(row, str) and not row.startswith(UNSUPPORTED)
    ]


def text(name, group, rows):
    """Describe one workload's race for a terminal."""
    ratio = speedup(rows, "symtensor")
    lines = [f"{name} ({group})" + (f": {ratio:.2f}x the fastest peer" if ratio else "")]
    for entrant, row in rows.items():
        if isinstance(row, dict):
            times = f"{row['call_us']:12,.0f} us a call {row['first_s']:7.1f} s to first result"
            remark = "" if row["checked_against"] else " (no peer to check against)"
            lines.append(f"  {entrant:16s}{times}{remark}")
        elif entrant in OURS or not row.startswith(UNSUPPORTED):
            lines.append(f"  {entrant:16s}{row}")
    return "\n".join(lines)


def processor():
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        fields = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
        flags = fields.get("flags", "").split()
        vectors = " with AVX-512" if "avx512f" in flags else " with AVX2" if "avx2" in flags else ""
        return fields.get("model name", platform.machine()) + vectors
    return platform.processor() or platform.machine()


def hardware():
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = psutil.virtual_memory().total / 2**30
    return f"{processor()}, {cores} cores, {memory:.0f} GiB, {platform.system()}"


def versions():
    found = [f"Python {platform.python_version()}"]
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always", "--dirty"]
        commit = subprocess.check_output(command, cwd=REPOSITORY, stderr=subprocess.DEVNULL)
        found.append(f"symtensor {commit.decode().strip()}")
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found.append(f"{package} {importlib.metadata.version(package)}")
    return ", ".join(found)


def markdown_table(header, body):
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *body))


def cell(row, key, style):
    return format(row[key], style) if isinstance(row, dict) else row.partition(":")[0]


def ratio_cell(ratio):
    return f"{ratio:.2f}x" if ratio else ""


def mean_cell(ratios):
    """A geometric mean, with a count if it has to leave some workloads out."""
    present = [ratio for ratio in ratios if ratio]
    if not present:
        return ""
    count = f" ({len(present)} of {len(ratios)})" if len(present) < len(ratios) else ""
    return ratio_cell(statistics.geometric_mean(present)) + count


def markdown(table, groups, rounds):
    """Return the tables for the docs. `groups` maps each workload to its group."""
    entrants = [e for e in ENTRANTS if any(e in rows for rows in table.values())]
    ours = [entrant for entrant in entrants if entrant in OURS]
    calls, firsts, means = [], [], []
    for name, rows in table.items():
        ratios = [ratio_cell(speedup(rows, entrant)) for entrant in ours]
        calls.append([name, *(cell(rows.get(e, ""), "call_us", ",.0f") for e in entrants), *ratios])
        firsts.append([name, *(cell(rows.get(e, ""), "first_s", ".1f") for e in entrants)])
    for group in dict.fromkeys(groups.values()):
        members = {name: rows for name, rows in table.items() if groups[name] == group}
        cells = [mean_cell([speedup(rows, e) for rows in members.values()]) for e in ours]
        means.append([f"{group} ({', '.join(members)})", *cells])
    ratio_names = [f"{entrant} ratio" for entrant in ours]
    sections = [
        f"Hardware: {hardware()}.",
        f"Versions: {versions()}.",
        f"Microseconds for the value and gradient, as the median over rounds ({rounds}). "
        "A ratio is the fastest peer's time over symtensor's, so above 1 symtensor is faster.",
        markdown_table(["workload", *entrants, *ratio_names], calls),
        "Seconds to the first result, including imports, with an empty cache.",
        markdown_table(["workload", *entrants], firsts),
    ]
    if ours:
        means_table = markdown_table(["group", *ratio_names], means)
        sections += ["Geometric means of the ratios.", means_table]
    return "\n\n".join(sections)
