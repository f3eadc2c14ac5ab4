"""Each fault returns only when its effect has been seen from outside, and it has been undone."""

import os
import signal
import time
from contextlib import contextmanager

from producer_sim.processes import port_answers
from tests.faults.soaking.site import SHARDS

OUTAGE_S = 25  # longer than any timeout of the worker's clients

_GROUPS = "__consumer_offsets", 0  # its leader coordinates both groups


def kill_worker(site, random):
    with _taken_over(site, random, signal.SIGKILL) as worker:
        assert worker.wait_exit() == -signal.SIGKILL
    worker.kill()
    worker.start()


def freeze_worker(site, random):
    """The others get its shards only when its session has run out, so it wakes as a zombie."""
    with _taken_over(site, random, signal.SIGSTOP) as worker:
        assert worker.running
    worker.signal(signal.SIGCONT)


def leave_and_join(site, random):
    with _taken_over(site, random, signal.SIGTERM) as worker:
        assert worker.wait_exit() == 0
    worker.kill()
    worker.start()


def restart_broker(site, random):
    with _deposed(site, random.choice([_shard(site, random), _GROUPS]), signal.SIGTERM) as broker:
        broker.stop()
    broker.start()


def kill_leader(site, random):
    with _deposed(site, _shard(site, random), signal.SIGKILL) as broker:
        broker.kill()
    broker.start()


def kill_coordinator(site, random):
    with _deposed(site, _GROUPS, signal.SIGKILL) as broker:
        broker.kill()
    broker.start()


def freeze_leader(site, random):
    """Its connections stay open and fall silent, as when a network splits."""
    with _deposed(site, random.choice([_shard(site, random), _GROUPS]), signal.SIGSTOP) as broker:
        assert broker.running
    os.kill(broker.pid, signal.SIGCONT)


def kill_cluster(site, random):
    for broker in site.brokers:
        broker.kill()
        assert not port_answers(broker.port)
    time.sleep(OUTAGE_S)
    assert all(worker.get("/healthz")[0] == 200 for worker in site.workers)
    for broker in site.brokers:
        broker.launch()
    for broker in site.brokers:
        broker.wait_ready()


# A round of the soak has each of these, in a random order.
ROUND = [
    *[kill_worker, freeze_worker, leave_and_join] * 3,
    *[restart_broker, kill_leader, kill_coordinator, freeze_leader, kill_cluster],
]


@contextmanager
def _taken_over(site, random, number):
    """Signals a worker, and waits until the others do all of its work."""
    worker = site.workers.pop(random.randrange(len(site.workers)))
    worker.signal(number)
    site.wait_shared()
    site.wait_flowing()
    yield worker
    site.workers.append(worker)


def _shard(site, random):
    return f"{site.name}.journal", random.randrange(SHARDS)


@contextmanager
def _deposed(site, partition, number):
    """Signals the partition's leader, and waits until the workers get on without it."""
    broker = site.wait("a leader", lambda: site.leader(*partition))
    os.kill(broker.pid, number)
    site.wait("another leader", lambda: site.leader(*partition) not in (None, broker))
    site.wait_flowing()
    yield broker
