"""Input records to rows. Every record ends as a row, as malformed, or as of an ignored type."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from consumer.core import limits
from consumer.core.events import CLICK, HOLDOUT, NO_ID, ROW
from consumer.core.ids import hash_ids, is_id, join_ids
from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.input.names import ABSENT, TOO_LONG, Names
from consumer.input.schema import ID, Schema
from consumer.input.times import parse_times
from consumer.settings.paths import Fields, Path, Side

_NAME = str | int | None
_EMPTY = Literal[""]  # absent, whatever the type of the field


@dataclass
class Decoded:
    """Rows, each with the index of its record as its `offset`, and the records that gave none."""

    rows: Table
    malformed: dict[int, str] = field(default_factory=dict)
    ignored: list[int] = field(default_factory=list)


class Decoder:
    """The rows' `experiment` and `arm` are codes of `experiments` and `arms`."""

    def __init__(self, fields: Fields, default_experiment: str | None) -> None:
        self.experiments = Names(default_experiment)
        self.arms = Names()
        self._fields = fields
        self._sides = fields.impressions, fields.clicks
        self._wanted_types = hash_ids([*fields.impression_types]), hash_ids([*fields.click_types])
        self._untyped = [Schema(_types(side, kind)) for kind, side in enumerate(self._sides)]
        self._type_alone = [Schema(dict.fromkeys(side.type, _NAME)) for side in self._sides]
        self._typed = [
            Schema(dict.fromkeys(side.type, _NAME) | _types(side, kind))
            for kind, side in enumerate(self._sides)
        ]

    def decode(
        self, values: Sequence[bytes | None], times_ms: NDArray[np.int64], sides: Sequence[int]
    ) -> Decoded:
        """`sides` is what the topic carries: 0 for impressions, CLICK for clicks, or both."""
        if len(sides) == 1 and not self._fields.typed:
            schema = self._untyped[sides[0]]
            return self._to_rows(schema, *schema.read(values), times_ms, sides[0])

        parts = []
        malformed: dict[int, str] = {}
        unclaimed = np.arange(len(values))
        for kind in sides:
            objects, failures = self._typed[kind].read(values)
            ours, untyped = self._of_type(values, objects, failures, kind, len(sides) > 1)
            untyped = {int(unclaimed[i]): reason for i, reason in untyped.items()}
            if not ours.all():
                places = np.cumsum(ours) - 1
                failures = {int(places[i]): reason for i, reason in failures.items() if ours[i]}
                objects = list(compress(objects, ours.tolist()))
            picked, unclaimed = unclaimed[ours], unclaimed[~ours]
            values = [values[i] for i in np.flatnonzero(~ours).tolist()]
            part = self._to_rows(self._typed[kind], objects, failures, times_ms[picked], kind)
            part.rows["offset"] = picked[part.rows["offset"]]
            malformed |= {int(picked[i]): reason for i, reason in part.malformed.items()}
            parts.append(part.rows)
        ignored = [i for i in unclaimed.tolist() if i not in untyped]
        return Decoded(_in_order(parts), malformed | untyped, ignored)

    def _of_type(
        self,
        values: Sequence[bytes | None],
        objects: list[Any],
        failures: dict[int, str],
        kind: int,
        mixed: bool,
    ) -> tuple[NDArray[np.bool_], dict[int, str]]:
        """Which values are events of this kind, and why the type of some cannot be told."""
        [path] = self._sides[kind].type
        types = hash_ids(self._typed[kind].column(objects, path))
        # An event of another type may use the same fields in other ways.
        failed = list(failures)
        again, unreadable = self._type_alone[kind].read([values[i] for i in failed])
        types[failed] = hash_ids(self._type_alone[kind].column(again, path))
        reasons = {failed[i]: reason for i, reason in unreadable.items()}

        ours = (types == self._wanted_types[kind][:, np.newaxis]).any(axis=0)
        if not mixed:  # on a topic of one side, an event without a type is of that side
            return ours | (types == NO_ID), {}
        absent = np.flatnonzero(types == NO_ID).tolist()
        return ours, {i: reasons.get(i, f"`{_dotted([path])}` is missing") for i in absent}

    def _to_rows(
        self,
        schema: Schema,
        objects: list[Any],
        malformed: dict[int, str],
        times_ms: NDArray[np.int64],
        kind: int,
    ) -> Decoded:
        side = self._sides[kind]

        def refuse(wrong: NDArray[np.bool_], paths: Sequence[Path], fault: str) -> None:
            for index in wrong.nonzero()[0].tolist():
                malformed.setdefault(index, f"`{_dotted(paths)}` {fault}")

        keys = _keys(schema, objects, side.impression_id, malformed)
        experiments = self.experiments.codes([schema.column(objects, p) for p in side.experiment])
        arms = self.arms.codes([schema.column(objects, path) for path in side.arm])
        rows, all_named = _assemble(keys, np.ascontiguousarray(times_ms), experiments, arms, kind)

        if not all_named:
            too_long = f"is longer than {limits.MAX_NAME_BYTES} bytes"
            refuse(experiments == ABSENT, side.experiment, "is missing")
            refuse(experiments == TOO_LONG, side.experiment, too_long)
            refuse(arms == TOO_LONG, side.arm, too_long)
            if kind == CLICK:
                neither = (arms == ABSENT) & (keys == NO_ID)
                refuse(neither, side.impression_id, f"is missing, and so is `{_dotted(side.arm)}`")
            else:
                refuse(arms == ABSENT, side.arm, "is missing")
        if kind == CLICK:
            rows["reward"] = rewards = _rewards(schema.column(objects, side.reward[0]))
            refuse(~np.isfinite(rewards), side.reward, "is not a finite number")
        if any(holdouts := schema.column(objects, side.holdout[0])):
            rows["flags"][list(map(bool, holdouts))] |= HOLDOUT
        if side.time:
            times = parse_times(schema.column(objects, side.time[0]))
            refuse(np.isnan(times), side.time, "is missing, or neither an epoch time nor ISO 8601")
            rows["time_ms"] = np.nan_to_num(times).clip(-1, limits.MAX_TIME_MS)

        return Decoded(np.delete(rows, list(malformed)) if malformed else rows, malformed)


@kernel
def _assemble(
    keys: NDArray[np.uint64],
    times_ms: NDArray[np.int64],
    experiments: NDArray[np.int32],
    arms: NDArray[np.int32],
    kind: int,
) -> tuple[Table, bool]:
    """The rows, and whether each has both an experiment and an arm."""
    rows, all_named = np.empty(len(keys), ROW), True
    for i in range(len(rows)):
        row = rows[i]
        row.key, row.time_ms, row.offset, row.reward = keys[i], times_ms[i], i, 1.0
        row.experiment, row.arm, row.flags = experiments[i], arms[i], kind
        row.unit, row.reward_id, row.side = NO_ID, NO_ID, kind
        all_named &= min(experiments[i], arms[i]) > TOO_LONG
    return rows, all_named


def _in_order(parts: list[Table]) -> Table:
    if len(parts) == 1:
        return parts[0]
    rows = np.concatenate([part.view(np.uint8) for part in parts]).view(ROW)
    return rows.take(np.argsort(rows["offset"], kind="stable"))


def _types(side: Side, kind: int) -> dict[Path, Any]:
    types: dict[Path, Any] = dict.fromkeys(side.impression_id, ID)
    types |= dict.fromkeys(side.experiment + side.arm, _NAME)
    types |= dict.fromkeys(side.holdout, bool | _EMPTY | None)
    types |= dict.fromkeys(side.time, Any)  # msgspec has no union of text and dates
    if kind == CLICK:
        types |= dict.fromkeys(side.reward, float | _EMPTY | None)
    return types


def _keys(
    schema: Schema, objects: list[Any], paths: Sequence[Path], malformed: dict[int, str]
) -> NDArray[np.uint64]:
    parts = []
    for path in paths:
        ids = schema.column(objects, path)
        try:
            parts.append(hash_ids(ids))
        except TypeError as error:
            for index, id_ in enumerate(ids):
                if not is_id(id_):
                    malformed[index] = f"`{_dotted([path])}`: {error}"
                    ids[index] = None
            parts.append(hash_ids(ids))
    return join_ids(parts)


def _rewards(values: Iterable[Any]) -> NDArray[np.float64]:
    return np.array([value if type(value) is float else 1.0 for value in values], np.float64)


def _dotted(paths: Sequence[Path]) -> str:
    return " + ".join(".".join(path) for path in paths)
