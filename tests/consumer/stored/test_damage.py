"""Numba checks no bounds, so damaged records must be refused before they reach a kernel."""

import random

import pytest

from consumer.core.experiment import Declaration
from consumer.core.limits import MAX_RECORD_BYTES
from consumer.core.records import Declare, End, Limit, Skip
from consumer.errors import StateError
from consumer.stored import blocks, journal, snapshot
from consumer.stored.envelope import checksum
from tests.support.damage import damaged
from tests.support.recount import START_MS, Event, traffic
from tests.support.shards import block_records, decisions, give, new_shard, report, restored, stored

HEADER_BYTES = 9


def journal_records():
    commands = [
        Declare("experiment-0", Declaration(("a", "b"), holdout=0.1)),
        End("experiment-1"),
        Limit(5),
        report(START_MS),
        Skip("source", [(0, 2, "malformed")]),
    ]
    return [*block_records(traffic(0, 12)) * 5, *map(journal.encode, commands)]


def snapshot_records():
    shard = new_shard()
    give(shard, traffic(0, 200, experiments=2))
    return stored(shard)


def resealed(record, rng):
    """Damaged behind a right checksum, as only a faulty writer could leave it."""
    body = damaged(record[HEADER_BYTES:], rng)
    return record[:5] + checksum(record[4], body).to_bytes(4) + body


@pytest.mark.parametrize(
    ("decode", "records"), [(blocks.decode, journal_records), (snapshot.decode, snapshot_records)]
)
def test_any_damage_is_an_error(decode, records):
    rng, records = random.Random(0), records()
    for _ in range(5000):
        with pytest.raises(StateError):
            decode(damaged(rng.choice(records), rng))


def test_a_journal_record_damaged_behind_its_checksum_is_refused_or_harmless():
    rng, records, refused = random.Random(0), journal_records(), 0
    for _ in range(100):
        shard = new_shard()
        for _ in range(100):
            try:
                command = blocks.decode(resealed(rng.choice(records), rng))
            except StateError:
                refused += 1
            else:
                shard.sources.next_event.clear()
                shard.apply(command)
        assert all(d["arms"] for d in decisions(shard).values())
    assert 5000 < refused < 10_000


def test_pending_entries_damaged_behind_their_checksum_are_refused_or_harmless():
    rng, records, events, refused = random.Random(0), snapshot_records(), traffic(0, 200), 0
    for _ in range(600):
        pieces = records.copy()
        index = rng.randrange(1, len(pieces) - 1)
        pieces[index] = resealed(pieces[index], rng)
        try:
            shard = restored(pieces)
        except StateError:
            refused += 1
        else:
            give(shard, events)
            shard.apply(report(START_MS + 10**6))
    assert 50 < refused < 600


@pytest.mark.parametrize("envelope", [journal.ENVELOPE, snapshot.ENVELOPE])
def test_an_unknown_version_is_named(envelope):
    record = bytearray(envelope.seal({}))
    record[4] = 3
    with pytest.raises(StateError, match="format version 3 is unknown"):
        envelope.open(bytes(record))


def test_blocks_of_long_names_are_split_until_kafka_takes_them():
    events = [Event(False, "e", f"{number:0512}", None, START_MS) for number in range(5000)]
    records = block_records(events)
    assert max(map(len, records)) <= MAX_RECORD_BYTES
    offsets = [blocks.decode(record).events.rows["offset"].tolist() for record in records]
    assert [offset for some in offsets for offset in some] == list(range(5000))
