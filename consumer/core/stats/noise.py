"""How rewards scatter, which decides how much one impression says about an arm."""

import math

from consumer.core.native.jit import kernel
from consumer.core.stats.records import Floats

# (ceiling, variance). With no variance, a reward is taken to be 0 or the ceiling, like a click.
# With one, it is Gaussian.
Noise = tuple[float, float]

LARGEST_REWARD = 1e100  # as statistics see it, so that sums of squares stay finite
TINY = 1e-300
DENSE = 0.25  # rewards whose mean is more of their unit than this are not like rare clicks


@kernel
def tamed(reward: float) -> float:
    return min(max(reward, -LARGEST_REWARD), LARGEST_REWARD)


@kernel
def reward_unit(reward: float, squares: float) -> float:
    """The size of reward that would scatter as these do if all were alike: 1 for clicks."""
    unit = squares / reward
    return unit if TINY < unit < math.inf else 1.0


@kernel
def variance_of(shown: float, reward: float, squares: float) -> float:
    return max(squares - shown * tamed(reward / shown) ** 2, 0.0) / max(shown - 1, 1.0)


@kernel
def pooled_noise(
    shown: Floats, reward: Floats, squares: Floats, graded: bool, signed: bool
) -> Noise:
    """From the arms' totals, and whether any reward was other than 0 or 1, or negative."""
    all_shown = all_reward = all_squares = variances = tried = 0.0
    low, high, fewest = math.inf, -math.inf, math.inf
    for a in range(len(shown)):
        if shown[a]:
            mean = tamed(reward[a] / shown[a])
            low, high, fewest = min(low, mean), max(high, mean), min(fewest, shown[a])
            all_shown += shown[a]
            all_reward += mean * shown[a]
            all_squares += squares[a]
            variances += variance_of(shown[a], reward[a], squares[a])
            tried += 1
    if not graded or not tried:
        return max(high, 1.0), 0.0
    unit = reward_unit(all_reward, all_squares)
    if not signed and all_reward <= DENSE * unit * all_shown:
        return max(unit, 2 * high), 0.0
    # Until every arm has shown its own scatter, the gaps between arms may be nothing else.
    variance = variances / tried + (high - low) ** 2 / (2 * fewest)
    return 1.0, max(variance, 1e-12 * all_squares / all_shown, TINY)
