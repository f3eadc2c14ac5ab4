"""One backlog shared by 1, 2 and 4 workers: the CPU time per event, and each worker's share.

Four workers on two cores also spoil each other's caches. To tell that from the cost of sharing
work, the last row is four pipelines that share nothing, each of one worker and a quarter the size.
"""

import argparse
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from statistics import median

from confluent_kafka import ConsumerGroupState

from consumer import Settings
from tests.benchmarks.backlog import Backlog
from tests.benchmarks.contenders import Ours
from tests.benchmarks.rig import await_counts, cpu_s, markdown, open_rig, peak_bytes, say
from tests.support.producing import Tail, Writer

# The workers in each pipeline, and the pipelines.
SETUPS = {"1": (1, 1), "2": (2, 1), "4": (4, 1), "4 that share nothing": (1, 4)}


@contextmanager
def hidden(address, backlog):
    """What is written behind an open transaction reaches no worker until that one is aborted."""
    writer = Writer(address, transactional_id="gate", transaction_timeout_ms=300_000)
    writer.producer.init_transactions()
    writer.producer.begin_transaction()
    for topic in backlog.topics:
        for partition in range(backlog.partitions):
            writer.send(topic, b"", partition=partition, time_ms=1)
    writer.flush()
    yield
    writer.producer.abort_transaction()


def settled(rig, name, size):
    """Whether both stages' groups have all of the workers."""
    listed = rig.admin.list_consumer_groups().result().valid
    names = [group.group_id for group in listed if group.group_id.startswith(name)]
    groups = rig.admin.describe_consumer_groups(names).values() if len(names) == 2 else []
    states = [(group.result().state, len(group.result().members)) for group in groups]
    return states == [(ConsumerGroupState.STABLE, size)] * 2


def measure(rig, backlog, size, pipelines):
    """CPU µs an event, events a second, and the most events, ids and MB that one worker had."""
    ours = Ours(settings={"shards": Settings().shards // pipelines})
    parts = "events", "experiments", "partitions"
    backlog = replace(backlog, **{part: getattr(backlog, part) // pipelines for part in parts})
    with ExitStack() as stack:
        names = [stack.enter_context(rig.fresh_name()) for _ in range(pipelines)]
        backlog.create_topics(rig.address)
        stack.callback(rig.delete_topics, backlog.name)
        workers = [stack.enter_context(ours.start(rig.address, backlog, n)) for n in names * size]
        for worker in workers:
            worker.wait_ready()
        workers[0].wait_until(lambda: all(settled(rig, name, size) for name in names))
        tails = [stack.enter_context(Tail(rig.address, f"{name}.decisions")) for name in names]
        for decisions in tails:
            decisions.read_all()
        with hidden(rig.address, backlog):
            expected = backlog.write(rig.address)
            began, before = time.perf_counter(), sum(cpu_s(worker.pid) for worker in workers)
        ended = max(await_counts(decisions, expected, workers)[1] for decisions in tails)
        used_s = sum(cpu_s(worker.pid) for worker in workers) - before
        peak_mb = max(peak_bytes(worker.pid) for worker in workers) / 1e6
        shares = [
            max(amounts := [worker.metric(metric) or 0 for worker in workers]) / sum(amounts)
            for metric in ("ucb_records_read_total", "ucb_pending_entries")
        ]
    events = backlog.events * pipelines
    return 1e6 * used_s / events, events / (ended - began), *shares, peak_mb


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    backlog = Backlog(args.events, partitions=8, keyed=False)
    results = {label: [] for label in SETUPS}
    with open_rig() as rig:
        rig.drain(Ours(), backlog.first(backlog.events // 5))  # compiles the kernels
        for _ in range(args.runs):
            for label, runs in results.items():
                runs.append(measure(rig, backlog, *SETUPS[label]))
                say(f"{label}: {runs[-1][0]:.2f} CPU µs an event")

    header = ["workers", "CPU µs an event", "events/s", "largest share of events read"]
    header += ["largest share of ids held", "largest peak MB"]
    formats = ".2f", ",.0f", ".0%", ".0%", ",.0f"
    rows = [
        [label, *map(format, map(median, zip(*runs, strict=True)), formats, strict=True)]
        for label, runs in results.items()
    ]
    print(markdown(header, rows))


if __name__ == "__main__":
    main()
