"""The stored form of the values that the journal and the snapshots share.

Every name and type here is part of format version 2. The core's own classes may be renamed freely:
they meet these only in `converted`, which fails if a field is missing.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from consumer.core.limits import MAX_ATTRIBUTES, MAX_TIME_MS, MAX_WINDOW_MS

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Time = Annotated[int, Meta(ge=0, le=MAX_TIME_MS)]
Duration = Annotated[int, Meta(ge=0, le=MAX_WINDOW_MS)]
Share = Annotated[float, Meta(ge=0, le=1)]
Policy = Literal["kl-ucb", "ucb1"]
Per = Literal["impression", "unit"]
Attributes = Annotated[tuple[str, ...], Meta(max_length=MAX_ATTRIBUTES)]
Side = str  # impressions, or a goal


class Defaults(Struct):
    policy: Policy
    exploration: float
    window_ms: Duration
    min_weight: Share
    half_life_ms: Duration | None
    holdout: Share
    # Version 1 had none of these.
    per: Per = "impression"
    goal: str = "clicks"
    segment_by: Attributes = ()


class Rules(Struct):
    defaults: Defaults
    grace_ms: Duration
    max_pending: Positive
    arm_timeout_ms: Duration
    idle_timeout_ms: Duration


class Declaration(Struct):
    arms: tuple[str, ...]
    policy: Policy | None
    exploration: float | None
    window_ms: Duration | None
    min_weight: Share | None
    half_life_ms: Duration | None
    holdout: Share | None
    # Version 1 had none of these.
    control: str | None = None
    max_reward: Annotated[float, Meta(gt=0)] | None = None
    per: Per | None = None
    goal: str | None = None
    watch: tuple[str, ...] | None = None
    duration_ms: Duration | None = None
    segment_by: Attributes | None = None


class Watermark(Struct):
    latest_ms: Time | None
    safe_ms: Time | None


class Progress(Struct):
    offset: Count | None
    watermarks: dict[Side, Watermark]


def converted[Target](value: object, target: type[Target]) -> Target:
    """From a class of the core to its stored form, or back."""
    return msgspec.convert(value, target, from_attributes=True)
