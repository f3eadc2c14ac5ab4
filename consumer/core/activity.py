"""When each experiment started, when it and its arms were last seen, and which are in play."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from consumer.core.events import CLICK, STALE, WITHDRAWN
from consumer.core.native import Table
from consumer.core.native.growth import grown
from consumer.core.native.jit import kernel

EXPERIMENT = np.dtype(
    [
        ("impressions", "i8"),
        ("last_ms", "i8"),
        ("started_ms", "i8"),  # the time of its first impression, or NOT_STARTED
        ("duration_ms", "i8"),  # 0 if it has none
        ("learnt", "?"),
    ],
    align=True,
)
ARM = np.dtype(
    [
        ("experiment", "i8"),  # its number, or NO_EXPERIMENT in a free slot
        ("last_ms", "i8"),  # of its last impression
        ("seen_at", "i8"),  # how many impressions its experiment had had by then
        ("in_play", "?"),  # from an impression until it is retired
    ],
    align=True,
)
NO_EXPERIMENT = -1
NOT_STARTED = 1 << 62


class Activity:
    def __init__(self) -> None:
        self.experiments = np.zeros(0, EXPERIMENT)
        self.arms = np.zeros(0, ARM)
        self.reached_ms = 0  # a time that impressions have surely reached

    def open_experiment(self, number: int) -> None:
        self.experiments = grown(self.experiments, number + 1)
        self.experiments[number] = 0, 0, NOT_STARTED, 0, True

    def open_arm(self, number: int, slot: int) -> None:
        self.arms = grown(self.arms, slot + 1)
        self.arms[slot] = number, 0, 0, False

    def close_experiment(self, number: int, slots: list[int]) -> None:
        self.experiments[number] = 0
        self.arms[slots] = NO_EXPERIMENT, 0, 0, False

    def is_blank(self, number: int) -> bool:
        """Whether it has no counts at all."""
        return not (self.experiments["last_ms"][number] or self.experiments["impressions"][number])

    def add_totals(
        self, number: int, slots: NDArray[np.int64], impressions: Sequence[int], time_ms: int
    ) -> None:
        """Their arms are in play as if they had been shown at `time_ms`."""
        experiment = self.experiments[number]
        experiment["impressions"] += sum(impressions)
        experiment["last_ms"] = experiment["last_ms"] or time_ms
        self.arms[slots] = number, experiment["last_ms"], experiment["impressions"], True

    def in_time(
        self, rows: Table, scopes: Table, grace_ms: int, front_ms: int
    ) -> NDArray[np.bool_] | None:
        """Note when experiments start. Gives the rows within their durations, or None if all are.

        An impression from a slow clock would cut its experiment short, or end it at once. So one
        that is far behind the input is taken to be from `front_ms`.
        """
        has_duration = _note_starts(
            rows, scopes, self.experiments, self.reached_ms - grace_ms, front_ms
        )
        return _within_durations(rows, scopes, self.experiments) if has_duration else None

    def deadlines_ms(self, until_ms: int) -> dict[int, int]:
        """By number, of the experiments whose durations are over by then."""
        durations_ms = self.experiments["duration_ms"]
        ends_ms = self.experiments["started_ms"] + durations_ms
        numbers = np.flatnonzero((durations_ms > 0) & (ends_ms <= until_ms))
        return dict(zip(numbers.tolist(), ends_ms[numbers].tolist(), strict=True))

    def add(self, outcomes: Table, changed: NDArray[np.bool_]) -> None:
        """Note the outcomes, and set `changed` for their experiments."""
        _note(outcomes, self.experiments, self.arms, changed)

    def silent_since(self, time_ms: int) -> NDArray[np.intp]:
        """The numbers of the learnt experiments with no event since then, longest silent first."""
        last_ms = self.experiments["last_ms"]
        numbers = np.flatnonzero((last_ms < time_ms) & self.experiments["learnt"])
        return numbers[np.argsort(last_ms[numbers], kind="stable")]


@kernel
def _note_starts(
    rows: Table, scopes: Table, experiments: Table, earliest_ms: int, front_ms: int
) -> bool:
    """Returns whether any row's experiment has a duration."""
    has_duration = False
    for i in range(len(rows)):
        row = rows[i]
        number = scopes[row.experiment].number
        if number < 0:
            continue
        experiment = experiments[number]
        has_duration |= experiment.duration_ms > 0
        if row.time_ms < experiment.started_ms and not row.flags & CLICK:
            is_behind = row.flags & STALE or row.time_ms < earliest_ms
            time_ms = max(row.time_ms, front_ms) if is_behind else row.time_ms
            experiment.started_ms = min(experiment.started_ms, time_ms)
    return has_duration


@kernel
def _within_durations(rows: Table, scopes: Table, experiments: Table) -> NDArray[np.bool_]:
    within = np.ones(len(rows), np.bool_)
    for i in range(len(rows)):
        number = scopes[rows[i].experiment].number
        if number >= 0 and experiments[number].duration_ms:
            experiment = experiments[number]
            within[i] = rows[i].time_ms < experiment.started_ms + experiment.duration_ms
    return within


@kernel
def _note(outcomes: Table, experiments: Table, arms: Table, changed: NDArray[np.bool_]) -> None:
    for i in range(len(outcomes)):
        outcome = outcomes[i]
        changed[outcome.experiment] = True
        experiment = experiments[outcome.experiment]
        experiment.last_ms = max(experiment.last_ms, outcome.time_ms)
        if not outcome.flags & (CLICK | WITHDRAWN):
            experiment.impressions += 1
            arm = arms[outcome.slot]
            arm.last_ms = max(arm.last_ms, outcome.time_ms)
            arm.seen_at, arm.in_play = experiment.impressions, True
