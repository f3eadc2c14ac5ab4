"""From a file's experiments to the journal records that import them.

Each experiment travels whole in one record, and a shard passes over counts that it already has. So
an import that is cut off leaves no experiment half done, and can simply be run again.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
from msgspec import structs

from consumer.admin.transfer.entry import Exported
from consumer.admin.transfer.file import Export
from consumer.core.experiment import Rules
from consumer.core.limits import MAX_RECORD_BYTES
from consumer.core.portable import Marks, Outcome, Portable
from consumer.core.records import Configure, Import
from consumer.core.shard import Shard
from consumer.errors import InputError, StateError
from consumer.kafka.port import Cluster, Topic
from consumer.recovery.replay import current_shard
from consumer.settings import Settings, values
from consumer.stored import journal as journals
from consumer.stored.journal import PackedImport, StoredPortable
from consumer.stored.portable import unpack, unpack_priors
from consumer.stored.schema import converted
from consumer.topics import Layout, shard_of

_ROOM = MAX_RECORD_BYTES - 50_000  # the rest is for the priors, and the record's own keys


class Plan(NamedTuple):
    outcomes: list[Outcome]
    records: list[tuple[int, bytes]]  # each after its shard


class _Fitted(NamedTuple):
    """An experiment as its record will carry it."""

    exported: Exported
    stored: StoredPortable
    size: int  # without its marks
    left_out: str | None


def only(export: Export, names: list[str]) -> Export:
    """These experiments, or else all."""
    for name in set(names).difference(export.experiments):
        raise values.unknown("experiment", name, export.experiments)
    wanted = {name: export.experiments[name] for name in names or export.experiments}
    return export._replace(experiments=wanted)


def for_recount(export: Export) -> Export:
    """Without the counts of running experiments, which the input is to give again."""
    kept = {}
    for name, each in export.experiments.items():
        old = each.portable
        arms = old.declaration.arms if old.declaration else old.arms if old.paused else ()
        bare = Portable(name, arms, old.declaration, old.paused, deleted_ms=old.deleted_ms)
        if old.ended or arms or old.deleted_ms:
            kept[name] = each if old.ended else Exported(bare, b"", {})
    return Export(kept, [])


def plan_import(
    cluster: Cluster, settings: Settings, journal: Topic | None, export: Export, time_ms: int
) -> Plan:
    """It writes nothing. Raises `InputError` if any experiment would be refused."""
    shards, layout = journal.partitions if journal else settings.shards, Layout(settings.name)
    by_shard: dict[int, list[Exported]] = defaultdict(list)
    # A shard remembers only its latest deletions.
    for each in sorted(export.experiments.values(), key=lambda each: each.portable.deleted_ms):
        by_shard[shard_of(each.portable.experiment, shards)].append(each)
    plan, rules = Plan([], []), _rules_until_a_worker(settings, export)
    for number in range(shards):
        # With twice the shards, this is just the one that the experiments came from.
        priors = export.priors[number % len(export.priors)] if export.priors else b""
        if not (by_shard[number] or priors):
            continue
        shard = current_shard(cluster, layout, journal.id, number) if journal else Shard(Rules())
        if shard.rules == Rules() != rules and not shard.sources.listed:
            shard.apply(Configure(rules))
            plan.records.append((number, journals.encode(Configure(rules))))
        with _reading("priors"):
            shard.take_in(Import(time_ms, [], [], unpack_priors(priors)))
        taken = []
        for fitted in map(_fitted, by_shard[number]):
            plan.outcomes.append(outcome := _tried(shard, fitted, time_ms))
            taken += [fitted] * (outcome.kind == "imported")
        plan.records.extend((number, record) for record in _records(taken, priors, time_ms))
    plan.outcomes.sort()
    return plan


def _rules_until_a_worker(settings: Settings, export: Export) -> Rules:
    """A shard that has heard from no worker segments by nothing, and so would drop segments."""
    inherited = (
        portable.segment_by
        for portable, *_ in export.experiments.values()
        if portable.segment_by and not portable.is_final
        if not portable.declaration or portable.declaration.segment_by is None
    )
    rules = settings.rules
    segment_by = rules.defaults.segment_by or next(inherited, ())
    return structs.replace(rules, defaults=structs.replace(rules.defaults, segment_by=segment_by))


def _fitted(exported: Exported) -> _Fitted:
    """With as little left out as it takes to fit a Kafka record."""
    portable, room = exported.portable, _ROOM - _size(exported.marks)
    bare = structs.replace(portable, segments=())
    forms: list[tuple[Portable, bytes, str | None]]
    if portable.is_final:  # its decision has its totals
        forms = [(structs.replace(bare, totals=None, watched={}), exported.statistics, None)]
    else:
        forms = [
            (portable, exported.statistics, None),
            (portable, b"", "its history, which is too large; it has its totals"),
            (bare, b"", "its history and its segments, which are too large; it has its totals"),
        ]
    for portable, statistics, left_out in forms:
        stored = converted(portable, StoredPortable)
        if (size := _size(stored) + len(statistics) + 16) <= room:
            return _Fitted(Exported(portable, statistics, exported.marks), stored, size, left_out)
    raise InputError(f"experiment {portable.experiment!r}: its names do not fit a Kafka record")


def _tried(shard: Shard, fitted: _Fitted, time_ms: int) -> Outcome:
    portable, packed, marks = fitted.exported
    with _reading(f"experiment {portable.experiment!r}"):
        experiment = structs.replace(portable, marks=0), unpack(packed, portable)
    [outcome] = shard.take_in(Import(time_ms, [experiment], [marks], {}))
    if outcome.kind == "refused":
        raise InputError(f"experiment {portable.experiment!r}: {outcome.remark}")
    if outcome.kind == "imported" and fitted.left_out:
        return outcome._replace(remark=fitted.left_out)
    return outcome


@contextmanager
def _reading(subject: str) -> Iterator[None]:
    """Here it is the user's file that is at fault, and not what Kafka holds."""
    try:
        yield
    except StateError as error:
        raise InputError(f"{subject}: {error}") from None


def _records(experiments: list[_Fitted], priors: bytes, time_ms: int) -> Iterator[bytes]:
    record, room = PackedImport(time_ms, [], [], priors), _ROOM
    for (_, statistics, marks), stored, size, _ in experiments:
        if size + _size_added(marks, record) > room:
            yield journals.encode(record)
            record, room = PackedImport(time_ms, [], [], b""), _ROOM
        room -= size + _size_added(marks, record)
        if marks not in record.marks:
            record.marks.append(marks)
        stored.marks = record.marks.index(marks)
        record.experiments.append((stored, statistics))
    if record.experiments or record.priors:
        yield journals.encode(record)


def _size_added(marks: Marks, record: PackedImport) -> int:
    return 0 if marks in record.marks else _size(marks)


def _size(value: object) -> int:
    return len(msgspec.msgpack.encode(value))
