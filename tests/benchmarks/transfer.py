"""Times `ucb export`, `ucb import` and the day-to-day commands, and checks what a move keeps.

    python -m tests.benchmarks.transfer --experiments 20000

Each experiment has three arms, revenue as its goal, clicks as a watched one, and four segments. Its
events are written straight to the old journal, so the first export also has to count them.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs

from consumer import load_settings
from consumer.core.events import CLICK, ROW, Events
from consumer.core.records import Configure, Progress, Report, Watermark
from consumer.kafka.cluster import KafkaCluster
from consumer.kafka.port import Partition
from consumer.recovery.replay import current_shard
from consumer.stored import blocks, journal
from consumer.stored.decisions import encode
from consumer.topics import Layout, shard_of
from producer_sim.broker import Broker
from tests.benchmarks.rig import markdown, say
from tests.support.workers import UCB, environment

ARMS = ["control", "short", "question"]
CONTEXTS = [("", ""), *((d, c) for d in ("phone", "desktop") for c in ("NZ", "DE"))]
IMPRESSIONS = 300  # of each experiment
COMPARED = 1_000  # experiments whose weights are worked out on both sides
SETTINGS = """
segment_by = ["device", "country"]
[goals.revenue]
topics = ["orders"]
"""


def rows_of(rng, experiments, first_offset, start_ms):
    """A tenth of the impressions are clicked, and a twentieth bring an order."""
    shown = np.zeros(experiments * IMPRESSIONS, ROW)
    shown["key"] = rng.integers(1, 1 << 63, len(shown))
    shown["time_ms"] = start_ms + np.sort(rng.integers(600_000, size=len(shown)))
    shown["experiment"] = rng.integers(experiments, size=len(shown))
    shown["arm"] = rng.integers(len(ARMS), size=len(shown))
    shown["context"] = rng.integers(1, len(CONTEXTS), len(shown))
    parts = [shown]
    for side, rate in (1, 0.1), (2, 0.05):
        rewards = shown[rng.random(len(shown)) < rate * (0.7 + 0.3 * shown["arm"])]
        rewards["flags"], rewards["side"], rewards["context"] = CLICK, side, 0
        rewards["time_ms"] += rng.exponential(20_000, len(rewards)).astype(int)
        rewards["reward"] = 1 if side == 1 else rng.lognormal(3, 1, len(rewards)).round(2)
        parts.append(rewards)
    rows = np.concatenate(parts, dtype=ROW)
    rows = rows[np.argsort(rows["time_ms"], kind="stable")]
    rows["offset"] = first_offset + np.arange(len(rows))
    return rows


def fill(cluster, settings, names):
    topic, shards = Layout(settings.name).journal, settings.shards
    rng, offset, start_ms = np.random.default_rng(0), 0, int(time.time() - 900) * 1000
    marks = dict.fromkeys(settings.sides, Watermark(start_ms + 600_000, start_ms + 600_000))
    with closing(cluster.writer()) as writer:

        def send(records):
            for receipt in [writer.send(Partition(topic, n), record) for n, record in records]:
                receipt.offset()

        send((n, journal.encode(Configure(settings.rules))) for n in range(shards))
        for first in range(0, len(names), 500):
            some = names[first : first + 500]
            rows = rows_of(rng, len(some), offset, start_ms)
            events = Events(some, ARMS, rows, settings.sides, CONTEXTS, settings.segment_by)
            homes = np.array([shard_of(name, shards) for name in some], np.int16)
            send(blocks.split(events, [("input/0", len(rows))], homes, shards, 0))
            offset += len(rows)
        report = Report(0, {"input/0": Progress(offset, marks)})
        send((n, journal.encode(report)) for n in range(shards))


def decide(cluster, name, experiments):
    """As a worker would, from the journal."""
    layout, found = Layout(name), {}
    topic = cluster.topics([layout.journal])[layout.journal]
    for number in sorted({shard_of(each, topic.partitions) for each in experiments}):
        shard = current_shard(cluster, layout, topic.id, number)
        for each in set(experiments).intersection(shard.names()):
            found[each] = shard.decide(each, topic.id, 0, 0)
    return found


def stand_in_for_a_worker(cluster, settings, decision, names):
    """Publish the decision under every name, and trim the journal. A worker takes minutes."""
    layout = Layout(settings.name)
    with closing(cluster.writer()) as writer:
        receipts = [
            writer.send(
                Partition(layout.decisions, shard_of(name, settings.shards)),
                encode(structs.replace(decision, experiment=name), "msgpack"),
                name.encode(),
            )
            for name in names
        ]
        for receipt in receipts:
            receipt.offset()
    partitions = [Partition(layout.journal, number) for number in range(settings.shards)]
    for partition, end in cluster.offsets(partitions, "end").items():
        cluster.trim(partition, end)


def weights_of(decision):
    segments = (weight for segment in decision.segments for weight in segment.weights)
    return np.array([*(arm.weight for arm in decision.arms), *segments])


def measure(address, folder, count):
    config, names, times = folder / "ucb.toml", [f"test-{n}" for n in range(count)], []
    config.write_text(SETTINGS)
    old, new = (f"{side}-{count}" for side in ("old", "new"))
    table = f'arms = {json.dumps(ARMS)}\ngoal = "revenue"\nwatch = ["clicks"]\n'
    (folder / "all.toml").write_text("".join(f"[experiments.{n}]\n{table}" for n in names))

    def ucb(name, *words):
        variables, began = environment(address, name, config=config), os.times()
        subprocess.run(
            [*UCB, *words], env=variables, cwd=folder, check=True, stdout=subprocess.PIPE
        )
        spent = np.subtract(os.times(), began)  # its last is the time, after the children's CPU
        times.append([f"`{' '.join(words)}`", f"{spent[4]:.1f}", f"{spent[2:4].sum():.1f}"])
        say(" ".join(times[-1]))

    ucb(old, "apply", "all.toml")
    settings = replace(load_settings(config), name=old)
    with closing(KafkaCluster(address)) as cluster:
        fill(cluster, settings, names)
        ucb(old, "export", "first.json")
        ucb(new, "import", "first.json")
        ucb(new, "export", "second.json")
        first, second = ((folder / f"{which}.json").read_bytes() for which in ("first", "second"))
        assert first == second, "the second export differs"
        sample = [name for name in names if shard_of(name, settings.shards) == 0][:COMPARED]
        before, after = (decide(cluster, side, sample) for side in (old, new))
        stand_in_for_a_worker(cluster, settings, before[sample[0]], names)
    for words in [
        *(["status"], ["status", names[0]], ["status", "--csv"], ["declarations"]),
        *(["apply", "--dry-run", "all.toml"], ["pause", names[0], "short"]),
        *(["resume", names[0], "short"], ["end", *names[:2]], ["delete", *names[:2]]),
    ]:
        ucb(old, *words)
    moved = max(abs(weights_of(after[name]) - weights_of(before[name])).max() for name in sample)
    print(f"{count:,} experiments: the same file of {len(first) / 1e6:.1f} MB.")
    print(f"Of {len(sample):,} compared, the most that a weight moved: {moved:.2%}.")
    print(markdown(["command", "seconds", "of CPU"], times))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--experiments", type=int, nargs="+", default=[20, 20_000])
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder, "kafka")) as broker:
        for count in parser.parse_args().experiments:
            measure(broker.address, Path(folder), count)


if __name__ == "__main__":
    main()
