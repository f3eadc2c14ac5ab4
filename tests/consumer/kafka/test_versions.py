"""The oldest releases of Kafka that are supported, and the newest that is not."""

import pytest

from consumer import DecisionClient
from producer_sim.broker import Broker, zookeeper_broker
from tests.faults.harness.operating import Job, assert_readable, refusal
from tests.support.commands import ucb
from tests.support.producing import read, write

pytestmark = pytest.mark.slow


def create_inputs(job):
    job.create_inputs(config={"message.timestamp.after.max.ms": None})  # unknown before 3.6


@pytest.mark.parametrize("version", ["2.8.0", "3.6.2"])
def test_every_command_works_from_the_first_run(version, tmp_path):
    needs_zookeeper = version < "3.3"
    running = (zookeeper_broker if needs_zookeeper else Broker)(tmp_path, version=version)
    with running as broker:
        job = Job(broker.address, tmp_path)
        create_inputs(job)
        write(job.address, job.clicks, [b"junk"])
        with job.worker(snapshot_interval="200ms") as worker:
            worker.wait_until(lambda: job.show(2_000) or worker.metric("ucb_snapshots_total"))
            job.wait_counted(worker)
            assert worker.stop() == 0
            job.show(1)
            job.wait_counted(worker.start())
            with DecisionClient(job.address, name=job.name) as client:
                assert client.wait_ready(60)
                assert client.choose("x").arm == "a"
            assert worker.stop() == 0
            assert_readable(worker, warnings=3)
            assert read(job.address, f"{job.name}.dead-letters")[0].value() == b"junk"
            assert f"{job.clicks} are malformed" in ucb(job, "check")[1]

            declared = tmp_path / "experiments.toml"
            declared.write_text('[experiments.y]\narms = ["b"]')
            for command in ["status"], ["end", "x"], ["reset", "--yes"], ["apply", declared]:
                status, output = ucb(job, *command)
                assert status == 0, output
            job.wait_counted(worker.start())
            worker.wait_decision("y")


def test_an_older_release_is_refused_in_one_line_and_left_untouched(tmp_path):
    with zookeeper_broker(tmp_path, "2.7.2") as broker:
        job = Job(broker.address, tmp_path)
        create_inputs(job)
        with job.worker() as worker:
            assert "needs Kafka 2.8 or later" in (line := refusal(worker, warnings=0))
        assert ucb(job, "check") == ucb(job, "status") == (1, line + "\n")
        assert job.admin.list_topics(timeout=30).topics.keys() == {job.impressions, job.clicks}


def test_an_older_protocol_between_brokers_is_refused(tmp_path):
    with zookeeper_broker(tmp_path, "2.8.0", {"inter.broker.protocol.version": "2.7"}) as broker:
        job = Job(broker.address, tmp_path)
        create_inputs(job)
        with job.worker() as worker:
            assert "inter.broker.protocol.version" in refusal(worker, warnings=0)
