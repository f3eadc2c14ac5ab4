"""From a decision and a unit to an arm. docs/serving.md specifies this for other languages.

Each arm draws an exponential time from the unit's hash, at a rate that is the arm's weight, and
the earliest wins. So a unit changes arm only when another arm gains weight relative to its own.
"""

import logging
import math
import random
import struct
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import sha256

from msgspec import Struct

from consumer.core.decision import Decision

log = logging.getLogger(__name__)

_MAX_CACHED_ARM_LISTS = 256
_two_words = struct.Struct(">QQ").unpack_from


class Choice(Struct, frozen=True, gc=False):
    """What to serve. Put `arm`, and `holdout` if it is true, on the impression."""

    arm: str
    probability: float  # of this arm, among the units on the same side of the holdout
    version: int | None  # of the decision, if there is one
    holdout: bool


# For each arm: its multiplier, 1 / (weight × 2⁶⁴), and the choice that serves it.
_Race = list[tuple[int, float, Choice]]


class Chooser:
    """Serves one decision, or an experiment that has none yet."""

    __slots__ = ("_holdout_below", "_prefix", "_races", "decision")

    def __init__(self, experiment: str, decision: Decision | None) -> None:
        self.decision = decision
        self._prefix = _utf8(experiment) + b"\0"
        holdout = decision.holdout if decision and not decision.ended else None
        self._holdout_below = int((holdout or 0) * 2**64)
        self._races: dict[tuple[str, ...] | None, tuple[_Race, _Race]] = {}

    def choose(self, unit: object, arms: tuple[str, ...] | None) -> Choice | None:
        """None if there is no arm to choose."""
        race, holdout_race = self._races.get(arms) or self._prepare(arms)
        if unit is None:
            key = random.randbytes(16)
        else:
            key = unit if isinstance(unit, bytes) else str(unit).encode("utf-8", "surrogatepass")
        seed, group = _two_words(sha256(self._prefix + key).digest())

        winner, earliest = None, math.inf
        for multiplier, scale, choice in holdout_race if group < self._holdout_below else race:
            draw = seed * multiplier & 0xFFFF_FFFF_FFFF_FFFF
            if scale * draw < earliest:  # −ln(1 − u) ≥ u, which spares most logarithms
                time = math.log1p((draw >> 11) * -(2.0**-53)) * scale * -(2.0**64)
                if time < earliest:
                    winner, earliest = choice, time
        return winner

    def _prepare(self, arms: tuple[str, ...] | None) -> tuple[_Race, _Race]:
        if len(self._races) >= _MAX_CACHED_ARM_LISTS:
            self._races.clear()
        decision = self.decision
        offered = None if arms is None else set(map(str, arms))
        if decision and decision.declared and offered:
            offered = _declared(decision, offered)
        weights = _weights(decision, offered)
        even: dict[str, float] = {}
        if decision and self._holdout_below:
            known = {arm.arm for arm in decision.arms}
            in_play = set(decision.holdout_arms or known)
            returning = {arm.arm for arm in decision.arms if arm.state == "retired"}
            if offered is not None:
                in_play = offered - (known - in_play - returning)
            even = _shares(in_play or weights)
        races = self._races[arms] = self._race(weights, False), self._race(even, True)
        return races

    def _race(self, weights: Mapping[str, float], holdout: bool) -> _Race:
        version = self.decision.version if self.decision else None
        return [
            (_multiplier(arm), 2.0**-64 / weight, Choice(arm, weight, version, holdout))
            for arm, weight in sorted(weights.items(), key=lambda item: (-item[1], item[0]))
            if weight > 0
        ]


def _declared(decision: Decision, offered: set[str]) -> set[str]:
    """Those on offer that the experiment lists. Any other would never be given a weight."""
    listed = offered.intersection(arm.arm for arm in decision.arms if arm.state is None)
    for arm in sorted(offered - listed):
        _warn_once(decision.experiment, arm)
    return listed


@lru_cache(maxsize=1 << 16)
def _warn_once(experiment: str, arm: str) -> None:
    log.warning("arm %r is not served: experiment %r is declared without it", arm, experiment)


def _weights(decision: Decision | None, offered: set[str] | None) -> dict[str, float]:
    """The decision's weights, fitted to the arms on offer."""
    arms = decision.arms if decision else ()
    if offered is None:
        return {arm.arm: arm.weight for arm in arms}
    # A retired arm that is on offer is back, and is tried as a new one is.
    known = [arm for arm in arms if arm.arm in offered and arm.state is None]
    if not known:
        return _shares(offered)
    weights = {arm.arm: arm.weight for arm in known}
    if not any(weights.values()):
        indexes = {arm.arm: math.inf if arm.index is None else arm.index for arm in known}
        highest = max(indexes.values())
        weights = {arm: float(index == highest) for arm, index in indexes.items()}
    # An ended experiment learns no arms, so a new one would keep its trial share for ever.
    new = set() if decision and decision.ended else offered - weights.keys()
    scale = (1 - len(new) / len(offered)) / sum(weights.values())
    return {arm: w * scale for arm, w in weights.items()} | dict.fromkeys(new, 1 / len(offered))


def _shares(arms: Iterable[str]) -> dict[str, float]:
    names = list(arms)
    return {arm: 1 / len(names) for arm in names}


@lru_cache(maxsize=1 << 16)
def _multiplier(arm: str) -> int:
    return int.from_bytes(sha256(_utf8(arm)).digest()[:8]) | 1


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
