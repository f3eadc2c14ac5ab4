import random
import struct

import msgspec
import numpy as np
import pytest

from consumer.core.events import NO_ID
from consumer.core.ids import hash_ids, join_ids


def mix(value):
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


def plain_hash(data):
    key = mix(len(data))
    for start in range(0, len(data) + 1, 8):
        key = mix(key ^ int.from_bytes(data[start : start + 8]))
    return max(key, 1)


@pytest.mark.parametrize("count", [1, 15, 16, 70_000])
def test_hashes_follow_the_stored_format(count):
    rng = random.Random(count)
    ids = [rng.randbytes(rng.choice([1, 7, 8, 9, 36, 300])) for _ in range(count)]
    assert hash_ids(ids).tolist()[-500:] == [plain_hash(id_) for id_ in ids[-500:]]


def test_integers_text_and_bytes_are_one_id():
    numbers = [sign * (2**bits + d) for bits in range(70) for d in (-1, 0, 1) for sign in (1, -1)]
    for some in numbers, [n for n in numbers if -(2**63) <= n < 2**64]:
        expected = [plain_hash(b"%d" % number) for number in some]
        assert hash_ids(some).tolist() == expected
        assert hash_ids([str(number) for number in some]).tolist() == expected


def test_an_integer_in_a_needlessly_wide_encoding_is_the_same_id():
    wide = [msgspec.Raw(struct.pack(">Bq", 0xD3, number)) for number in (5, -5)]
    assert hash_ids(wide).tolist() == hash_ids([5, -5]).tolist()


def test_null_and_empty_are_no_id():
    assert hash_ids([None, "", b""]).tolist() == [NO_ID] * 3


@pytest.mark.parametrize("value", [1.0, True, [1], {"a": 1}, msgspec.msgpack.Ext(1, b"x")])
def test_other_types_are_refused(value):
    for form in value, msgspec.Raw(msgspec.msgpack.encode(value)):
        with pytest.raises(TypeError):
            hash_ids(["fine", form])


def test_ids_that_differ_a_little_do_not_collide():
    keys = hash_ids([f"{a:08}-{b:07}" for a in range(700) for b in range(700)])
    assert len(np.unique(keys)) == len(keys)


def test_joined_ids_keep_their_parts_apart_and_need_them_all():
    keys = join_ids([hash_ids(["a", "b", "ab", "a", None]), hash_ids(["bc", "a", "c", None, "c"])])
    assert len(set(keys[:3].tolist()) - {NO_ID}) == 3
    assert keys[3:].tolist() == [NO_ID] * 2
