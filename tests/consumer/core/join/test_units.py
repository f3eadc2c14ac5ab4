"""Rewards by unit, by order, and naming no experiment."""

import itertools
import random

import pytest

from consumer.core.events import STALE
from consumer.core.experiment import DAY_MS, Config, Declaration
from consumer.core.records import Declare, End, Progress, Report, Watermark
from consumer.stored import blocks
from tests.support.recount import (
    GRACE_MS,
    START_MS,
    WINDOW_MS,
    Event,
    recount,
    totals_of,
    without_zeros,
)
from tests.support.shards import (
    block_records,
    decisions,
    exact_drops,
    give,
    holding_no_spares,
    new_shard,
    report,
    restored,
    stored,
)
from tests.support.shopping import Shop


@pytest.fixture(autouse=True)
def no_spares():
    with holding_no_spares():
        yield


def shard_with(declarations):
    shard = new_shard()
    for declaration in declarations:
        shard.apply(declaration)
    return shard


def checkout(name="e", **settings):
    return Declare(name, Declaration(("a", "b"), **{"per": "unit", "goal": "revenue"} | settings))


def visit(user, at_ms, arm="a", experiment="e"):
    return Event(False, experiment, arm, None, START_MS + at_ms, unit=user)


def order(user, at_ms, number, total):
    return Event(True, "", None, None, START_MS + at_ms, total, user, number, "revenue")


def totals(shard):
    return without_zeros(totals_of(decisions(shard)))


def assert_matches_recount(shard, events, shop):
    true, dropped = recount(events, setups=shop.setups)
    shard.apply(report(START_MS + 100 * WINDOW_MS))
    assert totals(shard) == true
    assert exact_drops([shard]) == dropped
    own = [decision.get("dropped", {}) for decision in decisions(shard).values()]
    for reason in "duplicate_impression", "duplicate_click", "switched_arm", "no_unit":
        assert sum(each.get(reason, 0) for each in own) == dropped[reason]
    assert len(shard.join) == 0


@pytest.mark.parametrize("seed", range(40))
def test_any_order_of_arrival_gives_the_recount(seed):
    shop, rng = Shop(seed), random.Random(seed)
    events = shop.traffic(600)
    rng.shuffle(events)
    shard = shard_with(shop.declarations())
    cuts = sorted({0, len(events), *rng.choices(range(len(events)), k=seed)})
    for start, end in itertools.pairwise(cuts):
        give(shard, events[start:end])
    assert_matches_recount(shard, events, shop)


@pytest.mark.parametrize("seed", range(20))
def test_expiry_and_restores_on_the_heels_of_the_events_change_no_count(seed):
    shop = Shop(seed)
    events = shop.traffic(1000, span_ms=20 * WINDOW_MS)
    shard, most_held = shard_with(shop.declarations()), 0
    for start in range(0, len(events), 25):
        give(shard, events[start : start + 25])
        shard.apply(report(max(event.time_ms for event in events[: start + 25])))
        most_held = max(most_held, len(shard.join))
        if start % 200 == 0:
            shard = restored(stored(shard))
    assert most_held < len(events) / 2
    assert_matches_recount(shard, events, shop)


def test_second_orders_and_refunds_count_once_each_in_any_order():
    first, second = order("u", 5, "1", 30.0), order("u", 9, "2", 12.0)
    retried, refund = first._replace(time_ms=first.time_ms + 900), order("u", 20, "2", -12.0)
    for events in itertools.permutations([visit("u", 0), first, second, retried, refund]):
        shard = shard_with([checkout()])
        give(shard, events)
        assert totals(shard) == {"e": {"a": (1, 1, 30.0)}}


def test_a_unit_counts_for_the_arm_that_it_saw_first_whichever_is_read_first():
    for events in itertools.permutations(
        [visit("u", 0, "b"), visit("u", 7), order("u", 9, "1", 5)]
    ):
        shard = shard_with([checkout()])
        give(shard, events)
        assert totals(shard) == {"e": {"b": (1, 1, 5.0)}}
        assert decisions(shard)["e"]["dropped"] == {"duplicate_impression": 1, "switched_arm": 1}


def test_an_order_is_credited_in_every_running_experiment_that_holds_its_unit():
    names = "before", "after", "ended", "unseen"
    shard = shard_with(map(checkout, names))
    give(shard, [visit("u", 0, "a", "before"), visit("u", 0, "a", "ended")])
    shard.apply(End("ended"))
    give(shard, [order("u", 9, "1", 5.0), visit("u", 1, "b", "after")])
    assert totals(shard) == {
        "before": {"a": (1, 1, 5.0)},
        "after": {"b": (1, 1, 5.0)},
        "ended": {"a": (1, 0, 0.0)},
        "unseen": {},
    }


def test_a_window_of_weeks_holds_units_but_not_their_return_visits():
    week_ms = 7 * DAY_MS
    shard = shard_with([checkout(window_ms=4 * week_ms)])
    give(shard, [visit(f"u{n % 10}", n * GRACE_MS) for n in range(1000)])
    shard.apply(report(START_MS + 3 * week_ms))
    assert shard.join.pending == 10
    give(shard, [order("u3", 3 * week_ms, "1", 5.0)])
    assert totals(shard) == {"e": {"a": (10, 1, 5.0)}}


def test_a_window_of_weeks_does_not_hold_the_orders_of_users_in_no_experiment():
    shard = new_shard(defaults=Config(window_ms=28 * DAY_MS, per="unit", goal="revenue"))
    give(shard, [visit("u", 0), *(order(f"guest {n}", n, str(n), 5.0) for n in range(100))])
    shard.apply(report(START_MS + DAY_MS))
    assert shard.join.pending == 1


def test_one_unit_for_all_guests_counts_once_with_all_of_its_orders():
    shard = shard_with([checkout()])
    pairs = ((visit("guest", n), order("guest", n, str(n), 0.5)) for n in range(50_000))
    give(shard, list(itertools.chain.from_iterable(pairs)))
    assert totals(shard) == {"e": {"a": (1, 1, 25_000.0)}}


def silent_goal_report(time_ms, silent):
    marks = {"impressions": time_ms, "clicks": time_ms, "revenue": time_ms, silent: START_MS}
    sources = {
        f"{side}/0": Progress(None, {side: Watermark(at_ms, at_ms)})
        for side, at_ms in marks.items()
    }
    return Report(0, sources)


def test_a_goal_that_is_silent_for_hours_loses_nothing():
    shard = shard_with([checkout()])
    give(shard, [visit("u", 0)])
    shard.apply(silent_goal_report(START_MS + 500 * WINDOW_MS, "revenue"))
    give(shard, [order("u", 9, "1", 5.0)])
    assert totals(shard) == {"e": {"a": (1, 1, 5.0)}}


def test_a_silent_goal_that_no_experiment_counts_holds_no_ids():
    shard = shard_with([checkout()])
    give(shard, [visit("u", 0)])
    shard.apply(silent_goal_report(START_MS + 500 * WINDOW_MS, "clicks"))
    assert shard.join.pending == 0


def test_a_goal_that_is_watched_later_counts_from_then_on():
    shard = shard_with([checkout(goal="clicks")])
    give(shard, [visit("early", 0), visit("other", 5)])
    shard.apply(checkout(goal="clicks", watch=("revenue",)))
    give(shard, [visit("late", 10), order("early", 20, "1", 7.0), order("late", 20, "2", 5.0)])
    [a, _] = decisions(shard)["e"]["watched"]["revenue"]
    assert (a["clicks"], a["reward"]) == (1, 5.0)


def test_a_slow_clocks_unit_counts_for_its_first_arm_after_others_have_expired():
    shard = shard_with([checkout()])
    give(shard, [visit("other", 0), visit("other", 5)])
    now_ms = 10 * WINDOW_MS
    shard.apply(report(START_MS + now_ms))
    slow = [visit("u", 7), order("u", 9, "1", 5.0), visit("u", 0, "b")]
    slow = [event._replace(time_ms=event.time_ms + now_ms - DAY_MS) for event in slow]
    [record] = block_records(slow, first_offset=2, front_ms=START_MS + now_ms)
    block = blocks.decode(record)
    block.events.rows["flags"] |= STALE
    shard.apply(block)
    assert totals(shard) == {"e": {"a": (1, 0, 0.0), "b": (1, 1, 5.0)}}
