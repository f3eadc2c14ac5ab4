"""The state of some experiments, as a pure function of their journal.

Only `apply`, and `count` and `advance` which it calls, change that state.
"""

from collections import Counter
from typing import assert_never

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from consumer.core import limits
from consumer.core.activity import Activity
from consumer.core.commands import (
    Block,
    Configure,
    Control,
    Declare,
    Delete,
    End,
    Limit,
    Report,
    Skip,
)
from consumer.core.decision import Decision
from consumer.core.events import Events, Table
from consumer.core.experiment import Rules
from consumer.core.growth import grown
from consumer.core.join import REASONS, Join
from consumer.core.roster import UNKNOWN, Experiment, Roster
from consumer.core.sources import Sources
from consumer.core.stats import policy
from consumer.core.stats.tally import Tally


class Shard:
    def __init__(self, rules: Rules, tally: Tally | None = None) -> None:
        self.rules = rules
        self.limit: int | None = None
        self.sources = Sources()
        self.join = Join()
        self.tally = tally or Tally()
        self.roster = Roster(self.tally, rules.defaults)
        self.activity = Activity()
        self.ended: dict[str, Decision] = {}
        self.skipped: Counter[str] = Counter()
        # No part of the state: which decisions are out of date.
        self._changed_numbers = np.zeros(0, np.bool_)
        self._changed_names: set[str] = set()

    def apply(self, command: Block | Control) -> None:
        match command:
            case Block():
                self.count(self.sources.new_events(command), command.front_ms)
            case Skip():
                for reason, count in self.sources.new_skips(command):
                    self.skipped[reason] += count
            case Report():
                self.sources.report(command)
                self.advance(self.sources.time_ms("impressions"), self.sources.time_ms("clicks"))
            case Configure():
                self._configure(command.rules)
            case Limit():
                self.limit = command.entries
            case Declare():
                self._declare(command)
            case End():
                self._end(command)
            case Delete():
                self._remove(command.experiment)
            case _:
                assert_never(command)

        self.join.evict(self.capacity)

    def count(self, events: Events, front_ms: int) -> None:
        rows, scopes = self._place_experiments(events)
        if not len(rows):
            return
        rows, slots = self._place_arms(rows, scopes, events.arms)
        self._fit()
        outcomes = self.join.add(rows, slots, scopes, self.rules.grace_ms, front_ms)
        self.tally.add(outcomes)
        self.activity.add(outcomes, self._changed_numbers)

    def advance(self, impressions_ms: int | None, clicks_ms: int | None) -> None:
        """Each side is complete up to its time."""
        self.tally.advance(impressions_ms, clicks_ms)
        if impressions_ms is None:
            return
        for number in self.activity.review(
            impressions_ms, self.rules.arm_timeout_ms, self._weights
        ):
            self._changed_names.add(self.roster.by_number[number].name)
        if clicks_ms is not None:
            self.join.expire(min(impressions_ms, clicks_ms))

    @property
    def capacity(self) -> int:
        return min(self.rules.max_pending, self.limit or self.rules.max_pending)

    @property
    def stream_time_ms(self) -> int | None:
        return self.sources.time_ms()

    @property
    def dropped(self) -> dict[str, int]:
        return {**dict(zip(REASONS, self.join.dropped.tolist(), strict=False)), **self.skipped}

    def names(self) -> list[str]:
        return [*self.roster.experiments, *self.ended]

    def is_declared(self, name: str) -> bool:
        experiment = self.roster.experiments.get(name)
        return experiment is not None and experiment.declaration is not None

    def idle(self) -> set[str]:
        """Learnt experiments that have had no traffic for the idle timeout."""
        since_ms = (self.sources.time_ms("impressions") or 0) - self.rules.idle_timeout_ms
        return self._names_of(self.activity.idle(since_ms))

    def take_changed(self) -> set[str]:
        """The experiments whose decisions have changed since the last call."""
        names = self._changed_names | self._names_of(np.flatnonzero(self._changed_numbers))
        self._changed_numbers[:] = False
        self._changed_names = set()
        return names

    def decide(self, name: str, epoch: str, version: int, time_ms: int) -> Decision | None:
        """None if there is no such experiment, or it has no arm to serve yet."""
        if name in self.ended:
            return structs.replace(self.ended[name], epoch=epoch, version=version, time_ms=time_ms)
        experiment = self.roster.experiments.get(name)
        if experiment is None:
            return None
        arms = sorted(experiment.slots)
        slots = np.array([experiment.slots[arm] for arm in arms], np.int64)
        if experiment.declaration:
            listed = set(experiment.declaration.arms)
            active = np.array([arm in listed for arm in arms])
        else:
            active = self.activity.arms["in_play"][slots]
        if not active.any():
            return None
        if len(arms) > limits.MAX_ARMS:  # new arms were declared in a full experiment
            shown = np.sort(np.lexsort((self.tally.impressions[slots], active))[-limits.MAX_ARMS :])
            arms, slots, active = [arms[i] for i in shown], slots[shown], active[shown]
        return policy.decide(
            self.tally,
            experiment.number,
            self.roster.config(experiment),
            name=name,
            arms=arms,
            slots=slots,
            active=active,
            epoch=epoch,
            version=version,
            time_ms=time_ms,
        )

    def _place_experiments(self, events: Events) -> tuple[Table, Table]:
        """The rows of experiments that run or can be opened, and each name's scope."""
        rows, numbers = events.rows, self.roster.numbers(events.experiments)
        unknown = np.flatnonzero(numbers == UNKNOWN)
        if len(unknown):
            sizes = np.bincount(rows["experiment"], minlength=len(numbers))
            # Names whose rows were all repeats must not come back to life.
            for index in unknown[sizes[unknown] > 0].tolist():
                name = events.experiments[index]
                if name in self.ended:
                    self.skipped["ended_experiment"] += int(sizes[index])
                elif experiment := self.roster.learn_experiment(name):
                    numbers[index] = experiment.number
                else:
                    self.skipped["too_many_experiments"] += int(sizes[index])
            rows = rows[numbers[rows["experiment"]] != UNKNOWN]
        return rows, self.roster.scopes.take(numbers, mode="clip") if len(rows) else rows

    def _place_arms(
        self, rows: Table, scopes: Table, arms: list[str]
    ) -> tuple[Table, NDArray[np.int32]]:
        """The rows of arms that exist or can be opened, and their slots."""
        slots = self.roster.slots(rows, scopes, arms)
        if slots.min() > UNKNOWN:
            return rows, slots
        unknown = rows[slots == UNKNOWN]
        numbers = scopes["number"][unknown["experiment"]].tolist()
        for number, arm in dict.fromkeys(zip(numbers, unknown["arm"].tolist(), strict=True)):
            self.roster.learn_arm(self.roster.by_number[number], arms[arm])
        slots = self.roster.slots(rows, scopes, arms)
        placed = slots != UNKNOWN
        if placed.all():
            return rows, slots
        self.skipped["too_many_arms"] += int(np.count_nonzero(~placed))
        return rows[placed], slots[placed]

    def _fit(self) -> None:
        self.activity.fit(len(self.roster.scopes), self.roster.slot_count)
        self._changed_numbers = grown(self._changed_numbers, len(self.roster.scopes))

    def _names_of(self, numbers: NDArray[np.intp]) -> set[str]:
        known = self.roster.by_number
        return {known[number].name for number in numbers.tolist() if number in known}

    def _weights(self, number: int) -> dict[int, float]:
        experiment = self.roster.by_number[number]
        decision = self.decide(experiment.name, "", 0, 0)
        return {experiment.slots[arm.arm]: arm.weight for arm in decision.arms} if decision else {}

    def _configure(self, rules: Rules) -> None:
        if rules.defaults != self.rules.defaults:
            self.roster.set_defaults(rules.defaults)
            self._changed_names.update(self.roster.experiments)
        self.rules = rules

    def _declare(self, command: Declare) -> None:
        name = command.experiment
        experiment = None if name in self.ended else self.roster.declare(name, command.declaration)
        if experiment is None:
            self.skipped["refused_declaration"] += 1
            return
        self._fit()
        self.activity.experiments["declared"][experiment.number] = True
        self._changed_names.add(name)

    def _end(self, command: End) -> None:
        last = self.decide(command.experiment, "", 0, 0)
        if last is None:
            return
        kept = command.arm or last.leader or last.best_arm
        if any(arm.arm == kept for arm in last.arms):
            self._remove(command.experiment)
            arms = tuple(structs.replace(arm, weight=float(arm.arm == kept)) for arm in last.arms)
            self.ended[command.experiment] = structs.replace(
                last, best_arm=kept, arms=arms, holdout=None, holdout_arms=None, ended=True
            )

    def _remove(self, name: str) -> None:
        self.ended.pop(name, None)
        experiment: Experiment | None = self.roster.experiments.get(name)
        if experiment:
            self.activity.forget(experiment)
            self.roster.remove(experiment)
        self._changed_names.add(name)
