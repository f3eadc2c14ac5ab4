import json
import re
from collections import Counter
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from consumer.core.decision import ArmDecision, Segment
from consumer.serving.choice import Choice, Chooser
from consumer.serving.race import LONG_RACE
from tests.support.watched import decision

UNITS = range(20_000)
EVEN = {f"arm-{i}": 1 / 3 for i in range(3)}
PAGE = (Path(__file__).parents[3] / "docs" / "openfeature.md").read_text()


def chooser(weights, name="banner", indexes=None, **fields):
    index = (indexes or {}).get
    arms = [ArmDecision(a, 9, 1, 1, 0.1, 0, 1, index(a, 0.5), w) for a, w in weights.items()]
    return Chooser(name, decision(name, arms, version=7, **fields))


def with_states(states, **fields):
    """The arms that are in play share the weight."""
    share = 1 / list(states.values()).count(None)
    arms = [
        ArmDecision(arm, 9, 1, 1, 0.1, 0, 1, 0.5, 0 if state else share, state=state)
        for arm, state in states.items()
    ]
    in_play = tuple(arm for arm, state in states.items() if not state)
    return Chooser("banner", decision("banner", arms, holdout_arms=in_play, **fields))


def served(chooser, arms=None, units=UNITS):
    return [chooser.choose(unit, arms) for unit in units]


def assert_shares(choices, expected):
    counts = Counter(choice.arm for choice in choices)
    assert counts.keys() == expected.keys()
    for arm, share in expected.items():
        error = (share * (1 - share) / len(choices)) ** 0.5
        assert counts[arm] / len(choices) == pytest.approx(share, abs=4 * error)
    for choice in set(choices):
        assert choice.probability == pytest.approx(expected[choice.arm])


def random_weights(rng, count):
    return {f"arm-{i}": w for i, w in enumerate(rng.dirichlet(np.ones(count) * 2).tolist())}


@pytest.mark.parametrize("count", [1, 2, 10, 40])
def test_units_are_shared_by_weight(count):
    weights = random_weights(np.random.default_rng(count), count)
    assert_shares(served(chooser(weights | {"idle": 0.0})), weights)


def test_requests_without_a_unit_are_shared_by_weight():
    choices = served(chooser({"a": 0.25, "b": 0.75}), units=[None] * 20_000)
    assert sum(choice.arm == "a" for choice in choices) == pytest.approx(5_000, abs=400)


@pytest.mark.parametrize("seed", range(3))
def test_few_units_move_when_weights_do(seed):
    rng = np.random.default_rng(seed)
    old = random_weights(rng, 6)
    new = {arm: 0.8 * old.get(arm, 0) + 0.2 * w for arm, w in random_weights(rng, 7).items()}
    pairs = zip(served(chooser(old)), served(chooser(new)), strict=True)
    moves = [(a.arm, b.arm) for a, b in pairs if a.arm != b.arm]
    least = sum(max(weight - old.get(arm, 0), 0) for arm, weight in new.items())
    assert 0.9 * least < len(moves) / len(UNITS) < 2 * least / (1 + least)
    assert all(new[b] * old[a] > new[a] * old.get(b, 0) for a, b in moves)


def test_experiments_split_the_same_units_independently():
    weights = {"a": 0.5, "b": 0.5}
    pairs = zip(served(chooser(weights, "x")), served(chooser(weights, "y")), strict=True)
    assert sum(x.arm == y.arm for x, y in pairs) / len(UNITS) == pytest.approx(0.5, abs=0.015)


def test_a_unit_is_the_same_as_text_bytes_or_integer():
    ten = chooser(dict.fromkeys("abcdefghij", 0.1))
    assert all(len(set(served(ten, units=[n, str(n), b"%d" % n]))) == 1 for n in range(50))


def test_the_holdout_is_served_evenly_among_the_arms_in_play():
    weights = {"a": 0.9, "b": 0.1, "c": 0.0, "unlisted": 0.0}
    choices = served(chooser(weights, holdout=0.2, holdout_arms=("a", "b", "c")))
    held = [choice for choice in choices if choice.holdout]
    assert len(held) / len(UNITS) == pytest.approx(0.2, abs=0.012)
    assert_shares(held, dict.fromkeys("abc", 1 / 3))
    assert_shares([choice for choice in choices if not choice.holdout], {"a": 0.9, "b": 0.1})


def test_arms_on_offer_keep_their_proportions_and_new_ones_get_an_even_share():
    offered = served(chooser({"a": 0.1, "b": 0.3, "gone": 0.6}), ("a", "b", "new", 4))
    assert_shares(offered, {"a": 0.125, "b": 0.375, "new": 0.25, "4": 0.25})


def test_when_no_arm_on_offer_has_weight_the_highest_index_is_served():
    ucb1 = chooser({"a": 1.0, "b": 0.0, "c": 0.0}, indexes={"a": 0.9, "b": 0.2, "c": 0.3})
    assert set(served(ucb1, ("b", "c"))) == {Choice("c", 1.0, 7, False)}


def test_an_experiment_without_a_decision_starts_evenly_on_the_arms_offered():
    assert_shares(served(Chooser("new", None), ("a", "b")), {"a": 0.5, "b": 0.5})
    assert Chooser("new", None).choose("u", None) is None
    assert chooser({"a": 1.0}, holdout=0.99).choose("u", ()) is None


def test_an_ended_experiment_serves_only_its_arm():
    ended = chooser({"a": 0.0, "b": 1.0}, ended=True, holdout=0.5)
    assert set(served(ended, ("a", "b", "new"))) == {Choice("b", 1.0, 7, False)}


@pytest.mark.parametrize("holdout", [None, 0.5])
def test_a_retired_arm_that_is_on_offer_again_gets_an_even_share(holdout):
    back = with_states({"a": None, "b": "retired"}, holdout=holdout)
    assert_shares(served(back, ("a", "b")), {"a": 0.5, "b": 0.5})
    assert_shares(served(back), {"a": 1})


@pytest.mark.parametrize("holdout", [None, 0.5])
def test_an_arm_that_a_declaration_leaves_out_is_never_served_and_logged_once(holdout, caplog):
    stray, removed = f"stray {holdout}", f"removed {holdout}"
    for _ in range(2):
        declared = with_states({"a": None, removed: "removed"}, declared=True, holdout=holdout)
        assert_shares(served(declared, ("a", removed, stray)), {"a": 1})
        assert set(served(declared, (removed, stray))) == {None}
    assert [record.args[0] for record in caplog.records] == [removed, stray]


@pytest.mark.parametrize("holdout", [None, 0.5])
def test_a_paused_arm_is_not_served_even_if_it_is_on_offer(holdout):
    paused = with_states({"a": None, "b": "paused"}, holdout=holdout)
    assert_shares(served(paused, ("a", "b")), {"a": 1})


def test_nobody_who_passes_their_previous_arm_sees_another_while_weights_move():
    rng, seen = np.random.default_rng(1), dict.fromkeys(range(2_000))
    sides = {}
    for _ in range(5):
        moved = chooser(random_weights(rng, 3) | {"arm-0": 0.0} if sides else EVEN, holdout=0.2)
        for unit, previous in seen.items():
            choice = moved.choose(unit, previous=previous)
            assert previous is None or (choice.arm, choice.probability) == (previous, 1)
            assert sides.setdefault(unit, choice.holdout) == choice.holdout
            seen[unit] = choice.arm
    assert set(seen.values()) == EVEN.keys()


@pytest.mark.parametrize("previous", ["paused", "retired", "removed", "unknown", "", ["a"]])
def test_a_previous_arm_that_is_out_of_play_is_as_none(previous):
    states = {"a": None, "b": None} | {state: state for state in ("paused", "retired", "removed")}
    some = with_states(states, holdout=0.3)
    assert all(some.choose(unit, previous=previous) == some.choose(unit) for unit in range(200))


def test_a_previous_arm_gives_way_to_an_ending_and_to_the_offer():
    assert chooser({"a": 0.0, "b": 1.0}, ended=True).choose("u", previous="a").arm == "b"
    assert chooser({"a": 0.9, "b": 0.1}).choose("u", ("b",), previous="a").arm == "b"
    assert chooser({"12": 0.0, "b": 1.0}).choose("u", previous=12).arm == "12"


def segmented(contexts, **fields):
    """The nth segment serves the arm named n, and the arms' own weights serve "rest"."""
    names = [*map(str, range(len(contexts))), "rest"]
    counts = (0,) * len(names)
    segments = tuple(
        Segment(context, own, counts, counts, tuple(float(name == own) for name in names))
        for own, context in zip(names, contexts, strict=False)
    )
    return chooser({name: float(name == "rest") for name in names}, segments=segments, **fields)


@pytest.mark.parametrize("seed", range(20))
def test_the_first_segment_whose_every_attribute_matches_serves(seed):
    rng = np.random.default_rng(seed)
    values = {
        "device": ["phone", "desktop"],
        "country": ["DE", "de", "BR", "日本"],
        "plan": ["free", "phone"],
        "new": ["true", "false"],
    }

    def context(chance):
        attributes = rng.permutation(list(values)).tolist()
        return {key: str(rng.choice(values[key])) for key in attributes if rng.random() < chance}

    contexts = [context(0.7) for _ in range(rng.integers(1, 40))]
    ours = segmented(contexts)
    for request in (context(0.8) for _ in range(100)):
        matching = (str(n) for n, c in enumerate(contexts) if c.items() <= request.items())
        assert ours.choose("u", context=request | {"other": []}).arm == next(matching, "rest")


def test_attributes_are_spelt_as_in_events():
    ours = segmented([{"key": "true"}, {"key": "12"}, {"key": "9.99"}, {"key": "1"}])
    spellings = {
        "0": [True, "true"],
        "1": [12, 12.0, "12", np.int64(12)],
        "2": [9.99, "9.99", np.float64(9.99), Decimal("9.99")],
        "3": [1],
        "rest": [None, "", "True", [12], {"a": 1}, float("nan"), float("inf")],
    }
    for arm, values in spellings.items():
        assert {ours.choose("u", context={"key": value}).arm for value in values} == {arm}


def test_the_holdout_and_an_ending_take_no_notice_of_segments():
    phone = {"device": "phone"}
    with_holdout = segmented([phone], holdout=0.5)
    choices = [with_holdout.choose(unit, context=phone) for unit in UNITS]
    assert_shares([choice for choice in choices if choice.holdout], {"0": 0.5, "rest": 0.5})
    assert_shares([choice for choice in choices if not choice.holdout], {"0": 1})
    assert segmented([phone], ended=True).choose("u", context=phone).arm == "rest"


def documented():
    [source] = [code for code in re.findall(r"```python\n(.*?)```", PAGE, re.S) if "sha256" in code]
    namespace = {}
    exec(source, namespace)
    return namespace


def test_the_documented_algorithm_is_the_one_in_use():
    choose, rng = documented()["choose"], np.random.default_rng(0)
    for count in [2, 5, LONG_RACE, 300]:
        weights = random_weights(rng, count)
        ours = chooser(weights, "é", holdout=0.3)
        for unit in map(str, range(1_000)):
            choice = ours.choose(unit, None)
            assert (choice.arm, choice.holdout) == choose("é", unit, weights, 0.3, list(weights))


def test_the_documented_vectors_hold():
    rows = re.findall(r"^\| `(.+?)` \| `(\w{16})` \| `(\w+)` \| (true|false) \|$", PAGE, re.M)
    assert len(rows) >= 6
    banner = chooser({"a": 0.5, "b": 0.3, "c": 0.2}, holdout=0.25)
    for unit, seed, arm, holdout in rows:
        choice = banner.choose(unit, None)
        assert (choice.arm, choice.holdout) == (arm, json.loads(holdout))
        assert documented()["words"](f"banner\0{unit}")[0] == int(seed, 16)


@pytest.mark.parametrize("context", [{"device": "tv"}, {}])
@pytest.mark.parametrize("offer", [None, ("a", "new")])
def test_the_odds_are_those_of_choosing(context, offer):
    tv = Segment({"device": "tv"}, "b", (0, 0), (0, 0), (0.1, 0.9))
    serving = chooser({"a": 0.7, "b": 0.3}, holdout=0.2, segments=(tv,))
    choices = Counter(serving.choose(unit, offer, context) for unit in UNITS)
    shares = {choice: count / len(UNITS) for choice, count in choices.items()}
    assert shares == pytest.approx(dict(serving.odds(offer, context)), abs=0.012)
