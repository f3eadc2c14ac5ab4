"""What the worker publishes about an experiment."""

from collections.abc import Container
from heapq import nlargest
from operator import mul
from typing import Literal

from msgspec import Struct, structs

from consumer.core.experiment import Declaration


class Gain(Struct, frozen=True, gc=False):
    """How much more an impression earns from an arm than from the control: 0.1 is 10%."""

    estimate: float | None
    lower: float | None
    upper: float | None


class ArmDecision(Struct, frozen=True, omit_defaults=True, gc=False):
    """One arm's counts and standing. An untried arm has no mean, bounds or index."""

    arm: str
    impressions: int
    clicks: int
    reward: float
    mean: float | None
    lower: float | None
    upper: float | None
    index: float | None
    weight: float
    gain: Gain | None = None
    # Why it is out of play: someone paused it, it is no longer shown, or it is not declared.
    state: Literal["paused", "retired", "removed"] | None = None


class WatchedArm(Struct, frozen=True, omit_defaults=True, gc=False):
    """One arm's results in a goal that is reported but not maximised."""

    clicks: int
    reward: float
    mean: float | None
    lower: float | None
    upper: float | None
    gain: Gain | None = None


class Segment(Struct, frozen=True, gc=False):
    """The requests that have all these attributes. Its lists are in the order of the arms."""

    context: dict[str, str]
    best_arm: str
    impressions: tuple[int, ...]
    reward: tuple[float, ...]
    weights: tuple[float, ...]


class Lift(Struct, frozen=True, gc=False):
    """How much more an impression earns under the policy than in the holdout: 0.1 is 10%."""

    estimate: float | None
    lower: float | None
    upper: float | None


class Decision(Struct, frozen=True, omit_defaults=True, gc=False):
    """Everything about one experiment, so that the newest decision is all that a reader needs."""

    experiment: str
    epoch: str
    version: int
    time_ms: int
    policy: str
    best_arm: str
    leader: str | None
    winner: str | None
    arms: tuple[ArmDecision, ...]
    holdout: float | None = None
    lift: Lift | None = None
    # Given with a holdout, when some arms are out of play: the ones that the holdout serves.
    holdout_arms: tuple[str, ...] | None = None
    ended: bool = False
    declared: bool = False
    control: str | None = None
    dropped: dict[str, int] | None = None  # this experiment's events, by reason
    goal: str = "clicks"
    per: Literal["impression", "unit"] = "impression"
    watched: dict[str, tuple[WatchedArm, ...]] | None = None  # by goal, in the order of the arms
    segments: tuple[Segment, ...] | None = None  # the first that matches a request serves it
    started_ms: int | None = None  # the time of its first impression
    settings: Declaration | None = None  # what was declared, other than the arms


def largest_segments(decision: Decision, count: int) -> list[Segment]:
    """Of those that have had impressions."""
    seen = [segment for segment in decision.segments or () if any(segment.impressions)]
    return nlargest(count, seen, key=lambda segment: sum(segment.impressions))


def segment_name(segment: Segment) -> str:
    """Like `device=mobile, country=FR`. No two segments have the same."""

    def spelt(text: str) -> str:
        return repr(text) if set(text) & set(",='\"") else text

    named = (f"{spelt(attribute)}={spelt(value)}" for attribute, value in segment.context.items())
    return ", ".join(named) or "no attributes"


def served_shares(decision: Decision) -> list[float]:
    """Each arm's share of the traffic, if requests go on coming from the same segments."""
    sizes = [sum(segment.impressions) for segment in decision.segments or ()]
    if not any(sizes):
        return [arm.weight for arm in decision.arms]
    by_arm = zip(*(segment.weights for segment in decision.segments or ()), strict=True)
    return [sum(map(mul, weights, sizes, strict=True)) / sum(sizes) for weights in by_arm]


def final(decision: Decision, arm: str | None) -> Decision:
    """The decision of an experiment that ends on this arm, or else on its leader."""
    kept = arm or decision.leader or decision.best_arm
    arms = tuple(
        structs.replace(each, weight=1.0, state=None)
        if each.arm == kept
        else structs.replace(each, weight=0.0)
        for each in decision.arms
    )
    weights = tuple(each.weight for each in arms)
    segments = decision.segments and tuple(
        structs.replace(segment, best_arm=kept, weights=weights) for segment in decision.segments
    )
    return structs.replace(
        decision,
        best_arm=kept,
        arms=arms,
        segments=segments,
        holdout=None,
        holdout_arms=None,
        ended=True,
    )


def resumed(decision: Decision, still_paused: Container[str]) -> Decision:
    """For an ended experiment, in which resuming an arm only lets the ending move to it."""
    arms = tuple(
        structs.replace(arm, state=None)
        if arm.state == "paused" and arm.arm not in still_paused
        else arm
        for arm in decision.arms
    )
    return structs.replace(decision, arms=arms)
