import itertools
import random

import pytest

from tests.support.recount import GRACE_MS, START_MS, WINDOW_MS, Event, recount, totals_of, traffic
from tests.support.shards import decisions, give, holding_no_spares, new_shard, report


@pytest.fixture
def no_spares():
    with holding_no_spares():
        yield


def shown(id_, at_ms, arm="a"):
    return Event(False, "e", arm, id_, START_MS + at_ms)


def clicked(id_, at_ms, reward=None):
    return Event(True, "e", None, id_, START_MS + at_ms, reward)


def assert_matches_recount(shard, events):
    totals, dropped = recount(events)
    shard.apply(report(START_MS + 100 * WINDOW_MS))
    assert totals_of(decisions(shard)) == totals
    ours = shard.dropped
    ours["unjoined_click"] = ours.pop("late_click") + ours.pop("unmatched_click")
    assert {reason: count for reason, count in ours.items() if count} == dropped
    assert len(shard.join) == 0


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_arrival_gives_the_recount(seed, no_spares):
    events = traffic(seed, 2000)
    rng = random.Random(seed)
    rng.shuffle(events)
    shard = new_shard()
    cuts = sorted({0, len(events), *rng.choices(range(len(events)), k=seed * 5)})
    for start, end in itertools.pairwise(cuts):
        give(shard, events[start:end])
    assert_matches_recount(shard, events)


@pytest.mark.parametrize("seed", range(10))
def test_expiry_on_the_heels_of_the_events_changes_no_count(seed, no_spares):
    events = traffic(seed, 3000)
    shard, most_held = new_shard(), 0
    for start in range(0, len(events), 20):
        give(shard, events[start : start + 20])
        shard.apply(report(max(event.time_ms for event in events[: start + 20])))
        most_held = max(most_held, len(shard.join))
    assert most_held < len(events) / 4
    assert_matches_recount(shard, events)


def test_an_id_used_again_after_the_window_is_a_new_impression_in_any_order():
    again_ms = 2 * WINDOW_MS
    events = [shown(1, 0), clicked(1, 5), shown(1, again_ms, "b"), clicked(1, again_ms + 5, 7.0)]
    for order in itertools.permutations(events):
        shard = new_shard()
        give(shard, order)
        assert totals_of(decisions(shard)) == {"e": {"a": (1, 1, 1.0), "b": (1, 1, 7.0)}}


def test_the_earliest_of_an_impressions_repeats_dates_it_in_any_order(no_spares):
    events = [shown(1, 0), shown(1, 3 * GRACE_MS), clicked(1, 5), clicked(1, 4 * GRACE_MS)]
    for order in itertools.permutations(events):
        shard = new_shard()
        give(shard, order)
        assert_matches_recount(shard, events)


def test_the_first_in_the_journal_stands_where_repeats_disagree():
    shard = new_shard()
    give(shard, [clicked(1, 9, 2.0), clicked(1, 5, 3.0), shown(1, 0, "a"), shown(1, 0, "b")])
    assert totals_of(decisions(shard))["e"]["a"] == (1, 1, 2.0)


def test_a_late_click_is_named_at_once_and_an_orphan_at_expiry():
    shard = new_shard()
    give(shard, [shown(1, 0), clicked(1, WINDOW_MS + 1), clicked(2, 0)])
    assert (shard.dropped["late_click"], shard.dropped["unmatched_click"]) == (1, 0)
    shard.apply(report(START_MS + 10 * WINDOW_MS))
    assert (shard.dropped["late_click"], shard.dropped["unmatched_click"]) == (1, 1)


def test_while_little_is_held_a_straggler_still_joins():
    shard = new_shard()
    give(shard, [shown(1, 0), clicked(2, 5)])
    shard.apply(report(START_MS + 100 * WINDOW_MS))
    give(shard, [clicked(1, 5), shown(2, 0), shown(1, 0)])
    assert totals_of(decisions(shard)) == {"e": {"a": (2, 2, 2.0)}}
    # The counter cannot fall, so the next click that is given up does not raise it.
    give(shard, [clicked(3, 5)])
    shard.apply(report(START_MS + 100 * WINDOW_MS))
    assert shard.dropped["unmatched_click"] == 1


def test_at_the_memory_limit_the_oldest_go_first():
    shard = new_shard(max_pending=100)
    give(shard, [clicked("orphan", 0), *(shown(i, 1000 * (i + 1)) for i in range(1, 150))])
    assert (len(shard.join), shard.join.evicted, shard.dropped["unmatched_click"]) == (100, 50, 1)
    give(shard, [clicked(49, 50_000), clicked(55, 60_000)])
    assert totals_of(decisions(shard)) == {"e": {"a": (149, 1, 1.0)}}
