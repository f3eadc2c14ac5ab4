"""How long decisions stop when a worker goes, on default settings. See docs/soak.md."""

import argparse
import signal
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import msgpack

from consumer.settings import Settings
from consumer.topics import shard_of
from producer_sim.broker import Broker
from producer_sim.processes import Child
from producer_sim.sender import Sender
from tests.benchmarks.load import LIVE
from tests.benchmarks.rig import markdown, say
from tests.support.producing import Tail
from tests.support.workers import TIMEOUT_S, Worker

NAME = "failover"
SHARDS = Settings().shards
EVENTS_PER_SECOND = 5_000
TARGETS_S = {signal.SIGTERM: 3, signal.SIGKILL: 15}


def held(worker):
    status, _ = worker.get("/readyz")
    text = worker.get("/metrics")[1] if status == 200 else ""
    return {shard for shard in range(SHARDS) if f'ucb_experiments{{shard="{shard}"}}' in text}


def wait_settled(workers, pending):
    def settled():
        shards = [held(worker) for worker in workers]
        return (
            all(shards)
            and sorted(shard for each in shards for shard in each) == list(range(SHARDS))
            and all(worker.metric("ucb_records_read_total") for worker in workers)
            and sum(worker.metric("ucb_pending_entries") or 0 for worker in workers) >= pending
        )

    workers[0].wait_until(settled, describe=lambda: "the workers to share the shards")


def fail_over(victim, number, decisions):
    """Seconds from the signal until every one of its experiments has a decision from the heir."""
    theirs = held(victim)
    names = (f"experiment-{each}" for each in range(LIVE.experiments))
    waiting = {name for name in names if shard_of(name, SHARDS) in theirs}
    while decisions.poll(0):
        pass
    began_s, gone_ms = time.monotonic(), None
    victim.signal(number)
    while waiting:
        assert time.monotonic() - began_s < TIMEOUT_S, f"{len(waiting)} were never decided again"
        if gone_ms is None and not victim.running:
            gone_ms = time.time() * 1000
        for message in decisions.poll(0.005):
            decision = msgpack.unpackb(message.value())
            # Until it has exited, a decision may be the victim's own.
            if gone_ms and decision["time_ms"] > gone_ms:
                waiting.discard(decision["experiment"])
    return time.monotonic() - began_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pending", type=int, default=1_000_000, help="impressions, at least")
    parser.add_argument("--runs", type=int, default=3, help="of each signal")
    args = parser.parse_args()

    seconds = {number: [] for number in TARGETS_S}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ucb-bench-")))
        address = stack.enter_context(Broker(folder, java_options=())).address
        LIVE.create_topics(address)
        with closing(Sender(address)) as sender:
            # Clicks and repeats add no entries.
            replace(LIVE, events=args.pending * 106 // 100).generate(
                lambda topic, *rest: sender.send(LIVE.topics[topic.endswith("clicks")], *rest)
            )
        load = [sys.executable, "-m", "tests.benchmarks.load", address, str(EVENTS_PER_SECOND)]
        stack.callback(Child(load, folder / "load.log").kill)

        topics = dict(zip(["impression_topics", "click_topics"], LIVE.topics, strict=True))
        workers = [stack.enter_context(Worker(address, NAME, **topics)) for _ in range(2)]
        wait_settled(workers, args.pending)
        decisions = stack.enter_context(Tail(address, f"{NAME}.decisions"))
        decisions.read_all()
        for number in [*TARGETS_S] * args.runs:
            seconds[number].append(fail_over(workers[0], number, decisions))
            say(f"{number.name}: {seconds[number][-1]:.2f} s")
            workers[0].kill()
            workers.append(workers.pop(0).start())
            wait_settled(workers, args.pending)

    rows = [
        [number.name, f"{statistics.median(times):.1f}", f"{max(times):.1f}", TARGETS_S[number]]
        for number, times in seconds.items()
    ]
    print(markdown(["signal", "median, s", "slowest, s", "target, s"], rows))


if __name__ == "__main__":
    main()
