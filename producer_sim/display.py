"""What `produce` and `demo` show. Names go in as `Text`, which is never read as markup."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from consumer import Decision
from producer_sim.audience import FATES
from producer_sim.names import printable
from producer_sim.traffic import Traffic

ExperimentState = tuple[Traffic, Decision | None]

MAX_LIVE_ARMS = 12
MAX_SEGMENTS = 12
BAR_CELLS = 6


def progress(traffic: Traffic, decision: Decision | None) -> str:
    sent = f"{traffic.impressions.sum():,} {traffic.counting}, {traffic.clicks.sum():,} clicks"
    if decision is None:
        return f"{sent}; no decision yet, so arms are served evenly. Is `ucb run` running?"
    return f"{sent}; the leader is {printable(decision.leader or 'not known yet')}"


def true_counts(traffic: Traffic, elapsed_s: float) -> dict[str, Any]:
    columns = traffic.impressions.tolist(), traffic.clicks.tolist(), traffic.reward.tolist()
    return {
        "experiment": traffic.scenario.experiment,
        "seconds": elapsed_s,
        "events": {fate: traffic.fates[fate] for fate in FATES},
        "arms": [
            {"arm": arm, "impressions": impressions, "clicks": clicks, "reward": reward}
            for arm, impressions, clicks, reward in zip(traffic.world.arms, *columns, strict=True)
        ],
    }


def true_counts_table(traffic: Traffic, elapsed_s: float) -> Group:
    table = _table("arm", traffic.counting, "clicks", "reward", "true mean")
    means = traffic.world.means(traffic.elapsed_ms)
    for arm, mean in zip(true_counts(traffic, elapsed_s)["arms"], means, strict=True):
        counts = f"{arm['impressions']:,}", f"{arm['clicks']:,}", f"{arm['reward']:,.2f}"
        table.add_row(Text(printable(arm["arm"])), *counts, _figure(mean))
    sent = traffic.fates.total()
    fates = ", ".join(f"{traffic.fates[fate]:,} {fate}" for fate in FATES)
    return Group(table, Text(f"\nSent {sent:,} events in {elapsed_s:.1f} s: {fates}."))


def board(standings: Sequence[ExperimentState], width: int) -> Table:
    """The true means, and beside them what each policy has learnt of the same arms."""
    first = standings[0][0]
    means = first.world.means(first.elapsed_ms)
    shown = sorted(sorted(range(len(means)), key=lambda arm: -means[arm])[:MAX_LIVE_ARMS])
    truth = _table("arm", "true", title=" ")
    truth.columns[0].max_width = max(5, min(24, width - 73))
    for arm in shown:
        name = Text(printable(first.world.arms[arm]))
        truth.add_row(name, _figure(means[arm]), style="bold" if means[arm] == means.max() else "")
    names = [first.world.arms[arm] for arm in shown]
    grid = Table.grid(padding=(0, 2))
    grid.add_row(truth, *(_policy(*standing, names, width >= 110) for standing in standings))
    if len(means) > len(shown):
        grid.caption = f"The best {len(shown)} of {len(means):,} arms."
    return grid


def segments(standings: Sequence[ExperimentState]) -> Table:
    """The largest segments' best arms, and the arm that each policy now serves them most."""
    first = standings[0][0]
    world, policies = first.world, (t.scenario.declare["policy"] for t, _ in standings)
    table = _table("segment", "best arm", *policies)
    table.padding = (0, 1)
    best = world.segment_means(first.elapsed_ms).argmax(axis=1)
    for segment in sorted(range(len(best)), key=lambda s: -world.shares[s])[:MAX_SEGMENTS]:
        context = world.contexts[segment]
        served = (_most_served(decision, context) for _, decision in standings)
        cells = ", ".join(context.values()), world.arms[best[segment]], *served
        table.add_row(*(Text(printable(cell)) for cell in cells))
    return table


def _most_served(decision: Decision | None, context: dict[str, str]) -> str:
    if decision is None:
        return ""
    matching = (s.weights for s in decision.segments or () if s.context.items() <= context.items())
    weights = next(matching, tuple(arm.weight for arm in decision.arms))
    return f"{decision.arms[weights.index(max(weights))].arm} {max(weights):4.0%}"


def _policy(traffic: Traffic, decision: Decision | None, names: list[str], bars: bool) -> Table:
    title = f"{traffic.scenario.declare['policy']}: lost {traffic.audience.regret:,.0f}"
    shown = "units" if traffic.counting == "units" else "shown"
    table = _table(shown, "clicks", "bounds", "weight", title=title)
    arms = {arm.arm: arm for arm in decision.arms} if decision else {}
    for arm in map(arms.get, names):
        if decision is None or arm is None:
            table.add_row()
            continue
        bounds = ""
        if arm.lower is not None and arm.upper is not None:
            bounds = f"{_figure(arm.lower):>5} {_figure(arm.upper):>5}"
        bar = f" {'█' * round(arm.weight * BAR_CELLS):<{BAR_CELLS}}" if bars else ""
        counts = _count(arm.impressions), _count(arm.clicks)
        style = "bold green" if arm.arm == decision.leader else ""
        table.add_row(*counts, bounds, f"{arm.weight:.0%}{bar}", style=style)
    return table


def _table(*headers: str, title: str | None = None) -> Table:
    table = Table(
        title=title, title_style="bold", box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0)
    )
    for header in headers:
        table.add_column(
            header, justify="left" if header in ("arm", "segment") else "right", no_wrap=True
        )
    return table


def _figure(number: float) -> str:
    """Five characters, as far as the number allows."""
    whole = len(f"{number:.1f}") - len(".0")
    return f"{number:.{max(0, 4 - whole)}f}"


def _count(count: int) -> str:
    if count < 100_000:
        return f"{count:,}"
    return f"{count / 1e3:.0f}k" if count < 10**7 else f"{count / 1e6:.1f}M"
