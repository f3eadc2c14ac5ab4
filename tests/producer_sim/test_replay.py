import json

import pytest

from consumer import InputError
from producer_sim import replay, simulate
from producer_sim.tables.rewards import read_rewards
from tests.support.printing import printed


def saved(tmp_path, text):
    path = tmp_path / "table.csv"
    path.write_text(text, encoding="utf-8", newline="")
    return path


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,0.5\n0,2\n1,1\n",
        "\ufeffa;b\r\n1;0,5\r\n0;2\r\n1;1",
        "My ads\n\na\tb\n1\t0.5\n\n0\t2\n\t\n1\t1\n",
        '"a","b",\n"TRUE", 0.5,\nfalse,2,\n1,1,\n',
        "day,a,b,note\n-,-,-,-\n2026-01-01,1,0.5,ok\n2026-01-02,0,2,\n2026-01-03,1,1,ok\n",
        "day;a;b\r1 Nov 2026;100%;50%\r02.11.2026;0;2\rNov 3, 2026;1;1\r",
        '{"a": 1, "b": 0.5}\n{"b": 2, "a": false}\n{"a": "1", "b": 1}\n',
        ",a,b\n0,1,0.5\n1,0,2\n2,1,1\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    table = read_rewards(saved(tmp_path, text))
    assert (table.arms, table.rounds.tolist()) == (["a", "b"], [[1, 0.5], [0, 2], [1, 1]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "no row of numbers"),
        ("a,b\n1,0\n1,\n0,1\n", "line 3"),
        ("a,b\n1,\n1,1\n0,1\n", "line 2"),
        ("a,b\n1,0\n1,nan\n", "line 3, column 2"),
        ("a;b\n1;0\n1,234;1\n", "thousands"),
        ("a;b\n1,5;0\n1.234;1\n", "thousands"),
        ("a,b\n1,0\n1,0,1\n", "line 3 has more"),
        ("day,a,b\nmo,1,0\ntu,1,1\nwe,0,1\nth,1,0\nall,3,2\n", "line 6 sums up"),
        ("timestamp,user_id,variant,clicked\n2026-01-01,17,b,0\n2026-01-01,9,a,1\n", "backtest"),
        ("who,bucket,bought\n5017,b,0\n4409,a,1\n", "'who' holds ids.*backtest"),
        ("visit_id,bucket,spent\n7,2,0\n4,1,9.5\n", "'visit_id' holds ids.*backtest"),
        ("bucket,bought\nb,0\na,1\n", "backtest"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_rewards(saved(tmp_path, text))


def test_names_stay_text(tmp_path, capsys):
    path, plot = saved(tmp_path, "$\\frac{$,\x1b[2J\n1,0\n1,0\n1,0\n"), tmp_path / "plot.png"
    assert "\x1b" not in printed(replay, capsys, path, "--plot", plot)
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_simulate_ranks_the_policies(tmp_path, capsys):
    options = "--seeds", 2, "--impressions", 20_000, "--json", "--plot", tmp_path / "plot.png"
    ours, ucb1, even = json.loads(printed(simulate, capsys, *options))
    assert ours["regret"] < ucb1["regret"] < even["regret"]
    assert sum(ours["selections"]) == 20_000
    assert (tmp_path / "plot.png").stat().st_size > 10_000


def test_simulate_finds_the_checkout_that_earns_most_and_not_the_one_with_most_orders(capsys):
    options = "--seeds", 2, "--impressions", 60_000, "--policies", "kl-ucb,even", "--json"
    ours, even = json.loads(printed(simulate, capsys, "checkout", *options))
    assert ours["regret"] < even["regret"] / 2
    assert ours["selections"][1] == max(ours["selections"])


def test_simulate_serves_each_device_its_own_arm(capsys):
    options = "--seeds", 1, "--impressions", 60_000, "--policies", "kl-ucb", "--json"
    [ours] = json.loads(printed(simulate, capsys, "devices", *options))
    assert ours["best_arm_share"] > 0.75  # one arm for all would give at most 0.6
