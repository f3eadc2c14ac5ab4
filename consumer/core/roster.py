"""Which experiments and arms a shard has, and the small integers that stand for them.

An experiment has a number and an arm has a slot. Both are used again after a deletion; a salt
never is, so the ids that a deleted experiment leaves pending match nothing.
"""

from collections.abc import Iterable
from heapq import heappop, heappush

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from consumer.core import limits
from consumer.core.activity import Activity
from consumer.core.events import CLICK, NO_ID
from consumer.core.experiment import CLICKS, Config, Declaration, Per
from consumer.core.goals import MAX_GOALS, Goals
from consumer.core.ids import hash_ids, salts
from consumer.core.join.entries import EVERY_EXPERIMENT, NO_EXPERIMENT, NO_SLOT, SCOPE
from consumer.core.join.matching import key_of
from consumer.core.join.pending import Join
from consumer.core.native import Table
from consumer.core.native.growth import grown
from consumer.core.native.jit import kernel
from consumer.core.native.lookup import MISSING, Lookup, look_up
from consumer.core.portable import Portable
from consumer.core.segments.directory import Directory

UNKNOWN = MISSING  # the slot of an arm that is new


class Experiment(Struct):
    name: str
    number: int
    serial: int
    declaration: Declaration | None = None
    slots: dict[str, int] = {}
    # What its counts are counts of. Once it has any, a change of the defaults leaves these alone.
    per: Per = "impression"
    goals: dict[str, int] = {}  # the one that it maximises first, each with when it was added
    paused: tuple[str, ...] = ()
    # Of the counts that were imported; see `Portable`.
    origins: tuple[str, ...] = ()
    marks: int | None = None

    @property
    def goal(self) -> str:
        return next(iter(self.goals))


class Roster:
    def __init__(self, goals: Goals, activity: Activity, defaults: Config) -> None:
        self.experiments: dict[str, Experiment] = {}
        self.by_number: dict[int, Experiment] = {}
        self.serial = 0
        self.slot_count = 0  # slots ever used at once
        self.version_1_salts: dict[str, int] = {}  # by name; see stored/version_1.py
        self.join = Join(lambda name_salt: self._by_name_salt.get(name_salt))
        self.segments = Directory()
        self._scopes = np.zeros(1, SCOPE)  # by number
        self._by_name_salt: dict[int, int] = {}
        self._goals, self._activity = goals, activity
        self._defaults = defaults
        self._numbers: dict[str, int] = {}
        self._free_numbers: list[int] = []
        self._free_slots: list[int] = []
        self._labels = Lookup()  # salted hash of an arm's name -> its slot
        self._unlabelled: list[tuple[int, str, int]] = []

    def restore(self, experiments: list[Experiment], serial: int, slot_count: int) -> None:
        self.serial, self.slot_count = serial, slot_count
        for experiment in experiments:
            self._enrol(experiment)
            self._update_scope(experiment)
            for goal, since_ms in experiment.goals.items():
                self._goals.resume(goal, experiment.number, since_ms)
        used = {slot for experiment in experiments for slot in experiment.slots.values()}
        self._free_slots = sorted(set(range(slot_count)) - used)
        self._free_numbers = sorted(
            set(range(max(self.by_number, default=0))) - set(self.by_number)
        )
        self._relabel()

    def config(self, experiment: Experiment) -> Config:
        declaration = experiment.declaration
        return declaration.over(self._defaults) if declaration else self._defaults

    def set_defaults(self, defaults: Config) -> None:
        self._defaults = defaults
        for experiment in self.experiments.values():
            self.configure(experiment)

    def scopes(self, names: list[str]) -> Table:
        """For the join. The name "" stands for every experiment."""
        known = self._numbers
        numbers = np.array([known.get(name, NO_EXPERIMENT) for name in names], np.int64)
        scopes = self._scopes.take(numbers, mode="clip")
        if unknown := np.flatnonzero(numbers == NO_EXPERIMENT).tolist():
            defaults = self._defaults
            scopes[unknown] = 0, 0, 0, defaults.window_ms, NO_EXPERIMENT, 0, defaults.per == "unit"
            scopes["name_salt"][unknown] = salts([names[index] for index in unknown])
            scopes["number"][[index for index in unknown if not names[index]]] = EVERY_EXPERIMENT
        if self.version_1_salts:
            scopes["version_1_salt"] = [self.version_1_salts.get(name, 0) for name in names]
        return scopes

    def running_scopes(self, but: Iterable[str]) -> Table:
        is_running = self._scopes["goals"] != 0
        is_running[[self._numbers[name] for name in but]] = False
        return self._scopes.compress(is_running)

    def slots(self, rows: Table, scopes: Table, arms: list[str]) -> NDArray[np.int32]:
        """Each row's slot, or UNKNOWN. A reward that takes its impression's has NO_SLOT."""
        if self._unlabelled:
            self._label()
        slots = np.empty(len(rows), np.int32)
        _find_slots(self._labels.handle, rows, scopes, hash_ids(arms), slots)
        return slots

    def learn(self, arms: Iterable[tuple[str, str]], dormant: list[Experiment]) -> None:
        """Open these arms, each given after its experiment's name, as far as there is room.

        Dormant experiments take up none of that room.
        """
        most_experiments = limits.MAX_LEARNT_EXPERIMENTS + len(dormant)
        most_arms = limits.MAX_LEARNT_ARMS + sum(len(each.slots) for each in dormant)
        for name, arm in arms:
            experiment = self.experiments.get(name)
            if self._arms >= most_arms:
                return
            if experiment is None and len(self.experiments) < most_experiments:
                experiment = self._open(name)
            if experiment and len(experiment.slots) < limits.MAX_ARMS:
                self._open_arm(experiment, arm)

    @property
    def is_overfull(self) -> bool:
        """Whether a dormant experiment has to go."""
        return (
            len(self.experiments) > limits.MAX_KEPT_EXPERIMENTS
            or self._arms > limits.MAX_KEPT_ARMS
            or self.segments.size > limits.MAX_KEPT_SEGMENTS
            or any(len(each.table) > limits.MAX_KEPT_CELLS for each in self._goals.cells.values())
        )

    def declare(self, name: str, declaration: Declaration) -> Experiment | None:
        experiment = self.experiments.get(name)
        goals = declaration.goal, *(declaration.watch or ())
        if not self._has_room(experiment, declaration.arms, goals):
            return None
        if (
            experiment
            and self._has_started(experiment)
            and declaration.per not in (None, experiment.per)
        ):
            self.remove(experiment)  # impressions and units cannot be added up
            return self.declare(name, declaration)
        experiment = experiment or self._open(name)
        experiment.declaration = declaration
        self._activity.experiments["learnt"][experiment.number] = False
        self.configure(experiment)
        self._open_arms(experiment, declaration.arms)
        return experiment

    def admit(self, portable: Portable) -> Experiment | None:
        """Make an experiment ready for these counts. A declaration that it has stays."""
        name = portable.experiment
        experiment = self.experiments.get(name)
        if not self._has_room(experiment, portable.arms, [portable.goal]):
            return None
        declaration = None if experiment and experiment.declaration else portable.declaration
        if declaration and not self.declare(name, declaration):
            return None
        experiment = self.experiments.get(name) or self._open(name)
        is_set = (portable.per, portable.goal) == (experiment.per, experiment.goal)
        if portable.totals and not is_set and not self._has_started(experiment):
            self.configure(experiment, portable)
        self._open_arms(experiment, portable.arms)
        return experiment

    def remove(self, experiment: Experiment) -> None:
        if self._unlabelled:  # while the salt is still there
            self._label()
        del self.experiments[experiment.name], self._numbers[experiment.name]
        del self.by_number[experiment.number]
        del self._by_name_salt[int(self._scopes["name_salt"][experiment.number])]
        self._scopes[experiment.number] = 0
        for goal in experiment.goals:
            self._goals.stop(goal, experiment.number)
        self.segments.close(experiment.number)
        self._activity.close_experiment(experiment.number, list(experiment.slots.values()))
        # Lowest first, so that a restored roster hands out the same ones.
        heappush(self._free_numbers, experiment.number)
        for slot in experiment.slots.values():
            heappush(self._free_slots, slot)
        if len(self._labels) > 2 * self._arms + 1000:
            self._relabel()

    @property
    def _arms(self) -> int:
        return self.slot_count - len(self._free_slots)

    def _has_room(
        self, experiment: Experiment | None, arms: Iterable[str], goals: Iterable[str | None]
    ) -> bool:
        new_arms = set(arms).difference(experiment.slots if experiment else ())
        return (
            self._arms + len(new_arms) <= limits.MAX_SLOTS
            and (experiment is not None or len(self.experiments) < limits.MAX_EXPERIMENTS)
            and MAX_GOALS not in self._goals.numbers(filter(None, goals))
        )

    def _open(self, name: str) -> Experiment:
        number = heappop(self._free_numbers) if self._free_numbers else len(self.experiments)
        self.serial += 1
        experiment = Experiment(name, number, self.serial)
        self._enrol(experiment)
        self._activity.open_experiment(number)
        self.join.open_experiment(number)
        self.configure(experiment)
        return experiment

    def _enrol(self, experiment: Experiment) -> None:
        self.experiments[experiment.name] = self.by_number[experiment.number] = experiment
        self._numbers[experiment.name] = experiment.number
        self._scopes = grown(self._scopes, experiment.number + 1)
        scope = self._scopes[experiment.number]
        scope["salt"], scope["name_salt"] = salts([experiment.serial, experiment.name])
        self._by_name_salt[int(scope["name_salt"])] = scope["number"] = experiment.number

    def _has_started(self, experiment: Experiment) -> bool:
        return bool(self._activity.experiments["impressions"][experiment.number])

    def configure(self, experiment: Experiment, coming: Portable | None = None) -> None:
        """Bring it in line with its settings, but keep to what its counts, or `coming`, are of."""
        config, number = self.config(experiment), experiment.number
        goal = config.goal
        if coming:
            experiment.per, goal = coming.per or config.per, coming.goal or goal
        elif self._has_started(experiment):
            goal = experiment.goal
        else:
            experiment.per = config.per
        if experiment.declaration:
            goal = experiment.declaration.goal or goal
        wanted = [*dict.fromkeys([goal, *config.watch])]
        if MAX_GOALS in self._goals.numbers(wanted):
            wanted = [*experiment.goals] or [CLICKS]
        for each in experiment.goals.keys() - set(wanted):
            self._goals.stop(each, number)
        now_ms = int(self._activity.experiments["last_ms"][number])
        for each in wanted:
            # A cap in one goal's currency would mean nothing in another's.
            own = config if each == goal else structs.replace(config, max_reward=None)
            if each in experiment.goals:
                self._goals.tallies[each].configure(number, own)
            else:
                self._goals.start(each, number, experiment.slots.values(), own, now_ms)
        experiment.goals = {each: experiment.goals.get(each, now_ms) for each in wanted}
        self._activity.experiments["duration_ms"][number] = config.duration_ms or 0
        if self.segments.configure(number, config.segment_by):
            for each in wanted:
                self._goals.cells[each].restart(number)
        self._update_scope(experiment)

    def _update_scope(self, experiment: Experiment) -> None:
        scope = self._scopes[experiment.number]
        scope["window_ms"] = self.config(experiment).window_ms
        scope["goals"] = sum(1 << goal for goal in self._goals.numbers(experiment.goals))
        scope["per_unit"] = experiment.per == "unit"

    def _open_arms(self, experiment: Experiment, arms: Iterable[str]) -> None:
        for arm in arms:
            if arm not in experiment.slots:
                self._open_arm(experiment, arm)

    def _open_arm(self, experiment: Experiment, arm: str) -> int:
        slot = heappop(self._free_slots) if self._free_slots else self.slot_count
        self.slot_count = max(self.slot_count, slot + 1)
        experiment.slots[arm] = slot
        self._unlabelled.append((experiment.number, arm, slot))
        for goal in experiment.goals:
            self._goals.tallies[goal].open_arm(experiment.number, slot)
        self._activity.open_arm(experiment.number, slot)
        return slot

    def _relabel(self) -> None:
        self._labels = Lookup()
        self._unlabelled = [
            (experiment.number, arm, slot)
            for experiment in self.experiments.values()
            for arm, slot in experiment.slots.items()
        ]

    def _label(self) -> None:
        numbers, arms, slots = zip(*self._unlabelled, strict=True)
        self._labels.add(hash_ids(arms) ^ self._scopes["salt"][list(numbers)], slots)
        self._unlabelled = []


@kernel
def _find_slots(
    handle: Table, rows: Table, scopes: Table, arm_keys: NDArray[np.uint64], slots: Table
) -> None:
    labels = handle[0]
    for i in range(len(rows)):
        row = rows[i]
        scope, arm_key = scopes[row.experiment], arm_keys[row.arm]
        has_key = row.key != NO_ID or key_of(row, scope) != NO_ID
        if row.flags & CLICK and (has_key or arm_key == NO_ID or scope.number == EVERY_EXPERIMENT):
            slots[i] = NO_SLOT
        else:
            slots[i] = look_up(labels, arm_key ^ scope.salt)
