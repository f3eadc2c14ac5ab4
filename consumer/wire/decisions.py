"""Decisions as they are published: one msgpack map or JSON object each."""

import msgspec

from consumer.core.decision import Decision
from consumer.errors import InputError

ENCODERS = {"msgpack": msgspec.msgpack.encode, "json": msgspec.json.encode}

_from_msgpack = msgspec.msgpack.Decoder(Decision).decode
_from_json = msgspec.json.Decoder(Decision).decode


def decode(value: bytes) -> Decision:
    try:
        return _from_json(value) if value.startswith(b"{") else _from_msgpack(value)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"not a decision: {error}") from None


def tombstone_headers(epoch: str, version: int) -> list[tuple[str, bytes]]:
    """A deletion has no value to carry its version."""
    return [("epoch", epoch.encode()), ("version", str(version).encode())]
