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
    value = ENCODERS[format_](decision)
    return value if len(value) <= MAX_RECORD_BYTES else ENCODERS[format_](fitted(decision, format_))


def fitted(decision: Decision, format_: str) -> Decision:
    """With as little left out as it takes to fit a Kafka record. What serving needs goes last."""
    for leave_out in _without_watched, _without_arms_out_of_play, _without_gains:
        if len(ENCODERS[format_](decision)) <= MAX_RECORD_BYTES:
            break
        decision = leave_out(decision)
    return decision


def _without_watched(decision: Decision) -> Decision:
    return structs.replace(decision, watched=None)


def _without_arms_out_of_play(decision: Decision) -> Decision:
    in_play = tuple(arm for arm in decision.arms if arm.state in (None, "paused"))
    return structs.replace(decision, arms=in_play, holdout_arms=None)


def _without_gains(decision: Decision) -> Decision:
    arms = tuple(structs.replace(arm, gain=None) for arm in decision.arms)
    return structs.replace(decision, arms=arms)


def decode(value: bytes) -> Decision:
    try:
        return _from_json(value) if value.startswith(b"{") else _from_msgpack(value)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"not a decision: {error}") from None


def tombstone_headers(epoch: str, version: int) -> list[tuple[str, bytes]]:
    """A deletion has no value to carry its version."""
    return [("epoch", epoch.encode()), ("version", str(version).encode())]
