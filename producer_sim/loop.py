"""The closed loop offline: an `Engine` decides, an `Audience` responds, and clicks come late."""

from dataclasses import dataclass

import numpy as np

from consumer import Engine
from consumer.core.experiment import Config
from producer_sim.audience import EVENT, Audience, Events
from producer_sim.scenario import Scenario
from producer_sim.world import Floats, World

POLICIES = ("kl-ucb", "ucb1", "even")
MAX_POINTS = 400  # decisions kept for plots


@dataclass(frozen=True)
class Run:
    """One seed of one policy. Tables have a row for each point and a column for each arm."""

    impressions: Floats  # so far, at each point
    regret: Floats  # expected reward lost so far, against serving each visitor's best arm
    selections: Floats  # so far
    lower: Floats
    upper: Floats
    means: Floats  # the true ones
    winner: int | None
    best_share: float  # of impressions, on the arm that ends as the best for their segment


def run_loop(scenario: Scenario, policy: str, seed: int, impressions: int, batch: int) -> Run:
    config, engine, name = scenario.config(Config()), Engine(), scenario.experiment
    audience = Audience(scenario, seed, config)
    world = audience.world
    engine.declare(name, **scenario.declaration(policy="kl-ucb" if policy == "even" else policy))
    order = np.argsort(np.argsort(np.array(world.arms, object)))  # each arm's place in a decision
    decision, waiting = engine.decide(name), np.zeros(0, EVENT)
    selections, points = np.zeros((len(world.contexts), len(world.arms))), []
    starts = range(0, impressions, batch)
    for step, start in enumerate(starts, 1):
        count = min(batch, impressions - start)
        visits = audience.visit(count, None if policy == "even" else decision)
        now_ms = int(visits["time_ms"][-1])
        waiting = np.concatenate([waiting, audience.respond(visits)])
        due = waiting["time_ms"] <= now_ms
        come, waiting = waiting.compress(due), waiting.compress(~due)
        _count(engine, world, config, visits, come.take(np.argsort(come["time_ms"])))
        decision = engine.decide(name)

        np.add.at(selections, (visits["segment"], visits["arm"]), 1)
        if step * MAX_POINTS // len(starts) > (step - 1) * MAX_POINTS // len(starts):
            bounds = np.array([(arm.lower, arm.upper) for arm in decision.arms], float)[order]
            so_far = audience.served, audience.regret, selections.sum(axis=0)
            points.append((*so_far, *bounds.T, world.means(now_ms)))
    seen, regrets, chosen, lower, upper, truth = map(np.array, zip(*points, strict=True))
    winner = None if decision.winner is None else world.arms.index(decision.winner)
    means = world.segment_means(now_ms)
    on_best = selections[means == means.max(axis=1, keepdims=True)].sum()
    return Run(seen, regrets, chosen, lower, upper, truth, winner, float(on_best / impressions))


def _count(engine: Engine, world: World, config: Config, visits: Events, clicks: Events) -> None:
    name = world.scenario.experiment
    engine.impressions(
        name,
        np.array(world.arms, object)[visits["arm"]],
        visits["serial"],
        visits["time_ms"],
        visits["holdout"],
        units=visits["unit"],
        context={
            key: np.array([context[key] for context in world.contexts], object)[visits["segment"]]
            for key in config.segment_by
        },
    )
    engine.clicks(
        None if config.per == "unit" else name,
        clicks["serial"],
        clicks["time_ms"],
        clicks["reward"],
        units=clicks["unit"],
        reward_ids=(clicks["serial"] << 16) + clicks["sequel"],
        goal=config.goal,
    )
