"""Which experiments and arms a shard has, and the small integers that stand for them.

An experiment has a number and an arm has a slot. Both are used again after a deletion; a salt
never is, so the ids that a deleted experiment leaves pending match nothing.
"""

from heapq import heappop, heappush

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from consumer.core import limits
from consumer.core.events import CLICK, NO_ID, Table
from consumer.core.experiment import Config, Declaration
from consumer.core.growth import grown
from consumer.core.ids import hash_ids
from consumer.core.jit import kernel
from consumer.core.join import SCOPE
from consumer.core.lookup import MISSING, Lookup, look_up
from consumer.core.stats.tally import Tally

UNKNOWN = MISSING


class Experiment(Struct):
    name: str
    number: int
    serial: int
    declaration: Declaration | None = None
    slots: dict[str, int] = {}


class Roster:
    def __init__(self, tally: Tally, defaults: Config) -> None:
        self.experiments: dict[str, Experiment] = {}
        self.by_number: dict[int, Experiment] = {}
        self.scopes = np.zeros(0, SCOPE)  # by number
        self.serial = 0
        self.slot_count = 0  # slots ever used at once
        self._tally = tally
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

    def numbers(self, names: list[str]) -> NDArray[np.int64]:
        known = self._numbers
        return np.array([known.get(name, UNKNOWN) for name in names], np.int64)

    def slots(self, rows: Table, scopes: Table, arms: list[str]) -> NDArray[np.int32]:
        """Each row's slot, or UNKNOWN. A click with an id takes its impression's, and gets 0."""
        if self._unlabelled:
            self._label()
        slots = np.empty(len(rows), np.int32)
        _find_slots(self._labels.handle, rows, scopes, hash_ids(arms), slots)
        return slots

    def learn_experiment(self, name: str) -> Experiment | None:
        full = len(self.experiments) >= limits.MAX_LEARNT_EXPERIMENTS
        return None if full else self._open(name)

    def learn_arm(self, experiment: Experiment, arm: str) -> int | None:
        full = len(experiment.slots) >= limits.MAX_ARMS or self._arms >= limits.MAX_LEARNT_ARMS
        return None if full else self._open_arm(experiment, arm)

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
        self._configure(experiment)
        for arm in new_arms:
            self._open_arm(experiment, arm)
        return experiment

    def remove(self, experiment: Experiment) -> None:
        del self.experiments[experiment.name], self._numbers[experiment.name]
        del self.by_number[experiment.number]
        self._tally.close_experiment(experiment.number)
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
        return experiment

    def _enrol(self, experiment: Experiment) -> None:
        self.experiments[experiment.name] = self.by_number[experiment.number] = experiment
        self._numbers[experiment.name] = experiment.number
        self.scopes = grown(self.scopes, experiment.number + 1)
        salt = hash_ids([experiment.serial])[0]
        self.scopes[experiment.number] = salt, self.config(experiment).window_ms, experiment.number

    def _configure(self, experiment: Experiment) -> None:
        config = self.config(experiment)
        self.scopes["window_ms"][experiment.number] = config.window_ms
        self._tally.configure(experiment.number, config)

    def _open_arm(self, experiment: Experiment, arm: str) -> int:
        slot = heappop(self._free_slots) if self._free_slots else self.slot_count
        self.slot_count = max(self.slot_count, slot + 1)
        experiment.slots[arm] = slot
        self._unlabelled.append((experiment.number, arm, slot))
        self._tally.open_arm(experiment.number, slot)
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
        self._labels.add(hash_ids(arms) ^ self.scopes["salt"][list(numbers)], slots)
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
