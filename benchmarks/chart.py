"""Draw the ratios of a race: `python benchmarks/chart.py race.json docs/race.svg`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import report
from entrants import PEERS
from workloads import WORKLOADS


def main(rows_path, chart_path):
    table = json.loads(Path(rows_path).read_text())
    table = {name: rows for name, rows in table.items() if report.speedup(rows, "symtensor")}
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "race"})
    figure, axes = plt.subplots(figsize=(7, 0.3 * len(table) + 1), layout="constrained")
    for group in dict.fromkeys(WORKLOADS[name].group for name in table):
        names = [name for name in table if WORKLOADS[name].group == group]
        ratios, labels = [report.speedup(table[name], "symtensor") for name in names], []
        for name, ratio in zip(names, ratios, strict=True):
            times = report.timings(table[name], "call_us")
            labels.append(f"{ratio:.1f}x {min(times.keys() & set(PEERS), key=times.get)}")
        axes.bar_label(axes.barh(names, ratios, label=group), labels, padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("times faster than the fastest peer (value and gradient)")
    axes.margins(x=0.25, y=0.02)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8)
    figure.savefig(chart_path, metadata={"Date": None} if chart_path.endswith(".svg") else None)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
