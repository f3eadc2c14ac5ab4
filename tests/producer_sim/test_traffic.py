from collections import Counter

import msgpack
import numpy as np
import pytest
from kafka.record import MemoryRecords

from consumer import Decision
from consumer.core.decision import ArmDecision
from producer_sim.scenario import Arm, Scenario
from producer_sim.traffic import Traffic

ARMS = (Arm("a", 0.5, mean=3, sd=1), Arm("a longer name, naïvely", 0.2), Arm("0" * 36, 0.1))
MESSY = Scenario(
    "messy", ARMS, 700, delay_median_ms=900, duplicates=0.1, malformed=0.05, disorder_ms=800
)
WINDOW_MS = 3_000


def decision(weights, **fields):
    arms = [ArmDecision(arm, 0, 0, 0, None, None, None, None, w) for arm, w in weights.items()]
    return Decision("messy", "e", 1, 0, "kl-ucb", "a", None, None, tuple(arms), **fields)


def records(traffic, followed=None):
    steps = [traffic.advance(until_ms, followed) for until_ms in range(250, 12_001, 250)]
    for events in [*steps, traffic.finish()]:
        for data in traffic.encode(events, 0):
            batch = MemoryRecords(data).next_batch()
            yield from ((record.timestamp, record.value) for record in batch)


@pytest.mark.parametrize("seed", range(3))
def test_the_true_counts_are_those_of_a_recount(seed):
    traffic = Traffic(MESSY, seed, WINDOW_MS)
    seen, fates = {}, Counter()
    for time_ms, value in records(traffic):
        try:
            event = msgpack.unpackb(value)
        except ValueError:
            fates["malformed"] += 1
            continue
        key = event["type"], event["impression_id"]
        fates["duplicate"] += key in seen
        seen[key] = event | {"time_ms": time_ms}

    impressions, clicks, reward = Counter(), Counter(), Counter()
    for (kind, impression_id), event in seen.items():
        shown = seen["impression", impression_id]
        late = event["time_ms"] - shown["time_ms"] > WINDOW_MS
        fates["late" if late else "counted"] += 1
        impressions[shown["arm"]] += kind == "impression"
        if kind == "click" and not late:
            clicks[shown["arm"]] += 1
            reward[shown["arm"]] += event["reward"]

    names = [arm.name for arm in ARMS]
    assert impressions.total() == 700 * 12
    assert traffic.impressions.tolist() == [impressions[arm] for arm in names]
    assert traffic.clicks.tolist() == [clicks[arm] for arm in names]
    assert traffic.reward == pytest.approx([reward[arm] for arm in names])
    assert traffic.fates == fates and min(fates.values()) > 100


def test_events_are_sent_within_the_disorder_of_their_time():
    traffic = Traffic(MESSY, 0, WINDOW_MS)
    lags_ms = np.concatenate(
        [now - traffic.advance(now, None)["time_ms"] for now in range(100, 20_000, 100)]
    )
    assert lags_ms.min() >= 0 and 800 < lags_ms.max() < 900


def test_the_holdout_is_served_evenly_and_the_rest_by_weight():
    weights = {"a": 0.75, ARMS[1].name: 0.25, ARMS[2].name: 0, "someone else's": 0}
    followed = decision(weights, holdout=0.2, holdout_arms=("a", ARMS[2].name))
    traffic = Traffic(Scenario("messy", ARMS, 2_000), 0, WINDOW_MS)
    events = [msgpack.unpackb(value) for _, value in records(traffic, followed)]
    served = Counter((e["arm"], e.get("holdout", False)) for e in events if "arm" in e)
    expected = {("a", False): 0.6, (ARMS[1].name, False): 0.2}
    expected |= {("a", True): 0.1, (ARMS[2].name, True): 0.1}
    assert {k: n / served.total() for k, n in served.items()} == pytest.approx(expected, abs=0.01)


def test_a_seed_repeats_the_traffic_but_not_its_ids():
    runs = [Traffic(MESSY, 5, WINDOW_MS) for _ in range(2)]
    first, second = (list(records(traffic)) for traffic in runs)
    assert [time_ms for time_ms, _ in first] == [time_ms for time_ms, _ in second]
    assert runs[0].reward.tolist() == runs[1].reward.tolist()
    assert not set(first) & set(second)
