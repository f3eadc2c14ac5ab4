import pytest

from consumer import Admin, DecisionClient, InputError, UcbError
from consumer.admin.changes import Change
from consumer.core import limits
from tests.support.producing import create_inputs, read, write
from tests.support.workers import Worker

AB = {"arms": ["a", "b"]}


@pytest.fixture
def admin(broker, name):
    return Admin(broker.address, name=name, shards=2)


def test_with_no_worker_commands_are_checked_against_those_before_them(admin, caplog):
    with pytest.raises(InputError, match=r"there is no topic .*journal"):
        admin.end("banner")
    admin.apply({"banner": AB})
    assert "created its topics with shards = 2" in caplog.text
    with pytest.raises(InputError, match="unknown experiment 'baner'"):
        admin.delete("baner")
    with pytest.raises(InputError, match="unknown arm 'z'; use one of a, b"):
        admin.end("banner", "z")

    admin.pause("banner", "a")
    with pytest.raises(InputError, match="'b' is its last arm in play"):
        admin.pause("banner", "b")
    with pytest.raises(InputError, match="every arm that it lists is paused"):
        admin.apply({"banner": {"arms": ["a"]}})
    with pytest.raises(InputError, match="'a' is paused; resume it first"):
        admin.end("banner", "a")
    assert admin.end("banner", "b") == admin.end(["banner"]) == {"banner": "b"}
    admin.resume("banner", "a")
    assert admin.end("banner", "a") == {"banner": "a"}

    changes = admin.apply({"other": AB, "banner": AB})
    assert changes == [Change("other", "declared", ("2 arms",)), Change("banner", "ended")]
    with pytest.raises(InputError, match="unknown experiment 'third'"):
        admin.delete(["other", "third"])
    assert admin.declarations() == {"other": AB}

    admin.delete("banner")
    admin.apply({"banner": AB})
    assert admin.decisions() == {}


def test_commands_far_back_are_found_while_no_worker_has_obeyed_them(admin):
    admin.apply({f"test-{number}": AB for number in range(1500)})
    assert admin.end("test-0") == {"test-0": None}
    assert len(admin.declarations()) == 1499


def test_one_bad_table_records_nothing(admin, broker, name):
    with pytest.raises(InputError, match="experiment 'bad'"):
        admin.apply({"good": AB, "bad": {"arms": []}})
    assert read(broker.address, f"{name}.journal") == []


@pytest.mark.parametrize(("limit", "value"), [("MAX_EXPERIMENTS", 2), ("MAX_SLOTS", 5)])
def test_a_full_shard_refuses_a_declaration_until_there_is_room(
    broker, name, monkeypatch, limit, value
):
    monkeypatch.setattr(limits, limit, value)
    admin = Admin(broker.address, name=name, shards=1)
    admin.apply({"one": AB, "two": AB})
    with pytest.raises(InputError, match=r"shard 0 has room for .* so nothing was applied"):
        admin.apply({"three": AB})
    admin.apply({"two": {"arms": ["b", "c"]}})
    admin.end("one")
    admin.apply({"three": AB})
    assert len(read(broker.address, f"{name}.journal")) == 5


def impressions(experiment, arm, count):
    return [{"experiment": experiment, "arm": arm}] * count


def test_an_experiments_whole_life_and_a_reset(admin, broker, name):
    views, clicks = create_inputs(broker.address, name)
    admin.apply({"banner": AB})
    with (
        Worker(broker.address, name, shards=2) as worker,
        DecisionClient(broker.address, name=name) as client,
    ):
        epoch = worker.wait_counts("banner", {"a": (0, 0), "b": (0, 0)})["epoch"]
        write(broker.address, views, impressions("banner", "a", 9) + impressions("banner", "b", 9))
        write(broker.address, clicks, impressions("banner", "b", 3))
        worker.wait_counts("banner", {"a": (9, 0), "b": (9, 3)})

        admin.apply({"banner": {"arms": ["b", "c"]}})
        changed = worker.wait_counts("banner", {"a": (9, 0), "b": (9, 3), "c": (0, 0)})
        assert changed["arms"][0]["weight"] == 0

        admin.pause("banner", "c")
        worker.wait_until(lambda: client.decision("banner").arms[2].state == "paused")
        assert {client.choose("banner", unit).arm for unit in range(50)} == {"b"}
        admin.resume("banner", "c")
        assert admin.apply({"banner": {"arms": ["b", "c"]}}) == [Change("banner", "unchanged")]
        [change] = admin.apply({"banner": {"arms": ["b", "c"], "per": "unit"}}, dry_run=True)
        assert change.loss == "all its counts, which are per impression"

        admin.end("banner")
        worker.wait_until(lambda: (final := client.decision("banner")) and final.ended)
        assert {client.choose("banner", unit).arm for unit in range(50)} == {"b"}
        assert admin.decisions()["banner"].best_arm == "b"
        worker.wait_until(lambda: not worker.metric("ucb_weight", experiment="banner"))
        assert admin.apply({"banner": AB}) == [Change("banner", "ended")]
        admin.end("banner", "c")
        worker.wait_until(lambda: client.choose("banner", 1).arm == "c")

        admin.delete("banner")
        worker.wait_until(lambda: client.decision("banner") is None)
        admin.apply({"banner": AB})
        worker.wait_counts("banner", {"a": (0, 0), "b": (0, 0)})

        with pytest.raises(UcbError, match="stop the workers first"):
            admin.reset()
        assert worker.stop() == 0
        admin.reset()
        worker.start()
        assert worker.wait_counts("banner", {"a": (9, 0), "b": (9, 3)})["epoch"] != epoch
        worker.wait_until(lambda: (new := client.decision("banner")) and new.epoch != epoch)


@pytest.mark.slow
def test_a_backup_is_restored_and_read_on_from(broker, name, admin, tmp_path):
    impressions, _ = create_inputs(broker.address, name)
    write(broker.address, impressions, [{"experiment": "e", "arm": "a"}] * 700)
    with Worker(broker.address, name, shards=2, snapshot_interval="100ms") as worker:
        worker.wait_counts("e", {"a": (700, 0)})
        admin.export_to(tmp_path / "backup.json")
        assert worker.stop() == 0
        write(broker.address, impressions, [{"experiment": "e", "arm": "b"}] * 300)
        admin.reset()
        admin.import_from(tmp_path / "backup.json")
        worker.start().wait_counts("e", {"a": (700, 0), "b": (300, 0)})
