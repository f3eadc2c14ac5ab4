"""From a click to the decision that includes it, while 100 experiments carry steady traffic.

The probes click on an arm of their own, in a quiet experiment and in one of the busy ones. Then
the worker stops, and a bare relay that makes the same two hops is timed beside the same traffic.
"""

import argparse
import random
import sys
import time
from contextlib import contextmanager

import numpy as np

from producer_sim.processes import Child
from tests.benchmarks.contenders import ROOT, Ours
from tests.benchmarks.load import LIVE
from tests.benchmarks.rig import cpu_s, decode, markdown, open_rig
from tests.support.producing import Tail, Writer, create_topics

EXPERIMENTS = {"quiet": "quiet", "busy": "experiment-0"}
WARM_UP_PROBES = 40
PAUSE_S = (0.06, 0.16)  # two of these exceed decision_interval, and keep out of step with it
LOST_S = 60


def probe(writer, decisions, experiment, number):
    """The milliseconds to the decision, from the click's acknowledgement and from its sending."""
    sent = time.perf_counter()
    writer.send(LIVE.topics[1], {"experiment": experiment, "impression_id": f"probe-{number}"})
    writer.flush()
    acknowledged = time.perf_counter()
    while time.perf_counter() < sent + LOST_S:
        messages = decisions.poll()
        now = time.perf_counter()
        own = (decode(m.value()) for m in messages if m.key() == experiment.encode())
        if any(decision.counts().get("probe", (0, 0))[1] > number for decision in own):
            return 1000 * (now - acknowledged), 1000 * (now - sent)
    raise AssertionError(f"click {number} of {experiment} reached no decision")


def pause(decisions):
    """Go on reading, so that no probe waits behind old decisions."""
    until = time.perf_counter() + random.uniform(*PAUSE_S)
    while (left_s := until - time.perf_counter()) > 0:
        decisions.poll(left_s)


def meters(worker, pids):
    return np.array(
        [time.perf_counter(), worker.metric("ucb_records_read_total"), *map(cpu_s, pids)]
    )


def measure(worker, pids, probes, warm_up=WARM_UP_PROBES):
    """The delays by kind of experiment, and how much each meter rose in a second."""
    delays = {kind: [] for kind in EXPERIMENTS}
    with (
        Writer(worker.address, linger_ms=0) as writer,
        Tail(worker.address, f"{worker.name}.decisions") as decisions,
    ):
        for experiment in EXPERIMENTS.values():
            for number in range(warm_up + probes):
                event = {"experiment": experiment, "impression_id": f"probe-{number}"}
                writer.send(LIVE.topics[0], event | {"arm": "probe"})
        writer.flush()
        for number in range(warm_up + probes):
            if number == warm_up:
                before = meters(worker, pids)
            for kind, experiment in EXPERIMENTS.items():
                pause(decisions)
                delays[kind].append(probe(writer, decisions, experiment, number))
    seconds, *used = meters(worker, pids) - before
    return {kind: np.array(each[warm_up:]) for kind, each in delays.items()}, used / seconds


@contextmanager
def steady_traffic(rig, worker, rate):
    worker.wait_ready()
    command = [sys.executable, "-m", "tests.benchmarks.load", rig.address, str(rate)]
    load = Child(command, rig.broker.data_dir / "load.log", cwd=ROOT)
    try:
        worker.wait_decision(EXPERIMENTS["busy"])
        yield load
        assert load.running, load.output()
    finally:
        load.kill()


def relayed(rig, probes):
    """The relay's delays, from each probe's acknowledgement and from its sending."""
    topics = [f"relay.{hop}" for hop in ("clicks", "journal", "decisions")]
    create_topics(rig.address, dict.fromkeys(topics, 1))
    command = [sys.executable, "-m", "tests.benchmarks.peers.relay", rig.address, *topics]
    relay, delays = Child(command, rig.broker.data_dir / "relay.log", cwd=ROOT), []
    with Writer(rig.address, linger_ms=0) as writer, Tail(rig.address, topics[-1]) as decisions:
        for number in range(WARM_UP_PROBES + probes):
            pause(decisions)
            sent = time.perf_counter()
            writer.send(topics[0], {"experiment": "quiet", "impression_id": f"probe-{number}"})
            writer.flush()
            acknowledged = time.perf_counter()
            while not decisions.poll():
                assert relay.running, relay.output()
            delays.append(1000 * (time.perf_counter() - np.array([acknowledged, sent])))
    relay.kill()
    return np.array(delays[WARM_UP_PROBES:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--probes", type=int, default=500, help="of each kind")
    parser.add_argument("--rate", type=int, default=50_000, help="other events a second")
    args = parser.parse_args()

    with open_rig() as rig:
        LIVE.create_topics(rig.address)
        with (
            Ours().start(rig.address, LIVE, "latency") as worker,
            steady_traffic(rig, worker, args.rate) as load,
        ):
            pids = {"worker": worker.pid, "broker": rig.broker.pid, "load": load.pid}
            delays, (rate, *cores) = measure(worker, pids.values(), args.probes)
            worker.stop()
            delays["a bare relay"] = relayed(rig, args.probes)

    rows = [
        [kind, since, *(f"{ms:.1f}" for ms in np.percentile(column, [50, 90, 99, 100]))]
        for kind, each in delays.items()
        for since, column in zip(("acknowledgement", "sending"), each.T, strict=True)
    ]
    print(markdown(["experiment", "from", "median ms", "90%", "99%", "most"], rows))
    print(
        f"\n{args.probes} probes of each kind, while the worker read {rate:,.0f} events a second."
    )
    print("Cores in use:", ", ".join(map("{} {:.2f}".format, pids, cores, strict=True)))


if __name__ == "__main__":
    main()
