"""Speed against quality."""

from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from bench.peers.in_process import Point
from bench.peers.preparation import ACCURACY_MARGIN, AUROC_MARGIN, NNCF


def draw(points_by_protocol: dict[str, list[Point]], path: Path) -> None:
    figure = Figure((10, 3.4 * len(points_by_protocol) + 0.5), layout="constrained")
    rows = figure.subplots(len(points_by_protocol), 2, squeeze=False)
    for row, (name, (ours, *peers)) in zip(rows, points_by_protocol.items(), strict=True):
        for axes, measure, margin in zip(row, ("accuracy", "auroc"), (ACCURACY_MARGIN, AUROC_MARGIN), strict=True):
            level = getattr(ours.quality, measure)
            axes.axhspan(level - margin, level, color="0.92", label="equal quality")
            for (precision, guards), family in groupby(
                peers, lambda p: (p.peer.design.precision, p.peer.design.guards)
            ):
                places = {
                    len(point.peer.design.members): (point.frames_per_s, getattr(point.quality, measure))
                    for point in family
                }
                style = {"color": "#d9541e" if precision == NNCF else "#1f77b4", "linestyle": "-" if guards else "--"}
                label = f"{precision}, {'guards' if guards else 'no guards'}"
                axes.plot(*zip(*places.values(), strict=True), marker=".", label=label, **style)
                for count, place in places.items():
                    axes.annotate(str(count), place, (3, 3), textcoords="offset points", size=7, color=style["color"])
            axes.plot(ours.frames_per_s, level, "k*", markersize=13, label="Vedette")
            axes.set(title=name, xlabel="frames/s", xlim=0, ylabel="AUROC" if measure == "auroc" else measure)
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        row[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*rows[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=6, fontsize=8)
    figure.savefig(path, dpi=100)
