import random
from bisect import bisect_right
from collections import defaultdict
from itertools import pairwise

import pytest

from consumer.worker.decide.limiter import Limiter

INTERVAL_S = 0.1


def play(changes, seconds, arms=lambda name: 2):
    """Sleep as the limiter asks, or less. `changes(now_s)` gives (name, lane) pairs."""
    limiter, rng = Limiter(INTERVAL_S), random.Random(0)
    now_s, sent, changed_s = 0.0, defaultdict(list), {}
    while now_s < seconds or limiter.wait_s(now_s) < float("inf"):
        for name, lane in changes(now_s) if now_s < seconds else ():
            limiter.queue(name, lane, now_s)
            changed_s[name] = now_s
        for name in limiter.due(now_s):
            sent[name].append(now_s)
            limiter.charge(arms(name))
        now_s += min(limiter.wait_s(now_s) + 1e-6, rng.uniform(0.001, 0.02))
    return sent, changed_s


def test_a_quiet_experiment_goes_at_once():
    limiter = Limiter(INTERVAL_S)
    for now_s in 5.0, 5.2, 60.0:
        limiter.queue("quiet", 0, now_s)
        assert limiter.wait_s(now_s) == 0
        assert list(limiter.due(now_s)) == ["quiet"]


def test_a_busy_experiment_goes_once_an_interval():
    sent, _ = play(lambda now_s: [("busy", 0)], seconds=5)
    gaps_s = [later - earlier for earlier, later in pairwise(sent["busy"])]
    assert INTERVAL_S - 1e-9 <= min(gaps_s) <= max(gaps_s) <= 1.3 * INTERVAL_S


@pytest.mark.parametrize("experiments", [50, 3_000])
def test_at_most_a_thousand_go_in_any_second_and_every_last_change_goes(experiments):
    rng = random.Random(experiments)

    def changes(now_s):  # with a lull, in which tokens could pile up
        return [(f"e{rng.randrange(experiments)}", 0) for _ in range(0 if 2 < now_s < 7 else 100)]

    sent, changed_s = play(changes, seconds=10)
    times_s = sorted(time_s for times_s in sent.values() for time_s in times_s)
    busiest = max(bisect_right(times_s, time_s + 1) - i for i, time_s in enumerate(times_s))
    assert min(900, 8 * experiments) < busiest <= 1_000
    assert all(sent[name][-1] >= time_s for name, time_s in changed_s.items())


def test_a_flood_of_learnt_names_does_not_starve_declared_experiments():
    def changes(now_s):
        flood = [(f"{now_s}-{number}", "learnt") for number in range(30)]
        return flood + [(f"declared-{number}", "declared") for number in range(20)]

    sent, _ = play(changes, seconds=3)
    for number in range(20):
        times_s = [0, *sent[f"declared-{number}"]]
        assert times_s[-1] > 2.9
        assert max(later - earlier for earlier, later in pairwise(times_s)) < 2 * INTERVAL_S


def test_large_decisions_go_more_slowly_and_hold_up_no_other_lane():
    def changes(now_s):
        return [("declared", "declared"), *((f"wide-{number}", "learnt") for number in range(200))]

    sent, _ = play(changes, seconds=5, arms=lambda name: 2 if name == "declared" else 400)
    assert max(later - earlier for earlier, later in pairwise(sent.pop("declared"))) < 0.2
    arms_a_second = 400 * sum(time_s < 5 for times_s in sent.values() for time_s in times_s) / 5
    assert 20_000 < arms_a_second <= 25_000


def test_a_quiet_experiment_goes_at_once_while_busy_ones_use_every_token():
    limiter = Limiter(INTERVAL_S)
    for step in range(3_000):
        now_s, is_probing = step / 1_000, step % 301 == 300
        for number in range(120):
            limiter.queue(f"busy-{number}", 0, now_s)
        if is_probing:
            limiter.queue("quiet", 0, now_s)
        assert ("quiet" in list(limiter.due(now_s))) == is_probing


def test_a_backlog_slows_decisions_only_while_it_lasts():
    limiter, sent_s = Limiter(INTERVAL_S), []
    for step in range(192):  # in 64ths of a second, so that rounding moves no round
        now_s, limiter.has_backlog = step / 64, step < 60
        limiter.queue("busy", 0, now_s)
        sent_s += [now_s for _ in limiter.due(now_s)]
    assert [64 * time_s for time_s in sent_s[:6]] == [0, 13, 26, 39, 52, 60]
    assert len(sent_s) >= 22


def test_declared_experiments_keep_half_of_the_turns_in_a_flood():
    def changes(now_s):
        flood = [(f"{now_s}-{number}", "learnt") for number in range(30)]
        return flood + [(f"declared-{number}", "declared") for number in range(200)]

    sent, _ = play(changes, seconds=3)
    turns = [name.startswith("declared") for name in sent for time_s in sent[name] if time_s < 3]
    assert sum(turns) / len(turns) == pytest.approx(0.5, abs=0.02)
