import random

import msgspec
import pytest

from consumer.core import limits
from consumer.core.commands import Declare, Delete, End
from consumer.core.experiment import DAY_MS, HOUR_MS, MINUTE_MS, Config, Declaration
from consumer.wire import journal
from consumer.wire.blocks import MAX_RECORD_BYTES
from consumer.wire.decisions import ENCODERS
from tests.support.recount import START_MS, Event, totals_of, traffic
from tests.support.shards import block_records, decisions, give, new_shard, report, restored, stored


def impressions(arms, at_ms=0, experiment="e"):
    return [Event(False, experiment, arm, None, START_MS + at_ms) for arm in arms]


def weights(shard, experiment="e"):
    return {arm["arm"]: arm["weight"] for arm in decisions(shard)[experiment]["arms"]}


@pytest.mark.parametrize("seed", range(8))
def test_a_shard_restored_at_every_step_equals_one_that_never_stopped(seed):
    rng = random.Random(seed)
    events = traffic(seed, 4000, experiments=4)
    steady, restarted = (new_shard(max_pending=400, arm_timeout_ms=8000) for _ in range(2))
    for start in range(0, len(events), 200):
        name = f"experiment-{rng.randrange(4)}"
        declaration = Declaration(("a", "z"), window_ms=rng.choice([None, HOUR_MS]), holdout=0.1)
        commands = [
            *map(journal.decode, block_records(events[start : start + 230], first_offset=start)),
            rng.choice([Declare(name, declaration), Delete(name), End(name), report(0)]),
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


def test_repeated_rows_do_not_bring_a_deleted_experiment_back():
    shard = new_shard()
    [record] = block_records(impressions("ab"))
    for command in journal.decode(record), Delete("e"), journal.decode(record):
        shard.apply(command)
    assert shard.names() == []


@pytest.mark.parametrize("step_ms", [MINUTE_MS, 2 * HOUR_MS])
def test_a_withdrawn_arm_is_retired_until_it_is_seen_again(step_ms):
    shard = new_shard(defaults=Config("ucb1"))
    give(shard, impressions("ab"))
    for at_ms in range(step_ms, 2 * HOUR_MS + 1, step_ms):
        give(shard, impressions("a" * 100, at_ms))
        shard.apply(report(START_MS + at_ms))
        assert at_ms >= HOUR_MS or weights(shard)["b"] == 1
    assert weights(shard) == {"a": 1, "b": 0}
    give(shard, impressions("b", 2 * HOUR_MS))
    assert weights(shard) == {"a": 0, "b": 1}


def test_an_arm_that_its_weight_never_called_for_is_not_retired():
    shard = new_shard(defaults=Config("ucb1"))
    give(shard, impressions("b" * 5000))
    for at_ms in range(0, 3 * HOUR_MS, 5 * MINUTE_MS):
        good = impressions("a" * 100, at_ms)
        give(shard, good + [event._replace(click=True) for event in good])
        shard.apply(report(START_MS + at_ms))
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
    assert len(ENCODERS["json"](msgspec.structs.replace(decision, arms=arms))) < MAX_RECORD_BYTES
