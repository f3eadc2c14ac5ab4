"""The policies for notebooks: choose an arm, see its reward, and choose again."""

import math
from collections.abc import Hashable, Iterable
from numbers import Integral
from reprlib import repr as brief
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from consumer.core import limits
from consumer.core.experiment import Policy
from consumer.core.stats import rounds
from consumer.core.stats.indexes import FIRST
from consumer.errors import InputError
from consumer.settings import values

_SETTINGS: dict[str, values.Reader] = {
    "policy": values.one_of(*get_args(Policy)),
    "exploration": values.number(0, 10**12),
    "ties": values.one_of("random", "first"),
    "seed": values.integer(0, 2**64),
}
_CELLS_AT_ONCE = 1 << 20  # so that Ctrl-C is heard


class Bandit:
    """`arms` is a number of arms, to play the integers from 0, or the arms themselves.

    >>> bandit = Bandit(arms=2, policy="ucb1", ties="first")
    >>> bandit.take_action()
    0
    >>> bandit.receive_reward(0, 4.0)
    >>> bandit.take_action()
    1
    """

    def __init__(
        self,
        arms: int | Iterable[Hashable],
        policy: Policy = "kl-ucb",
        exploration: float = 1.5,
        ties: Literal["random", "first"] = "random",
        seed: int | None = None,
    ) -> None:
        typed = {"policy": policy, "exploration": exploration, "ties": ties, "seed": seed}
        given = values.table(typed, _SETTINGS)
        self.arms = _listed(arms)
        self._places = {arm: place for place, arm in enumerate(self.arms)}
        self._totals = rounds.new_totals(len(self.arms))
        draw = int(np.random.default_rng(given.get("seed")).integers(1 << 62))
        self._game = (
            self._totals,
            rounds.POLICIES.index(given["policy"]),
            given["exploration"],
            FIRST if given["ties"] == "first" else draw,
        )

    def take_action(self) -> Any:
        """The arm with the highest index. It stays the same until a reward is received."""
        return self.arms[rounds.choose(*self._game)]

    def receive_reward(self, arm: Hashable, reward: float) -> None:
        """Count one pull of `arm`."""
        try:
            place, finite = self._places[arm], math.isfinite(reward)
        except KeyError:
            raise InputError(f"{brief(arm)} is not among the arms, {brief(self.arms)}") from None
        except TypeError, OverflowError:
            finite = False
        if not finite:
            raise InputError(f"give an arm and a finite number, not {brief((arm, reward))}")
        rounds.record(self._totals, place, float(reward))

    def play(self, rewards: ArrayLike) -> NDArray[np.int64]:
        """Play a table with a row a round and a column an arm. Gives each round's column."""
        try:
            table = np.ascontiguousarray(rewards, np.float64)
        except TypeError, ValueError:
            raise InputError("rewards must be a table of numbers") from None
        if table.shape[1:] != (len(self.arms),) or not np.isfinite(table).all():
            raise InputError(f"rewards must have {len(self.arms)} finite numbers in each row")
        chosen = np.empty(len(table), np.int64)
        step = _CELLS_AT_ONCE // len(self.arms)
        for start in range(0, len(table), step):
            rounds.play(*self._game, table[start : start + step], chosen[start : start + step])
        return chosen

    @property
    def selections(self) -> list[int]:
        """How often each arm has been pulled."""
        return [int(pulls) for pulls in self._totals[rounds.PULLS]]

    @property
    def rewards(self) -> list[float]:
        """Each arm's total reward."""
        return [float(reward) for reward in self._totals[rounds.REWARD]]


def _listed(arms: Any) -> list[Any]:
    if isinstance(arms, Integral):
        with values.about("arms"):
            return list(range(values.integer(1, limits.MAX_ARMS)(arms)))
    listed = [] if isinstance(arms, str) or not isinstance(arms, Iterable) else list(arms)
    if not 1 <= len(set(listed)) == len(listed) <= limits.MAX_ARMS:
        raise InputError(
            f"arms must be a number, or a list of 1 to {limits.MAX_ARMS:,} distinct arms"
        )
    return listed
