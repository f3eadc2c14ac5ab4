"""Exact counts by segment, and their limits."""

import itertools
import random

import pytest

from consumer.core import limits
from consumer.core.experiment import Config, Declaration
from consumer.core.records import Declare, Delete, End
from consumer.stored import decisions as stored_decisions
from tests.support.recount import (
    START_MS,
    WINDOW_MS,
    Event,
    Setup,
    recount,
    totals_of,
    without_zeros,
)
from tests.support.shards import decisions, give, new_shard, restored, stored
from tests.support.shopping import Shop


def shard_by(*attributes):
    return new_shard(defaults=Config(window_ms=WINDOW_MS, segment_by=attributes))


def visit(number, arm="a", experiment="e", **context):
    return Event(
        False, experiment, arm, f"id {number}", START_MS + number, context=(*context.items(),)
    )


def click(number, experiment="e"):
    return Event(True, experiment, None, f"id {number}", START_MS + number)


def decide(shard):
    return shard.decide("e", "", 0, 0)


def counts(shard):
    """{a segment's values: its impressions and reward}"""
    return {
        tuple(each.context.values()): (sum(each.impressions), sum(each.reward))
        for each in decide(shard).segments or ()
        if any(each.impressions)
    }


def assert_segments_add_up(decision):
    for place, arm in enumerate(decision.arms):
        assert sum(each.impressions[place] for each in decision.segments) == arm.impressions
        assert sum(each.reward[place] for each in decision.segments) == arm.reward


@pytest.mark.parametrize("seed", range(25))
def test_any_order_of_arrival_and_any_restores_give_the_recount(seed):
    shop, rng = Shop(seed, segmented=True), random.Random(seed)
    events = shop.traffic(600)
    rng.shuffle(events)
    shard, never_restored = new_shard(), new_shard()
    for each, declaration in itertools.product([shard, never_restored], shop.declarations()):
        each.apply(declaration)
    cuts = sorted({0, len(events), *rng.choices(range(len(events)), k=seed % 6)})
    for start, end in itertools.pairwise(cuts):
        shard = restored(stored(shard))
        give(shard, events[start:end])
        give(never_restored, events[start:end])
    true, _ = recount(events, setups=shop.setups)
    assert any(isinstance(key[1], frozenset) for key in true if isinstance(key, tuple))
    assert without_zeros(totals_of(decisions(shard))) == true
    assert decisions(shard) == decisions(never_restored)


def test_cells_follow_the_periods_that_the_tally_merges():
    rng, shard = random.Random(0), shard_by("device")
    for start in range(0, 30_000, 1500):
        numbers = range(start, start + 1500)
        give(shard, [visit(n, rng.choice("ab"), device=rng.choice("xyz")) for n in numbers])
        give(shard, [click(n) for n in rng.sample(range(start + 1500), 50)])
    tally, cells = shard.goals.tallies["clicks"], shard.goals.cells["clicks"].table
    assert tally.experiments["shown"][0].max() > 1000
    for slot, field in itertools.product(range(2), ["shown", "earned"]):
        assert (cells[field][cells["slot"] == slot].sum(0) == tally.arms[field][slot]).all()


def test_a_users_id_as_an_attribute_is_bounded_reported_and_left_out():
    shard, never_restored = shard_by("user", "device"), shard_by("user", "device")
    for start in range(0, 5000, 1000):
        numbers = range(start, start + 1000)
        events = [visit(n, user=f"user {n}", device="xy"[n % 2]) for n in numbers]
        shard = restored(stored(shard))
        for each in shard, never_restored:
            give(each, [*events, *map(click, numbers[::5])])
    decision = decide(shard)
    assert decision == decide(never_restored)
    assert decision.dropped == {"too_many_segments": 5000 - limits.MAX_SEGMENTS}
    assert len(decision.segments) == limits.MAX_SEGMENTS
    assert len(shard.goals.cells["clicks"].table) == limits.MAX_SEGMENTS + 2
    assert min(counts(shard)["x",][0], counts(shard)["y",][0]) >= 2500 - 128
    assert_segments_add_up(decision)


def test_a_full_shard_still_counts_every_impression(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SHARD_CELLS", 3)
    monkeypatch.setattr(limits, "MAX_SHARD_SEGMENTS", 4)
    shard = shard_by("device")
    give(shard, [visit(n, "ab"[n % 2], device=str(n % 7)) for n in range(700)])
    give(shard, [click(n) for n in range(0, 700, 3)])
    assert len(shard.goals.cells["clicks"].table) == 3
    assert decide(shard).dropped == {"too_many_segments": 400, "too_many_cells": 150}
    assert_segments_add_up(decide(shard))


@pytest.mark.parametrize("limit", ["MAX_KEPT_SEGMENTS", "MAX_KEPT_CELLS"])
def test_dormant_experiments_make_room_for_new_segments(monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 25)
    shard = shard_by("device")
    for week in range(5):
        start = week * 7 * 86_400_000
        give(shard, [visit(start + n, experiment=str(week), device=str(n)) for n in range(10)])
    assert sorted(shard.names()) == ["3", "4"]


@pytest.mark.parametrize("seed", range(3))
def test_deleting_experiments_leaves_the_others_their_segments(seed):
    rng, shard, kept = random.Random(seed), shard_by("device"), []
    for start in range(0, 600, 50):
        numbers, names = range(start, start + 50), [*"pqrs"]
        events = [
            visit(n, rng.choice("ab"), rng.choice(names), device=rng.choice("uvwxyz"))
            for n in numbers
        ]
        give(shard, events)
        deleted = rng.sample(names, rng.randrange(3))
        for name in deleted:
            shard.apply(Delete(name))
        kept = [event for event in kept + events if event.experiment not in deleted]
        true, _ = recount(kept, setups=dict.fromkeys(names, Setup(segment_by=("device",))))
        assert without_zeros(totals_of(decisions(shard))) == true
    assert decisions(restored(stored(shard))) == decisions(shard)


def test_the_longest_names_and_most_arms_fit_a_record():
    def long(number):
        return str(number).ljust(limits.MAX_NAME_BYTES, "-")

    attributes = [long(place) for place in range(limits.MAX_ATTRIBUTES)]
    for arm_count in 40, limits.MAX_ARMS:
        shard = shard_by(*attributes)
        contexts = (dict.fromkeys(attributes, long(n % 300)) for n in itertools.count())
        give(shard, [visit(n, long(n % arm_count), **next(contexts)) for n in range(1000)])
        assert_segments_add_up(decide(shard))
        record = stored_decisions.encode(decide(shard), "json")
        published = stored_decisions.decode(record)
        assert len(record) <= limits.MAX_RECORD_BYTES
        assert published.arms == decide(shard).arms
        assert published.segments


def test_what_was_counted_before_segments_has_no_attributes():
    shard = new_shard()
    give(shard, [visit(1, device="x"), visit(2, device="x"), click(1)])
    assert decide(shard).segments is None
    assert "cohort" not in shard.join.impressions.dtype.names
    shard.apply(Declare("e", Declaration(("a",), segment_by=("device",))))
    give(shard, [visit(3, device="x"), click(2), click(3)])
    assert counts(shard) == {("x",): (1, 1), (): (2, 2)}


def test_a_late_click_is_not_given_to_a_segment_of_the_new_attributes():
    shard = shard_by("device")
    give(shard, [visit(1, device="x", country="FR")])
    shard.apply(Declare("e", Declaration(("a",), segment_by=("country",))))
    give(shard, [visit(2, device="x", country="DE")])
    shard = restored(stored(shard))
    give(shard, [click(1)])
    assert counts(shard) == {("DE",): (1, 0), (): (1, 1)}
    shard.apply(Declare("e", Declaration(("a",), segment_by=())))
    give(shard, [visit(3, device="x", country="DE"), click(2)])
    assert decide(shard).segments is None
    assert (decide(shard).arms[0].impressions, decide(shard).arms[0].clicks) == (3, 2)


def test_leaving_an_attribute_out_keeps_the_arms_means():
    shard = shard_by("device")
    give(shard, [visit(1, device="x"), visit(2, device="y"), click(1)])
    shard.apply(Declare("e", Declaration(("a",), segment_by=())))
    [arm] = decide(shard).arms
    assert arm.lower < arm.mean == 0.5 < arm.upper


def test_adding_or_reordering_attributes_keeps_the_segments():
    shard = shard_by("device")
    give(shard, [visit(1, device="x", country="FR")])
    shard.apply(Declare("e", Declaration(("a",), segment_by=("country", "device"))))
    give(shard, [visit(2, device="x", country="FR"), click(1)])
    shard.apply(Declare("e", Declaration(("a",), segment_by=("device", "country"))))
    give(shard, [visit(3, device="x", country="FR"), click(2)])
    assert counts(shard) == {("x",): (1, 1), ("x", "FR"): (2, 1)}


def test_a_deleted_experiment_leaves_nothing_to_the_next():
    shard = shard_by("device")
    give(shard, [visit(1, device="x"), visit(2, experiment="other", device="y"), click(1)])
    shard.apply(Delete("e"))
    give(shard, [visit(3, device="z"), click(2, "other")])
    assert counts(shard) == {("z",): (1, 0)}
    assert shard.decide("other", "", 0, 0).segments[0].reward == (1,)


def test_an_ending_puts_every_segment_on_the_kept_arm():
    shard = shard_by("device")
    give(shard, [visit(1, "a", device="x"), visit(2, "b", device="y"), click(1)])
    shard.apply(End("e", "b"))
    assert {(each.best_arm, each.weights) for each in decide(shard).segments} == {("b", (0, 1))}


def test_clicks_without_ids_leave_every_segment_the_weights_of_the_whole():
    shard = shard_by("device")
    give(shard, [visit(n, "ab"[n % 2], device="xyz"[n % 3]) for n in range(600)])
    give(shard, [Event(True, "e", "a", None, START_MS + n) for n in range(0, 600, 60)])
    decision = decide(shard)
    for segment in decision.segments:
        assert segment.weights == pytest.approx([arm.weight for arm in decision.arms])
    assert_segments_add_up(decision)
