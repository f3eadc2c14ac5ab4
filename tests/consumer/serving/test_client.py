import json
import subprocess
import sys
import threading

import msgspec
import pytest
from msgspec.structs import replace

from consumer import Admin, Choice, DecisionClient, InputError
from consumer.core.decision import Gain, Segment
from producer_sim.broker import Broker
from producer_sim.processes import LOOPBACK, free_port
from tests.support import releases
from tests.support.publishing import Publisher, eventually, serving
from tests.support.watched import arm, decision


@pytest.fixture
def publisher(broker, name):
    return Publisher(broker.address, name).create()


@pytest.fixture
def client(broker, name, publisher):
    with DecisionClient(broker.address, name=name) as client:
        assert client.wait_ready(60)
        yield client


def wait_arm(client, experiment, arm):
    eventually(lambda: client.choose(experiment, "u", default="none").arm == arm)


def test_it_serves_the_default_and_then_each_decision(client, publisher):
    assert client.choose("banner", unit="u", default="c") == Choice("c", 1.0, None, False)
    publisher.publish(serving("banner", "a", version=1))
    wait_arm(client, "banner", "a")
    second = serving("banner", "b", version=2)
    publisher.publish(b"not a decision", second, encode=msgspec.json.encode)
    wait_arm(client, "banner", "b")
    assert client.choose("banner", unit="u", default="c") == Choice("b", 1.0, 2, False)
    assert client.decision("banner") == second
    assert client.decisions() == {"banner": second}
    assert client.problem is None


def test_a_mistyped_experiment_is_logged_once(client, caplog):
    for unit in range(3):
        assert client.choose("baner", unit, default="c").arm == "c"
        client.choose("learnt", unit, arms=["a", "b"])
    assert caplog.messages == ["no experiment is named 'baner', so the default is served"]


RELEASED = """
import json, sys
from consumer import DecisionClient

client = DecisionClient(sys.argv[1], name=sys.argv[2])
assert client.wait_ready(60)
choices = [client.choose("banner", unit) for unit in range(500)]
print(json.dumps([[choice.arm, choice.holdout] for choice in choices]))
"""


def test_a_released_client_serves_a_decision_with_segments_by_its_overall_weights(
    pytestconfig, broker, name, publisher, client
):
    arms = [
        arm("a", weight=0.7),
        replace(arm("b", weight=0.3), gain=Gain(0.1, None, None)),
        replace(arm("c", weight=0.0), state="paused"),
    ]
    phones = Segment({"device": "phone"}, "b", (5, 9, 0), (0.0, 3.0, 0.0), (0.0, 1.0, 0.0))
    fields = {"holdout": 0.2, "holdout_arms": ("a", "b"), "per": "unit", "control": "a"}
    publisher.publish(decision("banner", arms, segments=(phones,), **fields))
    python = releases.install("82570a9", pytestconfig)[:-2]
    old = json.loads(subprocess.check_output([*python, "-c", RELEASED, broker.address, name]))

    eventually(lambda: client.decision("banner"))
    choices = [client.choose("banner", unit) for unit in range(500)]
    assert old == [[choice.arm, choice.holdout] for choice in choices]
    assert {choice.arm for choice in choices} == {"a", "b"}
    on_phones = (client.choose("banner", unit, context=phones.context) for unit in range(500))
    assert {choice.arm for choice in on_phones if not choice.holdout} == {"b"}


def test_a_new_client_never_serves_the_history(broker, name, publisher):
    history = [serving("banner", "a", version=version) for version in range(5_000)]
    publisher.publish(*history, serving("banner", "b", version=5_000))
    with DecisionClient(broker.address, name=name) as client:
        assert eventually(lambda: client.decision("banner")).version == 5_000


def test_lower_versions_are_ignored_within_an_epoch(client, publisher):
    def settle(version):
        publisher.publish(serving("marker", "a", version=version))
        eventually(lambda: client.choose("marker").version == version)

    publisher.publish(serving("banner", "a", version=9), serving("banner", "b", version=8))
    publisher.delete("banner", version=7)
    settle(1)
    assert client.choose("banner").arm == "a"

    publisher.delete("banner", version=11)
    publisher.publish(serving("banner", "b", version=10))
    settle(2)
    assert client.decision("banner") is None

    publisher.publish(serving("banner", "c", version=0, epoch="e2"))
    wait_arm(client, "banner", "c")


def test_it_follows_a_topic_that_comes_late_and_is_made_anew(broker, name, monkeypatch):
    monkeypatch.setattr("consumer.serving.feed.TOPIC_CHECK_INTERVAL_S", 0.2)
    publisher = Publisher(broker.address, name)
    with DecisionClient(broker.address, name=name) as client:
        eventually(lambda: f"no topic {name}.decisions" in client.problem)
        assert not client.wait_ready(0)
        publisher.create().publish(serving("old", "a"), serving("banner", "a", version=50))
        wait_arm(client, "banner", "a")

        Admin(broker.address, name=name).reset()
        assert client.choose("banner").arm == "a"
        # More records than before, so that the old position is valid in the new topic.
        others = [serving("other", "a", version=n, epoch="e2") for n in range(5)]
        publisher.create().publish(serving("banner", "b", version=0, epoch="e2"), *others)
        wait_arm(client, "banner", "b")
        assert client.decisions().keys() == {"banner", "other"}


def test_it_serves_through_an_outage_and_follows_the_broker_to_a_new_port(tmp_path, monkeypatch):
    monkeypatch.setattr("consumer.serving.feed.TOPIC_CHECK_INTERVAL_S", 0.2)
    monkeypatch.setattr("consumer.serving.follower.RECONNECT_AFTER_S", 1.0)
    broker, new_port = Broker(tmp_path), free_port()
    servers = [broker.address, f"{LOOPBACK}:{new_port}"]
    quick = {"bootstrap_timeout_ms": 500}
    with DecisionClient(servers, kafka=quick) as client, broker:
        publisher = Publisher(broker.address, "ucb").create()
        publisher.publish(serving("banner", "a", version=1))
        wait_arm(client, "banner", "a")
        broker.stop()
        eventually(lambda: client.problem)
        assert client.choose("banner", "u", default="c").arm == "a"
        listeners = broker.properties["listeners"].replace(f":{broker.port},", f":{new_port},")
        broker.port, broker.properties["listeners"] = new_port, listeners
        broker.start()
        Publisher(servers[1], "ucb").publish(serving("banner", "b", version=2))
        wait_arm(client, "banner", "b")


def test_with_no_broker_it_chooses_for_any_unit_and_says_why():
    quick = {"bootstrap_timeout_ms": 100}
    with DecisionClient(f"{LOOPBACK}:{free_port()}", kafka=quick) as client:
        for unit in [None, "", "\ud800", b"\xff", -1, 1.5, ("a", 1)]:
            assert client.choose("banner", unit, default="c").arm == "c"
            assert client.choose(7, unit, arms=iter(["a", 2])).arm in ("a", "2")
        assert not client.wait_ready(0.01)
        eventually(lambda: "cannot reach Kafka" in client.problem)


def test_closing_leaves_no_thread_and_keeps_the_decisions(broker, name, publisher):
    publisher.publish(serving("banner", "b"))
    before = set(threading.enumerate())
    with DecisionClient(broker.address, name=name) as client:
        assert client.wait_ready(60)
    eventually(lambda: set(threading.enumerate()) <= before)
    assert client.choose("banner").arm == "b"


def test_bad_arguments_are_refused_at_once():
    with pytest.raises(InputError, match="did you mean 'security_protocol'"):
        DecisionClient("a", kafka={"security.protocol": "SSL"})


FORKING = """
import os, signal, sys, time
from consumer import DecisionClient

def wait(arm):
    signal.alarm(60)
    while client.choose("banner").arm != arm:
        time.sleep(0.01)
    print(arm, flush=True)

client = DecisionClient(sys.argv[1], name=sys.argv[2])
client.wait_ready()
assert not {"numba", "numpy"} & sys.modules.keys()
if os.fork() == 0:
    print(client.choose("banner").arm, flush=True)
    wait("b")
    sys.exit()
os.wait()
wait("c")
"""


def test_parent_and_child_both_follow_after_a_fork_and_load_no_numba(broker, name, publisher):
    publisher.publish(serving("banner", "a", version=1))
    command = [sys.executable, "-W", "ignore", "-c", FORKING, broker.address, name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for version, (seen, following) in enumerate(["ab", "bc", "ca"], 2):
            assert process.stdout.readline() == f"{seen}\n"
            publisher.publish(serving("banner", following, version=version))
        assert process.wait() == 0
