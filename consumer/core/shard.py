"""The state of some experiments, as a pure function of their journal.

Only `apply`, and `count` and `advance` which it calls, change that state. None of them asks the
policy anything, so tuning it changes no count, no arm in play and no ending. Where a change needs
the policy's word, the shard's owner asks for it and writes the answer to the journal.
"""

from collections import Counter
from typing import NamedTuple, assert_never

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from consumer.core.activity import Activity
from consumer.core.closures import FOR_GOOD, Closures
from consumer.core.commands import Standing, after, standing_of
from consumer.core.deciding import decide
from consumer.core.decision import Decision, final, resumed
from consumer.core.events import Events
from consumer.core.experiment import DAY_MS, Rules
from consumer.core.goals import Goals
from consumer.core.join.entries import DROP_REASONS, EVERY_EXPERIMENT, NO_EXPERIMENT, TOO_MANY_ARMS
from consumer.core.native import Table
from consumer.core.native.growth import grown
from consumer.core.portable import Final, Marks, Outcome, Portable, Statistics
from consumer.core.records import (
    Block,
    Conclude,
    Configure,
    Control,
    Declare,
    Delete,
    End,
    Expire,
    Import,
    Limit,
    Pause,
    Report,
    Retire,
    Skip,
)
from consumer.core.roster import UNKNOWN, Experiment, Roster
from consumer.core.sources import Sources, StreamTime
from consumer.core.transfer.exporting import of_ended, of_running
from consumer.core.transfer.importing import Importer
from consumer.errors import InputError


class Forgotten(NamedTuple):
    """A dormant experiment that was removed to make room."""

    experiment: str
    impressions: int


class Shard:
    def __init__(self, rules: Rules, goals: Goals | None = None) -> None:
        self.rules = rules
        self.limit: int | None = None
        self.sources = Sources()
        self.goals = goals or Goals()
        self.activity = Activity()
        self.roster = Roster(self.goals, self.activity, rules.defaults)
        self.join = self.roster.join
        self.ending: dict[str, str | None] = {}  # the arm asked for, until the owner concludes
        self.ended: dict[str, Decision] = {}
        self.closures = Closures()
        self.skipped: Counter[str] = Counter()
        self.forgotten = 0
        # No part of the state: which decisions are out of date, and what the owner should log.
        self._changed_numbers = np.zeros(0, np.bool_)
        self._changed_names: set[str] = set()
        self._newly_forgotten: list[Forgotten] = []

    def apply(self, record: Block | Import | Control) -> None:
        match record:
            case Block():
                self.count(self.sources.new_events(record, self._marks_of), record.front_ms)
            case Skip():
                for reason, count in self.sources.new_skips(record):
                    self.skipped[reason] += count
            case Report():
                self.sources.report(record)
                self.advance(self.stream_time())
            case Configure():
                self._configure(record.rules)
            case Limit():
                self.limit = record.entries
                self._evict()
            case Declare() | End() | Pause():
                self._obey(record)
            case Delete():
                self.remove(record.experiment)
                self.closures.delete(record.experiment, record.before_ms)
            case Import():
                refusals = sum(outcome.kind == "refused" for outcome in self.take_in(record))
                self.skipped += Counter(refused_declaration=refusals)
            case Expire():
                self.ending |= dict.fromkeys(self.overdue(record.time_ms))
            case Retire():
                self._retire(record)
            case Conclude():
                self._conclude(record)
            case _:
                assert_never(record)

    def count(self, events: Events, front_ms: int) -> None:
        if self.ended or self.ending or self.closures.deleted:
            events, dropped = self.closures.admitted(events, self._has_ended, front_ms)
            self.skipped += dropped
        if not len(events.rows):
            return
        scopes = self.roster.scopes(events.experiments)
        rows, slots = events.rows, self.roster.slots(events.rows, scopes, events.arms)
        is_learning = (slots == UNKNOWN).any()
        if is_learning:
            newest_ms = int(rows["time_ms"][slots == UNKNOWN].max())
            self.roster.learn(_arms_of(events, slots == UNKNOWN), self._dormant(newest_ms))
            scopes = self.roster.scopes(events.experiments)
            rows, slots = self._placed(rows, scopes, events.arms)
        in_time = self.activity.in_time(rows, scopes, self.rules.grace_ms, front_ms)
        if in_time is not None and not in_time.all():
            self.skipped["ended_experiment"] += len(rows) - int(in_time.sum())
            rows, slots = rows.compress(in_time), slots[in_time]

        goals = np.array([0, *self.goals.numbers(events.sides[1:])], np.uint8)  # by side
        has_shared = (scopes["number"] == EVERY_EXPERIMENT).any()
        running = self.roster.running_scopes(but=self.ending) if has_shared else scopes[:0]
        tags, grace_ms = self.roster.segments.tags(events, rows, scopes), self.rules.grace_ms
        parts = self.join.add(rows, slots, tags, scopes, goals, running, grace_ms, front_ms)
        self._changed_numbers = grown(self._changed_numbers, len(self.activity.experiments))
        for outcomes in parts:
            self.roster.segments.resolve(outcomes)
            self.goals.add(outcomes)
            self.activity.add(outcomes, self._changed_numbers)
        self._evict()
        if is_learning and self.roster.is_overfull:
            self._forget(self._dormant(newest_ms))

    def take_in(self, record: Import) -> list[Outcome]:
        importer, outcomes = Importer(self.roster, self.goals, self.activity), []
        for goal, prior in record.priors.items():
            importer.take_prior(goal, prior)
        for portable, statistics in record.experiments:
            try:
                outcomes.append(self._take_in(importer, record, portable, statistics))
            except InputError as error:
                outcomes.append(Outcome(portable.experiment, "refused", str(error)))
        return outcomes

    def advance(self, time: StreamTime) -> None:
        self.goals.advance(time.impressions, time.rewards)
        self.activity.reached_ms = time.impressions.safe_ms or 0
        if time.safe_ms is not None:
            self.join.expire(time.safe_ms)
        if self.roster.version_1_salts and not self.join.rewards.live:
            self.roster.version_1_salts = {}

    @property
    def awaited_goals(self) -> set[str]:
        """Ids are held for these alone, so a goal that no experiment counts may stay silent."""
        return self.goals.in_use() or {self.rules.defaults.goal}

    def stream_time(self) -> StreamTime:
        return self.sources.stream_time(self.awaited_goals)

    @property
    def capacity(self) -> int:
        return min(self.rules.max_pending, self.limit or self.rules.max_pending)

    @property
    def dropped(self) -> dict[str, int]:
        """By reason. None of these ever falls."""
        return (
            dict(zip(DROP_REASONS, self.join.highest_counts.tolist(), strict=False)) | self.skipped
        )

    def names(self) -> list[str]:
        return [*self.roster.experiments, *self.ended]

    def standing(self, name: str) -> Standing | None:
        if name in self.ended:
            return standing_of(self.ended[name])
        experiment = self.roster.experiments.get(name)
        if experiment is None:
            return None
        has_counts = self.activity.experiments["impressions"][experiment.number] > 0
        return Standing(
            arms=frozenset(experiment.slots),
            declaration=experiment.declaration,
            paused=frozenset(experiment.paused),
            ended=name in self.ending,
            kept=self.ending.get(name),
            per=experiment.per if has_counts else None,
            goals=tuple(experiment.goals) if has_counts else (),
        )

    def overdue(self, now_ms: int) -> dict[str, int]:
        """The running experiments whose durations are over, each with the time when it was."""
        deadlines_ms = self.activity.deadlines_ms(now_ms).items()
        named = ((self.roster.by_number[number].name, ms) for number, ms in deadlines_ms)
        return {name: deadline_ms for name, deadline_ms in named if name not in self.ending}

    def is_declared(self, name: str) -> bool:
        experiment = self.roster.experiments.get(name)
        return experiment is not None and experiment.declaration is not None

    def last_seen_ms(self, name: str) -> int:
        """The time of the experiment's newest event; 0 if it has had none, or has ended."""
        experiment = self.roster.experiments.get(name)
        return int(self.activity.experiments["last_ms"][experiment.number]) if experiment else 0

    def idle(self) -> set[str]:
        """Learnt experiments that have had no traffic for the idle timeout."""
        now_ms = self.stream_time().impressions.safe_ms or 0
        return self._names_of(self.activity.silent_since(now_ms - self.rules.idle_timeout_ms))

    def take_forgotten(self) -> list[Forgotten]:
        """Those since the last call."""
        forgotten, self._newly_forgotten = self._newly_forgotten, []
        return forgotten

    def take_changed(self) -> set[str]:
        """The experiments whose decisions have changed since the last call."""
        names = self._changed_names
        for changed in self._changed_numbers, self.join.experiment_counts["changed"]:
            names |= self._names_of(np.flatnonzero(changed))
            changed[:] = False
        self._changed_names = set()
        return names

    def decide(self, name: str, epoch: str, version: int, time_ms: int) -> Decision | None:
        """None if there is no such experiment. Deciding changes nothing."""
        if name in self.ended:
            return structs.replace(self.ended[name], epoch=epoch, version=version, time_ms=time_ms)
        experiment = self.roster.experiments.get(name)
        if experiment is None:
            return None
        kept = self.ending.get(name)
        decision = decide(self.roster, self.goals, self.activity, experiment, kept)
        decision = structs.replace(decision, epoch=epoch, version=version, time_ms=time_ms)
        return final(decision, kept) if name in self.ending else decision

    def conclusion(self, name: str) -> Conclude:
        """For the owner to journal, once the experiment has been told to end."""
        decision = self.decide(name, "", 0, 0)
        assert decision is not None
        return Conclude(self.roster.experiments[name].serial, decision)

    def export(self, name: str) -> tuple[Portable, Statistics, Marks]:
        """An experiment, or the memory of a deleted one."""
        statistics: Statistics = None
        portable, marks = Portable(name), {}
        if self._has_ended(name):
            decision = self.ended.get(name) or self.conclusion(name).decision
            heard_ms = self.closures.heard_ms.get(name, self.last_seen_ms(name))
            has_duration = bool(decision.settings and decision.settings.duration_ms)
            portable, statistics = of_ended(decision), Final(decision, heard_ms * has_duration)
        elif experiment := self.roster.experiments.get(name):
            portable, statistics = of_running(self.roster, self.goals, self.activity, experiment)
            marks = self.sources.read_by(experiment.marks) if statistics else {}
        deleted_ms = self.closures.deleted.get(name, 0)
        return structs.replace(portable, deleted_ms=deleted_ms), statistics, marks

    def _take_in(
        self, importer: Importer, record: Import, portable: Portable, statistics: Statistics
    ) -> Outcome:
        name, remark = portable.experiment, None
        marks = {} if portable.marks is None else record.marks[portable.marks]
        if self._has_ended(name):
            return Outcome(name, "ended")
        if self._knows(portable, marks):
            return Outcome(name, "known")
        standing = after(self.standing(name) or Standing(), portable)
        if isinstance(statistics, Final):
            decision = structs.replace(statistics.decision, experiment=name)
            self.keep_ended(final(decision, standing.kept), statistics.heard_ms)
        elif portable.arms:
            remark = importer.take(portable, statistics, record.time_ms)
            experiment = self.roster.experiments[name]
            if marks:
                experiment.marks = self.sources.note_import(experiment.marks, marks)
            self._stand(experiment, standing)
        if portable.deleted_ms:
            self.closures.delete(name, portable.deleted_ms)
        if name in self.roster.experiments:
            self.closures.reopen(name)
        return Outcome(name, "imported", remark)

    def _knows(self, portable: Portable, marks: Marks) -> bool:
        """Whether it has counts that may include these, or that came after this deletion."""
        experiment = self.roster.experiments.get(portable.experiment)
        if experiment is None or self.activity.is_blank(experiment.number):
            return False
        shares_input = not marks.keys().isdisjoint(self.sources.read_by(experiment.marks))
        shares_origin = not set(experiment.origins).isdisjoint(portable.origins)
        return shares_input or shares_origin or not portable.arms

    def _marks_of(self, name: str) -> int | None:
        experiment = self.roster.experiments.get(name)
        return experiment.marks if experiment else None

    def _has_ended(self, name: str) -> bool:
        return name in self.ended or name in self.ending

    def _placed(
        self, rows: Table, scopes: Table, arms: list[str]
    ) -> tuple[Table, NDArray[np.int32]]:
        """The rows for which there was room, and their slots."""
        slots = self.roster.slots(rows, scopes, arms)
        placed = slots != UNKNOWN
        if placed.all():
            return rows, slots
        numbers = scopes["number"][rows["experiment"][~placed]]
        self.skipped += Counter(too_many_experiments=int((numbers == NO_EXPERIMENT).sum()))
        self.join.count(TOO_MANY_ARMS, numbers[numbers != NO_EXPERIMENT])
        return rows[placed], slots[placed]

    def _dormant(self, now_ms: int) -> list[Experiment]:
        """The learnt experiments that have had no traffic for a day, longest silent first."""
        numbers = self.activity.silent_since(now_ms - min(self.rules.idle_timeout_ms, DAY_MS))
        return [self.roster.by_number[number] for number in numbers.tolist()]

    def _forget(self, dormant: list[Experiment]) -> None:
        for experiment in dormant:
            if not self.roster.is_overfull:
                return
            if experiment.name not in self.ending:
                impressions = int(self.activity.experiments["impressions"][experiment.number])
                self._newly_forgotten.append(Forgotten(experiment.name, impressions))
                self.forgotten += 1
                self.remove(experiment.name)

    def _names_of(self, numbers: NDArray[np.intp]) -> set[str]:
        known = self.roster.by_number
        return {known[number].name for number in numbers.tolist() if number in known}

    def _evict(self) -> None:
        for impressions in self.join.evict(self.capacity):
            self.goals.note_evicted(impressions)

    def _configure(self, rules: Rules) -> None:
        if rules.defaults != self.rules.defaults:
            self.roster.set_defaults(rules.defaults)
            self._changed_names.update(self.roster.experiments)
        self.rules = rules
        self._evict()

    def _obey(self, command: Declare | End | Pause) -> None:
        name, before = command.experiment, self.standing(command.experiment)
        if before is None and not isinstance(command, Declare):
            return
        try:
            standing = after(before or Standing(), command)
        except InputError:
            self.skipped += Counter(refused_declaration=int(isinstance(command, Declare)))
            return
        if isinstance(command, Declare) and not self.roster.declare(name, command.declaration):
            self.skipped["refused_declaration"] += 1
            return
        if name in self.ended:
            self.ended[name] = final(resumed(self.ended[name], standing.paused), standing.kept)
            self._changed_names.add(name)
        else:
            self._stand(self.roster.experiments[name], standing)

    def _stand(self, experiment: Experiment, standing: Standing) -> None:
        experiment.paused = tuple(sorted(standing.paused))
        self.closures.reopen(experiment.name)
        self._changed_names.add(experiment.name)
        if standing.ended:
            self.ending[experiment.name] = standing.kept

    def _retire(self, record: Retire) -> None:
        experiment = self.roster.experiments.get(record.experiment)
        slot = experiment.slots.get(record.arm) if experiment else None
        if slot is not None and self.activity.arms["seen_at"][slot] == record.seen_at:
            self.activity.arms["in_play"][slot] = False
            self._changed_names.add(record.experiment)

    def _conclude(self, record: Conclude) -> None:
        name = record.decision.experiment
        is_awaited = name in self.ending and self.roster.experiments[name].serial == record.serial
        if not is_awaited or self.ending[name] not in (None, record.decision.best_arm):
            return
        experiment, heard_ms = self.roster.experiments[name], self.last_seen_ms(name)
        self.keep_ended(resumed(record.decision, experiment.paused), heard_ms)

    def keep_ended(self, decision: Decision, heard_ms: int) -> None:
        """In place of all else that the shard has of the experiment."""
        self.remove(decision.experiment)
        self.ended[decision.experiment] = decision
        if decision.settings and decision.settings.duration_ms:
            self.closures.heard_ms[decision.experiment] = heard_ms
            for name in self.closures.surplus(
                self.activity.reached_ms - self.rules.idle_timeout_ms
            ):
                self.remove(name)
                self.closures.delete(name, FOR_GOOD)

    def remove(self, name: str) -> None:
        self.ending.pop(name, None)
        self.ended.pop(name, None)
        self.closures.heard_ms.pop(name, None)
        self.roster.version_1_salts.pop(name, None)
        if experiment := self.roster.experiments.get(name):
            self.roster.remove(experiment)
        self._changed_names.add(name)


def _arms_of(events: Events, picked: NDArray[np.bool_]) -> list[tuple[str, str]]:
    """The distinct experiments and arms of some rows, in order."""
    pairs = dict.fromkeys(events.rows[["experiment", "arm"]][picked].tolist())
    return list(dict.fromkeys((events.experiments[e], events.arms[a]) for e, a in pairs))
