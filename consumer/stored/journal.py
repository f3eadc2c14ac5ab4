"""Journal records as they are stored. Every name and type here is part of format version 2.

Version 1 had the same records, but for `pause`, `retire`, `expire`, `conclude` and `import`, and
another form of `report`.
"""

from typing import Annotated, get_args

import msgspec
from msgspec import Meta, Struct

from consumer.core import records
from consumer.core.decision import Decision
from consumer.core.limits import MAX_TIME_MS
from consumer.stored import schema
from consumer.stored.envelope import Envelope
from consumer.stored.schema import Count, Positive, converted

ENVELOPE = Envelope("journal", b"UCBJ")

# Integers as their minimum, and the bytes of their distances from it: 0, 1, 2, 4 or 8 each.
Column = tuple[Count, bytes]


class _Record(Struct):
    pass


class PackedBlock(_Record, tag="block"):
    experiments: list[str]
    arms: list[str]
    runs: list[tuple[str, Positive]]
    front_ms: Annotated[int, Meta(le=MAX_TIME_MS)]
    keys: bytes
    rewards: bytes  # empty if all are 1
    columns: dict[str, Column]
    # Version 1 had none of these, and no column of sides.
    sides: Annotated[tuple[str, ...], Meta(min_length=1, max_length=255)] = (
        "impressions",
        "clicks",
    )
    units: bytes = b""  # empty if no row has one
    reward_ids: bytes = b""  # of the rewards alone; empty if none has one
    attributes: schema.Attributes = ()
    contexts: list[tuple[str, ...]] = []  # what the column `context` indexes, if there is one


class _Totals(Struct):
    impressions: tuple[Count, ...]
    clicks: tuple[Count, ...]
    reward: tuple[float, ...]
    squares: tuple[float, ...]


class _SegmentTotals(Struct):
    context: dict[str, str]
    impressions: tuple[Count, ...]
    reward: tuple[float, ...]


class StoredPortable(Struct):
    experiment: str
    arms: tuple[str, ...]
    declaration: schema.Declaration | None
    paused: tuple[str, ...]
    ended: str | None
    is_final: bool
    deleted_ms: schema.Time
    per: schema.Per | None
    goal: str | None
    totals: _Totals | None
    watched: dict[str, _Totals]
    segment_by: schema.Attributes
    segments: tuple[_SegmentTotals, ...]
    started_ms: schema.Time | None
    origins: tuple[str, ...]
    marks: Count | None


class PackedImport(_Record, tag="import"):
    """Its bytes are as `portable.py` packs them, or empty."""

    time_ms: schema.Time
    experiments: list[tuple[StoredPortable, bytes]]  # each with its statistics
    marks: list[dict[str, Count]]
    priors: bytes


class _Skip(_Record, tag="skip"):
    source: str
    spans: list[tuple[Count, Positive, records.SkipReason]]


class _Report(_Record, tag="progress"):
    listed_ms: int
    sources: dict[str, schema.Progress]


class _ReportVersion1(_Record, tag="report"):
    listed_ms: int
    sources: dict[str, tuple[Count | None, dict[schema.Side, schema.Time | None]]]

    def upgraded(self) -> records.Report:
        """One wrong clock could move these times, so none is taken to be safe."""
        sources = {
            source: records.Progress(
                offset, {side: records.Watermark(time_ms, None) for side, time_ms in times.items()}
            )
            for source, (offset, times) in self.sources.items()
        }
        return records.Report(self.listed_ms, sources)


class _Configure(_Record, tag="configure"):
    rules: schema.Rules


class _Limit(_Record, tag="limit"):
    entries: Positive


class _Declare(_Record, tag="declare"):
    experiment: str
    declaration: schema.Declaration


class _End(_Record, tag="end"):
    experiment: str
    arm: str | None


class _Delete(_Record, tag="delete"):
    experiment: str
    before_ms: schema.Time = 0  # version 1 had none


class _Pause(_Record, tag="pause"):
    experiment: str
    arm: str
    paused: bool


class _Expire(_Record, tag="expire"):
    time_ms: schema.Time


class _Retire(_Record, tag="retire"):
    experiment: str
    arm: str
    seen_at: Count


class _Conclude(_Record, tag="conclude"):
    serial: Count
    decision: Decision  # in its published form, which only ever gains fields


_Command = _Declare | _End | _Pause | _Delete
_Control = _Skip | _Report | _Configure | _Limit | _Retire | _Expire | _Conclude | _Command
Packed = PackedBlock | PackedImport
_STORED_FORMS = dict(zip(get_args(records.Control), get_args(_Control), strict=True))
_CORE_FORMS = {stored_form: core_form for core_form, stored_form in _STORED_FORMS.items()}

_decoder = msgspec.msgpack.Decoder(_Control | Packed | _ReportVersion1)


def encode(record: records.Control | Packed) -> bytes:
    if not isinstance(record, Packed):
        record = converted(record, _STORED_FORMS[type(record)])
    return ENVELOPE.seal(msgspec.to_builtins(record, builtin_types=(bytes,)))


def decode(value: bytes | None) -> Packed | records.Control:
    """Tables stay packed, so that this module needs no Numba. See `blocks.decode`."""
    _, body = ENVELOPE.open(value)
    with ENVELOPE.reading():
        record = _decoder.decode(body)
        if isinstance(record, Packed):
            return record
        if isinstance(record, _ReportVersion1):
            return record.upgraded()
        control: records.Control = converted(record, _CORE_FORMS[type(record)])
        return control
