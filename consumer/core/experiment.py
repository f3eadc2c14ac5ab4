"""How experiments are set up: a worker's defaults, and what a declaration changes."""

from typing import Literal

from msgspec import Struct, structs

Policy = Literal["kl-ucb", "ucb1"]
Per = Literal["impression", "unit"]

# The sides of the input are impressions, and each goal. This goal is always there.
IMPRESSIONS, CLICKS = "impressions", "clicks"

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS


class Config(Struct, frozen=True):
    """The settings in force for one experiment."""

    policy: Policy = "kl-ucb"
    exploration: float = 1.5
    window_ms: int = 30 * MINUTE_MS
    min_weight: float = 0.0
    half_life_ms: int | None = None
    holdout: float = 0.0
    control: str = "control"  # need not be one of the arms
    max_reward: float | None = None  # learnt if not given
    per: Per = "impression"
    goal: str = CLICKS
    watch: tuple[str, ...] = ()
    duration_ms: int | None = None
    segment_by: tuple[str, ...] = ()


class Rules(Struct, frozen=True):
    """The worker's settings that change the fold, and that therefore travel in the journal."""

    defaults: Config = Config()
    grace_ms: int = 5 * MINUTE_MS
    max_pending: int = 50_000_000
    arm_timeout_ms: int = HOUR_MS
    idle_timeout_ms: int = 7 * DAY_MS


class Declaration(Struct, frozen=True, omit_defaults=True):
    """An experiment's arms, and the settings in which it departs from the defaults."""

    arms: tuple[str, ...] = ()
    policy: Policy | None = None
    exploration: float | None = None
    window_ms: int | None = None
    min_weight: float | None = None
    half_life_ms: int | None = None
    holdout: float | None = None
    control: str | None = None
    max_reward: float | None = None
    per: Per | None = None
    goal: str | None = None
    watch: tuple[str, ...] | None = None
    duration_ms: int | None = None
    segment_by: tuple[str, ...] | None = None

    def over(self, defaults: Config) -> Config:
        given = {field: getattr(self, field) for field in Config.__struct_fields__}
        given["control"] = self.control or self.arms[0]
        return structs.replace(defaults, **{k: v for k, v in given.items() if v is not None})
