import random
from contextlib import suppress

import pytest
from msgspec import structs

from consumer.core import limits
from consumer.core.commands import after, standing_of
from consumer.core.experiment import DAY_MS, HOUR_MS, MINUTE_MS, Declaration
from consumer.core.expiry import PATIENCE_S, Expiry
from consumer.core.records import Declare, Delete, End, Expire, Pause, Progress, Report, Watermark
from consumer.errors import InputError
from tests.support.recount import START_MS, Event, totals_of
from tests.support.shards import decisions, give, new_shard, report

HOURLY = Declaration(("a", "b"), duration_ms=HOUR_MS)


def shown(arms, at_ms=0, experiment="e"):
    return [Event(False, experiment, arm, None, START_MS + at_ms) for arm in arms]


def decided(shard, name="e"):
    return shard.decide(name, "", 0, 0)


def conclude(shard):
    for name in list(shard.ending):
        shard.apply(shard.conclusion(name))


@pytest.mark.parametrize("seed", range(20))
def test_a_decision_foretells_what_the_shard_does_with_a_command(seed):
    rng, shard = random.Random(seed), new_shard()
    for step in range(25):
        give(shard, [e._replace(unit=f"{step}{e.arm}") for e in shown("abc")])
        arm = rng.choice("abcd")
        declared = Declaration(
            tuple(sorted(rng.sample("abcd", rng.randint(1, 3)))),
            holdout=rng.choice([None, 0.1]),
            per=rng.choice([None, None, "impression", "unit"]),
            goal=rng.choice([None, "revenue"]),
            watch=rng.choice([None, ("clicks",)]),
        )
        commands = Declare("e", declared), Pause("e", arm), Pause("e", arm, False), End("e", arm)
        [command] = rng.choices(commands, [5, 8, 3, 1])
        foretold = standing_of(decided(shard))
        with suppress(InputError):
            foretold = after(foretold, command)
        shard.apply(command)
        if foretold.ended:  # it may be serving an arm that is no longer declared
            assert (decided(shard).best_arm, decided(shard).ended) == (foretold.kept, True)
            conclude(shard)
        else:
            assert foretold == shard.standing("e")
            assert foretold.declaration == standing_of(decided(shard)).declaration
        served = {each.arm for each in decided(shard).arms if each.weight}
        assert served
        assert not served & foretold.paused


def test_a_pause_changes_nothing_else_and_outlasts_declarations_and_impressions():
    shard, declare = new_shard(), Declare("e", Declaration(("a", "b", "c"), holdout=0.5))
    shard.apply(declare)
    give(shard, shown("abc" * 9))
    before = decided(shard)
    shard.apply(Pause("e", "b"))
    shard.apply(declare)
    paused = decided(shard)
    assert (paused.arms[1].state, paused.arms[1].weight) == ("paused", 0)
    assert paused.holdout_arms == ("a", "c")
    shard.apply(Pause("e", "b", paused=False))
    assert decided(shard) == before

    give(shard, shown("ab", experiment="learnt"))
    shard.apply(Pause("learnt", "b"))
    give(shard, shown("b", experiment="learnt"))
    assert [(a.impressions, a.weight) for a in decided(shard, "learnt").arms] == [(1, 1), (2, 0)]


def test_events_from_before_a_deletion_neither_revive_it_nor_count_in_its_successor():
    shard = new_shard()
    give(shard, shown("ab"))
    shard.apply(Delete("e", START_MS + 100))
    give(shard, [*shown("a", 99), Event(True, "e", "a", None, START_MS)])
    assert shard.names() == []
    give(shard, shown("b", 100) + shown("a", 50))
    assert totals_of(decisions(shard)) == {"e": {"b": (1, 0, 0)}}
    assert shard.dropped["deleted_experiment"] == 3


def test_only_the_events_of_its_duration_count_however_late_it_is_ended():
    shard = new_shard()
    shard.apply(Declare("e", HOURLY))
    assert (decided(shard).started_ms, shard.overdue(START_MS + DAY_MS)) == (None, {})
    give(shard, shown("a", 9) + shown("a", 5) + shown("b", HOUR_MS + 4) + shown("b", HOUR_MS + 5))
    give(shard, [Event(True, "e", "b", None, START_MS + at_ms) for at_ms in (50, DAY_MS)])
    shard.apply(Expire(START_MS + HOUR_MS + 4))
    assert not decided(shard).ended
    shard.apply(Expire(START_MS + HOUR_MS + 5))
    assert (decided(shard).ended, decided(shard).started_ms) == (True, START_MS + 5)
    assert totals_of(decisions(shard)) == {"e": {"a": (2, 0, 0), "b": (1, 1, 1)}}


def test_a_slow_clock_does_not_cut_a_duration_short():
    shard = new_shard()
    shard.apply(Declare("e", HOURLY))
    give(shard, shown("a"))
    shard.apply(report(START_MS + MINUTE_MS))
    give(shard, shown("b", -DAY_MS), front_ms=START_MS + MINUTE_MS)
    assert decided(shard).started_ms == START_MS


def test_the_owner_waits_for_rewards_that_are_behind_but_not_for_silent_ones():
    shard, expiry = new_shard(), Expiry()
    shard.apply(Declare("e", HOURLY))
    give(shard, shown("ab"))

    def review(now_s, clicks_ms):
        times = {"impressions": START_MS + 2 * HOUR_MS, "clicks": START_MS + clicks_ms}
        sources = {f"{s}/0": Progress(None, {s: Watermark(t, t)}) for s, t in times.items()}
        shard.apply(Report(0, sources))
        return expiry.review(shard, now_s)

    assert not any(review(step * PATIENCE_S, step * MINUTE_MS) for step in range(9))
    assert review(9 * PATIENCE_S, 8 * MINUTE_MS) == [Expire(START_MS + HOUR_MS)]
    assert review(9 * PATIENCE_S, HOUR_MS + 1) == [Expire(START_MS + HOUR_MS + 1)]


def test_old_experiments_with_a_duration_go_unless_they_are_still_served(monkeypatch):
    monkeypatch.setattr(limits, "KEPT_ENDED", 2)
    monkeypatch.setattr(limits, "MAX_ENDED", 5)
    shard = new_shard(idle_timeout_ms=3 * DAY_MS)

    def run(name, day, declared=HOURLY):
        shard.apply(report(START_MS + day * DAY_MS))
        shard.apply(Declare(name, declared))
        events = shown("a", day * DAY_MS, name) + shown("a", day * DAY_MS, "day-0")
        give(shard, events, front_ms=START_MS + day * DAY_MS)
        shard.apply(End(name))
        conclude(shard)

    run("day-0", 0)
    run("by hand", 0, structs.replace(HOURLY, duration_ms=None))
    for day in range(1, 9):
        run(f"day-{day}", day)
    assert set(shard.ended) == {"by hand", "day-0", "day-5", "day-6", "day-7", "day-8"}
    for number in range(9):
        run(f"burst-{number}", 9)
    assert len(shard.ended) == 1 + 5

    give(shard, shown("a", 10 * DAY_MS, "day-1"))
    assert "day-1" not in shard.names()
    run("day-1", 10)
    assert decided(shard, "day-1").arms[0].impressions == 1
