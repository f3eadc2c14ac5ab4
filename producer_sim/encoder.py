"""Events as msgpack maps in Kafka's record batches, built a field at a time."""

import secrets
from collections.abc import Sequence

import msgpack
import numpy as np
from numpy.typing import NDArray

from consumer.core.experiment import Config
from producer_sim.audience import MALFORMED, Events
from producer_sim.batches import Column, record_batches, uuids
from producer_sim.world import World

_MAP = 0x80  # with the number of fields added
_CUT_ID_BYTES = 20


class Encoder:
    """Every event has a `unit`. In an experiment by unit, that is all that a reward joins by."""

    def __init__(self, world: World, config: Config, reward_type: str) -> None:
        scenario = world.scenario
        self._by_unit = config.per == "unit"
        self._orders = self._by_unit or bool(scenario.repeat_orders or scenario.refunds)
        self._types = _field("type", ["impression", reward_type])
        self._experiment = _field("experiment", [scenario.experiment])
        self._arms = _field("arm", world.arms)
        self._holdout = _field("holdout", [True])
        self._contexts = _field("context", world.contexts) if scenario.attributes else None
        # Not from the seed, or the worker would take a second run for repeats of the first.
        self._impression_run = secrets.randbits(62)
        self._unit_run = secrets.randbits(62)
        self._order_run = secrets.randbits(62)

    def batches(self, events: Events, start_ms: int) -> list[bytes]:
        click, zeros = events["click"], np.zeros(len(events), np.int64)
        named = ~click | (not self._by_unit)
        order_runs = self._order_run + events["sequel"].astype(np.int64)
        amounts = events["reward"].astype(">f8").view(np.uint8).reshape(-1, 8)
        fields = [
            self._types.take(click.astype(np.int64)),
            self._experiment.take(zeros).only(named),
            self._arms.take(events["arm"]).only(~click),
            self._holdout.take(zeros).only(~click & events["holdout"]),
            _id("impression_id", self._impression_run, events["serial"]).only(named),
            _fixed("reward", 0.0, amounts).only(click),
        ]
        if self._contexts:
            fields.append(self._contexts.take(events["segment"]).only(~click))
        if self._orders:
            fields.append(_id("reward_id", order_runs, events["serial"]).only(click))
        unit = _id("unit", self._unit_run, events["unit"])
        fields.append(
            Column(unit.cells, unit.lengths - _CUT_ID_BYTES * (events["fate"] == MALFORMED))
        )
        fields = [field for field in fields if field.lengths.any()]
        header = sum((field.lengths > 0 for field in fields), zeros + _MAP)
        values = [Column.full(header.astype(np.uint8)[:, None]), *fields]
        return list(record_batches(values, start_ms + events["time_ms"]))


def _field(key: str, values: Sequence[object]) -> Column:
    """A row for each of the values that the field can have."""
    return Column.of([msgpack.packb(key) + msgpack.packb(value) for value in values])


def _id(key: str, run: NDArray[np.int64] | int, numbers: NDArray[np.int64]) -> Column:
    return _fixed(key, "0" * 36, uuids(run, numbers).cells)


def _fixed(key: str, sample: object, contents: NDArray[np.uint8]) -> Column:
    """A field whose values are all packed as the sample is, but for their last bytes."""
    cells = _field(key, [sample]).cells.repeat(len(contents), axis=0)
    cells[:, -contents.shape[1] :] = contents
    return Column.full(cells)
