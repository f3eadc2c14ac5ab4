import random

import msgspec
import pytest

from consumer.core import limits
from consumer.core.experiment import DAY_MS, HOUR_MS, MINUTE_MS, Config, Declaration
from consumer.core.records import Declare, Delete, End, Expire, Import, Pause, Retire
from consumer.core.retirement import Retirement
from consumer.core.stats import policy
from consumer.stored import blocks
from consumer.stored.decisions import ENCODERS, decode, encode
from tests.support.recount import START_MS, Event, totals_of, traffic
from tests.support.shards import block_records, decisions, give, new_shard, report, restored, stored


def impressions(arms, at_ms=0, experiment="e"):
    return [Event(False, experiment, arm, None, START_MS + at_ms) for arm in arms]


def review(shard, retirement, at_ms):
    for record in retirement.review(shard, START_MS + at_ms):
        shard.apply(record)


def weights(shard, experiment="e"):
    return {arm["arm"]: arm["weight"] for arm in decisions(shard)[experiment]["arms"]}


@pytest.mark.parametrize("seed", range(8))
def test_a_shard_restored_at_every_step_equals_one_that_never_stopped(seed):
    rng = random.Random(seed)
    events = traffic(seed, 4000, experiments=4)
    steady, restarted = (new_shard(max_pending=400, arm_timeout_ms=8000) for _ in range(2))
    elsewhere = new_shard()
    for start in range(0, len(events), 200):
        name = rng.choice(events).experiment
        window_ms, duration_ms = rng.choice([None, HOUR_MS]), rng.choice([None, 20_000])
        declared = Declaration(
            ("a", "z"), window_ms=window_ms, holdout=0.1, duration_ms=duration_ms
        )
        now_ms, arm = events[start].time_ms, rng.choice(["a", "z", rng.choice(events).arm])
        operations = [
            *(Declare(name, declared), Declare(name, declared), End(name), Delete(name, now_ms)),
            *(Pause(name, arm), Pause(name, arm, False), Expire(now_ms), report(0)),
        ]
        give(elsewhere, events[start : start + 200])
        portable, statistics, _ = elsewhere.export(rng.choice(elsewhere.names()))
        exported = msgspec.structs.replace(portable, marks=0), rng.choice([statistics, None])
        marks = {rng.choice(["source", f"other {start}"]): start + 300}
        operations += [Import(now_ms, [exported], [marks], {})] * 2
        commands = [
            *map(blocks.decode, block_records(events[start : start + 230], first_offset=start)),
            *rng.sample(operations, 2),
            *map(steady.conclusion, list(steady.ending)[: rng.randrange(2)]),
            report(events[start].time_ms),
        ]
        restarted = restored(stored(restarted))
        for command in commands:
            steady.apply(command)
            restarted.apply(command)
        assert decisions(restarted) == decisions(steady)
        assert stored(restarted) == stored(steady)


def test_a_declared_experiment_has_a_decision_before_any_impression():
    shard = new_shard()
    shard.apply(Declare("e", Declaration(("b", "a"))))
    assert weights(shard) == {"a": 0.5, "b": 0.5}
    assert shard.take_changed() == {"e"}


def test_an_unlisted_arm_keeps_its_counts_and_gets_no_weight():
    shard = new_shard()
    give(shard, impressions("aab"))
    shard.apply(Declare("e", Declaration(("b",))))
    assert totals_of(decisions(shard)) == {"e": {"a": (2, 0, 0), "b": (1, 0, 0)}}
    assert weights(shard) == {"a": 0, "b": 1}


def test_late_events_and_declarations_do_not_revive_an_ended_experiment():
    shard = new_shard()
    give(shard, impressions("aab"))
    shard.apply(End("e", "b"))
    final = decisions(shard)
    give(shard, impressions("ac"))
    shard.apply(Declare("e", Declaration(("a",))))
    assert decisions(shard) == final
    assert (final["e"]["best_arm"], weights(shard)) == ("b", {"a": 0, "b": 1})
    assert shard.dropped["ended_experiment"] == 2


def test_an_ended_experiment_keeps_about_a_kilobyte():
    def size_after(count):
        shard = new_shard()
        for number in range(count):
            give(shard, impressions("abcde" * 20, experiment=f"test-{number}"))
            shard.apply(End(f"test-{number}"))
            shard.apply(shard.conclusion(f"test-{number}"))
        assert not shard.roster.experiments
        return sum(map(len, stored(shard)))

    assert size_after(220) - size_after(20) < 200 * 1024


def test_a_deleted_experiment_starts_afresh_and_its_old_ids_match_nothing():
    shard = new_shard()
    give(shard, [Event(False, "e", "old", "1", START_MS)])
    shard.apply(Delete("e"))
    assert decisions(shard) == {}
    give(shard, [*impressions(["new"]), Event(True, "e", None, "1", START_MS)])
    assert totals_of(decisions(shard)) == {"e": {"new": (1, 0, 0)}}


def test_the_arms_of_a_deleted_experiment_are_not_found_by_a_new_one():
    shard = new_shard()
    for record in Declare("old", Declaration(("a", "b"))), Delete("old"):
        shard.apply(record)
    give(shard, impressions("abc"))
    assert totals_of(decisions(shard)) == {"e": dict.fromkeys("abc", (1, 0, 0))}


def test_repeated_rows_do_not_bring_a_deleted_experiment_back():
    shard = new_shard()
    [record] = block_records(impressions("ab"))
    for command in blocks.decode(record), Delete("e"), blocks.decode(record):
        shard.apply(command)
    assert shard.names() == []


@pytest.mark.parametrize("step_ms", [MINUTE_MS, 2 * HOUR_MS])
def test_a_withdrawn_arm_is_retired_until_it_is_seen_again(step_ms):
    shard, retirement = new_shard(defaults=Config("ucb1")), Retirement()
    give(shard, impressions("ab"))
    for at_ms in range(step_ms, 2 * HOUR_MS + 1, step_ms):
        give(shard, impressions("a" * 100, at_ms))
        review(shard, retirement, at_ms)
        assert at_ms >= HOUR_MS or weights(shard)["b"] == 1
    assert weights(shard) == {"a": 1, "b": 0}
    assert [arm.state for arm in shard.decide("e", "", 0, 0).arms] == [None, "retired"]
    give(shard, impressions("b", 2 * HOUR_MS))
    assert weights(shard) == {"a": 0, "b": 1}


def test_an_arm_that_its_weight_never_called_for_is_not_retired():
    shard, retirement = new_shard(defaults=Config("ucb1")), Retirement()
    give(shard, impressions("b" * 5000))
    for at_ms in range(0, 3 * HOUR_MS, 5 * MINUTE_MS):
        good = impressions("a" * 100, at_ms)
        give(shard, good + [event._replace(click=True) for event in good])
        review(shard, retirement, at_ms)
    give(shard, [Event(True, "e", "b", None, START_MS)] * 6000)
    assert weights(shard) == {"a": 0, "b": 1}


def test_only_a_learnt_experiment_goes_idle_and_traffic_wakes_it():
    shard = new_shard()
    shard.apply(Declare("declared", Declaration(("a",))))
    give(shard, impressions("a"))
    shard.apply(report(START_MS + 6 * DAY_MS))
    assert shard.idle() == set()
    shard.apply(report(START_MS + 8 * DAY_MS))
    assert shard.idle() == {"e"}
    give(shard, impressions("a", 8 * DAY_MS))
    assert shard.idle() == set()


def test_a_flood_of_experiments_leaves_room_for_declared_ones():
    shard = new_shard()
    flood = range(limits.MAX_LEARNT_EXPERIMENTS + 7)
    give(shard, [Event(False, f"junk-{number}", "a", None, START_MS) for number in flood])
    shard.apply(Declare("e", Declaration(("a",))))
    give(shard, impressions("a"))
    assert shard.dropped["too_many_experiments"] == 7
    assert shard.decide("e", "", 0, 0).arms[0].impressions == 1


def test_a_flood_of_arms_leaves_a_decision_that_kafka_takes_and_room_to_declare():
    shard = new_shard()
    longest = [f"{number:0{limits.MAX_NAME_BYTES}}" for number in range(limits.MAX_ARMS + 3000)]
    give(shard, impressions(longest))
    assert shard.dropped["too_many_arms"] == 3000
    shard.apply(Declare("e", Declaration(("real",))))
    decision = shard.decide("e", "", 0, 0)
    assert (decision.best_arm, len(decision.arms)) == ("real", limits.MAX_ARMS)
    widest = -1.2345678901234567e-300
    fields = dict.fromkeys(["reward", "mean", "lower", "upper", "index", "weight"], widest)
    fields |= {"impressions": 2**62, "clicks": 2**62}
    arms = [msgspec.structs.replace(arm, **fields) for arm in decision.arms]
    assert (
        len(ENCODERS["json"](msgspec.structs.replace(decision, arms=arms)))
        < limits.MAX_RECORD_BYTES
    )


@pytest.mark.parametrize("format_", ENCODERS)
def test_a_decision_too_large_for_kafka_leaves_out_the_arms_out_of_play(format_):
    shard = new_shard()
    arms = tuple(f"{number:0500}" for number in range(limits.MAX_ARMS))
    for listed in arms, arms[1:]:
        shard.apply(Declare("e", Declaration(listed, holdout=0.1)))
    value = encode(shard.decide("e", "", 0, 0), format_)
    assert len(value) <= limits.MAX_RECORD_BYTES
    assert tuple(arm.arm for arm in decode(value).arms) == arms[1:]


def test_the_fold_never_asks_the_policy(monkeypatch):
    shard = new_shard(arm_timeout_ms=1000)
    give(shard, impressions("ab", experiment="over"))
    shard.apply(End("over"))
    concluded = shard.conclusion("over")
    monkeypatch.delattr(policy, "decide")
    give(shard, impressions("ab") + impressions("a" * 500, HOUR_MS))
    for record in report(START_MS + DAY_MS), Retire("e", "b", 2), End("e"), concluded:
        shard.apply(record)
    assert (list(shard.ending), list(shard.ended)) == (["e"], ["over"])


def test_a_retirement_that_an_impression_has_overtaken_is_passed_over():
    shard = new_shard()
    give(shard, impressions("abab"))
    shard.apply(Retire("e", "b", 2))
    assert [arm.state for arm in shard.decide("e", "", 0, 0).arms] == [None, None]


def test_a_conclusion_of_an_earlier_experiment_with_the_name_is_passed_over():
    shard = new_shard()
    give(shard, impressions("a"))
    shard.apply(End("e"))
    stale = shard.conclusion("e")
    shard.apply(Delete("e"))
    give(shard, impressions("b"))
    for record in End("e"), stale:
        shard.apply(record)
    assert weights(shard) == {"b": 1}


def test_clicks_with_ids_start_no_experiment_and_yet_wait_for_one():
    shard = new_shard()
    give(shard, [Event(True, name, None, "1", START_MS) for name in ("e", "typo")])
    assert shard.names() == []
    give(shard, [Event(False, "e", "a", "1", START_MS)])
    assert totals_of(decisions(shard)) == {"e": {"a": (1, 1, 1.0)}}


def test_an_experiment_that_has_had_only_clicks_without_ids_has_a_decision():
    shard = new_shard()
    give(shard, [Event(True, "e", "a", None, START_MS)])
    assert totals_of(decisions(shard)) == {"e": {"a": (0, 1, 1.0)}}


def test_dormant_experiments_make_way_and_are_named_when_they_must_go(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LEARNT_EXPERIMENTS", 3)
    monkeypatch.setattr(limits, "MAX_KEPT_EXPERIMENTS", 7)
    shard = new_shard()
    for week in range(3):
        for number in range(4):
            give(shard, impressions("ab", week * 7 * DAY_MS + number, f"{week}-{number}"))
    assert sorted(shard.names()) == ["0-2", "1-0", "1-1", "1-2", "2-0", "2-1", "2-2"]
    assert shard.take_forgotten() == [("0-0", 2), ("0-1", 2)]
    assert (shard.forgotten, shard.dropped["too_many_experiments"]) == (2, 6)
