"""From a decision and a request to an arm. docs/openfeature.md specifies it for other languages.

The unit's hash gives it a side of the holdout and a seed. A unit keeps its previous arm while that
is in play. Otherwise its seed runs a `Race`: among even shares in the holdout, and outside it
among the weights of its segment. What a race needs is worked out once for each decision, when a
request first needs it.
"""

import logging
import math
import random
import struct
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from hashlib import sha256

from msgspec import Struct

from consumer.core.decision import Decision
from consumer.core.spelling import spelling
from consumer.serving.race import Race
from consumer.serving.segments import SegmentIndex

log = logging.getLogger(__name__)

_MAX_CACHED_RACES = 1024
_HOLDOUT = -1  # in place of a segment
_two_words = struct.Struct(">QQ").unpack_from

Offer = tuple[str, ...] | None  # the only arms that a request can show, if it says


class Choice(Struct, frozen=True, gc=False):
    """What to serve. Put `arm`, and `holdout` if it is true, on the impression."""

    arm: str
    probability: float  # that such a request gets this arm, on its side of the holdout
    version: int | None  # of the decision, if there is one
    holdout: bool


class Chooser:
    """Serves one decision, or an experiment that has none yet."""

    def __init__(self, experiment: str, decision: Decision | None) -> None:
        self.decision = decision
        self._prefix = experiment.encode("utf-8", "surrogatepass") + b"\0"
        self._version = decision.version if decision else None
        self._arms = decision.arms if decision else ()
        self._ended = bool(decision and decision.ended)
        running = None if self._ended else decision
        self._holdout_below = int((running.holdout or 0) * 2**64) if running else 0
        self._segments = (running and running.segments) or ()
        self._index = SegmentIndex(self._segments) if self._segments else None
        self._races: dict[tuple[int, Offer], Race[Choice]] = {}
        self._in_play: dict[Offer, set[str]] = {}

    def choose(
        self,
        unit: object,
        offer: Offer = None,
        context: Mapping[str, object] | None = None,
        previous: object = None,
    ) -> Choice | None:
        """None if there is no arm to choose."""
        if unit is None:
            key = random.randbytes(16)
        else:
            key = unit if isinstance(unit, bytes) else str(unit).encode("utf-8", "surrogatepass")
        seed, group = _two_words(sha256(self._prefix + key).digest())
        held_out = group < self._holdout_below

        if previous is not None and not self._ended:
            kept = spelling(previous)
            if kept in self._playing(offer):
                # Without a unit the side is drawn afresh, and says nothing of how the arm came.
                return Choice(kept, 1.0, self._version, held_out and unit is not None)
        segment = _HOLDOUT if held_out else self._index.place(context) if self._index else 0
        return (self._races.get((segment, offer)) or self._race(segment, offer)).winner(seed)

    def odds(self, offer: Offer, context: Mapping[str, object]) -> list[tuple[Choice, float]]:
        """Each choice that a new unit could get, and its chance. For simulations."""
        segment = self._index.place(context) if self._index else 0
        holdout = self._holdout_below / 2**64
        return [
            (choice, share * choice.probability)
            for side, share in ((segment, 1 - holdout), (_HOLDOUT, holdout))
            for choice in self._choices(side, offer).values()
        ]

    def _playing(self, offer: Offer) -> set[str]:
        """The arms that a request may be served."""
        if offer in self._in_play:
            return self._in_play[offer]
        playing = {arm.arm for arm in self._arms if arm.state is None}
        if self.decision and self.decision.holdout_arms:
            playing.intersection_update(self.decision.holdout_arms)
        if offer is not None:
            offered = set(map(str, offer))
            if self.decision and self.decision.declared:
                listed = playing.union(arm.arm for arm in self._arms if arm.state == "paused")
                for name in sorted(offered - listed):
                    _warn_once(self.decision.experiment, name)
                playing &= offered
            else:  # a retired arm that is on offer is back
                barred = {arm.arm for arm in self._arms if arm.state in ("paused", "removed")}
                playing = offered - barred
        if len(self._in_play) >= _MAX_CACHED_RACES:
            self._in_play.clear()
        self._in_play[offer] = playing
        return playing

    def _race(self, segment: int, offer: Offer) -> Race[Choice]:
        choices = self._choices(segment, offer)
        weights = {arm: choice.probability for arm, choice in choices.items()}
        if len(self._races) >= _MAX_CACHED_RACES:
            self._races.clear()
        race = self._races[segment, offer] = Race(weights, choices)
        return race

    def _choices(self, segment: int, offer: Offer) -> dict[str, Choice]:
        playing, held_out = self._playing(offer), segment == _HOLDOUT
        if held_out:
            weights = _even(playing)
        else:
            weights = self._weights(segment, playing)
            if offer is not None:
                weights = self._fitted(weights, playing)
        return {arm: Choice(arm, w, self._version, held_out) for arm, w in weights.items()}

    def _weights(self, segment: int, playing: set[str]) -> dict[str, float]:
        """The published ones. Past the last segment come the arms' own."""
        weights: Iterable[float] = (arm.weight for arm in self._arms)
        if segment < len(self._segments):
            weights = self._segments[segment].weights
        return {
            arm.arm: weight
            for arm, weight in zip(self._arms, weights, strict=False)
            if arm.state is None and arm.arm in playing
        }

    def _fitted(self, weights: dict[str, float], offered: set[str]) -> dict[str, float]:
        """Scaled to fill the offer, less an even share for each arm that has no weight yet."""
        if not weights:
            return _even(offered)
        if not any(weights.values()):
            known = (arm for arm in self._arms if arm.arm in weights)
            indexes = {arm.arm: math.inf if arm.index is None else arm.index for arm in known}
            highest = max(indexes.values())
            weights = {arm: float(index == highest) for arm, index in indexes.items()}
        # An ended experiment learns no arms, so a new one would keep its trial share for ever.
        new = set() if self._ended else offered - weights.keys()
        scale = (1 - len(new) / len(offered)) / sum(weights.values())
        return {arm: w * scale for arm, w in weights.items()} | dict.fromkeys(new, 1 / len(offered))


def _even(arms: Collection[str]) -> dict[str, float]:
    return {arm: 1 / len(arms) for arm in arms}


@lru_cache(maxsize=1 << 16)
def _warn_once(experiment: str, arm: str) -> None:
    log.warning("arm %r is not served: experiment %r is declared without it", arm, experiment)
