"""One bar chart for each workload."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.quality.results import Result
from benchmarks.quality.suite import WORKLOADS

# Text stays text, and the same figures give the same file.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "lambdag", "font.size": 9}


def draw_all(results: Mapping[str, Result], folder: Path) -> None:
    for name, result in results.items():
        if columns := [each for each in WORKLOADS[name].columns if each.is_plotted]:
            with matplotlib.rc_context(_STYLE):
                profiles = list(result.draws)
                size = (2 + 3 * len(columns), 0.7 + 0.24 * len(profiles))
                figure = Figure(size, layout="constrained")
                panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
                for panel, column in zip(panels, columns, strict=True):
                    means = [result.mean(each, column.figure) for each in profiles]
                    errors = [result.error(each, column.figure) for each in profiles]
                    colours = ["#1a7f37" if each == "default" else "#afb8c1" for each in profiles]
                    bars = panel.barh(profiles, means, xerr=errors, color=colours)
                    panel.bar_label(bars, list(map(column.text, means)), padding=3)
                    panel.set_title(column.title)
                    panel.margins(x=0.22, y=0.02)
                    panel.set_xticks([])
                    panel.spines[["top", "right", "bottom"]].set_visible(False)
                panels[0].invert_yaxis()
                figure.savefig(folder / f"{name}.svg", metadata={"Date": None, "Creator": None})
