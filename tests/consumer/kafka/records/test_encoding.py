import random

import pytest
from kafka.record.default_records import DefaultRecordBatchBuilder

from consumer.kafka.port import Records
from consumer.kafka.records.encoding import encode, most_bytes
from consumer.kafka.records.values import Values


@pytest.mark.parametrize("count", [1, 63, 65, 9_000])
def test_records_are_encoded_as_the_library_does_one_at_a_time(count):
    rng = random.Random(count)

    def column():
        sizes = rng.choices([None, 0, 1, 63, 64, 8_200], [5, 5, 5, 5, 5, 0.1], k=count)
        return [None if size is None else rng.randbytes(size) for size in sizes]

    keys, values, headers = column(), column(), {"why": column(), "é": column()}
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 30)
    for i in range(count):
        builder.append(i, 7, keys[i], values[i], [(k, texts[i]) for k, texts in headers.items()])
    columns = {name: Values.of(texts) for name, texts in headers.items()}
    records = Records(Values.of(keys), Values.of(values), columns)
    encoded = bytes(encode(records))
    assert encoded == builder.build()[builder.header_size_in_bytes() :]
    assert len(encoded) <= most_bytes(records).sum()
