from collections import Counter, defaultdict
from dataclasses import replace

import msgpack
import numpy as np
import pytest
from kafka.record import MemoryRecords

from consumer import Decision
from consumer.core.decision import ArmDecision, Segment
from consumer.core.experiment import Config
from producer_sim.scenario import Arm, Scenario
from producer_sim.traffic import Traffic

ARMS = (Arm("a", 0.5, mean=3, sd=1), Arm("a longer name, naïvely", 0.2), Arm("0" * 36, 0.1))
MESSY = Scenario(
    "messy", ARMS, 700, delay_median_ms=900, duplicates=0.1, malformed=0.05, disorder_ms=800
)
WINDOW_MS = 3_000
CONFIG = Config(window_ms=WINDOW_MS)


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
    traffic = Traffic(MESSY, seed, CONFIG)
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
    traffic = Traffic(MESSY, 0, CONFIG)
    lags_ms = np.concatenate(
        [now - traffic.advance(now, None)["time_ms"] for now in range(100, 20_000, 100)]
    )
    assert lags_ms.min() >= 0 and 800 < lags_ms.max() < 900


def test_the_holdout_is_served_evenly_and_the_rest_by_weight():
    weights = {"a": 0.75, ARMS[1].name: 0.25, ARMS[2].name: 0, "someone else's": 0}
    followed = decision(weights, holdout=0.3)
    traffic = Traffic(Scenario("messy", ARMS, 2_000), 0, CONFIG)
    events = [msgpack.unpackb(value) for _, value in records(traffic, followed)]
    served = Counter((e["arm"], e.get("holdout", False)) for e in events if "arm" in e)
    expected = {("a", False): 0.525, (ARMS[1].name, False): 0.175}
    expected |= {(arm.name, True): 0.1 for arm in ARMS}
    assert {k: n / served.total() for k, n in served.items()} == pytest.approx(expected, abs=0.01)


def test_a_seed_repeats_the_traffic_but_not_its_ids():
    runs = [Traffic(MESSY, 5, CONFIG) for _ in range(2)]
    first, second = (list(records(traffic)) for traffic in runs)
    assert [time_ms for time_ms, _ in first] == [time_ms for time_ms, _ in second]
    assert runs[0].reward.tolist() == runs[1].reward.tolist()
    assert not set(first) & set(second)


@pytest.mark.parametrize("per", ["unit", "impression"])
def test_a_shop_s_true_counts_are_those_of_a_recount(per):
    shop = replace(MESSY, malformed=0, returning=0.6, repeat_orders=0.4, refunds=0.2)
    traffic = Traffic(shop, 1, Config(window_ms=WINDOW_MS, per=per))
    events = sorted(((t, msgpack.unpackb(v)) for t, v in records(traffic)), key=lambda e: e[0])
    key = "unit" if per == "unit" else "impression_id"
    first, orders, arms_of = {}, defaultdict(dict), defaultdict(set)
    for time_ms, event in events:
        if event["type"] == "impression":
            first.setdefault(event[key], (time_ms, event["arm"]))
            arms_of[event["unit"]].add(event["arm"])
    for time_ms, event in events:
        if event["type"] == "click":
            assert ("experiment" in event) == ("impression_id" in event) == (per == "impression")
            if time_ms - first[event[key]][0] <= WINDOW_MS:
                orders[event[key]][event["reward_id"]] = event["reward"]

    assert len(arms_of) == pytest.approx(0.4 * 700 * 12, rel=0.05)
    assert max(map(len, arms_of.values())) == 1
    assert sum(len(own) > 2 and min(own.values()) < 0 for own in orders.values()) > 10
    for place, arm in enumerate(ARMS):
        own = [orders[who] for who, (_, shown) in first.items() if shown == arm.name]
        assert (traffic.impressions[place], traffic.clicks[place]) == (
            len(own),
            sum(map(bool, own)),
        )
        assert traffic.reward[place] == pytest.approx(sum(sum(each.values()) for each in own))


@pytest.mark.parametrize("rate", [500, 30_000])
def test_each_segment_is_served_by_its_own_weights(rate):
    names = [arm.name for arm in ARMS]
    tv = Segment({"device": "tv"}, names[1], (0, 0, 0), (0, 0, 0), (0, 0.8, 0.2))
    followed = decision(dict(zip(names, [1, 0, 0], strict=True)), segments=(tv,))
    scenario = Scenario("messy", ARMS, rate, attributes={"device": {"tv": 0.5, "phone": 0.5}})
    traffic = Traffic(scenario, 0, CONFIG)
    batches = traffic.encode(traffic.advance(6_000 if rate < 1_000 else 400, followed), 0)
    events = (msgpack.unpackb(r.value) for b in batches for r in MemoryRecords(b).next_batch())
    served = Counter((e["context"]["device"], e["arm"]) for e in events if "arm" in e)
    expected = {("phone", names[0]): 0.5, ("tv", names[1]): 0.4, ("tv", names[2]): 0.1}
    assert {k: n / served.total() for k, n in served.items()} == pytest.approx(expected, abs=0.03)
