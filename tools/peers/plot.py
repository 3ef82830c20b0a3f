from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter


def plot(servers: Mapping[str, dict], title: str, path: Path) -> None:
    """Latency against throughput. Each point is labelled with its number of connections."""
    figure = Figure((7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, result in servers.items():
        rates, p50, p99 = (
            [x[key] for x in result["loads"]] for key in ("per_second", "p50_ms", "p99_ms")
        )
        (line,) = axes.plot(rates, p50, "o-", label=f"{name}, p50")
        axes.plot(rates, p99, ":", color=line.get_color(), label=f"{name}, p99")
        for load, *point in zip(result["loads"], rates, p50, strict=True):
            axes.annotate(load["connections"], point, (6, -8), textcoords="offset points", size=8)
    axes.set(xlabel="Images a second", ylabel="Latency, ms", yscale="log", xlim=0, title=title)
    axes.yaxis.set_major_formatter(ScalarFormatter())
    axes.grid(alpha=0.3)
    axes.legend(loc="upper center", ncols=2)
    figure.savefig(path, dpi=110)
