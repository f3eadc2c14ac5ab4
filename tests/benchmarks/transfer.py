"""Times `ucb export`, `ucb import` and the day-to-day commands, and checks what a move keeps.

    python -m tests.benchmarks.transfer --experiments 20000

Each experiment has three arms, revenue as its goal, clicks as a watched one, and four segments. Its
events are written straight to the old journal, so the first export also has to count them.
"""

import argparse
import json
import subprocess
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from consumer import Admin, load_settings
from consumer.core.events import CLICK, ROW, Events
from consumer.core.records import Configure, Progress, Report, Watermark
from consumer.kafka.cluster import KafkaCluster
from consumer.kafka.port import Partition
from consumer.recovery.replay import current_shard
from consumer.stored import blocks, journal
from consumer.topics import Layout, shard_of
from producer_sim.broker import Broker
from tests.benchmarks.rig import markdown, peak_bytes, say
from tests.support.producing import create_topics
from tests.support.workers import UCB, Worker, environment

ARMS = ["control", "short", "question"]
CONTEXTS = [("", ""), *((d, c) for d in ("phone", "desktop") for c in ("NZ", "DE"))]
IMPRESSIONS = 300  # of each experiment
COMPARED = 2_000  # experiments whose weights are worked out on the old side too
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


def weights_before(cluster, settings, names):
    layout, found = Layout(settings.name), {}
    epoch = cluster.topics([layout.journal])[layout.journal].id
    for number in range(settings.shards):
        shard = current_shard(cluster, layout, epoch, number)
        for name in set(names).intersection(shard.names()):
            found[name] = weights_of(shard.decide(name, "", 0, 0))
    return found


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
        variables, began = environment(address, name, config=config), time.monotonic()
        subprocess.run(
            [*UCB, *words], env=variables, cwd=folder, check=True, stdout=subprocess.PIPE
        )
        times.append([f"`{' '.join(words)}`", f"{time.monotonic() - began:.1f}"])
        say(" ".join(times[-1]))

    ucb(old, "apply", "all.toml")
    settings = replace(load_settings(config), name=old)
    with closing(KafkaCluster(address)) as cluster:
        fill(cluster, settings, names)
        before = weights_before(cluster, settings, names[:COMPARED])
    ucb(old, "export", "first.json")
    ucb(new, "import", "first.json")
    ucb(new, "export", "second.json")
    first, second = ((folder / f"{which}.json").read_bytes() for which in ("first", "second"))
    assert first == second, "the second export differs"

    create_topics(address, {f"{new}.impressions": 1, f"{new}.clicks": 1})
    with Worker(address, new, config=config) as worker:
        began = time.monotonic()
        worker.wait_until(lambda: time.sleep(1) or published(worker) >= count, 600)
        times.append(["a worker publishes them all", f"{time.monotonic() - began:.1f}"])
        after = Admin(address, name=new).decisions()
        moved = max(abs(weights_of(after[name]) - before[name]).max() for name in before)
        for words in [
            *(["status"], ["status", names[0]], ["status", "--csv"], ["declarations"]),
            *(["apply", "--dry-run", "all.toml"], ["pause", names[0], "short"]),
            *(["resume", names[0], "short"], ["end", *names[:2]], ["delete", *names[:2]]),
        ]:
            ucb(new, *words)
        peak_mb = peak_bytes(worker.pid) / 1e6
    print(f"{count:,} experiments: the same file of {len(first) / 1e6:.1f} MB.")
    print(f"The most that a weight moved: {moved:.2%}. The worker's peak: {peak_mb:.0f} MB.")
    print(markdown(["command", "seconds"], times))


def published(worker):
    return worker.metric("ucb_decisions_published_total") or 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--experiments", type=int, nargs="+", default=[20, 20_000])
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder, "kafka")) as broker:
        create_topics(broker.address, {"orders": 1})
        for count in parser.parse_args().experiments:
            measure(broker.address, Path(folder), count)


if __name__ == "__main__":
    main()
