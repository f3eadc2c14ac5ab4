"""What an import takes, and that a file which it refuses changes nothing."""

import json

import pytest
from msgspec import structs

from consumer import InputError
from consumer.core import limits
from consumer.settings.paths import Goal
from tests.faults.harness.world import LAYOUT
from tests.support.deployment import Deployment
from tests.support.recount import START_MS, Event, totals_of, traffic
from tests.support.shards import RULES

A = {"arm": "a", "impressions": 1000, "clicks": 30}
B = {"arm": "b", "impressions": 900, "clicks": 45}
SHOP = {
    "declaration": {"arms": ["a", "b", "c"], "goal": "revenue", "watch": ["clicks"]},
    "arms": [A | {"reward": 1500.5}, B | {"reward": 900, "squares": 25_000, "paused": True}],
    "watched": {"clicks": [B | {"clicks": 200}]},
    "segments": [{"context": {"device": "phone"}, "impressions": [600, 0], "reward": [500, 0]}],
}


@pytest.fixture
def deployment():
    rules = structs.replace(RULES, defaults=structs.replace(RULES.defaults, segment_by=("device",)))
    return Deployment(goals={"revenue": Goal(("orders",))}, rules=rules)


@pytest.fixture
def load(deployment, tmp_path):
    def load(document, **options):
        content = document if isinstance(document, bytes) else json.dumps(document).encode()
        (tmp_path / "file.json").write_bytes(content)
        return deployment.admin.import_from(tmp_path / "file.json", **options)

    return load


def of(**entry):
    return {"experiments": {"fine": {"arms": [A]}, "e": entry}}


def test_every_key_that_people_may_write(deployment, load):
    load({"experiments": {"shop": SHOP, "over": {"arms": [A, B], "ended": "a"}}}, dry_run=True)
    assert LAYOUT.journal not in deployment.kafka.topics
    load({"experiments": {"shop": SHOP, "over": {"arms": [A, B], "ended": "a"}}})
    deployment.run()
    made = deployment.decisions()
    assert totals_of(made) == {
        "over": {"a": (1000, 30, 30), "b": (900, 45, 45)},
        "shop": {"a": (1000, 30, 1500.5), "b": (900, 45, 900), "c": (0, 0, 0)},
        ("shop", "clicks"): {"a": (1000, 0, 0), "b": (900, 200, 200), "c": (0, 0, 0)},
        ("shop", frozenset([("device", "phone")])): {"a": (600, 500)},
    }
    assert (made["over"]["ended"], made["over"]["best_arm"]) == (True, "a")
    a, b, _ = made["shop"]["arms"]
    assert (b["state"], b["weight"]) == ("paused", 0)
    assert 0.5 < a["lower"] < 1.5 < a["upper"] < 5


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_other_systems_write_them(deployment, load, encoding):
    arms = [{"arm": 7, "impressions": 1000.0, "clicks": "30", "reward": None}]
    text = json.dumps({"experiments": {"été": {"arms": arms}}}, ensure_ascii=False, indent=1)
    load(text.replace("\n", "\r\n").encode(encoding))
    deployment.run()
    assert totals_of(deployment.decisions()) == {"été": {"7": (1000, 30, 30)}}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (b"", "is not valid JSON"),
        (json.dumps(of(arms=[A])).encode()[:-9], "or was cut short"),
        (b'{"experiments": {"\xe9": 1}}', "is not UTF-8"),
        (b"[" * 1_000_000, "nested too deeply"),
        (b'{"experiments": {"e": {}, "e": {}}}', "the key 'e' is given twice"),
        ([{"experiment": "e"}], "the least file is like"),
        (of(arms=[A]) | {"version": 2, "new": 1}, "its version, 2, is unknown to this release"),
        ({"experiments": {"x" * 513: {"arms": [A]}}}, "longer than 512 bytes"),
        ({"experiments": {"\ud800": {"arms": [A]}}}, "is not valid Unicode|surrogates"),
        (of(arms=[]), "'e': has no arms"),
        (of(arms=[A, A]), "'a' is listed 2 times"),
        (of(arms=[A | {"click": 1}]), "unknown field `click`"),
        (of(arms=[{"arm": "a", "clicks": 1}]), "missing required field `impressions`"),
        (of(arms=[A | {"clicks": -1}]), r"'e': Expected `int` >= 0 - at `arms\[0\].clicks`"),
        (of(arms=[A | {"clicks": 0.03}]), "Expected `int`, got `float`"),
        (of(arms=[A | {"impressions": 10**16}]), "Expected `int` <="),
        (of(arms=[A | {"reward": float("nan")}]), "Expected `float`"),
        (of(arms=[A | {"impressions": 3}]), "more clicks, 30, than impressions"),
        (of(arms=[A | {"clicks": 0, "reward": 5}]), "has a reward, so its clicks"),
        (of(arms=[A | {"arm": n} for n in range(1001)]), "1,000 is the most"),
        (of(arms=[A | {"reward": 99.5}, B]), "'b' has no reward, though others have"),
        (of(arms=[A], ended="z"), "unknown arm 'z'"),
        (of(arms=[A | {"paused": True}]), "last arm in play"),
        (of(arms=[A], input=0), "there is no input 0"),
        (of(arms=[A], goal="revnue"), "did you mean 'revenue'"),
        (of(arms=[A], watched={"revenue": [A]}), "counts in 'revenue'; declare that"),
        (of(arms=[A], declaration={"arms": ["a"], "windw": "1m"}), "did you mean 'window'"),
        (of(arms=[A], per="unit", declaration={"arms": ["a"], "per": "impression"}), "per unit"),
        (of(arms=[A], segments=SHOP["segments"]), "needs impressions and reward for each arm"),
        (of(arms=[A, B], segments=SHOP["segments"] * 2), "more impressions in its segments"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_file_changes_nothing(deployment, load, document, cause):
    with pytest.raises(InputError, match=cause):
        load(document)
    assert LAYOUT.journal not in deployment.kafka.topics


def test_limits_are_checked_before_anything_is_written(deployment, load, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EXPERIMENTS", 3)
    with pytest.raises(InputError, match="its shard has no room for it"):
        load({"experiments": {f"e{n}": {"arms": [A]} for n in range(7)}})
    monkeypatch.setattr(limits, "MAX_EXPORT_BYTES", 50)
    with pytest.raises(InputError, match="larger than 2 GiB"):
        load(of(arms=[A]))
    assert LAYOUT.journal not in deployment.kafka.topics


def test_it_discards_no_counts_that_are_here(deployment, load):
    deployment.run([Event(False, "e", "a", None, START_MS)])
    writes = deployment.kafka.writes
    with pytest.raises(InputError, match="would discard the counts that it has here"):
        load(of(arms=[A], declaration={"arms": ["a"], "per": "unit"}))
    with pytest.raises(InputError, match="per unit, but here it counts per impression"):
        load(of(arms=[A], per="unit"))
    assert deployment.kafka.writes == writes


def test_no_damage_to_an_exports_counts_gets_past(deployment, load, tmp_path):
    old = Deployment()
    old.run(traffic(0, 300, experiments=2))
    old.admin.end(min(old.decisions()))
    old.admin.export_to(tmp_path / "saved.json")
    saved = (tmp_path / "saved.json").read_text()
    keys = (
        '"impressions":',
        '"clicks":',
        '"started_ms":',
        '"statistics":"VUNCWA',
        '"priors":["VUNCWA',
    )
    places = [saved.rindex('/0":') + 4]
    places += [find(key) + len(key) for key in keys for find in (saved.index, saved.rindex)]
    for at in places:
        with pytest.raises(InputError, match=r"damaged|unknown to this release"):
            load(f"{saved[:at]}{'2' if saved[at] == '1' else '1'}{saved[at + 1 :]}".encode())
    assert LAYOUT.journal not in deployment.kafka.topics


def test_what_does_not_fit_is_named(deployment, load, tmp_path, monkeypatch):
    old = Deployment()
    old.run(traffic(0, 900, experiments=1))
    [name] = old.admin.export_to(tmp_path / "saved.json")
    monkeypatch.setattr("consumer.admin.transfer.importing._ROOM", 900)
    [outcome] = deployment.admin.import_from(tmp_path / "saved.json")
    assert outcome.remark == "its history, which is too large; it has its totals"
    deployment.run()
    assert totals_of(deployment.decisions())[name] == totals_of(old.decisions())[name]

    segments = [{"context": {"country": "NZ"}, "impressions": [5], "reward": [1]}]
    [outcome] = load({"experiments": {"e": {"arms": [A], "segments": segments}}})
    assert "it does not have segment_by = ['country'] here" in outcome.remark
