"""Scenario files: the arms' true rewards, and how messy the traffic is."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from consumer import InputError, declaration, read_toml
from consumer.core.experiment import Config
from consumer.settings import values

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("scenarios").glob("*.toml"))}
DEFAULT = "ten-ads"
MAX_ARMS = 1_000
MAX_RATE = 10**7
MAX_SEGMENTS = 1_000

ByValue = Mapping[str, Mapping[str, float]]  # a number for each value of each attribute


@dataclass(frozen=True)
class Arm:
    """A click is worth 1, unless the arm has a `mean` and `sd` or has `ratings`."""

    name: str
    rate: float = 1.0  # the chance that an impression is clicked
    drift: tuple[tuple[int, float], ...] = ()  # (elapsed_ms, rate), joined by straight lines
    mean: float = 1.0
    sd: float = 0.0
    ratings: tuple[float, ...] = ()  # the shares of the ratings 1, 2, ..., which sum to 1
    factors: ByValue = field(default_factory=dict)  # on the rate


@dataclass(frozen=True)
class Scenario:
    """docs/simulator.md explains each of these."""

    experiment: str
    arms: tuple[Arm, ...]
    impressions_per_second: float = 1_000
    click_above: int | None = None
    delay_median_ms: int = 0
    delay_spread: float = 1.5
    season_period_ms: int = 86_400_000
    season_swing: float = 0.0
    returning: float = 0.0
    repeat_orders: float = 0.0
    refunds: float = 0.0
    attributes: ByValue = field(default_factory=dict)  # shares, which sum to 1
    duplicates: float = 0.0
    malformed: float = 0.0
    disorder_ms: int = 0
    declare: Mapping[str, Any] = field(default_factory=dict)

    def declaration(self, **settings: Any) -> dict[str, Any]:
        """The experiment's table, as `Admin.apply` and `Engine.declare` take it."""
        segments = {"segment_by": list(self.attributes)} if self.attributes else {}
        return {"arms": [arm.name for arm in self.arms], **segments, **self.declare, **settings}

    def config(self, defaults: Config) -> Config:
        """The settings that a worker with these defaults has in force."""
        return declaration(self.experiment, self.declaration()).over(defaults)


def load_scenario(source: str | Path = DEFAULT) -> Scenario:
    """Read a file, or the shipped scenario of that name."""
    path = Path(source)
    if not path.is_file():
        if str(source) not in SHIPPED:
            raise InputError(
                f"{str(source)!r} is neither a file nor a shipped scenario ({', '.join(SHIPPED)})"
            )
        path = SHIPPED[str(source)]
    document = read_toml(path)
    with values.about(path):
        given = values.table(document, _KEYS)
        if "arms" not in given:
            raise InputError("has no arms; under an [arms] heading, write lines such as a = 0.05")
        if "click_above" in given and not all(arm.ratings for arm in given["arms"]):
            raise InputError("click_above needs ratings for every arm")
        for key in given.keys() & _DURATIONS.keys():
            given[f"{key}_ms"] = given.pop(key)
        scenario = Scenario(**{"experiment": path.stem, **given})
        _check(scenario)
    return scenario


def _check(scenario: Scenario) -> None:
    """What no one key shows to be wrong."""
    for attribute in scenario.config(Config()).segment_by:
        if attribute not in scenario.attributes:
            raise InputError(f"segment_by: {attribute!r} is not under [attributes]")
    for arm in scenario.arms:
        if arm.ratings and (scenario.repeat_orders or scenario.refunds):
            raise InputError("repeat_orders and refunds cannot go with ratings")
        with values.about(f"arms: {arm.name!r}: factors"):
            for attribute, factors in arm.factors.items():
                if attribute not in scenario.attributes:
                    raise values.unknown("attribute", attribute, scenario.attributes)
                if strange := factors.keys() - scenario.attributes[attribute].keys():
                    raise values.unknown(attribute, min(strange), scenario.attributes[attribute])


_share = values.number(0, 1)


def _drift(value: object) -> tuple[tuple[int, float], ...]:
    if not isinstance(value, dict):
        raise InputError('must give rates by elapsed time, as in { "2m" = 0.1, "3m" = 0.02 }')
    return tuple(sorted((values.positive_duration_ms(at), _share(v)) for at, v in value.items()))


def _ratings(value: object) -> tuple[float, ...]:
    shares = list(map(values.number(0, 10**15), value)) if isinstance(value, list) else []
    if not (total := sum(shares)) or len(shares) > 100:
        raise InputError("must list the shares or counts of the ratings 1, 2, ..., up to 100")
    return tuple(share / total for share in shares)


def _by_value(value: object) -> ByValue:
    def numbers(table: object) -> dict[str, float]:
        if not isinstance(table, dict) or not table:
            raise InputError("must give a number for each value, as in { mobile = 0.6, tv = 0.4 }")
        return values.table(table, dict.fromkeys(map(values.name, table), values.number(0, 10**15)))

    if not isinstance(value, dict):
        raise InputError("must be a table, with lines such as device.mobile = 0.6")
    return values.table(value, dict.fromkeys(map(values.name, value), numbers))


def _attributes(value: object) -> ByValue:
    attributes = _by_value(value)
    if math.prod(map(len, attributes.values())) > MAX_SEGMENTS:
        raise InputError(f"can have at most {MAX_SEGMENTS:,} combinations of values")
    totals = {attribute: sum(shares.values()) for attribute, shares in attributes.items()}
    if not all(totals.values()):
        raise InputError("each needs a value with a share above 0")
    return {
        attribute: {name: share / totals[attribute] for name, share in shares.items()}
        for attribute, shares in attributes.items()
    }


def _arm(name: str, value: object) -> Arm:
    with values.about(repr(name)):
        given = (
            values.table(value, _ARM_KEYS) if isinstance(value, dict) else {"rate": _share(value)}
        )
        if not given.keys() & {"rate", "mean", "ratings"}:
            raise InputError("needs a rate, a mean or ratings")
        if "ratings" in given and given.keys() & {"mean", "sd"}:
            raise InputError("can have ratings, or a mean and sd, but not both")
    return Arm(values.name(name), **given)


def _arms(value: object) -> tuple[Arm, ...]:
    if not isinstance(value, dict) or not 1 <= len(value) <= MAX_ARMS:
        raise InputError(f"must be a table of 1 to {MAX_ARMS:,} arms, with lines such as a = 0.05")
    if misplaced := [name for name in value if name in _KEYS]:
        raise InputError(f"{misplaced[0]!r} belongs above the first [heading] of the file")
    return tuple(_arm(name, arm) for name, arm in value.items())


def _declare(value: object) -> Mapping[str, Any]:
    if not isinstance(value, dict) or "arms" in value:
        raise InputError("must be a table of the experiment's settings other than arms")
    return value


_ARM_KEYS: dict[str, values.Reader] = {
    "rate": _share,
    "drift": _drift,
    "mean": values.number(-(10**12), 10**12),
    "sd": values.number(0, 10**12),
    "ratings": _ratings,
    "factors": _by_value,
}
_DURATIONS: dict[str, values.Reader] = {
    "delay_median": values.duration_ms,
    "season_period": values.positive_duration_ms,
    "disorder": values.duration_ms,
}
_KEYS: dict[str, values.Reader] = {
    "experiment": values.name,
    "arms": _arms,
    "impressions_per_second": values.number(0.001, MAX_RATE),
    "click_above": values.integer(0, 100),
    "delay_spread": values.number(0, 5),
    "season_swing": _share,
    "returning": values.number(0, 0.99),
    "repeat_orders": values.number(0, 0.9),
    "refunds": _share,
    "attributes": _attributes,
    "duplicates": _share,
    "malformed": _share,
    "declare": _declare,
    **_DURATIONS,
}
