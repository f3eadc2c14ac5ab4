"""Decisions as CSV, with a row for each arm."""

import csv
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TextIO

from consumer.cli.terminal import printable
from consumer.core.decision import ArmDecision, Decision, Gain, WatchedArm

_EXPERIMENT = "experiment", "arm", "state", "started", "ended", "goal", "per"
_ARM = "control", "leader", "winner", "weight", "impressions"
_RESULT = "clicks", "reward", "mean", "lower", "upper", "gain", "gain_lower", "gain_upper"

# What a spreadsheet would run as a formula, or turn into a number or a date that reads otherwise.
_MISREAD = re.compile(r"\s*[-=+@'＝＋－＠].*|\s*\.?\d[-+\d\s.,:/%eE]*")
_PLAIN_NUMBER = re.compile(r"0|[1-9][0-9]{0,10}")


def write_csv(decisions: Sequence[Decision], file: TextIO) -> None:
    goals = sorted({goal for decision in decisions for goal in decision.watched or ()})
    watched = [f"{goal}_{column}" for goal in goals for column in _RESULT]
    rows: list[list[object]] = [[*_EXPERIMENT, *_ARM, *_RESULT, *watched]]
    rows += (row for decision in decisions for row in _rows(decision, goals))
    # Quoted, since some spreadsheets also split at semicolons.
    csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(
        [_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )


def _rows(decision: Decision, goals: list[str]) -> Iterator[list[object]]:
    started_ms, watched = decision.started_ms, decision.watched or {}
    started = None if started_ms is None else datetime.fromtimestamp(started_ms // 1000, UTC)
    roles = decision.control, decision.leader, decision.winner
    for place, arm in enumerate(decision.arms):
        row: list[object] = [decision.experiment, arm.arm, arm.state]
        row += started and started.replace(tzinfo=None), int(decision.ended)
        row += decision.goal, decision.per
        row += (int(arm.arm == holder) for holder in roles)
        row += arm.weight, arm.impressions, *_result(arm)
        for goal in goals:
            row += _result(watched[goal][place]) if goal in watched else [None] * len(_RESULT)
        yield row


def _result(arm: ArmDecision | WatchedArm) -> list[float | None]:
    gain = arm.gain or Gain(None, None, None)
    own = arm.clicks, arm.reward, arm.mean, arm.lower, arm.upper
    return [*own, gain.estimate, gain.lower, gain.upper]


def _as_text(name: str) -> str:
    text = printable(name)
    return f"'{text}" if _MISREAD.fullmatch(text) and not _PLAIN_NUMBER.fullmatch(text) else text
