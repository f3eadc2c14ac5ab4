import pytest

from consumer import Admin, DecisionClient, InputError, UcbError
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

    admin.end("banner", "b")
    admin.end("banner", "b")
    with pytest.raises(InputError, match="has already ended, and serves 'b'"):
        admin.end("banner", "a")
    with pytest.raises(InputError, match="'banner' has ended, so nothing was applied"):
        admin.apply({"other": AB, "banner": AB})
    with pytest.raises(InputError, match="unknown experiment 'other'"):
        admin.end("other")

    admin.delete("banner")
    admin.apply({"banner": AB})
    assert admin.decisions() == {}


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

        admin.end("banner")
        worker.wait_until(lambda: (final := client.decision("banner")) and final.ended)
        assert {client.choose("banner", unit).arm for unit in range(50)} == {"b"}
        assert admin.decisions()["banner"].best_arm == "b"
        worker.wait_until(lambda: not worker.metric("ucb_weight", experiment="banner"))
        with pytest.raises(InputError, match="has ended"):
            admin.apply({"banner": AB})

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
