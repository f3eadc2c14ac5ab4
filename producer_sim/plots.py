"""The pictures of `replay`, `simulate` and `backtest`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter
from numpy.typing import ArrayLike

from consumer import InputError
from producer_sim.names import printable
from producer_sim.world import Floats

if TYPE_CHECKING:
    from producer_sim.backtest.results import Backtest
    from producer_sim.loop import Run

MAX_DRAWN_ARMS = 10  # one colour each
MAX_BANDS = 3  # more would blur together
MAX_BARS = 30
LABEL_LETTERS = 24

# Names are users' text: a dollar sign must not start a formula.
matplotlib.rcParams.update(
    {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
)


def save_selections(path: Path, arms: list[str], counts: Mapping[str, Sequence[float]]) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    _selections(figure.subplots(), arms, counts)
    _save(figure, path)


def save_comparison(path: Path, arms: list[str], runs: Mapping[str, list[Run]]) -> None:
    """Regret and selections over all runs, then traffic and bounds in each policy's first."""
    figure = Figure(figsize=(12, 3.2 * (1 + len(runs))), layout="constrained")
    grid = figure.subplots(1 + len(runs), 2)
    _regret(grid[0, 0], runs)
    counts = {p: np.mean([r.selections[-1] for r in rs], axis=0).tolist() for p, rs in runs.items()}
    _selections(grid[0, 1], arms, counts)
    for (traffic, bounds), (policy, (first, *_)) in zip(grid[1:], runs.items(), strict=True):
        drawn = sorted(np.argsort(-first.means[-1])[:MAX_DRAWN_ARMS].tolist())
        _traffic(traffic, policy, first, drawn)
        _bounds(bounds, policy, first, drawn, arms)
    for axes in (grid[0, 0], *grid[1:].flat):
        axes.set_xlabel("impressions")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.margins(x=0)
    _save(figure, path)


def save_backtest(path: Path, arms: list[str], result: Backtest) -> None:
    """The intervals, and below them how each policy that learns would have shared out traffic."""
    plays = {policy: result.plays[policy] for policy in result.estimates if policy != "even"}
    figure = Figure(figsize=(9, 2.6 * (1 + len(plays))), layout="constrained")
    top, *others = figure.subplots(1 + len(plays), squeeze=False)[:, 0]
    _intervals(top, result)
    shown = sum((play.selections for play in plays.values()), np.zeros(len(arms)))
    drawn = np.argsort(-shown)[:MAX_DRAWN_ARMS]
    some = f", top {len(drawn)} of {len(arms):,} arms" if len(drawn) < len(arms) else ""
    for axes, (policy, play) in zip(others, plays.items(), strict=True):
        bands = _shares(axes, play.ends, play.weights[:, drawn])
        axes.set(title=f"{policy}: share of traffic{some}", xlabel="impressions", xmargin=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if axes is others[0]:
            labels = [_label(arms[a]) for a in drawn]
            figure.legend(bands, labels, frameon=False, loc="outside right center", title="arm")
    _save(figure, path)


def _intervals(axes: Axes, result: Backtest) -> None:
    means, lower, upper = np.transpose(list(result.estimates.values()))
    policies = list(result.estimates)
    axes.hlines(policies, lower, upper, color="black")
    axes.plot(means, policies, "o", color="black")
    axes.axvline(result.logged_mean, color="grey", linestyle="--", label="as logged")
    axes.set(title="Mean reward, with its 95% interval", ylim=(len(policies) - 0.5, -1))
    axes.legend(frameon=False, loc="best")


def _regret(axes: Axes, runs: Mapping[str, list[Run]]) -> None:
    for policy, its_runs in runs.items():
        seen, regrets = its_runs[0].impressions, [run.regret for run in its_runs]
        axes.plot(seen, np.mean(regrets, axis=0), label=policy)
        axes.fill_between(seen, *np.percentile(regrets, [5, 95], axis=0), alpha=0.2)
    axes.set_title("Reward lost: mean, and 5th to 95th percentile")
    axes.legend(frameon=False)


def _selections(axes: Axes, arms: list[str], counts: Mapping[str, Sequence[float]]) -> None:
    most = np.array(list(counts.values()), np.float64).max(axis=0)
    drawn = np.sort(np.argsort(-most)[:MAX_BARS])
    places, width = np.arange(len(drawn)), 0.8 / len(counts)
    for i, (policy, selections) in enumerate(counts.items()):
        shift = (i - (len(counts) - 1) / 2) * width
        axes.bar(places + shift, np.array(selections)[drawn], width, label=policy)
    axes.set_xticks(places, [_label(arms[a]) for a in drawn], rotation=40, ha="right")
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    some = f", top {len(drawn)} of {len(arms):,} arms" if len(drawn) < len(arms) else ""
    axes.set_title(f"Selections{some}")
    axes.legend(frameon=False)


def _traffic(axes: Axes, policy: str, run: Run, drawn: list[int]) -> None:
    served = np.diff(run.selections, axis=0, prepend=0)
    shares = served / served.sum(axis=1, keepdims=True)
    _shares(axes, run.impressions, shares[:, drawn])
    axes.set_title(f"{policy}: share of traffic, first run")


def _shares(axes: Axes, ends: ArrayLike, shares: Floats) -> Sequence[Artist]:
    """A band for each column. A row of `shares` holds up to its place in `ends`."""
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    steps = np.vstack([shares[0], shares])
    return axes.stackplot(np.append(0, ends), steps.T, step="pre", linewidth=0)


def _bounds(axes: Axes, policy: str, run: Run, drawn: list[int], arms: list[str]) -> None:
    lines, banded = [], np.argsort(-run.means[-1])[:MAX_BANDS]
    for a in drawn:
        (line,) = axes.plot(run.impressions, run.means[:, a], linewidth=1)
        lines.append(line)
        if a in banded:
            ends, colour = (run.lower[:, a], run.upper[:, a]), line.get_color()
            axes.fill_between(run.impressions, *ends, color=colour, alpha=0.1)
            axes.plot(run.impressions, np.transpose(ends), ":", color=colour, linewidth=1)
    low, high = run.means[:, drawn].min(), run.means[:, drawn].max()
    margin = max(high - low, abs(high) / 4) / 2 or 1
    axes.set(
        title=f"{policy}: true means, and the best arms' bounds", ylim=(low - margin, high + margin)
    )
    labels = [_label(arms[a]) for a in drawn]
    axes.legend(lines, labels, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


def _label(name: str) -> str:
    name = printable(name)
    return name if len(name) <= LABEL_LETTERS else name[: LABEL_LETTERS - 1] + "…"


def _save(figure: Figure, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path}: a plot's name must end in .png, .svg or .pdf")
    figure.savefig(path, dpi=110)
