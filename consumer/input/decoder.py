"""Input records to rows. Every record gives rows, or is malformed, or is of an ignored type.

A record with several events can be malformed and give rows too. Sides that share a topic are told
apart by the events' types, and one event may belong to several.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from consumer.core.events import NO_ID, ROW
from consumer.core.ids import hash_ids
from consumer.core.limits import MAX_RECORD_EVENTS, MAX_RECORD_NAME_BYTES
from consumer.core.native import Table
from consumer.core.native.packed import FLOAT
from consumer.input.events import Events, Finder, Mask
from consumer.input.formats import Transcoder
from consumer.input.names import Contexts, Names
from consumer.input.rows import Keys, RowMaker, among, keys_of
from consumer.input.scalars import ABSENT, Hashed, hashes
from consumer.input.schemas import schemas_for
from consumer.kafka.records.values import Values
from consumer.settings import Settings
from consumer.settings.paths import Path, Paths, Side, spell_paths

_FEW_EVENTS = 80  # so many are within the limits of a record, whatever their names


@dataclass
class Decoded:
    """Rows in order, each with the index of its record as its `offset`, and what gave none."""

    rows: Table
    malformed: dict[int, str] = field(default_factory=dict)
    ignored: list[int] = field(default_factory=list)


class Decoder:
    """The rows' `experiment`, `arm` and `context` are codes of the attributes named so."""

    def __init__(self, settings: Settings) -> None:
        self.experiments = Names(settings.default_experiment)
        self.arms = Names()
        self.contexts = Contexts(len(settings.segment_by))
        self._settings = settings
        self._schemas = schemas_for(settings)
        self._plans: dict[tuple[int, ...], tuple[Transcoder, list[_Group]]] = {}

    def __len__(self) -> int:
        """How many names it holds. The way to forget them is a new decoder."""
        return len(self.experiments) + len(self.arms) + len(self.contexts)

    def decode(
        self, values: Sequence[bytes | None], times_ms: NDArray[np.int64], sides: Sequence[int]
    ) -> Decoded:
        """`sides` is what the topic carries, as `Settings.sides_of` gives it."""
        if (sides := tuple(sides)) not in self._plans:
            self._plans[sides] = self._plan(sides)
        transcoder, groups = self._plans[sides]
        documents = transcoder.read(Values.of(values))
        found = [group.finder.find(documents) for group in groups]
        claims = [group.claims(events) for group, events in zip(groups, found, strict=True)]

        parts, claimed = [], [np.zeros(len(values), bool) for _ in groups]
        for group, events, masks, records in zip(groups, found, claims, claimed, strict=True):
            for claimant, mask in zip(group.claimants, masks, strict=True):
                if len(own := events.pick(mask)):
                    parts.append(claimant.maker.rows(own, times_ms))
                    records[own.records] = True
        for group, events, masks, records in zip(groups, found, claims, claimed, strict=True):
            if np.count_nonzero(taken := reduce(or_, masks)) < len(events):
                for others in claimed:
                    taken = taken if others is records else taken | others[events.records]
                group.refuse_untyped(events.pick(~taken))

        passed = ~reduce(or_, claimed)
        if documents.malformed:
            passed[list(documents.malformed)] = False
        rows = self._within_limits(_in_order(parts), documents.malformed)
        return Decoded(rows, documents.malformed, passed.nonzero()[0].tolist())

    def _within_limits(self, rows: Table, malformed: dict[int, str]) -> Table:
        """Less the records whose events would not fit one record of the journal together."""
        records = rows["offset"]
        if not np.count_nonzero(large := records[_FEW_EVENTS:] == records[:-_FEW_EVENTS]):
            return rows
        kept = np.ones(len(rows), bool)
        for record in np.unique(records[_FEW_EVENTS:][large]).tolist():
            span = slice(bisect_left(records, record), bisect_right(records, record))
            if span.stop - span.start > MAX_RECORD_EVENTS:
                excess = f"{MAX_RECORD_EVENTS:,} events"
            elif self._name_bytes(rows[span]) > MAX_RECORD_NAME_BYTES:
                excess = f"{MAX_RECORD_NAME_BYTES >> 10} KiB of distinct names"
            else:
                continue
            malformed[record], kept[span] = f"it holds more than {excess}; none is counted", False
        return rows.compress(kept)

    def _name_bytes(self, rows: Table) -> int:
        known: list[Sequence[object]] = [
            self.experiments.known,
            self.arms.known,
            self.contexts.known,
        ]
        codes = (set(rows[key].tolist()) for key in ("experiment", "arm", "context"))
        names = [table[code] for table, used in zip(known, codes, strict=True) for code in used]
        return len(msgspec.msgpack.encode(names))

    def _plan(self, sides: tuple[int, ...]) -> tuple[Transcoder, list[_Group]]:
        settings = self._settings
        by_each: dict[Paths, list[_Claimant]] = defaultdict(list)
        for number, types in types_by_side(settings, sides).items():
            side = settings.fields_of(settings.sides[number])
            maker = RowMaker(settings, number, (self.experiments, self.arms, self.contexts))
            by_each[side.each].append(_Claimant(side, hash_ids(list(types)), maker))
        named = settings.fields.typed or any(goal.types for goal in settings.goals.values())
        groups = [_Group(claimants, len(sides) == 1, named) for claimants in by_each.values()]
        paths = {path for group in groups for path in group.finder.paths_in_record()}
        return Transcoder(paths, self._schemas), groups


def types_by_side(settings: Settings, sides: tuple[int, ...]) -> dict[int, frozenset[str]]:
    """The types that each side of one topic takes. With none, it takes every event."""
    fields, has_impressions = settings.fields, 0 in sides
    goals = {n: settings.goals[settings.sides[n]] for n in sides if n > 1}
    mixed = (has_impressions and len(sides) > 1) or any(goal.types for goal in goals.values())
    chosen = {
        number: types if fields.typed or mixed else frozenset()
        for number, types in enumerate([fields.impression_types, fields.click_types])
        if number in sides
    }
    for number, goal in goals.items():
        types = goal.types or frozenset([settings.sides[number]] if has_impressions else [])
        chosen[number] = types and types | goal.refund_types
    return chosen


class _Claimant(NamedTuple):
    side: Side
    types: Keys  # with none, it takes every event
    maker: RowMaker


class _Group:
    """Sides of one topic that have the same `each`, and so choose among the same events."""

    def __init__(self, claimants: list[_Claimant], alone: bool, types_named: bool) -> None:
        """`alone` if the topic has one side, and `types_named` if the user has set any."""
        self.claimants, self._alone, self._types_named = claimants, alone, types_named
        paths = {path for claimant in claimants for path in claimant.maker.paths}
        paths.update(c.side.type[0] for c in claimants if len(c.types))
        self.finder = Finder(claimants[0].side.each, paths)

    def claims(self, events: Events) -> list[Mask]:
        """For each side, which events are its own."""
        types: dict[Path, Hashed] = {}
        masks: list[Mask] = []
        for side, wanted, _ in self.claimants:
            if not len(wanted):
                masks.append(np.ones(len(events), bool))
                continue
            [path] = side.type
            if path not in types:
                types[path] = hashes(events.data, events.at(path))
            keys, kinds, _ = types[path]
            mask = among(keys, wanted)
            if self._alone and np.count_nonzero(keys) < len(keys):
                mask |= (keys == NO_ID) & (kinds <= FLOAT) & _look_like(side, events)
            masks.append(mask)
        return masks

    def refuse_untyped(self, events: Events) -> None:
        """Of events that no side took, those with some other type are no fault."""
        for side, _, _ in self.claimants:
            untyped = keys_of(events, side.type, FLOAT) == NO_ID
            if self._types_named:  # trackers mix in calls, such as page views, that have no type
                untyped &= _look_like(side, events)
            events.refuse(untyped, f"`{spell_paths(side.type)}` is missing")


def _look_like(side: Side, events: Events) -> Mask:
    """Which events have a field that only ours would have."""
    paths = side.experiment + side.arm + side.impression_id + side.reward_id + side.reward
    found: Mask = np.logical_or.reduce([events.at(path) != ABSENT for path in paths])
    return found


def _in_order(parts: list[Table]) -> Table:
    if len(parts) < 2:
        return parts[0] if parts else np.zeros(0, ROW)
    # As bytes, since numpy would copy a structured array field by field.
    rows = np.concatenate([part.view(np.uint8) for part in parts]).view(ROW)
    return rows.take(np.argsort(rows["offset"], kind="stable"))
