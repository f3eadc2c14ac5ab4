"""Picks one of several weighted arms for a unit's seed, so that few units move when weights do.

Each arm multiplies the seed by a number of its own, modulo 2⁶⁴, which gives it a uniform draw. The
draw becomes an exponential time at a rate that is the arm's weight, and the earliest time wins.
An arm wins as often as its weight says, and loses a unit only to an arm that has gained on it.

Weights sum to 1, so however many arms there are, only about `HORIZON` of them finish before that
time, and the winner is among them. A long race finds those first, for all arms at once: the
multipliers lie side by side in one huge integer, each in a lane of 128 bits, and a single
multiplication fills every lane with its draw.
"""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import sha256

LONG_RACE = 32  # arms; with fewer, it is quicker to time each one
HORIZON = 4.0  # once in e⁴ races no arm is that early, and then all are timed
_LANE_BITS = 128


class Race[Prize]:
    __slots__ = ("_draw_bits", "_flag_bits", "_limits", "_multipliers", "_runners")

    def __init__(self, weights: Mapping[str, float], prizes: Mapping[str, Prize]) -> None:
        """`prizes` has what to return for each arm."""
        arms = sorted((a for a in weights if weights[a] > 0), key=lambda a: (-weights[a], a))
        self._runners = [(_multiplier(arm), 2.0**-64 / weights[arm], prizes[arm]) for arm in arms]
        self._multipliers = 0
        if len(arms) >= LONG_RACE:
            self._multipliers = _lanes(map(_multiplier, arms))
            self._flag_bits = _lanes([1 << 64] * len(arms))
            self._draw_bits = self._flag_bits - (self._flag_bits >> 64)
            # Taking a draw from its limit borrows the lane's flag if the arm is past the horizon.
            limits = (int(-math.expm1(-HORIZON * weights[arm]) * 2**64) for arm in arms)
            self._limits = self._flag_bits + _lanes(limits)

    def winner(self, seed: int) -> Prize | None:
        """None if no arm has any weight."""
        runners = (self._multipliers and self._early_runners(seed)) or self._runners
        winner, earliest = None, math.inf
        for multiplier, scale, prize in runners:
            draw = seed * multiplier & 0xFFFF_FFFF_FFFF_FFFF
            if scale * draw < earliest:  # −ln(1 − u) ≥ u, which spares most logarithms
                time = math.log1p((draw >> 11) * -(2.0**-53)) * scale * -(2.0**64)
                if time < earliest:
                    winner, earliest = prize, time
        return winner

    def _early_runners(self, seed: int) -> list[tuple[int, float, Prize]]:
        flags = self._limits - (seed * self._multipliers & self._draw_bits) & self._flag_bits
        early = []
        while flags:
            highest = flags.bit_length() - 1
            early.append(self._runners[highest // _LANE_BITS])
            flags ^= 1 << highest
        return early


def _lanes(numbers: Iterable[int]) -> int:
    """The first number takes the lowest lane."""
    packed = b"".join(number.to_bytes(_LANE_BITS // 8, "little") for number in numbers)
    return int.from_bytes(packed, "little")


@lru_cache(maxsize=1 << 16)
def _multiplier(arm: str) -> int:
    return int.from_bytes(sha256(arm.encode("utf-8", "surrogatepass")).digest()[:8]) | 1
