"""One experiment of an export file, which people may also write. docs/backup.md has its keys.

Its totals can be read and its statistics cannot, so a checksum keeps the two from disagreeing.
"""

import hashlib
import sys
from collections import Counter
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct, structs

from consumer.core import limits
from consumer.core.experiment import Per
from consumer.core.portable import Marks, Portable, SegmentTotals, Totals, guessed_squares
from consumer.errors import InputError
from consumer.settings import declaration, fields, values
from consumer.settings.experiments import goal_name, table_of
from consumer.stored.schema import Time

Name = str | int
Count = Annotated[int, Meta(ge=0, le=limits.MAX_IMPORTED_COUNT)]
Amount = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]


class Exported(NamedTuple):
    portable: Portable
    statistics: bytes  # packed, or empty
    marks: Marks


class _Table(Struct, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Arm(_Table):
    arm: Name
    impressions: Count
    clicks: Count
    reward: Amount | None = None
    squares: Annotated[float, Meta(ge=0, le=sys.float_info.max)] | None = None
    paused: bool = False


class Segment(_Table):
    context: dict[str, Name]
    impressions: tuple[Count, ...]
    reward: tuple[Amount, ...]


class Entry(_Table, kw_only=True):
    declaration: dict[str, Any] | None = None
    ended: Name | None = None
    per: Per | None = None
    goal: str | None = None
    started_ms: Time | None = None
    arms: list[Arm]
    watched: dict[str, list[Arm]] = {}
    segment_by: tuple[str, ...] = ()
    segments: list[Segment] = []
    origins: tuple[str, ...] = ()
    input: Count | None = None
    checksum: str | None = None
    statistics: bytes = b""


def entry_of(exported: Exported, place_of_marks: int | None) -> Entry:
    portable = exported.portable
    zeros = (0,) * len(portable.arms)
    arms = _arms(portable.arms, portable.totals or Totals(zeros, zeros, zeros, zeros))
    for arm in arms:
        arm.paused = arm.arm in portable.paused
    return Entry(
        declaration=table_of(portable.declaration) if portable.declaration else None,
        ended=portable.ended,
        per=portable.per,
        goal=portable.goal,
        started_ms=portable.started_ms,
        arms=arms,
        watched={goal: _arms(portable.arms, each) for goal, each in portable.watched.items()},
        segment_by=portable.segment_by,
        segments=[Segment({**s.context}, s.impressions, s.reward) for s in portable.segments],
        origins=portable.origins,
        input=place_of_marks,
        checksum=_checksum(exported) if exported.statistics else None,
        statistics=exported.statistics,
    )


def read_entry(name: str, entry: Entry, marks: Marks) -> Exported:
    """Raises `InputError` for all that is wrong with it, but for the inside of its statistics."""
    declared = None if entry.declaration is None else declaration(name, entry.declaration)
    with values.about(f"experiment {name!r}"):
        given = _by_name(entry.arms)
        arms = tuple(given | dict.fromkeys(declared.arms if declared else ()))
        if not arms:
            raise InputError("has no arms")
        totals = _totals(arms, given)
        watched = {
            goal_name(goal): _totals(arms, _by_name(each)) for goal, each in entry.watched.items()
        }
        segments = tuple(_segment(each, len(given), len(arms)) for each in entry.segments)
        attributes = entry.segment_by or [*dict.fromkeys(k for s in segments for k in s.context)]
        has_counts = entry.statistics or any(
            any(t.impressions) for t in (totals, *watched.values())
        )
        portable = Portable(
            name,
            arms,
            declared,
            paused=tuple(sorted(name for name, arm in given.items() if arm.paused)),
            ended=None if entry.ended is None else values.name(entry.ended),
            is_final=bool(entry.statistics) and entry.ended is not None,
            per=entry.per,
            goal=entry.goal and goal_name(entry.goal),
            totals=totals if has_counts else None,
            watched=watched,
            segment_by=fields.attributes(attributes),
            segments=segments,
            started_ms=entry.started_ms,
            origins=tuple(sorted(set(map(values.name, entry.origins)))),
        )
        exported = Exported(portable, entry.statistics, marks)
        if not entry.statistics:
            _check_totals(portable, totals)
        elif entry.checksum != _checksum(exported):
            raise InputError(
                "it is damaged, or was changed since it was exported; to import changed totals, "
                'take its "statistics" out'
            )
    if has_counts and not (portable.origins or marks or portable.is_final):
        portable = structs.replace(portable, origins=(_origin(portable),))
    return exported._replace(portable=portable)


def _arms(names: tuple[str, ...], totals: Totals) -> list[Arm]:
    arms = []
    for name, shown, clicks, reward, squares in zip(names, *structs.astuple(totals), strict=True):
        arms.append(arm := Arm(name, shown, clicks))
        arm.reward = None if totals.reward == totals.clicks else reward
        arm.squares = None if squares == guessed_squares(clicks, reward) else squares
    return arms


def _by_name(arms: list[Arm]) -> dict[str, Arm]:
    with values.about("arm"):
        names = [values.name(arm.arm) for arm in arms]
    if len(set(names)) < len(names):
        [(name, times)] = Counter(names).most_common(1)
        raise InputError(f"arm {name!r} is listed {times} times; add its counts up")
    return dict(zip(names, arms, strict=True))


def _totals(names: tuple[str, ...], given: dict[str, Arm]) -> Totals:
    for name in given.keys() - names:
        raise values.unknown("arm", name, names)
    lacking = [name for name, arm in given.items() if arm.reward is None and arm.clicks]
    if lacking and any(arm.reward is not None for arm in given.values()):
        raise InputError(f"arm {lacking[0]!r} has no reward, though others have; give it for all")
    rows = []
    for arm in (given.get(name) or Arm(name, 0, 0) for name in names):
        reward = float(arm.clicks if arm.reward is None else arm.reward)
        squares = guessed_squares(arm.clicks, reward) if arm.squares is None else arm.squares
        rows.append((arm.impressions, arm.clicks, reward, squares))
    return Totals(*zip(*rows, strict=True))


def _segment(segment: Segment, listed: int, arms: int) -> SegmentTotals:
    """A declared arm that is not listed has no counts."""
    if not len(segment.impressions) == len(segment.reward) == listed:
        raise InputError(f"segment {segment.context} needs impressions and reward for each arm")
    context = {key: values.name(value) for key, value in segment.context.items()}
    rest = (0,) * (arms - listed)
    return SegmentTotals(context, segment.impressions + rest, segment.reward + rest)


def _check_totals(portable: Portable, totals: Totals) -> None:
    """A worker's own counts may be odder, but here these are signs of mixed-up columns."""
    if len(portable.arms) > limits.MAX_ARMS:
        raise InputError(f"has {len(portable.arms):,} arms, and {limits.MAX_ARMS:,} is the most")
    if len(portable.segments) > limits.MAX_SEGMENTS + limits.MAX_COARSE_SEGMENTS:
        raise InputError(f"has more segments than the {limits.MAX_SEGMENTS} that it may")
    if portable.goal in portable.watched:
        raise InputError(f"{portable.goal!r} is both its goal and a watched one")
    for each in totals, *portable.watched.values():
        for arm, shown, clicks, reward, squares in zip(
            portable.arms, *structs.astuple(each), strict=True
        ):
            if clicks > shown:
                raise InputError(f"arm {arm!r} has more clicks, {clicks:,}, than impressions")
            if reward and not (clicks and squares):
                raise InputError(f"arm {arm!r} has a reward, so its clicks and squares cannot be 0")
    for place, arm in enumerate(portable.arms):
        if sum(each.impressions[place] for each in portable.segments) > totals.impressions[place]:
            raise InputError(f"arm {arm!r} has more impressions in its segments than in all")


def _checksum(exported: Exported) -> str:
    """Of all that the statistics repeat. While it runs, they do not depend on how it is set up."""
    portable = structs.replace(exported.portable, experiment="", ended=None, deleted_ms=0)
    if not portable.is_final:
        portable = structs.replace(portable, declaration=None, paused=())
    declared = portable.declaration and table_of(portable.declaration)
    counts = portable.arms, portable.per, portable.goal, portable.totals, portable.watched
    rest = portable.segment_by, portable.segments, portable.started_ms, portable.origins
    state = portable.is_final, declared, portable.paused
    return _digest([*counts, *rest, *state, exported.marks, exported.statistics])


def _origin(portable: Portable) -> str:
    """The same for the same counts, in whatever order the arms are listed."""
    assert portable.totals is not None
    goals = {"": portable.totals} | portable.watched
    counts = {
        goal: {
            arm: row
            for arm, *row in zip(
                portable.arms, each.impressions, each.clicks, each.reward, strict=True
            )
            if any(row)
        }
        for goal, each in goals.items()
    }
    return _digest(counts)


def _digest(value: object) -> str:
    encoded = msgspec.msgpack.encode(value, order="deterministic")
    return hashlib.blake2b(encoded, digest_size=8).hexdigest()
