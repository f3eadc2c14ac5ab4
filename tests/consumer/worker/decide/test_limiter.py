import random
from collections import defaultdict
from itertools import accumulate, pairwise
from operator import sub

import pytest

from consumer.worker.decide.limiter import Limiter

INTERVAL_S = 0.1


def emptied():
    """A limiter that has just spent its whole burst."""
    limiter = Limiter(INTERVAL_S)
    limiter.queue("earlier", 0, 0.0)
    for _ in limiter.due(0.0):
        limiter.charge(25 * 10_000)
    return limiter


def play(changes, seconds, arms=lambda name: 2, limiter=None):
    """Sleep as the limiter asks, or less. `changes(now_s)` gives (name, lane) pairs."""
    limiter, rng = limiter or Limiter(INTERVAL_S), random.Random(0)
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
def test_no_span_has_more_than_the_burst_and_the_rate_and_every_last_change_goes(experiments):
    rng = random.Random(experiments)

    def changes(now_s):  # with a lull, in which tokens could pile up
        return [(f"e{rng.randrange(experiments)}", 0) for _ in range(0 if 4 < now_s < 18 else 100)]

    sent, changed_s = play(changes, seconds=24)
    times_s = sorted(time_s for times_s in sent.values() for time_s in times_s)
    # How far the count has run ahead of 1,000 a second, and the most that this rose in any span.
    leads = [count - 1_000 * time_s for count, time_s in enumerate(times_s)]
    burst = 1 + max(map(sub, leads, accumulate(leads, min), strict=True))
    assert (9_900 if experiments > 100 else 0) < burst <= 10_000.01
    assert all(sent[name][-1] >= time_s for name, time_s in changed_s.items())


def test_a_flood_of_learnt_names_does_not_starve_declared_experiments():
    def changes(now_s):
        flood = [(f"{now_s}-{number}", "learnt") for number in range(30)]
        return flood + [(f"declared-{number}", "declared") for number in range(20)]

    sent, _ = play(changes, seconds=3, limiter=emptied())
    for number in range(20):
        times_s = [0, *sent[f"declared-{number}"]]
        assert times_s[-1] > 2.9
        assert max(later - earlier for earlier, later in pairwise(times_s)) < 2 * INTERVAL_S


def test_large_decisions_go_more_slowly_and_hold_up_no_other_lane():
    def changes(now_s):
        return [("declared", "declared"), *((f"wide-{number}", "learnt") for number in range(200))]

    sent, _ = play(changes, 5, lambda name: 2 if name == "declared" else 400, emptied())
    assert max(later - earlier for earlier, later in pairwise(sent.pop("declared"))) < 0.2
    arms_a_second = 400 * sum(time_s < 5 for times_s in sent.values() for time_s in times_s) / 5
    assert 20_000 < arms_a_second <= 25_000


def test_a_quiet_experiment_goes_at_once_while_busy_ones_use_every_token():
    limiter = emptied()
    for step in range(3_000):
        now_s, is_probing = step / 1_000, step % 301 == 300
        for number in range(200):
            limiter.queue(f"busy-{number}", 0, now_s)
        if is_probing:
            limiter.queue("quiet", 0, now_s)
        assert ("quiet" in list(limiter.due(now_s))) == is_probing


def test_a_backlog_saves_the_burst_for_the_last_decisions():
    limiter, names, sent_s = Limiter(INTERVAL_S), [f"e{number}" for number in range(10_000)], []
    for step in range(4_000):  # blocks of events for three seconds, at 1.5 million a second
        now_s = step / 1_000
        if step <= 3_000 and step % 150 == 0:
            limiter.note_events(225_000, now_s)
            for name in names:
                limiter.queue(name, 0, now_s)
        sent_s += [now_s for _ in limiter.due(now_s)]
    during_s = [time_s for time_s in sent_s if time_s < 3]
    assert 500 < len(during_s) < 800
    assert max(later - earlier for earlier, later in pairwise(during_s)) < 0.13
    assert not any(name in limiter for name in names)


def test_a_normal_load_of_events_does_not_stretch_the_interval():
    limiter, sent = Limiter(INTERVAL_S), defaultdict(list)
    for step in range(3_000):
        now_s = step / 1_000
        if step % 50 == 0:
            limiter.note_events(2_500, now_s)
            for number in range(100):
                limiter.queue(f"e{number}", 0, now_s)
        for name in limiter.due(now_s):
            sent[name].append(now_s)
    assert min(map(len, sent.values())) >= 20


def test_declared_experiments_keep_half_of_the_turns_in_a_flood():
    def changes(now_s):
        flood = [(f"{now_s}-{number}", "learnt") for number in range(30)]
        return flood + [(f"declared-{number}", "declared") for number in range(200)]

    sent, _ = play(changes, seconds=3, limiter=emptied())
    turns = [name.startswith("declared") for name in sent for time_s in sent[name] if time_s < 3]
    assert sum(turns) / len(turns) == pytest.approx(0.5, abs=0.02)
