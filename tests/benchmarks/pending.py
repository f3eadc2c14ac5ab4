"""Many impressions pending: their memory, the pauses that they cause, and a restore.

python -m tests.benchmarks.pending [--millions 50] [--experiments 1]
"""

import argparse
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import psutil

from consumer.topics import shard_of
from producer_sim.sender import Sender
from tests.benchmarks.backlog import Backlog
from tests.benchmarks.rig import decode, markdown, open_rig, peak_bytes, say
from tests.support.producing import Tail, Writer
from tests.support.workers import Worker

PROBE_INTERVAL_S = 0.05


@contextmanager
def probing(worker, topic):
    """Sends an impression every so often. Gives a list of the times of their decisions."""
    times_s, over = [], threading.Event()

    def probe():
        with (
            Writer(worker.address, linger_ms=0) as writer,
            Tail(worker.address, f"{worker.name}.decisions") as decisions,
        ):
            decisions.read_all()
            while not over.wait(PROBE_INTERVAL_S):
                writer.send(topic, {"experiment": "probe", "arm": "a"})
                times_s.extend(
                    m.timestamp()[1] / 1000 for m in decisions.poll(0) if m.key() == b"probe"
                )

    with ThreadPoolExecutor(1) as pool:
        prober = pool.submit(probe)
        try:
            yield times_s
        finally:
            over.set()
    prober.result()


def resident_bytes(worker):
    return psutil.Process(worker.pid).memory_info().rss


def await_totals(worker, expected):
    last = {}
    with Tail(worker.address, f"{worker.name}.decisions") as decisions:

        def reached():
            last.update((d.experiment, d) for d in (decode(m.value()) for m in decisions.poll()))
            return all(name in last and last[name].counts() == c for name, c in expected.items())

        worker.wait_until(reached, 900)


def restore_s(worker):
    """From the group's assignment until the worker is ready."""
    starts = worker.log.count("deciding for shards")
    worker.start().wait_until(lambda: worker.log.count("deciding for shards") > starts)
    began = time.perf_counter()
    worker.wait_ready()
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=50)
    parser.add_argument("--experiments", type=int, default=1, help="with 1, all are in one shard")
    args = parser.parse_args()
    # Clicks and repeats are not held.
    backlog = Backlog(int(args.millions * 1.0506e6), args.experiments, keyed=False)
    topics = dict(zip(["impression_topics", "click_topics"], backlog.topics, strict=True))

    shards = len(
        {shard_of(f"experiment-{n}", 8) for n in range(args.experiments)} | {shard_of("probe", 8)}
    )
    settings = topics | {"max_pending": 2 * backlog.events, "snapshot_interval": "1d"}

    with (
        open_rig() as rig,
        rig.fresh_name() as name,
        Worker(rig.address, name, **settings) as worker,
    ):
        backlog.create_topics(rig.address)
        empty = resident_bytes(worker.wait_ready())
        say("Loading")
        with probing(worker, backlog.topics[0]) as loading, closing(Sender(rig.address)) as sender:
            await_totals(worker, backlog.generate(sender.send))
        pending, held = worker.metric("ucb_pending_entries"), resident_bytes(worker)

        say("Taking a snapshot of it all")
        worker.stop()
        worker.environment["UCB_SNAPSHOT_INTERVAL"] = "15s"
        replay_s = restore_s(worker)
        with probing(worker, backlog.topics[0]) as saving:
            worker.wait_until(lambda: worker.metric("ucb_snapshots_total") >= shards, 900)
        peak = peak_bytes(worker.pid)

        say("Restoring")
        worker.stop()
        load_s = restore_s(worker)
        assert worker.metric("ucb_pending_entries") == pending
        restored = resident_bytes(worker)

    rows = [
        ["impressions pending", f"{pending:,.0f}"],
        ["growth in resident memory, bytes each", f"{(held - empty) / pending:.1f}"],
        [
            "the same at its peak, through a replay and a snapshot",
            f"{(peak - empty) / pending:.1f}",
        ],
        ["the same after a restore", f"{(restored - empty) / pending:.1f}"],
        ["longest gap between decisions as the table grew", f"{np.diff(loading).max():.2f} s"],
        ["longest gap during the snapshot", f"{np.diff(saving).max():.2f} s"],
        ["restored a second, from the snapshot", f"{pending / load_s:,.0f}"],
        ["restored a second, from the journal alone", f"{pending / replay_s:,.0f}"],
    ]
    print(markdown(["", ""], rows))


if __name__ == "__main__":
    main()
