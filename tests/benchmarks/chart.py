"""The throughput benchmark as a picture."""

from statistics import median

from matplotlib.figure import Figure

from tests.benchmarks.contenders import FetchOnly, Ours

PANELS = {
    "Thousand events a second": lambda drain: drain.rate / 1e3,
    "Thousand events a CPU second": lambda drain: drain.events / drain.cpu_s / 1e3,
    "Peak memory, MB": lambda drain: drain.peak_bytes / 1e6,
}


def draw(results, path):
    """Fetching alone does not do the job, and its bar would flatten the others."""
    results = {title: drains for title, drains in results.items() if title != FetchOnly.title}
    titles = sorted(results, key=lambda title: median(drain.rate for drain in results[title]))
    most = max(drains[0].events for drains in results.values())
    labels = [_label(title, results[title][0].events, most) for title in titles]
    colours = ["#1f6feb" if title == Ours.title else "#9aa4b0" for title in titles]
    figure = Figure(figsize=(10, 0.8 + 0.55 * len(titles)), layout="constrained")
    for axes, (name, measure) in zip(
        figure.subplots(1, 3, sharey=True), PANELS.items(), strict=True
    ):
        bars = axes.barh(labels, [median(map(measure, results[t])) for t in titles], color=colours)
        axes.bar_label(bars, fmt="{:,.0f}", padding=4)
        axes.set_title(name, loc="left", fontsize=11)
        axes.set_xticks([])
        axes.margins(x=0.25)
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=130)


def _label(title, events, most):
    label = title.replace(", ", "\n", 1)
    return label if events == most else f"{label}\nfirst {events:,} events"
