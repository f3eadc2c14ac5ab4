"""Decisions as they are published: one msgpack map or JSON object each."""

import msgspec
from msgspec import structs

from consumer.core.decision import Decision
from consumer.core.limits import MAX_RECORD_BYTES
from consumer.errors import InputError

ENCODERS = {"msgpack": msgspec.msgpack.encode, "json": msgspec.json.encode}

_from_msgpack = msgspec.msgpack.Decoder(Decision).decode
_from_json = msgspec.json.Decoder(Decision).decode


def encode(decision: Decision, format_: str) -> bytes:
    """A decision that would not fit a Kafka record leaves out the arms that are out of play."""
    value = ENCODERS[format_](decision)
    if len(value) <= MAX_RECORD_BYTES:
        return value
    in_play = tuple(arm for arm in decision.arms if arm.state is None)
    return ENCODERS[format_](structs.replace(decision, arms=in_play, holdout_arms=None))


def decode(value: bytes) -> Decision:
    try:
        return _from_json(value) if value.startswith(b"{") else _from_msgpack(value)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"not a decision: {error}") from None


def tombstone_headers(epoch: str, version: int) -> list[tuple[str, bytes]]:
    """A deletion has no value to carry its version."""
    return [("epoch", epoch.encode()), ("version", str(version).encode())]
