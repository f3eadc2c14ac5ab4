"""Experiments in their portable form. The result does not depend on their numbers or slots."""

import numpy as np
from msgspec import structs

from consumer.core.activity import NOT_STARTED, Activity
from consumer.core.commands import standing_of
from consumer.core.decision import ArmDecision, Decision, WatchedArm
from consumer.core.goals import Goals
from consumer.core.join.entries import COUNTERS
from consumer.core.native import Table
from consumer.core.portable import (
    GoalRows,
    Portable,
    Running,
    SegmentTotals,
    Totals,
    guessed_squares,
)
from consumer.core.roster import Experiment, Roster
from consumer.core.stats.records import Integers


def of_running(
    roster: Roster, goals: Goals, activity: Activity, experiment: Experiment
) -> tuple[Portable, Running | None]:
    number, arms = experiment.number, tuple(sorted(experiment.slots))
    portable = Portable(experiment.name, arms, experiment.declaration, experiment.paused)
    if activity.is_blank(number):
        return portable, None
    slots = np.array([experiment.slots[arm] for arm in arms], np.int64)
    rows = {goal: _rows(goals, goal, experiment, slots) for goal in experiment.goals}
    totals = {goal: _totals(each.arms) for goal, each in rows.items()}
    own, arm_activity = activity.experiments.take([number]), activity.arms.take(slots)
    arm_activity["experiment"] = 0
    counts = roster.join.experiment_counts["counts"][number].tolist()
    dropped = {name: count for name, count in zip(COUNTERS, counts, strict=True) if count}
    segments = roster.segments.experiments.get(number)
    attributes, contexts, merged = (
        (segments.attributes, segments.contexts, segments.merged) if segments else ((), [], 0)
    )
    started_ms = int(own["started_ms"][0])
    portable = structs.replace(
        portable,
        per=experiment.per,
        goal=experiment.goal,
        totals=totals.pop(experiment.goal),
        watched=totals,
        segment_by=attributes,
        segments=_segment_totals(rows[experiment.goal], attributes, contexts),
        started_ms=None if started_ms == NOT_STARTED else started_ms,
        origins=experiment.origins,
    )
    return portable, Running(rows, own, arm_activity, dropped, contexts, merged)


def of_ended(decision: Decision) -> Portable:
    standing, shown = standing_of(decision), tuple(arm.impressions for arm in decision.arms)

    def totals(arms: tuple[ArmDecision, ...] | tuple[WatchedArm, ...]) -> Totals:
        clicks, reward = tuple(arm.clicks for arm in arms), tuple(arm.reward for arm in arms)
        return Totals(
            shown, clicks, reward, tuple(map(guessed_squares, clicks, reward, strict=True))
        )

    segments = [each for each in decision.segments or () if each.context]
    return Portable(
        decision.experiment,
        tuple(arm.arm for arm in decision.arms),
        standing.declaration,
        tuple(sorted(standing.paused)),
        ended=decision.best_arm,
        is_final=True,
        per=decision.per,
        goal=decision.goal,
        totals=totals(decision.arms),
        watched={goal: totals(arms) for goal, arms in (decision.watched or {}).items()},
        segment_by=tuple(dict.fromkeys(key for each in segments for key in each.context)),
        segments=tuple(SegmentTotals(s.context, s.impressions, s.reward) for s in segments),
        started_ms=decision.started_ms,
    )


def _rows(goals: Goals, goal: str, experiment: Experiment, slots: Integers) -> GoalRows:
    tally, cells, number = goals.tallies[goal], goals.cells[goal], experiment.number
    order = np.argsort(slots)

    def places(some: Table) -> Table:
        return order.take(np.searchsorted(slots[order], some), mode="clip")

    own, arms = tally.experiments.take([number]), tally.arms.take(slots)
    firsts = own["first_places"][0, : own["sizes"][0], 0]
    firsts[:] = places(firsts)
    # Links, and settings that the next shard has for itself.
    arms["sibling"] = own["first_arm"] = own["window_ms"] = 0
    table = cells.of(number)
    if len(table):
        table["experiment"], table["slot"] = 0, places(table["slot"])
        table = table.take(np.lexsort((table["slot"], table["segment"])))
    periods = cells.experiments[number : number + cells.has(number)]
    return GoalRows(experiment.goals[goal], own, arms, table, periods)


def _totals(arms: Table) -> Totals:
    return Totals(*(tuple(arms[field].tolist()) for field in Totals.__struct_fields__))


def _segment_totals(
    rows: GoalRows, attributes: tuple[str, ...], contexts: list[tuple[str, ...]]
) -> tuple[SegmentTotals, ...]:
    """Of those that have an attribute. What is left of the arms' totals has none."""
    if len(contexts) < 2:
        return ()
    cells, shape = rows.cells, (len(contexts), len(rows.arms))
    shown, reward = np.zeros(shape, np.int64), np.zeros(shape)
    shown[cells["segment"], cells["slot"]] = cells["impressions"]
    reward[cells["segment"], cells["slot"]] = cells["reward"]
    return tuple(
        SegmentTotals(
            {key: value for key, value in zip(attributes, context, strict=True) if value},
            tuple(impressions),
            tuple(earned),
        )
        for context, impressions, earned in zip(
            contexts[1:], shown[1:].tolist(), reward[1:].tolist(), strict=True
        )
    )
