"""Makes rows of one side's events, and refuses those that break a rule, with the reason."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from consumer.core import limits
from consumer.core.events import CLICK, HOLDOUT, NO_ID, ROW
from consumer.core.ids import hash_ids, join_ids
from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.native.packed import ARRAY, BOOLEAN, EXTENSION, FLOAT, INVALID, MAP, NIL, TEXT
from consumer.input.events import Events
from consumer.input.names import UNNAMED, UNUSABLE, Contexts, Names
from consumer.input.scalars import OVERSIZED, TIMESTAMP, Kinds, hashes, numbers, spellings
from consumer.input.times import Times
from consumer.settings import Settings
from consumer.settings.paths import Path, Paths, spell_path, spell_paths

Keys = NDArray[np.uint64]

UNJOINABLE = "to be joined by"  # in the reason for a reward such as a guest's order

_NUMBER = re.compile(r" *[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)? *")
_YES, _NO = ["true", "True", "TRUE", "1"], ["false", "False", "FALSE", "0", ""]
_WRONG_KIND = {
    BOOLEAN: "is true or false, which is no id",
    FLOAT: "is a float with a fraction, or too large to be exact; send ids as text or integers",
    EXTENSION: "is a msgpack extension, not text or a number",
    TIMESTAMP: "is a timestamp, not text or a number",
    INVALID: "cannot be reached, as something on the way to it is not a map",
    ARRAY: "is a list; add an item to the path, such as [0], or set `each`",
    MAP: "is a map; add one of its keys to the path",
    OVERSIZED: f"is longer than {limits.MAX_FIELD_BYTES:,} bytes",
}


class RowMaker:
    def __init__(
        self, settings: Settings, number: int, codes: tuple[Names, Names, Contexts]
    ) -> None:
        """For a side by its number. `codes` are those of experiments, arms and contexts."""
        name = settings.sides[number]
        self._number, self._side = number, settings.fields_of(name)
        self._experiments, self._arms, self._contexts = codes
        self._attributes = () if number else (*map(settings.fields.path_of, settings.segment_by),)
        self._refund_types = hash_ids([*settings.goals[name].refund_types] if number > 1 else [])
        self._times = Times(self._side.time_format)
        self._yes, self._no = hash_ids(_YES), hash_ids(_NO)

    @property
    def paths(self) -> Paths:
        side = self._side
        paths = side.experiment + side.arm + side.impression_id + side.unit
        paths += side.holdout + side.time + (side.type if len(self._refund_types) else ())
        return paths + (side.reward + side.reward_id if self._number else self._attributes)

    def rows(self, events: Events, record_times_ms: NDArray[np.int64]) -> Table:
        side, rows = self._side, np.zeros(len(events), ROW)
        experiments = _codes(events, side.experiment, self._experiments)
        arms = _codes(events, side.arm, self._arms)
        keys = keys_of(events, side.impression_id, TEXT)
        times_ms = self._times_ms(events) if side.time else record_times_ms[events.records]
        named = _fill(rows, events.records, keys, times_ms, experiments, arms, self._number)

        if events.have(side.unit):
            rows["unit"] = keys_of(events, side.unit, TEXT)
        if not named:
            self._refuse_unnamed(events, rows)
        if events.have(side.holdout):
            self._set_holdout(events, rows)
        if self._number and events.have(side.reward):
            rows["reward"] = rewards_of(events, side.reward[0])
        if len(self._refund_types):
            refunds = among(keys_of(events, side.type, FLOAT), self._refund_types)
            rows["reward"][refunds] = 0 - np.abs(rows["reward"][refunds])
        if self._number and events.have(side.reward_id):
            rows["reward_id"] = keys_of(events, side.reward_id, TEXT)
        if self._attributes:
            rows["context"] = self._context_codes(events)
        return rows.compress(~events.refused) if np.count_nonzero(events.refused) else rows

    def _refuse_unnamed(self, events: Events, rows: Table) -> None:
        side = self._side
        unjoined = (rows["key"] == NO_ID) & (rows["unit"] == NO_ID)
        for field, paths in ("experiment", side.experiment), ("arm", side.arm):
            subject, unnamed = f"`{spell_paths(paths)}`", rows[field] == UNNAMED
            too_long = f"is longer than {limits.MAX_NAME_BYTES} bytes, or is not UTF-8"
            events.refuse(rows[field] == UNUSABLE, f"{subject} {too_long}")
            if self._number:
                joins = f"`{spell_paths(side.unit)}` or `{spell_paths(side.impression_id)}`"
                reason = f"it has no {joins} {UNJOINABLE}, and {subject} is missing"
                events.refuse(unnamed & unjoined, reason)
            else:
                events.refuse(unnamed, f"{subject} is missing")

    def _set_holdout(self, events: Events, rows: Table) -> None:
        [path] = self._side.holdout
        keys = keys_of(events, [path], FLOAT)
        held_out = among(keys, self._yes)
        unclear = ~held_out & ~among(keys, self._no)
        events.refuse(unclear, f"`{spell_path(path)}` is neither true nor false")
        rows["flags"][held_out] |= HOLDOUT

    def _times_ms(self, events: Events) -> NDArray[np.int64]:
        [path] = self._side.time
        times = self._times.read(events.data, events.at(path))
        if np.count_nonzero(unread := np.isnan(times)):
            fault = "neither an epoch time nor ISO 8601; `time_format` reads other spellings"
            if self._side.time_format:
                fault = f"does not fit the time_format {self._side.time_format}"
            events.refuse(unread, f"`{spell_path(path)}` is missing, or {fault}")
            times[unread] = 0
        return np.minimum(times, limits.MAX_TIME_MS).astype(np.int64)

    def _context_codes(self, events: Events) -> NDArray[np.int32]:
        parts = [events.at(path) for path in self._attributes]
        # Unlike a name, a context may lack some of its parts.
        keys = join_ids([np.maximum(hashes(events.data, at).keys, 1) for at in parts])
        return self._contexts.codes(keys, events.data, parts)


def keys_of(events: Events, paths: Iterable[Path], last_kind: int) -> Keys:
    """The joined hashes. An event is refused for a value of a kind after `last_kind`."""
    parts = []
    for path in paths:
        hashed = hashes(events.data, events.at(path))
        if hashed.last_kind > last_kind:
            _refuse_kinds(events, path, hashed.kinds, last_kind)
        parts.append(hashed.keys)
    return join_ids(parts)


def among(keys: Keys, wanted: Keys) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = np.logical_or.reduce(keys == wanted[:, np.newaxis])
    return found


def _refuse_kinds(events: Events, path: Path, kinds: Kinds, last_kind: int) -> None:
    for kind in np.unique(kinds[kinds > last_kind]).tolist():
        events.refuse(kinds == kind, f"`{spell_path(path)}` {_WRONG_KIND[kind]}")


def _codes(events: Events, paths: Paths, names: Names) -> NDArray[np.int32]:
    keys = keys_of(events, paths, FLOAT)
    return names.codes(keys, events.data, [events.at(path) for path in paths])


def rewards_of(events: Events, path: Path) -> NDArray[np.float64]:
    at, subject = events.at(path), f"`{spell_path(path)}`"
    rewards, kinds = numbers(events.data, at)
    rewards[kinds == NIL] = 1.0
    if np.count_nonzero(kinds > FLOAT):
        _refuse_kinds(events, path, kinds, FLOAT)
    if np.count_nonzero(quoted := kinds == TEXT):
        texts = spellings(events.data, at[quoted])
        rewards[quoted] = [float(text) if _NUMBER.fullmatch(text) else np.nan for text in texts]
        events.refuse(
            quoted & np.isnan(rewards),
            f"{subject} is text that is no plain number; write it as 1234.50, with a point for "
            "decimals and no comma or currency",
        )
    events.refuse(~np.isfinite(rewards), f"{subject} is not a finite number")
    return rewards


@kernel
def _fill(
    rows: Table,
    records: NDArray[np.int64],
    keys: Keys,
    times_ms: NDArray[np.int64],
    experiments: NDArray[np.int32],
    arms: NDArray[np.int32],
    side: int,
) -> bool:
    """Sets the fields that every row has. Returns whether each has all the names it needs."""
    named = True
    for i in range(len(rows)):
        row = rows[i]
        row.key, row.time_ms, row.offset, row.reward = keys[i], times_ms[i], records[i], 1.0
        row.experiment, row.arm = experiments[i], arms[i]
        row.side, row.flags = side, CLICK if side else 0
        joins = (side > 0) & (keys[i] != NO_ID)
        for code in experiments[i], arms[i]:
            named &= (code > UNUSABLE) | (joins & (code == UNNAMED))
    return named
