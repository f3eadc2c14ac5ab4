"""The closed loop offline: an `Engine` decides, a `World` responds, and clicks come late."""

from dataclasses import dataclass

import numpy as np

from consumer import Engine
from producer_sim.scenario import Scenario
from producer_sim.world import Floats, World

POLICIES = ("kl-ucb", "ucb1", "even")
MAX_POINTS = 400  # decisions kept for plots

_CLICK = np.dtype([("id", "i8"), ("time_ms", "i8"), ("reward", "f8")])


@dataclass(frozen=True)
class Run:
    """One seed of one policy. Tables have a row for each point and a column for each arm."""

    impressions: Floats  # so far, at each point
    regret: Floats  # expected reward lost so far, against always serving the best arm
    selections: Floats  # so far
    lower: Floats
    upper: Floats
    means: Floats  # the true ones
    winner: int | None


def run_loop(scenario: Scenario, policy: str, seed: int, impressions: int, batch: int) -> Run:
    world, engine, name = World(scenario, seed), Engine(), scenario.experiment
    engine.declare(name, **scenario.declaration(policy="kl-ucb" if policy == "even" else policy))
    names, count = np.array(world.arms, object), len(world.arms)
    order = np.argsort(np.argsort(names))  # each arm's place in a decision
    holdout = float(scenario.declare.get("holdout", 0))
    decision, waiting = engine.decide(name), np.zeros(0, _CLICK)
    regret, selections, points = 0.0, np.zeros(count), []
    starts = range(0, impressions, batch)
    for step, start in enumerate(starts, 1):
        ids = np.arange(start, min(start + batch, impressions))
        times_ms = (ids * (1000 / scenario.impressions_per_second)).astype(np.int64)
        even = 1.0 if policy == "even" else holdout
        weights = np.array([arm.weight for arm in decision.arms])[order]
        shown = world.serve((1 - even) * weights + even / count, len(ids))
        clicks = world.respond(shown, times_ms)
        made = np.zeros(len(clicks.impression), _CLICK)
        made["id"], made["reward"] = ids[clicks.impression], clicks.reward
        made["time_ms"] = times_ms[clicks.impression] + clicks.delay_ms
        waiting = np.concatenate([waiting, made])
        due = waiting["time_ms"] <= times_ms[-1]
        come, waiting = waiting[due], waiting[~due]
        come = come[np.argsort(come["time_ms"])]
        engine.impressions(name, names[shown], ids, times_ms)
        engine.clicks(name, come["id"], come["time_ms"], come["reward"])
        decision = engine.decide(name)

        means = world.means(float(times_ms.mean()))
        regret += float((means.max() - means[shown]).sum())
        selections = selections + np.bincount(shown, minlength=count)
        if step * MAX_POINTS // len(starts) > (step - 1) * MAX_POINTS // len(starts):
            bounds = np.array([(arm.lower, arm.upper) for arm in decision.arms], float)[order]
            points.append((ids[-1] + 1, regret, selections, *bounds.T, means))
    seen, regrets, chosen, lower, upper, truth = map(np.array, zip(*points, strict=True))
    winner = None if decision.winner is None else world.arms.index(decision.winner)
    return Run(seen, regrets, chosen, lower, upper, truth, winner)
