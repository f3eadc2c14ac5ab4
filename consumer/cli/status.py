"""`ucb status`."""

import json
import time
from argparse import Namespace
from collections.abc import Iterator

import msgspec

from consumer.admin.admin import Admin
from consumer.cli.terminal import printable, table
from consumer.core.decision import ArmDecision, Decision, Gain, Lift
from consumer.settings import Settings, values


def status(settings: Settings, arguments: Namespace) -> None:
    decisions = Admin.from_settings(settings).decisions()
    for name in arguments.names:
        if name not in decisions:
            raise values.unknown("experiment", name, decisions)
    shown = [decisions[name] for name in arguments.names or sorted(decisions)]
    if arguments.json:
        print(json.dumps(msgspec.to_builtins(shown), indent=2))
    elif shown:
        print("\n\n".join(describe(decision, time.time()) for decision in shown))
    else:
        print("No decisions yet. `ucb check` shows whether events are arriving.")


def describe(decision: Decision, now_s: float) -> str:
    facts = [decision.policy, f"decided {_age(now_s - decision.time_ms / 1000)} ago"]
    if decision.ended:
        facts.append("ended")
    if decision.holdout:
        facts.append(f"holdout {decision.holdout * 100:g}%, lift {_interval(decision.lift)}")
    heading = ["arm", "impressions", "clicks", "mean", "lower", "upper", "weight"]
    heading += ["gain", ""] if decision.control else [""]
    rows = [heading, *(_row(decision, arm) for arm in decision.arms)]
    title = f"{printable(decision.experiment)}  ({'; '.join(facts)})"
    alignment = "<>>>>>><<"[: len(heading)]
    return "\n".join([title, table(rows, alignment, indent="  "), *_notes(decision)])


def _notes(decision: Decision) -> Iterator[str]:
    dropped = decision.dropped or {}
    if evicted := dropped.get("evicted"):
        yield f"  No winner can be named: {evicted:,} impressions were evicted at max_pending."
    if capped := dropped.get("capped"):
        yield f"  Outlying rewards, capped in estimates and whole in totals: {capped:,}."


def _row(decision: Decision, arm: ArmDecision) -> list[str]:
    roles = {"best": decision.best_arm, "leader": decision.leader, "winner": decision.winner}
    gain = "control" if arm.arm == decision.control else _interval(arm.gain)
    return [
        arm.arm,
        f"{arm.impressions:,}",
        f"{arm.clicks:,}",
        *("-" if value is None else f"{value:#.4g}" for value in (arm.mean, arm.lower, arm.upper)),
        f"{arm.weight:.1%}",
        *([gain] if decision.control else []),
        ", ".join(role for role, holder in roles.items() if holder == arm.arm),
    ]


def _interval(ratio: Gain | Lift | None) -> str:
    if ratio is None or ratio.estimate is None:
        return "not known yet"
    lower, upper = ("?" if end is None else f"{end:+.1%}" for end in (ratio.lower, ratio.upper))
    return f"{ratio.estimate:+.1%} from {lower} to {upper}"


def _age(age_s: float) -> str:
    for unit, size_s in [("d", 86_400), ("h", 3_600), ("m", 60)]:
        if age_s >= 2 * size_s:
            return f"{age_s // size_s:.0f}{unit}"
    return f"{max(age_s, 0):.0f}s"
