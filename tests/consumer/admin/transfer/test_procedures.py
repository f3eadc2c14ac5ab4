"""Each procedure of docs/backup.md, on real workers with the in-memory Kafka."""

import json
import random

import pytest
from msgspec import structs

from consumer import InputError, UcbError
from consumer.core.decision import final
from consumer.settings.experiments import table_of
from consumer.settings.paths import Fields, Goal, Side
from consumer.stored.decisions import encode
from tests.faults.harness.memory_cluster import Fate, Network
from tests.faults.harness.world import LAYOUT
from tests.support.deployment import Deployment
from tests.support.recount import (
    SIDES,
    START_MS,
    WINDOW_MS,
    Event,
    recount,
    totals_of,
    traffic,
    without_zeros,
)
from tests.support.shards import RULES
from tests.support.shopping import Shop

AB = {"arms": ["a", "b"]}
LATER_MS = START_MS + 20 * WINDOW_MS


@pytest.fixture
def file(tmp_path):
    return tmp_path / "experiments.json"


def counted(deployment):
    return {
        key: arms for key, arms in without_zeros(totals_of(deployment.decisions())).items() if arms
    }


def kinds(outcomes):
    return {each.experiment: each.kind for each in outcomes}


def shown(name, arms, time_ms=START_MS):
    return [Event(False, name, arm, None, time_ms) for arm in arms]


def busy_shop(seed):
    """Units, goals and segments, with a learnt, a paused, an ended and a deleted experiment."""
    shop = Shop(seed, segmented=True)
    defaults = structs.replace(RULES.defaults, segment_by=tuple(shop.audience.attributes))
    settings = {
        "goals": {goal: Goal((goal,)) for goal in SIDES[2:]},
        "rules": structs.replace(RULES, defaults=defaults),
    }
    old = Deployment(seed, **settings)
    tables = {each.experiment: table_of(each.declaration) for each in shop.declarations()}
    old.admin.apply(tables | {"unseen": AB, "over": AB | {"duration": "9d", "holdout": 0.2}})
    events = shop.traffic(1500)
    learnt = [each._replace(experiment="learnt") for each in events if each.experiment][::2]
    old.run(sorted(events + learnt + shown("over", "abb") + shown("gone", "a"), key=lambda e: e[4]))
    old.admin.pause("unseen", "b")
    old.admin.end("over", "a")
    old.admin.delete("gone")
    old.run()
    return old, settings, shop


@pytest.mark.parametrize("seed", range(4))
def test_a_move_gives_the_same_file_and_the_same_decisions(seed, file):
    old, settings, shop = busy_shop(seed)
    old.admin.export_to(file)
    saved, new = file.read_bytes(), Deployment(seed, **settings)
    new.now_ms = old.now_ms
    if seed % 2:  # the workers may come first
        new.run()
    assert set(kinds(new.admin.import_from(file)).values()) == {"imported"}
    for _ in range(2):  # from the journal alone, and then with a worker and its snapshots
        assert new.admin.export_to(file) == sorted(old.decisions())
        assert file.read_bytes() == saved
        new.run()
    assert new.decisions() == old.decisions()
    assert any(decision.get("segments") for decision in new.decisions().values())

    # And they go on alike, once no id of the first events could still be held.
    more = [each._replace(time_ms=each.time_ms + 40 * WINDOW_MS) for each in shop.traffic(400)]
    for each in old, new:
        each.run(more + shown("gone", "a"))
    assert counted(new) == counted(old)
    assert "gone" not in new.decisions()


@pytest.mark.parametrize("shards", [1, 3, 4])
def test_a_move_may_change_the_shards(shards, file):
    old, settings, _ = busy_shop(shards)
    old.admin.export_to(file)
    saved, new = json.loads(file.read_text()), Deployment(shards=shards, **settings)
    new.admin.import_from(file)
    new.run()
    new.admin.export_to(file)
    assert json.loads(file.read_text()) | {"priors": 0} == saved | {"priors": 0}
    assert counted(new) == counted(old)
    assert shards != 4 or new.decisions() == old.decisions()


@pytest.mark.parametrize("seed", range(4))
def test_a_restored_backup_reads_on_and_loses_only_the_joins_across_it(seed, file):
    events, deployment = traffic(seed, 2000), Deployment(seed)
    cut = random.Random(seed).randrange(500, 1500)
    deployment.run(events[:cut])
    deployment.admin.export_to(file)
    deployment.run(events[cut:])
    deployment.reset()
    deployment.admin.import_from(file)
    deployment.run(shards=2)
    assert counted(deployment) == added(recount(events[:cut])[0], recount(events[cut:])[0])


def added(*totals):
    sums = {}
    for name, arms in (item for each in totals for item in each.items()):
        for arm, counts in arms.items():
            before = sums.setdefault(name, {}).get(arm, (0, 0, 0.0))
            sums[name][arm] = tuple(map(sum, zip(before, counts, strict=True)))
    return sums


def test_no_backup_is_added_to_counts_of_the_same_input(file):
    deployment, events = Deployment(), traffic(1, 600)
    deployment.run(events[:300])
    names = deployment.admin.export_to(file)
    deployment.run(events[300:])
    assert kinds(deployment.admin.import_from(file)) == dict.fromkeys(names, "known")
    deployment.run()
    assert counted(deployment) == recount(events)[0]

    deployment.admin.delete(names[0])
    assert kinds(deployment.admin.import_from(file, names[0])) == {names[0]: "imported"}
    deployment.run()
    assert counted(deployment) == recount(events)[0] | {
        names[0]: recount(events[:300])[0][names[0]]
    }


def test_another_deployments_counts_are_added_once(file):
    here, there = Deployment(1), Deployment(2)
    ours, theirs = traffic(5, 500), traffic(5, 900, start_ms=LATER_MS)
    here.run(ours)
    there.run(theirs)
    there.admin.export_to(file)
    for _ in range(2):
        here.admin.import_from(file)
        here.run()
    assert counted(here) == added(recount(ours)[0], recount(theirs)[0])


class CutOff(Network):
    def __init__(self, sends):
        self.sends = sends

    def fate(self, partition):
        self.sends -= 1
        return Fate.PROMPT if self.sends >= 0 else [Fate.LOST, Fate.UNACKNOWLEDGED][self.sends % 2]


@pytest.mark.parametrize("sends", [0, 2, 5])
def test_an_import_that_was_cut_off_can_be_run_again(sends, file, monkeypatch):
    monkeypatch.setattr("consumer.admin.transfer.importing._ROOM", 600)
    arms = [{"arm": "a", "impressions": 70, "clicks": 3}]
    file.write_text(json.dumps({"experiments": {f"e{n}": {"arms": arms} for n in range(20)}}))
    deployment = Deployment()
    deployment.run()
    deployment.admins_network = CutOff(sends)
    with pytest.raises(UcbError):
        deployment.admin.import_from(file)
    deployment.run()
    assert 0 < len(deployment.decisions()) < 20
    deployment.admins_network = Network()
    deployment.admin.import_from(file)
    deployment.run()
    assert counted(deployment) == {f"e{n}": {"a": (70, 3, 3.0)} for n in range(20)}


def test_a_recount_keeps_declarations_pauses_endings_and_deletions(file):
    deployment, events = Deployment(), traffic(3, 600)
    admin = deployment.admin
    admin.apply({"banner": AB | {"holdout": 0.1}, "over": AB})
    deployment.run(events + shown("banner", "aab") + shown("over", "abb") + shown("gone", "a"))
    admin.pause("banner", "b")
    admin.end("over", "a")
    admin.delete("gone")
    deployment.run(shown("over", "aaa", deployment.now_ms))
    before = deployment.decisions()

    admin.export_to(file)
    deployment.reset()
    admin.import_from(file, recount=True)
    assert admin.declarations() == {"banner": AB | {"holdout": 0.1}}
    with pytest.raises(InputError, match="last arm in play"):
        admin.pause("banner", "a")
    deployment.run()
    after = deployment.decisions()
    assert (after.keys(), after["over"]) == (before.keys(), before["over"])
    assert totals_of(after) == totals_of(before)
    assert [arm.get("state") for arm in after["banner"]["arms"]] == [None, "paused"]


def test_an_ending_that_the_first_release_only_published_keeps_its_arm(file):
    deployment = Deployment(shards=1)
    deployment.run(shown("e", "ab" * 50) + [Event(True, "e", "a", None, START_MS)] * 30)
    deployment.living[0].stop()
    served = final(deployment.admin.decisions()["e"], "b")
    deployment.admin.end("e")
    deployment.logs(LAYOUT.decisions)[0].append(encode(served, "msgpack"), b"e")
    deployment.admin.export_to(file)
    assert (served.leader, json.loads(file.read_text())["experiments"]["e"]["ended"]) == ("a", "b")


@pytest.mark.parametrize("from_backup", [False, True])
def test_dead_letters_count_once_the_mapping_is_mended(from_backup, file):
    """With a backup, the producer changed its field after it. Without, it never had ours."""
    deployment, good = Deployment(), traffic(4, 400) * from_backup
    deployment.run(good)
    deployment.admin.export_to(file)
    usual = deployment._fields
    deployment._fields = lambda event: {
        {"arm": "variant"}.get(key, key): value for key, value in usual(event).items()
    }
    deployment.run(unread := traffic(5, 900, start_ms=LATER_MS))
    assert deployment.logs(LAYOUT.dead_letters)[0].end > 500

    if not from_backup:
        deployment.admin.export_to(file)
    deployment.reset()
    deployment.admin.import_from(file, recount=not from_backup)
    mended = Side(arm=(("variant",),))
    deployment.run(fields=Fields(mended, mended))
    assert counted(deployment) == added(recount(good)[0], recount(unread)[0])


def test_another_systems_counts_decide_until_new_ones_say_otherwise(file):
    arms = [
        {"arm": "a", "impressions": 50_000, "clicks": 1_000},
        {"arm": "b", "impressions": 50_000, "clicks": 5_000},
    ]
    file.write_text(json.dumps({"experiments": {"banner": {"arms": arms}}}))
    deployment = Deployment()
    deployment.admin.import_from(file)
    deployment.run()
    first = deployment.decisions()["banner"]
    assert (first["winner"], first["arms"][1]["weight"] > 0.9) == ("b", True)
    assert first["arms"][1]["lower"] < 0.1 < first["arms"][1]["upper"] < 0.11

    events = []
    for number in range(6000):
        arm, time_ms = "abb"[number % 3], deployment.now_ms + 50 * number
        events.append(Event(False, "banner", arm, f"id{number}", time_ms))
        events += [Event(True, "banner", None, f"id{number}", time_ms)] * (number % 150 == 0)
    deployment.run(events)
    file.write_text(json.dumps({"experiments": {"banner": {"arms": arms[::-1]}}}, indent=2))
    assert kinds(deployment.admin.import_from(file)) == {"banner": "known"}
    assert counted(deployment) == {"banner": {"a": (52_000, 1040, 1040), "b": (54_000, 5000, 5000)}}
    assert deployment.decisions()["banner"]["leader"] == "a"
