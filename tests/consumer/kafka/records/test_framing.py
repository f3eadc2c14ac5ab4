"""Our reader of record batches, against kafka-python's writer and reader."""

import random
import struct

import pytest
from crc32c import crc32c
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from consumer.core.limits import MAX_BATCH_BYTES
from consumer.kafka.records.batches import Batches
from consumer.kafka.records.framing import Framer
from tests.support.damage import damaged

CODECS = range(5)
LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 0x08, 0x10, 0x20
framer = Framer()


def batch(base_offset, records, codec=0, producer=-1, flags=0):
    """`records` are (offset, time, value)."""
    builder = DefaultRecordBatchBuilder(2, codec, False, producer, -1, -1, 1 << 30)
    for offset, time_ms, value in records:
        key, headers = (b"key", [("h", b"v")]) if offset % 2 else (None, [])
        builder.append(offset - base_offset, time_ms, key, value, headers)
    data = builder.build()
    data[22] |= flags
    return sealed(base_offset, data)


def sealed(base_offset, data):
    checked = bytes(data[21:])
    return struct.pack(">qiibI", base_offset, 9 + len(checked), 0, 2, crc32c(checked)) + checked


def read(data, from_offset=0, aborted=()):
    """The records, the unreadable batches and the next offset."""
    chunks = list(framer.chunks(Batches(data), from_offset, aborted))
    assert [chunk.next_offset for chunk in chunks] == sorted(c.next_offset for c in chunks)
    records = [
        record
        for chunk in chunks
        for record in zip(
            chunk.offsets.tolist(), chunk.times_ms.tolist(), chunk.values, strict=True
        )
    ]
    return records, [each for chunk in chunks for each in chunk.unreadable], chunks[-1].next_offset


def some_records(rng, after, count):
    offsets = sorted(rng.sample(range(after + 1, after + 1 + 2 * count), count))
    values = [None, b"", b"x" * 200, rng.randbytes(30)]
    return [(offset, rng.randrange(2**42), rng.choice(values)) for offset in offsets]


@pytest.mark.parametrize("seed", range(20))
def test_it_reads_what_was_written_from_any_offset_up_to_a_cut_batch(seed):
    rng = random.Random(seed)
    written, batches = [(-1, 0, None)], []
    for _ in range(rng.choice([1, 30])):
        records = some_records(
            rng, written[-1][0], rng.choice([1, 1, 3, 50, 5000 * (seed < 2) + 1])
        )
        batches.append(batch(records[0][0], records, rng.choice(CODECS) * (seed % 2)))
        written += records
    start = rng.randrange(written[-1][0] + 1)
    cut = batches[0][: rng.randrange(len(batches[0]))]
    expected = [record for record in written if record[0] >= start]
    assert read(b"".join(batches) + cut, start) == (expected, [], written[-1][0] + 1)


def test_under_log_append_time_every_record_has_the_batchs_time():
    data = batch(0, [(0, 5, b"a"), (1, 900, b"b"), (2, 7, b"c")], flags=LOG_APPEND_TIME)
    assert [time_ms for _, time_ms, _ in read(data)[0]] == [900] * 3


def test_markers_and_aborted_transactions_are_passed_over():
    def data(offset, producer, value):
        return batch(offset, [(offset, 0, value)], producer=producer, flags=TRANSACTIONAL)

    def marker(offset, producer):
        return batch(offset, [(offset, 0, b"")], producer=producer, flags=TRANSACTIONAL | CONTROL)

    emptied = sealed(8, marker(8, 3)[:57] + bytes(4))  # as compaction leaves a marker
    log = [data(0, 1, b"kept"), marker(1, 1), data(2, 1, b"aborted"), data(3, 2, b"kept")]
    log += [data(4, 1, b"aborted"), marker(5, 1), data(6, 1, b"kept"), marker(7, 2), emptied]
    records, unreadable, next_offset = read(b"".join(log), aborted=[(2, 1)])
    assert ([offset for offset, _, _ in records], unreadable, next_offset) == ([0, 3, 6], [], 9)


@pytest.mark.parametrize("seed", range(30))
def test_gaps_are_the_offsets_that_hold_nothing_at_all(seed):
    rng = random.Random(seed)
    log, aborted, present, end = [], [], set(), 0
    for producer in range(rng.choice([1, 40])):
        first = end + rng.choice([0, 0, 1, 10**4])
        end = first + rng.choice([1, 2, 30, 9000 * (seed < 3) + 1])
        kind = rng.choice(["whole", "thinned", "emptied", "marker", "aborted", "damaged", "old"])
        offsets = [o for o in range(first, end) if kind != "thinned" or rng.random() < 0.5]
        offsets = [] if kind == "emptied" else offsets
        flags = {"marker": TRANSACTIONAL | CONTROL, "aborted": TRANSACTIONAL}.get(kind, 0)
        codec = rng.choice(CODECS) if offsets else 0
        data = batch(first, [(o, 0, b"v") for o in offsets], codec, producer, flags)
        # Compaction leaves a batch its range of offsets.
        data = sealed(first, data[:23] + (end - 1 - first).to_bytes(4) + data[27:])
        if kind == "aborted":
            aborted.append((first, producer))
        elif kind == "damaged":
            data = data[:17] + bytes(4) + data[21:]
        elif kind == "old":
            data = (end - 1).to_bytes(8) + data[8:16] + b"\1" + data[17:]
            offsets = range(log[-1][0] if log else 0, end)
        log.append((end, data))
        present.update(offsets)
    start = rng.choice([0, rng.randrange(end)])
    fetched = Batches(b"".join(data for stop, data in log if stop > start))
    gaps = [gap for chunk in framer.chunks(fetched, start, aborted) for gap in chunk.gaps]
    missing = [offset for first, count in gaps for offset in range(first, first + count)]
    assert missing == sorted(set(range(start, end)) - present)


@pytest.mark.parametrize("codec", CODECS[1:])
def test_a_batch_that_expands_past_the_limit_is_unreadable_and_its_neighbours_are_not(codec):
    bomb = batch(1, [(1, 0, bytes(MAX_BATCH_BYTES)), (2, 0, b"x")], codec)
    records, [unreadable], _ = read(batch(0, [(0, 0, b"a")]) + bomb + batch(3, [(3, 0, b"b")]))
    assert records == [(0, 0, b"a"), (3, 0, b"b")]
    assert (unreadable.first_offset, unreadable.last_offset) == (1, 2)
    assert "32 MiB" in unreadable.reason


def fuzz(rounds, seed=0):
    """A damaged batch is unreadable or, if its checksum was put right, reads as the library's."""
    rng, refused = random.Random(seed), 0
    first, last = (0, 0, b"first"), (10**9 * 5, 0, b"last")
    for _ in range(rounds):
        sound = batch(1, some_records(rng, 0, 3), rng.choice([0, 0, *CODECS]))
        harmed = sealed(1, sound[:21] + damaged(sound[21:], rng))
        with_old_checksum = rng.random() < 0.2
        if with_old_checksum:
            harmed = harmed[:17] + sound[17:21] + harmed[21:]
        data = batch(0, [first]) + harmed + batch(last[0], [last])
        records, unreadable, _ = read(data)
        assert (records[0], records[-1]) == (first, last)
        refused += len(unreadable)
        if unreadable or with_old_checksum:
            assert records == [first, last]
        elif len(records) > 2:
            try:
                theirs = [(record.offset, record.value) for record in DefaultRecordBatch(harmed)]
            except Exception:  # the library also checks the headers, which we pass over
                continue
            assert [(offset, value) for offset, _, value in records[1:-1]] == theirs
        # Lengths and offsets lie outside the checksum.
        if len(batches := Batches(damaged(data, rng))):
            list(framer.chunks(batches, 0))
    return refused


def test_damaged_batches_give_an_error_or_the_right_records():
    assert 1000 < fuzz(4000) < 4000
