"""What the worker publishes about an experiment."""

from msgspec import Struct


class ArmDecision(Struct, frozen=True, gc=False):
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
