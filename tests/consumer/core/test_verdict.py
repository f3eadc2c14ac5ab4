import pytest
from msgspec.structs import replace

from consumer.core.decision import Gain, Segment, final
from consumer.core.verdict import verdict
from tests.support.watched import AWKWARD_NAMES, arm, decision

SURE, UNSURE = Gain(0.123, 0.031, 0.22), Gain(0.05, -0.1, 0.24)
KEEP_ON = "It is not safe to stop yet: no arm is known to beat all the others."


def result(gain=SURE, other=None, **fields):
    arms = [arm("old"), replace(arm("new"), gain=gain), replace(arm("odd"), gain=other)]
    return decision("banner", arms, **{"leader": "new", "control": "old"} | fields)


def test_a_winner_is_given_with_its_gain_and_leave_to_stop():
    assert verdict(result(winner="new")) == (
        '"new" is 12.3% ahead of the control "old" (95% interval: +3.1% to +22.0%). '
        'It is safe to stop: "new" is the best arm, with 95% confidence.'
    )


def test_beating_the_control_is_not_yet_beating_every_arm():
    assert verdict(result()).endswith(f"+22.0%). {KEEP_ON}")


def test_an_interval_that_holds_zero_could_be_chance():
    assert verdict(result(UNSURE, goal="revenue")) == (
        '"new" is 5.0% ahead of the control "old" in "revenue" (95% interval: -10.0% to +24.0%), '
        f"which could be chance. {KEEP_ON}"
    )


@pytest.mark.parametrize("gain", [None, Gain(0.576, None, None), Gain(0.576, -0.9, None)])
def test_an_estimate_without_an_interval_is_not_shown(gain):
    assert verdict(result(gain)) == (
        f'"new" leads, but its gain over the control "old" is not known yet. {KEEP_ON}'
    )


def test_one_end_of_the_interval_is_enough_when_it_settles_the_sign():
    assert '"new" is at least 40.0% ahead of' in verdict(result(Gain(None, 0.4, None)))


def test_a_leading_control_is_compared_with_its_closest_rival():
    led = result(Gain(-0.3, -0.5, -0.2), Gain(-0.1, -0.15, -0.02), leader="old")
    assert 'closest rival, "odd", is 10.0% behind the control "old" (' in verdict(led)
    assert "by how much is not known" in verdict(result(None, leader="old"))


def test_evictions_are_the_reason_given_for_no_winner():
    said = verdict(result(dropped={"evicted": 1234, "capped": 2}))
    assert "No winner can be named: 1,234 ids were evicted at max_pending" in said
    assert KEEP_ON in verdict(result(dropped={"capped": 2}))


def test_it_does_not_advise_stopping_while_segments_differ():
    agreeing = Segment({"device": "tv"}, "odd", (), (), (0.0, 0.9, 0.1))
    differing = Segment({"device": "phone"}, "new", (), (), (0.0, 0.2, 0.8))
    assert "safe to stop" not in verdict(result(winner="new", segments=(agreeing, differing)))
    assert "It is safe to stop" in verdict(result(winner="new", segments=(agreeing,)))


def test_an_ended_experiment_is_told_in_the_past():
    assert verdict(final(result(winner="new"), None)) == (
        'It ended on "new", which was known to be the best arm. '
        '"new" was 12.3% ahead of the control "old" (95% interval: +3.1% to +22.0%).'
    )
    assert verdict(final(result(winner="new"), "old")) == (
        'It ended on "old", which was not known to be the best arm. The winner was "new".'
    )


def test_with_nothing_to_compare_it_says_so():
    assert verdict(result(leader=None)) == "Nothing has been counted yet."
    assert "no control" in verdict(result(None, control=None))
    alone = decision("banner", [arm("a"), replace(arm("b"), state="paused")])
    assert "only arm in play" in verdict(alone)


@pytest.mark.parametrize("name", [*AWKWARD_NAMES, "\x1b[2J", "\u202eright to left"])
def test_any_name_leaves_one_printable_line(name):
    assert verdict(decision("banner", [arm(name), arm("b")], winner=name)).isprintable()
