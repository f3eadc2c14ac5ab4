"""Decisions for a terminal. An estimate is never shown without its interval."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from consumer.cli.terminal import printable, table
from consumer.core.decision import (
    ArmDecision,
    Decision,
    Gain,
    Lift,
    WatchedArm,
    largest_segments,
    segment_name,
)
from consumer.core.experiment import CLICKS, Declaration
from consumer.core.limits import MAX_SEGMENTS
from consumer.core.verdict import verdict
from consumer.settings.experiments import table_of

_INDENT = "  "
_SEGMENTS_SHOWN = 20
_LONGEST_ARM = 40  # in the list, where one long headline would push every line apart


def in_brief(decisions: Sequence[Decision], now_s: float) -> str:
    """A line each: the running ones first, and the newest first among them."""
    rows = [["experiment", "state", "age", "arms", "impressions", "clicks", "ahead", "its gain"]]
    for decision in sorted(decisions, key=lambda each: (each.ended, -(each.started_ms or 0))):
        arms, started_ms = decision.arms, decision.started_ms
        ahead = decision.best_arm if decision.ended else decision.leader or ""
        rows.append(
            [
                decision.experiment,
                "ended" if decision.ended else "has a winner" if decision.winner else "running",
                "-" if started_ms is None else _age(now_s - started_ms / 1000),
                str(len(arms)),
                f"{sum(arm.impressions for arm in arms):,}",
                f"{sum(arm.clicks for arm in arms):,}",
                ahead if len(ahead) <= _LONGEST_ARM else ahead[: _LONGEST_ARM - 3] + "...",
                next((_gain(decision, arm.arm, arm.gain) for arm in arms if arm.arm == ahead), ""),
            ]
        )
    ended = sum(decision.ended for decision in decisions)
    total = f"{len(decisions) - ended:,} running and {ended:,} ended."
    return f"{table(rows, '<<>>>><<')}\n{total} `ucb status NAME` shows one in full."


def in_full(decision: Decision, now_s: float) -> str:
    facts = [decision.policy, f"decided {_age(now_s - decision.time_ms / 1000)} ago"]
    facts += ["ended"] * decision.ended
    title = f"{printable(decision.experiment)}  ({'; '.join(facts)})"
    notes = (_INDENT + printable(note) for note in _notes(decision))
    watched = (_watched(decision, *each) for each in (decision.watched or {}).items())
    return "\n".join([title, _arms(decision), *watched, *_segments(decision), *notes])


def _arms(decision: Decision) -> str:
    counted = "units" if decision.per == "unit" else "impressions"
    has_amounts = any(arm.reward != arm.clicks for arm in decision.arms)
    heading = ["arm", counted, "clicks", *["reward"] * has_amounts]
    rows = [[*heading, "mean", "lower", "upper", "weight", "gain" if decision.control else "", ""]]
    for arm in decision.arms:
        counts = [f"{arm.impressions:,}", f"{arm.clicks:,}", *[f"{arm.reward:,.2f}"] * has_amounts]
        standing = f"{arm.weight:.1%}", _gain(decision, arm.arm, arm.gain), _roles(decision, arm)
        rows.append([arm.arm, *counts, *_estimates(arm), *standing])
    return table(rows, "<" + ">" * (len(rows[0]) - 3) + "<<", _INDENT)


def _watched(decision: Decision, goal: str, results: Sequence[WatchedArm]) -> str:
    heading = [f"watching {goal}", "clicks", "reward", "mean", "lower", "upper"]
    rows = [[*heading, "gain" if decision.control else ""]]
    for arm, result in zip(decision.arms, results, strict=True):
        counts = f"{result.clicks:,}", f"{result.reward:,.2f}"
        rows.append([arm.arm, *counts, *_estimates(result), _gain(decision, arm.arm, result.gain)])
    return table(rows, "<>>>>><", _INDENT)


def _segments(decision: Decision) -> Iterator[str]:
    """Each with the arm that has most weight there, or after the end, with the kept arm."""
    segments = largest_segments(decision, MAX_SEGMENTS)
    counted = "units" if decision.per == "unit" else "impressions"
    rows = [["segment", counted, "mean", "favours", "weight"]]
    for segment in segments[:_SEGMENTS_SHOWN]:
        size, weight = sum(segment.impressions), max(segment.weights)
        totals = f"{size:,}", f"{sum(segment.reward) / size:#.4g}"
        favourite = decision.arms[segment.weights.index(weight)].arm
        rows.append([segment_name(segment), *totals, favourite, f"{weight:.1%}"])
    if segments:
        yield table(rows, "<>><>", _INDENT)
    if smaller := segments[_SEGMENTS_SHOWN:]:
        yield f"{_INDENT}Smaller segments, which --json lists: {len(smaller):,}."


def _notes(decision: Decision) -> Iterator[str]:
    settings = table_of(decision.settings or Declaration()) | {"per": decision.per}
    if decision.goal != CLICKS:
        settings["goal"] = decision.goal
    given = ", ".join(f"{key} = {value}" for key, value in settings.items() if key != "arms")
    origin = "Declared" if decision.declared else "Learnt from its events"
    yield f"{origin}, with {given}, and otherwise the worker's settings."
    if decision.started_ms is not None:
        duration_ms = decision.settings.duration_ms if decision.settings else None
        is_due = duration_ms and not decision.ended
        until = f", and ends {_time(decision.started_ms + (duration_ms or 0))}" if is_due else ""
        yield f"Started {_time(decision.started_ms)}{until}."
    if decision.holdout or decision.lift:
        yield f"Lift over the holdout: {_interval(decision.lift)}."
    dropped = dict(decision.dropped or {})
    if capped := dropped.pop("capped", 0):
        yield f"Outlying rewards, capped in estimates and whole in totals: {capped:,}."
    if switched := dropped.pop("switched_arm", 0):
        yield f"Units that were shown a second arm: {switched:,}."
    if merged := dropped.pop("too_many_segments", 0):
        yield (
            f"Impressions counted in a coarser segment, since there are too many: {merged:,}. "
            "Take an attribute with very many values out of segment_by."
        )
    if unplaced := dropped.pop("too_many_cells", 0):
        yield f"Impressions counted with no attributes, since the shard is full: {unplaced:,}."
    if dropped:
        yield f"Dropped: {', '.join(f'{count:,} {reason}' for reason, count in dropped.items())}."
    yield verdict(decision)


def _roles(decision: Decision, arm: ArmDecision) -> str:
    best = "served" if decision.ended else "best"
    holders = {best: decision.best_arm, "leader": decision.leader, "winner": decision.winner}
    roles = [role for role, holder in holders.items() if holder == arm.arm]
    return ", ".join([*roles, arm.state] if arm.state else roles)


def _estimates(arm: ArmDecision | WatchedArm) -> list[str]:
    return [_amount(value) for value in (arm.mean, arm.lower, arm.upper)]


def _amount(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 999.9 < abs(value) < 1e15 else f"{value:#.4g}"


def _gain(decision: Decision, arm: str, gain: Gain | None) -> str:
    if decision.control is None:
        return ""
    return "control" if arm == decision.control else _interval(gain)


def _interval(ratio: Gain | Lift | None) -> str:
    if ratio is None or ratio.lower is None:
        return "not known yet"
    if ratio.estimate is None or ratio.upper is None:
        return f"at least {ratio.lower:+.1%}" if ratio.lower > -1 else "not known yet"
    return f"{ratio.estimate:+.1%} from {ratio.lower:+.1%} to {ratio.upper:+.1%}"


def _time(time_ms: int) -> str:
    return f"{datetime.fromtimestamp(time_ms / 1000, UTC):%Y-%m-%d %H:%M} UTC"


def _age(age_s: float) -> str:
    for unit, size_s in [("d", 86_400), ("h", 3_600), ("m", 60)]:
        if age_s >= 2 * size_s:
            return f"{age_s // size_s:.0f}{unit}"
    return f"{max(age_s, 0):.0f}s"
