"""Which experiments and arms a shard has, and the small integers that stand for them.

An experiment has a number and an arm has a slot. Both are used again after a deletion; a salt
never is, so the ids that a deleted experiment leaves pending match nothing.
"""

from collections.abc import Iterable
from heapq import heappop, heappush

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from consumer.core import limits
from consumer.core.activity import Activity
from consumer.core.events import CLICK, NO_ID
from consumer.core.experiment import Config, Declaration
from consumer.core.ids import hash_ids, salts
from consumer.core.join.pending import SCOPE
from consumer.core.native import Table
from consumer.core.native.growth import grown
from consumer.core.native.jit import kernel
from consumer.core.native.lookup import MISSING, Lookup, look_up
from consumer.core.stats.tally import Tally

UNKNOWN = MISSING


class Experiment(Struct):
    name: str
    number: int
    serial: int
    declaration: Declaration | None = None
    slots: dict[str, int] = {}


class Roster:
    def __init__(self, tally: Tally, activity: Activity, defaults: Config) -> None:
        self.experiments: dict[str, Experiment] = {}
        self.by_number: dict[int, Experiment] = {}
        self._scopes = np.zeros(1, SCOPE)  # by number
        self.serial = 0
        self.slot_count = 0  # slots ever used at once
        self.version_1_salts: dict[str, int] = {}  # by name; see stored/version_1.py
        self._tally, self._activity = tally, activity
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
            self._configure(experiment)

    def scopes(self, names: list[str]) -> Table:
        """For the join. An experiment that does not exist has the number UNKNOWN."""
        known = self._numbers
        numbers = np.array([known.get(name, UNKNOWN) for name in names], np.int64)
        scopes = self._scopes.take(numbers, mode="clip")
        if len(unknown := np.flatnonzero(numbers == UNKNOWN)):
            scopes[unknown] = 0, 0, 0, self._defaults.window_ms, UNKNOWN
            scopes["click_salt"][unknown] = salts([names[index] for index in unknown.tolist()])
        if self.version_1_salts:
            scopes["version_1_salt"] = [self.version_1_salts.get(name, 0) for name in names]
        return scopes

    def slots(self, rows: Table, scopes: Table, arms: list[str]) -> NDArray[np.int32]:
        """Each row's slot, or UNKNOWN. A click with an id takes its impression's, and gets 0."""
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
        too_many = len(self.experiments) > limits.MAX_KEPT_EXPERIMENTS
        return too_many or self._arms > limits.MAX_KEPT_ARMS

    def declare(self, name: str, declaration: Declaration) -> Experiment | None:
        experiment = self.experiments.get(name)
        new_arms = [
            arm for arm in declaration.arms if not experiment or arm not in experiment.slots
        ]
        if self._arms + len(new_arms) > limits.MAX_SLOTS or (
            experiment is None and len(self.experiments) >= limits.MAX_EXPERIMENTS
        ):
            return None
        experiment = experiment or self._open(name)
        experiment.declaration = declaration
        self._activity.experiments["learnt"][experiment.number] = False
        self._configure(experiment)
        for arm in new_arms:
            self._open_arm(experiment, arm)
        return experiment

    def remove(self, experiment: Experiment) -> None:
        del self.experiments[experiment.name], self._numbers[experiment.name]
        del self.by_number[experiment.number]
        self._tally.close_experiment(experiment.number)
        self._activity.close_experiment(experiment.number, list(experiment.slots.values()))
        # Lowest first, so that a restored roster hands out the same ones.
        heappush(self._free_numbers, experiment.number)
        for slot in experiment.slots.values():
            heappush(self._free_slots, slot)
        if len(self._labels) > 2 * self._arms + 1000:
            self._relabel()
        elif self._unlabelled:
            self._label()

    @property
    def _arms(self) -> int:
        return self.slot_count - len(self._free_slots)

    def _open(self, name: str) -> Experiment:
        number = heappop(self._free_numbers) if self._free_numbers else len(self.experiments)
        self.serial += 1
        experiment = Experiment(name, number, self.serial)
        self._enrol(experiment)
        self._tally.open_experiment(number, self._defaults)
        self._activity.open_experiment(number)
        return experiment

    def _enrol(self, experiment: Experiment) -> None:
        self.experiments[experiment.name] = self.by_number[experiment.number] = experiment
        self._numbers[experiment.name] = experiment.number
        self._scopes = grown(self._scopes, experiment.number + 1)
        salt, click_salt = salts([experiment.serial, experiment.name])
        window_ms = self.config(experiment).window_ms
        self._scopes[experiment.number] = salt, click_salt, 0, window_ms, experiment.number

    def _configure(self, experiment: Experiment) -> None:
        config = self.config(experiment)
        self._scopes["window_ms"][experiment.number] = config.window_ms
        self._tally.configure(experiment.number, config)

    def _open_arm(self, experiment: Experiment, arm: str) -> int:
        slot = heappop(self._free_slots) if self._free_slots else self.slot_count
        self.slot_count = max(self.slot_count, slot + 1)
        experiment.slots[arm] = slot
        self._unlabelled.append((experiment.number, arm, slot))
        self._tally.open_arm(experiment.number, slot)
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
        if row.flags & CLICK and row.key != NO_ID:
            slots[i] = 0
        else:
            slots[i] = look_up(labels, arm_keys[row.arm] ^ scopes[row.experiment].salt)
