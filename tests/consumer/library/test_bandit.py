import math
from collections import Counter

import numpy as np
import pytest

from consumer import Bandit, Engine, InputError


def plain_ucb1(table, exploration):
    pulls, sums, chosen = [0] * table.shape[1], [0.0] * table.shape[1], []
    for n, row in enumerate(table.tolist(), 1):
        indexes = [
            total / count + math.sqrt(exploration * math.log(n) / count) if count else math.inf
            for total, count in zip(sums, pulls, strict=True)
        ]
        chosen.append(arm := indexes.index(max(indexes)))
        pulls[arm] += 1
        sums[arm] += row[arm]
    return chosen


def generated(seed, rounds=1_500):
    random = np.random.default_rng(seed)
    means = random.random(2 + seed) / 2
    if seed % 2:
        return random.normal(means, 1, (rounds, len(means)))
    return (random.random((rounds, len(means))) < means).astype(float)


@pytest.mark.parametrize("exploration", [1.5, 2])
@pytest.mark.parametrize("seed", range(6))
def test_ucb1_is_the_plain_formula(seed, exploration):
    table = generated(seed)
    bandit = Bandit(table.shape[1], "ucb1", exploration, ties="first")
    assert bandit.play(table).tolist() == plain_ucb1(table, exploration)


@pytest.mark.parametrize("policy", ["ucb1", "kl-ucb"])
@pytest.mark.parametrize("seed", range(4))
def test_two_calls_play_and_engine_agree(policy, seed):
    table = generated(seed, 300)
    count = table.shape[1]
    bandit, engine, chosen = Bandit(count, policy, seed=1), Engine(policy=policy), []
    engine.declare("e", list(range(count)))
    for round_, row in enumerate(table):
        chosen.append(arm := bandit.take_action())
        indexes = [math.inf if a.index is None else a.index for a in engine.decide("e").arms]
        if policy == "ucb1" or not seed % 2:  # a Bandit caps no reward
            assert indexes[arm] == pytest.approx(max(indexes), rel=1e-6)
        bandit.receive_reward(arm, row[arm])
        engine.impressions("e", [arm], [round_])
        if row[arm]:
            engine.clicks("e", [round_], rewards=[row[arm]])
    assert Bandit(count, policy, seed=1).play(table).tolist() == chosen


def test_ties_are_even():
    firsts = Counter(Bandit(["a", "b", "c"], seed=seed).take_action() for seed in range(900))
    assert all(250 < firsts[arm] < 350 for arm in "abc")


@pytest.mark.parametrize(
    "call",
    [
        lambda: Bandit(0),
        lambda: Bandit("ab"),
        lambda: Bandit([1, 1]),
        lambda: Bandit(2, policy="ucb2"),
        lambda: Bandit(2, exploration=-1),
        lambda: Bandit(2).receive_reward(2, 1),
        lambda: Bandit(2).receive_reward(0, math.nan),
        lambda: Bandit(2).receive_reward(0, "1"),
        lambda: Bandit(2).play([[1, 2, 3]]),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(InputError):
        call()


def test_an_arm_with_steady_rewards_does_not_shut_out_a_better_one_with_rare_rewards():
    for seed in range(20):
        bandit, paid = Bandit(2, seed=seed), np.random.default_rng(seed).random(2_000) < 0.3
        bandit.play(np.column_stack([np.ones(len(paid)), 10 * paid]))
        assert bandit.selections[1] > 1_000
