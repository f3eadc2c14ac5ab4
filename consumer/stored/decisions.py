"""Decisions as they are published: one msgpack map or JSON object each."""

import msgspec
from msgspec import structs

from consumer.core.decision import Decision
from consumer.core.limits import MAX_RECORD_BYTES, MAX_SEGMENTS
from consumer.errors import InputError

ENCODERS = {"msgpack": msgspec.msgpack.encode, "json": msgspec.json.encode}

_from_msgpack = msgspec.msgpack.Decoder(Decision).decode
_from_json = msgspec.json.Decoder(Decision).decode


def encode(decision: Decision, format_: str) -> bytes:
    value = ENCODERS[format_](decision)
    return value if len(value) <= MAX_RECORD_BYTES else ENCODERS[format_](fitted(decision, format_))


def fitted(decision: Decision, format_: str) -> Decision:
    """With as little left out as it takes to fit a Kafka record. The arms' weights stay."""
    halvings = [_without_small_segments] * MAX_SEGMENTS.bit_length()
    for leave_out in _without_watched, *halvings, _without_arms_out_of_play, _without_gains:
        if len(ENCODERS[format_](decision)) <= MAX_RECORD_BYTES:
            break
        decision = leave_out(decision)
    return decision


def _without_watched(decision: Decision) -> Decision:
    return structs.replace(decision, watched=None)


def _without_small_segments(decision: Decision) -> Decision:
    """The smaller half. Their requests are then served by coarser ones, or by the arms' weights."""
    segments = decision.segments or ()
    ranked = sorted(range(len(segments)), key=lambda place: -sum(segments[place].impressions))
    kept = tuple(segments[place] for place in sorted(ranked[: len(ranked) // 2]))
    return structs.replace(decision, segments=kept or None)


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
