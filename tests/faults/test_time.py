"""Counts do not depend on when, or in what order, the input is read. `finish` recounts them."""

from unittest.mock import patch

import pytest
from msgspec import structs

from consumer.core import progress
from consumer.core.sources import Sources
from consumer.kafka.port import Partition
from consumer.worker.ingest.cursor import Cursor
from consumer.worker.ingest.inputs import Inputs
from tests.faults.harness.cuts import Cut, fails_without
from tests.faults.harness.invariants import MISCOUNT, finish, owned_shards, published
from tests.faults.harness.world import World
from tests.support.recount import HOUR_MS, START_MS, WINDOW_MS, YEAR_2099_MS, Event, traffic
from tests.support.shards import RULES

HOURS = traffic(seed=1, count=6_000, span_ms=180 * WINDOW_MS)
MINUTES = traffic(seed=2, count=2_500)
MIXED = {"impression_topics": ("events",), "click_topics": ("events",), "inputs": {"events": 3}}
PARTLY_MIXED = MIXED | {"click_topics": ("clicks", "events"), "inputs": {"events": 2, "clicks": 1}}
SPARE = Partition("clicks", 1)


def started(**settings):
    world = World(**settings)
    world.start()
    world.settle()
    return world


def with_backlog(events, **settings):
    world = World(**settings)
    world.now_ms += 200 * WINDOW_MS
    world.portion = lambda at, available: available if "." in at.topic else min(available, 20)
    world.produce(events)
    return world


def split_by_side(world):
    """Two workers, of which the second reads the clicks."""
    world.kafka.assign = lambda at, members: members[-(at.topic == "clicks")]
    return world.start(), world.start()


def all_but(world, partition):
    return [each for each in world.inputs if each != partition]


def pending(world):
    return sum(shard.join.pending for shard in owned_shards(world).values())


@pytest.mark.parametrize("topics", [{}, MIXED, PARTLY_MIXED], ids=["apart", "mixed", "partly"])
def test_hours_of_backlog_count_as_they_did_live(topics):
    live, late = started(**topics), with_backlog(HOURS, **topics)
    live.play(HOURS, per_turn=50)
    late.start()
    for world in live, late:
        finish(world)
        assert len(published(world)) > 5
    assert published(late)[HOURS[0].experiment] == published(live)[HOURS[0].experiment]


@pytest.mark.parametrize("last", ["impressions", "clicks"])
def test_one_side_of_a_backlog_is_read_whole_before_the_other(last):
    world = with_backlog(HOURS)
    world.portion = lambda at, available: available
    world.stalled = set(world.kafka.partitions(last))
    process = world.start()
    for _ in range(10):
        world.turn()
    assert process.worker.view().records_read == sum(e.click != (last == "clicks") for e in HOURS)
    world.stalled.clear()
    finish(world)


@fails_without(
    pausing=Cut(Inputs.too_far_ahead, "if not times_ms:", "if True:", fails_with=MISCOUNT),
    pausing_for_other_workers=Cut(
        Inputs.too_far_ahead, "self._all.items()", "self.own.items()", fails_with=MISCOUNT
    ),
)
def test_a_backlog_fits_in_memory_when_a_slow_worker_has_the_clicks():
    world = with_backlog(HOURS, rules=structs.replace(RULES, max_pending=1_500))
    fast, _ = split_by_side(world)
    for turn in range(200):
        world.turn(processes=[fast] if turn % 8 else None)
    finish(world)
    assert not any(shard.join.evicted for shard in owned_shards(world).values())


def test_impressions_and_clicks_are_read_live_by_different_workers():
    world = World()
    processes = split_by_side(world)
    world.play(MINUTES)
    finish(world)
    sides = [{topic for topic, _ in process.worker.view().lag} for process in processes]
    assert sorted(map(sorted, sides)) == [["clicks"], ["impressions"]]


@fails_without(
    raising_quiet_partitions=Cut(
        Inputs.refresh, "self._raise_quiet(now_s)", "pass", fails_with="stream time was held"
    )
)
def test_an_empty_or_quiet_partition_does_not_hold_stream_time():
    for early in 0, 300:
        world = started()
        world.play(MINUTES[:early])
        world.play(MINUTES[early:2_000], among=all_but(world, SPARE))
        assert pending(world) < 600, "stream time was held"
        world.play(MINUTES[2_000:])
        finish(world)


@fails_without(
    reading_to_the_end_first=Cut(
        Inputs._raise_quiet, "self._offset(partition) >= target.end", "True", fails_with=MISCOUNT
    ),
    asking_for_the_end_afresh=Cut(
        Inputs._raise_quiet,
        'self._cluster.offsets(self.own, "end")',
        "{at: self._ends.get(at, 0) for at in self.own}",
        fails_with=MISCOUNT,
    ),
)
def test_a_partition_that_was_caught_up_before_an_outage_holds_stream_time():
    world = started()
    world.play(MINUTES[:300])
    world.settle()
    world.stalled = {SPARE}
    world.once("poll", lambda process: world.produce(MINUTES[300:]), stage="ingest")
    world.now_ms += 20 * WINDOW_MS
    for _ in range(5):
        world.turn()
    world.stalled.clear()
    finish(world)


@fails_without(
    the_high_watermark=Cut(Inputs._raise_quiet, '"end"', '"stable"', fails_with=MISCOUNT)
)
def test_an_open_transaction_holds_stream_time():
    world = started()
    world.kafka.log(SPARE).begin()
    world.play(MINUTES)
    world.kafka.log(SPARE).finish()
    finish(world)


@fails_without(
    waiting_for_the_silent_side=Cut(
        Sources._stream_time, "slowest(awaited", "leading(awaited", fails_with=MISCOUNT
    ),
    exempting_silent_partitions=Cut(
        Inputs.too_far_ahead, " if self._behind(at)", "", fails_with="live side was paused"
    ),
)
def test_one_sides_producer_is_down_for_many_windows():
    for down in False, True:
        world = started()
        world.play(MINUTES[:300])
        world.play([event for event in MINUTES[300:] if event.click != down])
        world.settle()
        assert world.living[0].worker.view().records_read == len(world.events), (
            "the live side was paused"
        )
        world.play([event for event in MINUTES[300:] if event.click == down])
        finish(world)


def test_clicks_that_come_windows_behind_the_rest_of_their_side_are_dropped_by_name():
    """This breaks the condition on order, so they cannot join. But none vanishes."""
    world = started()
    delayed = [event for event in MINUTES[:500] if event.click and event.impression_id][:20]
    world.play([e for e in MINUTES if e not in delayed], among=all_but(world, SPARE))
    world.produce([event for event in MINUTES if event in delayed], [SPARE])
    world.settle()
    world.events = [e._replace(impression_id="none") if e in delayed else e for e in world.events]
    finish(world)


@fails_without(
    listing_every_partition=Cut(Inputs.progress, "self._all", "self.own", fails_with=MISCOUNT)
)
def test_a_partition_that_nobody_has_reported_holds_stream_time():
    world = with_backlog(MINUTES)
    world.portion = lambda at, available: available
    hung = world.start().cluster.chunk_member("ucb.ingest", ["clicks"])
    world.kafka.assign = lambda at, members: members[0 if at == SPARE else -1]
    hung.rebalanced()
    for _ in range(10):
        world.turn()
    hung.close()
    finish(world)


@fails_without(
    retiring=Cut(Sources.report, "RETIRE_AFTER_MS", "10**15", fails_with="entries never expired")
)
def test_a_topic_that_is_no_longer_read_stops_holding_stream_time():
    world = started(
        click_topics=("clicks", "old"), inputs={"impressions": 2, "clicks": 1, "old": 1}
    )
    world.play(MINUTES[:1_000])
    world.settle()
    world.living[0].stop()
    world.settings = world.start(click_topics=("clicks",)).settings
    world.play(MINUTES[1_000:])
    finish(world)


def with_wild_times(time_ms, burst):
    """MINUTES as it is sent, and as it should be counted, with some pairs from a broken clock."""
    sent, meant = list(MINUTES), list(MINUTES)
    for at in range(2_000, 0, -400):
        true_ms = MINUTES[at].time_ms
        ids = [f"wild-{at}-{number}" for number in range(burst)]
        for click, place in (True, at + 100), (False, at):  # about 25 seconds apart
            events = [Event(click, "wild", "a", id_, true_ms + 25_000 * click) for id_ in ids]
            meant += events
            sent[place:place] = [event._replace(time_ms=time_ms) for event in events]
    return sent, meant


@pytest.mark.parametrize("burst", [1, 30])
@pytest.mark.parametrize("time_ms", [0, YEAR_2099_MS], ids=["1970", "2099"])
def test_wild_times_change_no_count(time_ms, burst, small_scale):
    small_scale.enter_context(patch.object(progress, "VOTERS", 1024))  # the burst is a short one
    sent, meant = with_wild_times(time_ms, burst)
    live, late = started(), with_backlog(sent)
    live.play(sent)
    late.start()
    for world in live, late:
        world.events = list(meant)
        finish(world)


@fails_without(
    ignoring_the_future=Cut(progress._add, "now_ms + grace_ms", "1 << 62", fails_with=MISCOUNT),
    counting_it_at_the_partitions_progress=Cut(
        progress._add,
        "_median_of_three(rings[side], count, 1) if count else first_sane_ms",
        "now_ms",
        fails_with=MISCOUNT,
    ),
)
def test_a_burst_from_the_future_joins_events_with_true_times():
    sent, meant = with_wild_times(YEAR_2099_MS, 30)
    clicks = {event.impression_id: event for event in meant if event.click}
    sent = [clicks[e.impression_id] if e.click and e.experiment == "wild" else e for e in sent]
    world = with_backlog(sent)
    world.events = meant
    world.start()
    finish(world)


def two_days_with(wrong_clocks, seed):
    return traffic(seed, 8_000, span_ms=48 * HOUR_MS, wrong_clocks=wrong_clocks)


def count_as_a_backlog(events, **settings):
    world = with_backlog(events, inputs={"impressions": 1, "clicks": 1}, **settings)
    world.now_ms += 4 * 24 * HOUR_MS
    world.start()
    finish(world)
    return world


OUTVOTING = Cut(
    progress.RecentTimes.watermark,
    "int(votes[voters // _OUTVOTED])",
    "int(votes.max())",
    fails_with=MISCOUNT,
)


@fails_without(outvoting=OUTVOTING)
def test_one_phone_that_is_a_day_fast_costs_nobody_a_click():
    events = two_days_with(0, seed=3)
    for at in range(500, 4_000, 500):
        ahead_ms = events[at].time_ms + 24 * HOUR_MS
        events[at:at] = [Event(c, "phone", "a", None, ahead_ms) for c in [False, True] * 3]
    count_as_a_backlog(events)


@pytest.mark.parametrize("seed", range(3))
def test_many_wrong_clocks_cost_no_click_and_little_memory(seed):
    world = count_as_a_backlog(
        two_days_with(0.02, seed), rules=structs.replace(RULES, max_pending=3_000)
    )
    assert not any(shard.join.evicted for shard in owned_shards(world).values())


def play_with_a_laggard(world, click, laggards):
    """Half of one side's events reach these partitions two hours late."""
    events = traffic(seed=4, count=5_000, span_ms=4 * HOUR_MS)
    prompt = [at for at in world.inputs if at not in laggards]
    lags = [event.click == click and number % 2 for number, event in enumerate(events)]
    arrivals = sorted(
        zip(events, lags, strict=True), key=lambda pair: pair[0].time_ms + 2 * HOUR_MS * pair[1]
    )
    for start in range(0, len(arrivals), 100):
        for event, is_late in arrivals[start : start + 100]:
            world.now_ms = max(world.now_ms, event.time_ms + 2 * HOUR_MS * is_late)
            world.produce([event], laggards if is_late else prompt)
        world.turn()


@fails_without(
    keeping_topics_apart=Cut(
        Inputs._raise_quiet,
        "leaders[partition.topic]",
        "leaders['impressions'] | leaders['clicks']",
        fails_with=MISCOUNT,
    )
)
def test_a_topic_that_runs_two_hours_behind_loses_nothing():
    for click, side in enumerate(["impression_topics", "click_topics"]):
        topics = {side: (["impressions", "clicks"][click], "late")}
        world = started(inputs={"impressions": 2, "clicks": 2, "late": 2}, **topics)
        play_with_a_laggard(world, click, world.kafka.partitions("late"))
        finish(world)


@fails_without(
    raising_only_the_quiet=Cut(
        Cursor.catch_up, "self.times.is_quiet(side)", "True", fails_with=MISCOUNT
    )
)
def test_a_partition_that_falls_behind_its_topic_loses_nothing():
    world = started(inputs={"impressions": 2, "clicks": 1})
    behind, other, clicks = *world.kafka.partitions("impressions"), Partition("clicks", 0)
    slow = [event for event in MINUTES if not event.click][::2]
    rest = [event for event in MINUTES if event not in slow]
    slow = [event for event in MINUTES if event in slow]
    world.now_ms = MINUTES[-1].time_ms + WINDOW_MS
    while slow:
        world.produce(slow[:10], [behind])
        world.produce(rest[:50], [other, clicks])
        slow, rest = slow[10:], rest[50:]
        world.turn()
    finish(world)


def test_stragglers_and_replaced_times_are_counted():
    world = started()
    world.play(MINUTES[:1_000])
    world.produce(
        [Event(False, "e", "a", None, t) for t in [START_MS - HOUR_MS, *[YEAR_2099_MS] * 2]]
    )
    world.settle()
    view = world.living[0].worker.view()
    assert (view.straggling, view.retimed) == (1, 2)
