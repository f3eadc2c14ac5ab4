import json
import subprocess
import sys
import tomllib

import pytest

from consumer.cli.main import parser
from tests.support.producing import read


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


def test_apply_says_what_it_changes_and_a_dry_run_only_that(ucb, broker, name, tmp_path):
    file = tmp_path / "experiments.toml"
    file.write_text("".join(f'[experiments.{each}]\narms = ["a", "b"]\n' for each in "wxyz"))
    assert ucb("apply", "--dry-run", file)[1].startswith("Would declare 'w' with 2 arms.\n")
    assert "there is no topic" in ucb("status")[1]
    ucb("apply", file, shards=1)
    assert ucb("pause", "w", "b") == (0, "Paused 'b' in 'w'.\n")
    assert ucb("resume", "w", "b") == (0, "Resumed 'b' in 'w'.\n")
    assert ucb("end", "y", "z")[1].count("it serves its leader") == 2

    file.write_text(file.read_text().replace('["a", "b"]', '["b", "c"]\nduration = "120m"', 1))
    changes = (
        " 'w': added 'c'; removed 'a'; control from 'a' to 'b'; duration from the default to '2h'."
        "\nUnchanged: 'x'.\n"
        "Ended, and so passed over: 'y', 'z'. To start one afresh, delete it first.\n"
    )
    recorded = len(read(broker.address, f"{name}.journal"))
    assert ucb("apply", "--dry-run", file) == (0, f"Would change{changes}")
    assert len(read(broker.address, f"{name}.journal")) == recorded
    assert ucb("apply", file) == (0, f"Changed{changes}")

    file.write_text('[experiments.x]\narms = ["a"]\ngoal = "click"')
    status, output = ucb("apply", file)
    assert (status, output.endswith("unknown goal 'click'; did you mean 'clicks'?\n")) == (1, True)
    file.write_text('[experiments.x]\narms = ["a"]\nsegment_by = ["device"]')
    status, output = ucb("apply", file)
    assert (status, output.endswith("unknown attribute 'device'\n")) == (1, True)


def test_a_declaration_is_read_back_as_a_file_for_apply(ucb, tmp_path):
    file = tmp_path / "experiments.toml"
    file.write_text(
        '[experiments."home.\\"top\\""]\narms = ["Früh 🌅", "C:\\\\new", "a\\u001b\\n\\u007f"]\n'
        'window = "90m"\nholdout = 0.05\nmax_reward = 1e20\nwatch = []\n'
    )
    ucb("apply", file, shards=1)
    status, output = ucb("declarations")
    assert (status, tomllib.loads(output)) == (0, tomllib.loads(file.read_text()))
    assert "\x1b" not in output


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


def test_the_least_file_is_imported_once_and_exported_again(ucb, name, tmp_path):
    file, arms = tmp_path / "counts.json", [{"arm": "a", "impressions": 1000, "clicks": 30}]
    file.write_text(json.dumps({"experiments": {"banner": {"arms": arms}}}))
    assert ucb("import", file, "--dry-run", shards=1) == (
        0,
        "Would import 1 experiment: 'banner'.\n",
    )
    assert ucb("import", file)[1].startswith("Imported 1 experiment: 'banner'.\n")
    assert ucb("import", file)[1].startswith("Imported 0 experiments.\nPassed over, since")
    assert ucb("export", file) == (0, f"Exported 1 experiment to {file}.\n")
    assert json.loads(file.read_text())["experiments"]["banner"]["arms"] == arms
    assert "did you mean 'banner'" in ucb("export", file, "baner")[1]
    assert "cannot write" in ucb("export", tmp_path / "missing" / "counts.json")[1]
    assert [each.name for each in tmp_path.iterdir()] == ["counts.json"]
