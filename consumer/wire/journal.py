"""Journal records, format version 1: a command, or a block of events."""

from __future__ import annotations

from typing import Annotated

import msgspec
from msgspec import Meta

from consumer.core.commands import Block, Command, Control, Source
from consumer.core.limits import MAX_TIME_MS
from consumer.wire.envelope import Envelope

ENVELOPE = Envelope("journal", b"UCBJ", 1)

# Integers as their minimum, and the bytes of their distances from it: 0, 1, 2, 4 or 8 each.
Column = tuple[Annotated[int, Meta(ge=0)], bytes]


class PackedBlock(Command, frozen=True, tag="block"):
    experiments: list[str]
    arms: list[str]
    runs: list[tuple[Source, Annotated[int, Meta(gt=0)]]]
    front_ms: Annotated[int, Meta(le=MAX_TIME_MS)]
    keys: bytes
    rewards: bytes  # empty if all are 1
    columns: dict[str, Column]


_decoder = msgspec.msgpack.Decoder(Control | PackedBlock)


def encode(command: Control | PackedBlock) -> bytes:
    return ENVELOPE.seal(msgspec.to_builtins(command, builtin_types=(bytes,)))


def decode(record: bytes | None) -> Block | Control:
    body = ENVELOPE.open(record)
    with ENVELOPE.reading():
        command: Control | PackedBlock = _decoder.decode(body)
        if not isinstance(command, PackedBlock):
            return command
        # Imported here, so that writing a declaration does not load Numba.
        from consumer.wire.blocks import unpack

        return unpack(command)
