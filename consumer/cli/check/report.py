"""A trial, as text."""

from collections.abc import Iterator, Mapping, Sequence

from consumer.cli.check.fates import FATES, fates_of
from consumer.cli.check.trial import Reading, Trial
from consumer.cli.terminal import printable, table
from consumer.core.decision import ArmDecision, Decision, WatchedArm
from consumer.core.events import NO_ID
from consumer.core.experiment import CLICKS, IMPRESSIONS

MAX_REASONS, MAX_EXPERIMENTS, MAX_ARMS = 5, 10, 12
_MAX_NAME = 60


def readings(trial: Trial) -> Iterator[str]:
    for name, reading in trial.readings.items():
        yield _reading(name, reading)


def joins(trial: Trial) -> Iterator[str]:
    shown = trial.rows_of(IMPRESSIONS)
    having = {"with an id": shown["key"] != NO_ID, "with a unit": shown["unit"] != NO_ID}
    counts = {label: int(mask.sum()) for label, mask in having.items()}
    counts["duplicate"] = trial.dropped["duplicate_impression"]
    yield f"{len(shown):,} impressions\n{_shares(len(shown), counts)}"
    for goal in trial.settings.sides[1:]:
        if not trial.counting(goal)[trial.experiments].any() or not len(trial.rows_of(goal)):
            continue
        found = fates_of(trial, goal)
        counts = {label: found[fate] for fate, label in enumerate(FATES)}
        counts["counted by their arm"] = found.by_arm
        total, what = sum(counts.values()), "clicks" if goal == CLICKS else f"rewards of `{goal}`"
        lines = [
            printable(f"{len(trial.rows_of(goal)):,} {what}, of which {total:,} can be judged"),
            _shares(total, {label: count for label, count in counts.items() if count}),
        ]
        if found.short and counts["unmatched"]:
            lines.append("  The sample is shorter than `window`, so slow ones look unmatched.")
        yield "\n".join(filter(None, lines))


def counted(trial: Trial) -> str:
    """The busiest experiments, each with its busiest arms."""
    names = [trial.names[code] for code in trial.experiments]
    decisions = filter(None, map(trial.decide, names[:MAX_EXPERIMENTS]))
    standings = trial.sample.standings or {}
    ended = {name for name, standing in standings.items() if standing.ended}
    sections = [_experiment(decision, decision.experiment in ended) for decision in decisions]
    if len(names) > MAX_EXPERIMENTS:
        sections.append(f"and {len(names) - MAX_EXPERIMENTS:,} more experiments")
    return "\n\n".join(sections) or "nothing"


def _reading(name: str, reading: Reading) -> str:
    malformed = reading.malformed.total()
    counts = {"parsed": reading.records - malformed - reading.ignored, "malformed": malformed}
    if reading.ignored:
        counts["ignored type"] = reading.ignored
    lines = [f"{name}: the last {reading.records:,} records", _shares(reading.records, counts)]
    for reason, count in reading.malformed.most_common(MAX_REASONS):
        lines.append(f"    {count:,} × {printable(reason)}")
    return "\n".join(lines)


def _shares(total: int, counts: Mapping[str, int]) -> str:
    rows = [[label, f"{n:,}", f"{n / total:.1%}" if total else "-"] for label, n in counts.items()]
    return table(rows, "<>>", indent="  ")


def _experiment(decision: Decision, has_ended: bool) -> str:
    heading = f"{_short(decision.experiment)}: per {decision.per}"
    if has_ended:
        return printable(f"{_short(decision.experiment)}: nothing, as it has ended")
    goals: dict[str, Sequence[ArmDecision | WatchedArm]] = {decision.goal: decision.arms}
    goals.update(decision.watched or {})
    titles = [title for goal in goals for title in (f"{goal}: rewarded", "total")]
    rows = [["arm", f"{decision.per}s", *titles]]
    arms = decision.arms
    for place in sorted(sorted(range(len(arms)), key=lambda i: -arms[i].impressions)[:MAX_ARMS]):
        results = [by_arm[place] for by_arm in goals.values()]
        figures = [text for r in results for text in (f"{r.clicks:,}", f"{r.reward:,.2f}")]
        rows.append([_short(arms[place].arm), f"{arms[place].impressions:,}", *figures])
    lines = [
        printable(heading + ", as declared" * decision.declared),
        table(rows, "<" + ">" * (len(rows[0]) - 1), indent="  "),
    ]
    if len(arms) > MAX_ARMS:
        lines.append(f"  and {len(arms) - MAX_ARMS:,} more arms")
    if decision.dropped:
        lines.append("  dropped: " + ", ".join(f"{n:,} {k}" for k, n in decision.dropped.items()))
    return "\n".join(lines)


def _short(name: str) -> str:
    return name if len(name) <= _MAX_NAME else name[: _MAX_NAME - 1] + "…"
