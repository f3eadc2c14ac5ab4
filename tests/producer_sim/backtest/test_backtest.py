import json
from dataclasses import replace
from math import comb

import numpy as np
import pytest

from consumer import InputError
from producer_sim import backtest as command
from producer_sim.backtest.estimate import estimate
from producer_sim.backtest.results import backtest
from producer_sim.tables.log import Log
from tests.support import logs
from tests.support.printing import printed


def site(seed, rates, rows=20_000):
    return logs.Site(np.random.default_rng(seed), np.tile(rates, (rows, 1)), 0, None)


@pytest.mark.parametrize(("rows", "clicks"), [(200, 1), (200, 7), (1_000, 500), (100, 97)])
def test_equal_rows_get_about_the_exact_binomial_interval(rows, clicks):
    def chance(rate, counts):
        return sum(comb(rows, k) * rate**k * (1 - rate) ** (rows - k) for k in counts)

    _, lower, upper = estimate(1.0 * (np.arange(rows) < clicks), np.ones(rows), None)
    assert 0.015 < chance(upper, range(clicks + 1)) < 0.03
    assert chance(max(lower, 0), range(clicks, rows + 1)) < 0.03


@pytest.mark.parametrize(
    ("logger", "returning"),
    [(logs.uneven, True), (logs.epsilon_greedy, False), (logs.worker, False)],
)
def test_intervals_hold_the_true_value(logger, returning):
    held = []
    for seed in range(20):
        truth = logs.Site.drawn(seed, 4_000, returning)
        result = backtest(truth.log(logger), ["kl-ucb", "even"], seed)
        for policy, (_, lower, upper) in result.estimates.items():
            held.append(lower <= truth.value(result.plays[policy]) <= upper)
    assert len(held) >= 28
    assert np.mean(held) >= 0.9


def test_a_returning_user_is_not_new_evidence():
    rewards = np.random.default_rng(0).random(300)
    once = estimate(rewards, np.ones(300), None)
    often = estimate(rewards.repeat(20), np.ones(6_000), np.arange(300).repeat(20))
    assert often == pytest.approx(once, rel=0.01)


def test_the_command_undoes_a_logger_that_favoured_the_worst_arm(tmp_path, capsys):
    def favours_the_first(random, arms):
        while True:
            yield np.array([0.8, 0.1, 0.1])

    log, names = site(0, [0.02, 0.05, 0.2]).log(favours_the_first), ["$\\x{$", "\x1b[2J", "[/b]"]
    rows = zip(log.shown, log.rewards, log.probabilities, strict=True)
    path, plot = tmp_path / "log.csv", tmp_path / "plot.png"
    path.write_text(
        "cell,reward,probability\n" + "".join(f"{names[a]},{r},{p}\n" for a, r, p in rows)
    )
    result = json.loads(printed(command, capsys, path, "--arm", "cell", "--json", "--plot", plot))
    even, ours = result["policies"]["even"], result["policies"]["kl-ucb"]
    assert result["logged_mean"] == log.rewards.mean()
    assert 0.07 < even["lower"] < even["mean"] < even["upper"] < 0.11
    assert 0.14 < ours["lower"] < ours["mean"] < ours["upper"] < 0.23
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert "kl-ucb would have earned more" in printed(command, capsys, path, "--arm", "cell")


def test_logs_that_cannot_support_an_answer():
    fair = site(1, [0.02, 0.05, 0.08]).log(logs.uniform)
    adaptive = site(1, [0.02, 0.05, 0.08]).log(logs.epsilon_greedy)
    for log, cause in [
        (replace(fair, rewards=0 * fair.rewards), "every reward is 0"),
        (replace(fair, probabilities=np.ones(20_000)), "every probability is 1"),
        (replace(adaptive, probabilities=None), "not drawn in fixed shares"),
    ]:
        with pytest.raises(InputError, match=cause):
            backtest(log, ["even"], 0)

    def drops_an_arm(random, arms):
        for batch in range(1_000):
            yield np.array([1 / 3] * 3 if batch < 20 else [0.5, 0.5, 0])

    for log, cause in [
        (site(1, [0.02, 0.05, 0.08]).log(drops_an_arm), "it would show 'arm 2' 6,667 times"),
        (replace(adaptive, probabilities=fair.probabilities), "probabilities are not those"),
        (replace(fair, probabilities=fair.probabilities / 2), "probabilities are not those"),
        (Log(fair.arms, np.arange(12) % 3, 1.0 * (np.arange(12) < 4)), "worth only 12"),
    ]:
        result = backtest(log, ["even"], 0)
        assert not result.estimates
        assert cause in result.refused["even"]
