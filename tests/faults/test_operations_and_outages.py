"""A worker whose Kafka is missing, goes away or stalls."""

import os
import shutil
import signal
import socket
import sys
import time
from contextlib import closing

from consumer.kafka.cluster import KafkaCluster
from producer_sim.broker import Broker
from producer_sim.processes import LOOPBACK, free_port
from tests.faults.harness.operating import assert_readable, overlapped, refusal, wait_logged
from tests.support.workers import Worker

SHORT_TIMEOUTS = {"kafka_request_timeout_ms": 3_000, "kafka_delivery_timeout_ms": 4_000}

# `ucb run`, on a client that never fetches the first partition once it has seen the file.
STALLING_WORKER = """
import os, sys
from kafka.consumer.fetcher import Fetcher
from consumer.cli.main import main
from consumer.worker import watchdog

watchdog.RECONNECT_AFTER_S, watchdog.UNHEALTHY_AFTER_S = 4, 6
fetchable, (topic, flag) = Fetcher._fetchable_partitions, sys.argv[1:]

def stalling(self):
    self.stalled = getattr(self, "stalled", False) or os.path.exists(flag)
    return [each for each in fetchable(self) if not (self.stalled and each == (topic, 0))]

Fetcher._fetchable_partitions = stalling
sys.exit(main(["run"]))
"""


def own_broker(job):
    broker = Broker(job.folder)
    job.address = broker.address
    return broker


@overlapped
def test_waits_for_the_broker_and_the_topics_and_then_idles_without_writing(job):
    broker = own_broker(job)
    with job.worker(snapshot_interval="1s") as worker:
        wait_logged(worker, f"cannot reach Kafka at {broker.address}")
        assert worker.get("/healthz")[0] == 200
        status, body = worker.get("/readyz")
        assert (status, broker.address in body) == (503, True)
        with broker:
            wait_logged(worker, f"input topics to be created: {job.clicks}, {job.impressions}")
            job.create_inputs()
            job.show(100)
            job.wait_counted(worker)
            job.wait_quiet(worker)
            assert worker.stop() == 0
        assert_readable(worker, warnings=8)


@overlapped
def test_rides_out_an_outage_that_fails_its_sends_and_follows_the_broker_to_a_new_port(job):
    broker, new_port = own_broker(job), free_port()
    servers = f"{broker.address},{LOOPBACK}:{new_port}"
    with broker, job.worker(bootstrap_servers=servers, **SHORT_TIMEOUTS) as worker:
        job.create_inputs()
        job.show(300_000)
        worker.wait_decision("x")
        broker.kill()

        wait_logged(worker, "decide: Kafka is unavailable")
        sends_failed_s = time.monotonic() + SHORT_TIMEOUTS["kafka_delivery_timeout_ms"] / 1000
        while time.monotonic() < sends_failed_s:
            assert worker.get("/healthz")[0] == 200
            assert worker.metric("ucb_impressions_total") > 0
            time.sleep(0.5)

        listeners = broker.properties["listeners"].replace(f":{broker.port},", f":{new_port},")
        broker.port, broker.properties["listeners"] = new_port, listeners
        job.address = worker.address = f"{LOOPBACK}:{new_port}"
        broker.start()
        job.show(100, partition=1)
        job.wait_counted(worker)
        wait_logged(worker, "decide: running again")
        assert_readable(worker, warnings=16)


@overlapped
def test_sigterm_exits_cleanly_while_the_broker_is_silent_or_gone(job):
    with own_broker(job) as broker, job.worker() as first, job.worker() as second:
        job.create_inputs()
        first.wait_ready(), second.wait_ready()
        job.show(200_000)
        first.wait_decision("x")
        os.kill(broker.pid, signal.SIGSTOP)
        assert first.stop() == 0
        broker.kill()
        wait_logged(second, "Kafka is unavailable")
        assert second.stop() == 0
        assert_readable(first, warnings=9)
        assert_readable(second, warnings=12)


@overlapped
def test_stops_when_the_broker_comes_back_without_records_that_were_read(job):
    with own_broker(job) as broker, job.worker() as worker:
        job.create_inputs()
        partition, backup = job.folder / "topics" / f"{job.impressions}-0", job.folder / "backup"
        job.show(100)
        shutil.copytree(partition, backup)
        job.show(100)
        job.wait_counted(worker)
        job.wait_quiet(worker, quiet_s=2)
        broker.kill()
        shutil.rmtree(partition)
        backup.rename(partition)
        broker.start()
        assert "Kafka has lost records" in refusal(worker, warnings=12)


@overlapped
def test_a_silent_bootstrap_server_does_not_hide_the_others(job):
    job.create_inputs()
    with socket.create_server((LOOPBACK, 0)) as silent:
        servers = [f"{LOOPBACK}:{silent.getsockname()[1]}", job.address]
        for _ in range(6):  # a client picks one at random
            with closing(KafkaCluster(servers)) as cluster:
                assert job.clicks in cluster.topics([job.clicks])


@overlapped
def test_a_stuck_partition_fails_healthz_until_reconnecting_frees_it(job):
    job.create_inputs()
    flag = job.folder / "stall"
    flag.touch()
    worker = job.worker()
    worker._command = [sys.executable, "-c", STALLING_WORKER, job.impressions, flag]
    with worker:
        job.show(10, partition=1)
        job.wait_counted(worker)
        job.show(100, partition=0)
        stall = f"{job.impressions}[0] has been stuck at offset 0"
        worker.wait_until(lambda: stall in worker.get("/healthz")[1])
        flag.unlink()
        job.wait_counted(worker)
        worker.wait_until(lambda: worker.get("/healthz")[0] == 200)
        assert stall in worker.log
        assert_readable(worker, warnings=10)


@overlapped
def test_sigterm_exits_cleanly_while_importing_compiling_or_connecting(job):
    moments = {
        "numpy": {"PYTHONPROFILEIMPORTTIME": "1"},
        "loading compiled code": {"NUMBA_CACHE_DIR": str(job.folder)},
        "cannot reach Kafka": {},
    }
    for sign, variables in moments.items():
        worker = Worker(f"{LOOPBACK}:{free_port()}", job.name)
        worker.environment |= variables
        with worker:
            wait_logged(worker, sign)
            assert worker.stop() == 0
            assert "Traceback" not in worker.log
