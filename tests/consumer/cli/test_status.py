import csv
import json

import msgspec
from msgspec import structs

from consumer.cli.status.text import in_full
from consumer.core.decision import Gain, Lift, Segment, WatchedArm
from consumer.core.experiment import HOUR_MS, Declaration
from tests.support.publishing import Publisher
from tests.support.watched import arm, decision

NOON_MS = 1_704_110_400_000


def test_one_experiment_is_shown_in_full(ucb, broker, name):
    arms = [
        arm("a", 12_000, 600, 0.25),
        arm("b", 1_000, 70, 0.75, Gain(0.4, 0.1, 0.8)),
        structs.replace(arm("日本\x1b[2J", 0, 0, 0.0), state="paused"),
    ]
    orders = WatchedArm(3, 120.5, 0.01, 0.005, 0.02)
    banner = decision(
        "banner",
        arms,
        **dict.fromkeys(["best_arm", "leader", "winner"], "b"),
        control="a",
        declared=True,
        settings=Declaration(holdout=0.1, duration_ms=6 * HOUR_MS),
        started_ms=NOON_MS,
        holdout=0.1,
        lift=Lift(0.2, None, None),
        watched={"revenue": (orders,) * 3},
        dropped={"late_click": 1200, "capped": 1},
    )
    over = decision("alpha", ended=True, lift=Lift(0.2, 0.05, 0.4))
    Publisher(broker.address, name).create().publish(banner, over)

    status, output = ucb("status", "banner")
    assert status == 0
    assert [" ".join(line.split()) for line in output.splitlines()[1:]] == [
        "arm impressions clicks mean lower upper weight gain",
        "a 12,000 600 0.05000 0.04000 0.06250 25.0% control",
        "b 1,000 70 0.07000 0.05600 0.08750 75.0% +40.0% from +10.0% to +80.0% "
        "best, leader, winner",
        "日本\\x1b[2J 0 0 - - - 0.0% not known yet paused",
        "watching revenue clicks reward mean lower upper gain",
        "a 3 120.50 0.01000 0.005000 0.02000 control",
        "b 3 120.50 0.01000 0.005000 0.02000 not known yet",
        "日本\\x1b[2J 3 120.50 0.01000 0.005000 0.02000 not known yet",
        "Declared, with holdout = 0.1, duration = 6h, per = impression, and otherwise the "
        "worker's settings.",
        "Started 2024-01-01 12:00 UTC, and ends 2024-01-01 18:00 UTC.",
        "Lift over the holdout: not known yet.",
        "Outlying rewards, capped in estimates and whole in totals: 1.",
        "Dropped: 1,200 late_click.",
        '"b" is 40.0% ahead of the control "a" (95% interval: +10.0% to +80.0%). It is safe to '
        'stop: "b" is the best arm, with 95% confidence.',
    ]
    assert "Lift over the holdout: +20.0% from +5.0% to +40.0%." in ucb("status", "alpha")[1]
    listed = json.loads(ucb("status", "--json")[1])
    assert listed == json.loads(msgspec.json.encode([over, banner]))
    assert ucb("status", "baner") == (
        1,
        "ucb: unknown experiment 'baner'; did you mean 'banner'?\n",
    )


def test_many_experiments_get_a_line_each_and_can_be_filtered(ucb, broker, name):
    tests = [decision(f"news-{n}", started_ms=NOON_MS + n, ended=n % 2 == 0) for n in range(8)]
    Publisher(broker.address, name).create().publish(*tests, decision("shop", winner="arm-0000"))

    def listed(*options):
        return [line.split()[0] for line in ucb("status", *options)[1].splitlines()[1:-1]]

    assert listed("--match", "news-*") == [f"news-{n}" for n in (7, 5, 3, 1, 6, 4, 2, 0)]
    assert listed("--running") == ["news-7", "news-5", "news-3", "news-1", "shop"]
    assert listed("--ended") == ["news-6", "news-4", "news-2", "news-0"]
    assert ucb("status", "--winner")[1].startswith("shop  (")
    assert ucb("status", "--winner", "--ended") == (0, "No experiment matches.\n")


def test_csv_has_a_row_for_each_arm_and_keeps_names_as_text(ucb, broker, name):
    risky = ["=1+1", " @SUM(A1)", "-5% off", "+1", "007", "1/2", "1e5", "'quoted"]
    plain = ["12", "10 things", 'say "hi", twice; =1', "Früh"]
    arms = [arm(each, gain=Gain(-0.1, -0.3, 0.2)) for each in [*risky, *plain, "\t=1\n"]]
    watched = {"=goal": (WatchedArm(3, 120.5, 0.01, 0.005, 0.02),) * len(arms)}
    first = decision("=cmd", arms, watched=watched, started_ms=NOON_MS)
    Publisher(broker.address, name).create().publish(first, decision("other", 1))

    *rows, other = csv.DictReader(ucb("status", "--csv")[1].splitlines())
    assert [row["arm"] for row in rows] == [*(f"'{each}" for each in risky), *plain, "\\t=1\\n"]
    assert [rows[0][key] for key in ("experiment", "started", "gain", "'=goal_reward")] == [
        *("'=cmd", "2024-01-01 12:00:00", "-0.1", "120.5")
    ]
    assert (other["impressions"], other["'=goal_reward"]) == ("997", "")


def test_the_largest_segments_are_shown_with_what_they_favour():
    segments = (
        *(Segment({"user": str(n)}, "a", (n, 0), (0, 0), (0.5, 0.5)) for n in range(22)),
        Segment({"device": "tv\n", "country": "FR"}, "a", (200, 1800), (2, 98), (0.1, 0.9)),
        Segment({}, "a", (100, 0), (1, 0), (0.6, 0.4)),
    )
    dropped = {"too_many_segments": 1200}
    text = in_full(decision("e", [arm("a"), arm("b")], segments=segments, dropped=dropped), 0)
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert lines[4:8] == [
        "segment impressions mean favours weight",
        "device=tv\\n, country=FR 2,000 0.05000 b 90.0%",
        "no attributes 100 0.01000 a 60.0%",
        "user=21 21 0.000 a 50.0%",
    ]
    assert lines[25] == "Smaller segments, which --json lists: 3."
    assert "coarser segment, since there are too many: 1,200." in text
    assert "Dropped" not in text
