"""The worker on harder input, each case against the baseline of the same run.

Events have no key here, so every partition feeds every shard.
"""

import argparse
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

from tests.benchmarks.backlog import CLICK_RATE, CODECS, REPEAT_RATE, Backlog
from tests.benchmarks.contenders import Ours
from tests.benchmarks.rig import markdown, open_rig, say
from tests.benchmarks.shapes import SHAPES, register_schemas
from tests.support.registry import MockRegistry

BASELINE_EVERY = 5  # cases


class Crowded(Ours):
    """Reports how many ids the worker really held at the end."""

    @contextmanager
    def start(self, address, backlog, name):
        with super().start(address, backlog, name) as worker:
            yield worker
            self.title = f"{worker.metric('ucb_pending_entries'):,.0f} pending entries"


class WithRegistry(Ours):
    @contextmanager
    def start(self, address, backlog, name):
        with MockRegistry() as registry:
            register_schemas(registry)
            ours = Ours(settings=self.settings | {"schema_registry_url": registry.url})
            with ours.start(address, backlog, name) as worker:
                yield worker


def shaped(baseline, name, **settings):
    shape, kind = SHAPES[name], WithRegistry if name in ("avro", "protobuf") else Ours
    title = ", ".join([shape.title, *(f"{key} = {value}" for key, value in settings.items())])
    events = baseline.events if shape.counts else baseline.events * 2 // 5
    return kind(title, shape.settings | settings), replace(baseline, shape=name, events=events)


def cases(baseline, pending):
    crowd = round(pending * (1 + CLICK_RATE) / (1 - REPEAT_RATE))
    singles = replace(baseline, events=baseline.events * 2 // 5, batch_bytes=1)
    many = replace(baseline, experiments=10_000)
    return {
        **{name: shaped(baseline, name) for name in SHAPES if name != baseline.shape},
        "units-64": shaped(baseline, "units", shards=64),
        **{codec: (Ours(codec), replace(baseline, codec=codec)) for codec in CODECS if codec},
        "hot": (Ours("one experiment"), replace(baseline, experiments=1)),
        "many": (Ours("10,000 experiments"), many),
        # A last decision for each takes 11 s at the paced rate, however long the backlog.
        "many-long": (Ours("10,000 experiments"), replace(many, events=6 * baseline.events)),
        "singles": (Ours("one record a batch"), singles),
        "snapshots": (Ours("snapshot_interval = 1s", {"snapshot_interval": "1s"}), baseline),
        # Shards fill unevenly, so at the default limit some would evict before the end.
        "pending": (
            Crowded(settings={"max_pending": 2 * pending}),
            replace(baseline, events=crowd),
        ),
    }


def row(title, drains, baseline_rate):
    rate = median(drain.rate for drain in drains)
    return [
        title,
        f"{drains[0].events:,}",
        f"{round(rate, -3):,.0f}",
        f"{rate / baseline_rate:.2f}",
        f"{round(median(d.events / d.cpu_s for d in drains), -3):,.0f}",
        f"{median(d.peak_bytes for d in drains) / 1e6:,.0f}",
        f"{median(d.seconds for d in drains):.2f}",
        f"{median(d.last_partial_s for d in drains):.2f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = list(cases(Backlog(1), 1))
    parser.add_argument("--cases", nargs="+", choices=names, default=names)
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--pending", type=int, default=50_000_000)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--data-dir", type=Path, help="keeps the broker's data for the next run")
    args = parser.parse_args()

    baseline = Backlog(args.events, keyed=False)
    chosen = [cases(baseline, args.pending)[name] for name in args.cases]
    baselines, results = [], [[] for _ in chosen]
    with open_rig(args.data_dir) as rig:
        for _, backlog in chosen:
            rig.store(backlog)
        rig.drain(Ours(), baseline)  # compiles the kernels and warms the broker
        for _ in range(args.runs):
            for number, (ours, backlog) in enumerate(chosen):
                if number % BASELINE_EVERY == 0:
                    baselines.append(rig.drain(Ours(), baseline))
                results[number].append(drain := rig.drain(ours, backlog))
                say(f"{ours.title}: {drain.rate:,.0f} events/s")

    header = ["case", "events", "events/s", "of baseline", "events/CPU s", "peak MB"]
    header += ["all published, s", "last partial decision, s"]
    titled = zip((ours.title for ours, _ in chosen), results, strict=True)
    baseline_rate = median(drain.rate for drain in baselines)
    print(markdown(header, [row(*r, baseline_rate) for r in [("baseline", baselines), *titled]]))
    print("\nRates run to the last decision. The gap between the two times is mostly pacing.")


if __name__ == "__main__":
    main()
