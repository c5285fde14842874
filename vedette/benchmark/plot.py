"""Latency against load."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from vedette.benchmark.measure import Results


def write(results: Results, path: Path) -> None:
    figure = Figure((7, 4.2), layout="constrained")
    axes = figure.add_subplot(
        xlabel="offered load, frames/s", ylabel="latency from the scheduled send, ms", yscale="log"
    )
    offered = [point.offered_per_s for point in results.loads]
    for percentile in ("p99", "p95", "p50"):
        axes.plot(offered, [getattr(point, f"{percentile}_ms") for point in results.loads], "o-", label=percentile)
    axes.axvline(results.served_frames_per_s, color="grey", linestyle="--", label="capacity")
    axes.set_title(results.hardware["backend"], fontsize=8)
    axes.set_xlim(left=0)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=130)
