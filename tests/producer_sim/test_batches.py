import gzip
import uuid
from contextlib import closing

import numpy as np
import pytest

from consumer import UcbError
from producer_sim.batches import UNCOMPRESSED, Codec, Column, record_batches, uuids
from producer_sim.sender import Sender
from tests.support.producing import create_topics, read


@pytest.mark.parametrize("codec", [UNCOMPRESSED, Codec(1, gzip.compress)])
def test_another_client_reads_back_what_was_packed(broker, name, codec):
    random = np.random.default_rng(1)
    # Lengths on both sides of each step in a varint's size, and bytes that end in zero.
    strings = [random.bytes(size) + b"\0" for size in (0, 1, 50, 62, 63, 64, 8150, 8200)] + [b""]
    heads, tails, keys = random.integers(len(strings), size=(3, 700))
    times_ms = 10**12 + random.integers(2 ** random.integers(1, 40, 700))
    column = Column.of(strings)
    values = [column.take(heads), column.take(tails).only(tails % 2 == 0)]
    batches = list(record_batches(values, times_ms, keys=column.take(keys), codec=codec))
    assert len(batches) > 1

    create_topics(broker.address, {name: 1})
    with closing(Sender(broker.address)) as sender:
        for batch in batches:
            sender.send(name, batch)

    assert [(m.key(), m.value(), m.timestamp()[1]) for m in read(broker.address, name)] == [
        (strings[key], strings[head] + (b"" if tail % 2 else strings[tail]), time_ms)
        for head, tail, key, time_ms in zip(heads, tails, keys, times_ms, strict=True)
    ]


def test_uuids_are_spelt_as_usual():
    high, low = np.random.default_rng(2).integers(2**64, size=(2, 20), dtype=np.uint64)
    expected = [str(uuid.UUID(int=int(a) << 64 | int(b))) for a, b in zip(high, low, strict=True)]
    assert [row.tobytes().decode() for row in uuids(high, low).cells] == expected


def test_a_refused_batch_is_an_error(broker, name):
    create_topics(broker.address, {name: 1}, {"max.message.bytes": "100"})
    [batch] = record_batches([Column.of([b"x" * 200])], np.array([1]))
    with closing(Sender(broker.address)) as sender, pytest.raises(UcbError, match="TooLarge"):
        sender.send(name, batch)
