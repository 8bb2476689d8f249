"""Plots of ROC and precision-recall curves."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure

from edgeface.evaluation.benchmark import Curve
from edgeface.utils.atomic_write import write_atomically

COLOR_COUNT = 10
"""The length of Matplotlib's default color cycle. The line style changes each time that the colors repeat."""
LINE_STYLES = ("-", "--", ":")
LEGEND_ROW_LIMIT = 11


def plot_curves(path: Path, curves_by_name: dict[str, list[Curve]]) -> None:
    """Write a figure whose Nth panel shows the Nth curve of every entry, labeled with the entry's name.

    The suffix of `path` selects the file format.
    """
    panels = list(zip(*curves_by_name.values()))
    figure = Figure((5 * len(panels), 4.2), layout="constrained")
    for axes, curves in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels):
        lines = []
        for index, curve in enumerate(curves):
            lines += axes.plot(curve.x, curve.y, linestyle=LINE_STYLES[index // COLOR_COUNT % len(LINE_STYLES)])
        axes.set(title=curves[0].title, xlabel=curves[0].x_label, ylabel=curves[0].y_label, ylim=(0, 1.01))
        axes.set_xscale("log" if curves[0].log_x else "linear")
        axes.grid(alpha=0.3)
        legend = axes.legend(lines, list(curves_by_name), fontsize="small", ncols=1 + len(curves) // LEGEND_ROW_LIMIT)
        for text in legend.get_texts():
            text.set_parse_math(False)  # A name may be a file path that contains "$".
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=110)
