import json
import subprocess
import sys

import msgspec
import pytest

from consumer.cli.main import parser
from consumer.core.decision import Lift
from tests.support.producing import read
from tests.support.publishing import Publisher
from tests.support.watched import arm, decision


def test_help_loads_no_library():
    code = "import sys, consumer.cli; print(*{'kafka', 'msgspec', 'numpy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


def test_every_command_is_documented(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "commands.md").read_text()
    [commands] = [action.choices for action in parser()._actions if action.choices]
    for name, command in commands.items():
        [row] = [line for line in page.splitlines() if line.startswith(f"| `ucb {name}")]
        assert set(command._option_string_actions) - {"-h", "--help", "--config"} == {
            word.strip("[]`") for word in row.split("|")[1].split() if "--" in word
        }


def test_status_prints_a_table_or_json(ucb, broker, name):
    arms = [arm("a", 12_000, 600, 0.75), arm("日本\x1b[2J", 0, 0, 0.25)]
    banner = decision("banner", arms, winner="a", holdout=0.1, lift=Lift(0.2, 0.05, None))
    others = decision("zebra"), decision("alpha", ended=True)
    Publisher(broker.address, name).create().publish(banner, *others)

    status, output = ucb("status", "banner")
    title, *rows = output.splitlines()
    assert status == 0
    assert "holdout 10%, lift +20.0% from +5.0% to ?" in title
    assert [row.removeprefix("  ") for row in rows] == [
        "arm          impressions  clicks     mean    lower    upper  weight",
        "a                 12,000     600  0.05000  0.04000  0.06250   75.0%  best, leader, winner",
        "日本\\x1b[2J            0       0        -        -        -   25.0%",
    ]
    listed = json.loads(ucb("status", "--json")[1])
    assert [each["experiment"] for each in listed] == ["alpha", "banner", "zebra"]
    assert listed[1] == json.loads(msgspec.json.encode(banner))
    assert ucb("status", "baner") == (
        1,
        "ucb: unknown experiment 'baner'; did you mean 'banner'?\n",
    )


def test_apply_end_delete_and_reset(ucb, broker, name, tmp_path):
    file = tmp_path / "experiments.toml"
    file.write_text('[experiments.banner]\narms = ["a", "b"]')
    assert ucb("apply", file, shards=2) == (0, "Declared 'banner' with 2 arms.\n")
    assert ucb("status", "--json") == (0, "[]\n")
    assert ucb("end", "banner", "--arm", "b")[0] == 0
    assert ucb("delete", "banner")[0] == 0
    assert ucb("delete", "banner") == (1, "ucb: unknown experiment 'banner'\n")

    status, output = ucb("reset")
    assert status == 1
    assert "add --yes" in output
    assert len(read(broker.address, f"{name}.journal")) == 3
    assert ucb("reset", "--yes")[1].startswith(f"Deleted {name}.journal")
    assert ucb("reset", "--yes") == (0, f"There are no topics of workers named {name} to delete.\n")
    assert f"there is no topic {name}.decisions" in ucb("status")[1]


def test_topics_lists_what_to_create_and_allow(ucb, name):
    status, output = ucb("topics", shards=12)
    lines = [line.split() for line in output.splitlines()]
    assert status == 0
    assert [f"{name}.decisions", "12", "cleanup.policy=compact"] in lines
    assert ["group", f"{name}.ingest", "Read"] in lines


@pytest.mark.parametrize(
    "arguments", [["apply", "absent.toml"], ["--config", "absent.toml", "run"]], ids=str
)
def test_a_missing_file_is_one_line(ucb, arguments):
    assert ucb(*arguments) == (1, "ucb: cannot read absent.toml: No such file or directory\n")
