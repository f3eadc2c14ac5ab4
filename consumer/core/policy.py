"""From an experiment's counts to its decision."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from consumer.core.decision import ArmDecision, Decision
from consumer.core.experiment import Config
from consumer.core.jit import kernel
from consumer.core.tally import Tally


@kernel
def _kl_bound(mean: float, level: float, far: float) -> float:
    near = mean
    for _ in range(40):
        q = (near + far) / 2
        divergence = (1 - mean) * math.log((1 - mean) / (1 - q)) if mean < 1 else 0.0
        divergence += mean * math.log(mean / q) if mean > 0 else 0.0
        near, far = (q, far) if divergence < level else (near, q)
    return near


def decide(
    tally: Tally,
    experiment: int,
    config: Config,
    *,
    name: str,
    arms: Sequence[str],
    slots: NDArray[Any],
    active: NDArray[np.bool_],
    epoch: str,
    version: int,
    time_ms: int,
) -> Decision:
    counts = tally.arms[slots].tolist()
    n, k = 1 + sum(row[0] for row in counts), int(active.sum())
    rows: list[Any] = []
    for shown, _, reward in counts:
        if not shown:
            rows.append((None, None, None, None))
            continue
        mean = reward / shown
        if config.policy == "ucb1":
            radius = math.sqrt(config.exploration * math.log(n) / shown)
            rows.append((mean, mean - radius, mean + radius, mean + radius))
            continue
        rate, level = min(max(mean, 0.0), 1.0), math.log(40 * k * math.sqrt(shown)) / shown
        index = _kl_bound(rate, max(math.log(n / k / shown), 0.0) / shown, 1.0)
        rows.append((mean, _kl_bound(rate, level, 0.0), _kl_bound(rate, level, 1.0), index))
    playing = np.flatnonzero(active).tolist()
    tried = [a for a in playing if counts[a][0]]
    untried = [a for a in playing if not counts[a][0]]
    top = untried or [a for a in tried if rows[a][3] == max(rows[b][3] for b in tried)]
    best = top[zlib.crc32(f"{name}{n}".encode()) % len(top)]
    served = untried or ([best] if config.policy == "ucb1" else top)
    leader = arms[max(tried, key=lambda a: rows[a][0])] if tried else None
    standings = tuple(
        ArmDecision(arm, *counts[a], *rows[a], (a in served) / len(served))
        for a, arm in enumerate(arms)
    )
    return Decision(
        name, epoch, version, time_ms, config.policy, arms[best], leader, None, standings
    )
