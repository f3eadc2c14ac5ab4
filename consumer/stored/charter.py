"""What is fixed when a journal is created. The first charter of an epoch stands."""

import msgspec
from msgspec import Struct

from consumer.core.records import Source
from consumer.stored.envelope import Envelope

ENVELOPE = Envelope("charter", b"UCBC")


class Charter(Struct, frozen=True):
    epoch: str
    # If any of these changed, a row read twice could reach two shards and count in both.
    shards: int
    routing: str
    default_experiment: str | None
    starts: dict[Source, int]  # with start = "latest", the first offsets to read


def encode(charter: Charter) -> bytes:
    return ENVELOPE.seal(msgspec.to_builtins(charter))


def decode(record: bytes | None) -> Charter:
    _, body = ENVELOPE.open(record)
    with ENVELOPE.reading():
        return msgspec.msgpack.decode(body, type=Charter)
