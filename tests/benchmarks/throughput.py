"""`make bench`: the worker and its peers drain one backlog in turn, and their counts are checked.

To tune one contender, keep the backlog between runs:

    make bench ARGS="--contenders ours --data-dir /tmp/ucb-bench"
"""

import argparse
from pathlib import Path
from statistics import median

from tests.benchmarks.backlog import Backlog
from tests.benchmarks.chart import draw
from tests.benchmarks.contenders import STREAMS_STORES, FetchOnly, Ours, PlainLoop, Quix, Streams
from tests.benchmarks.rig import markdown, open_rig, say

CONTENDERS = ("ours", "streams", "quix", "confluent-kafka", "kafka-python", "fetch")
STREAMS_SETUPS = {f"{s}:{threads}": (s, threads) for s in STREAMS_STORES for threads in (1, 2)}
QUIX_EVENTS = 1_000_000
TRIAL_EVENTS = 5_000_000  # the second thread pays only once the JVM has done its compiling
EVENTS_PER_MS = 4  # so that the backlog spans an hour, and ids expire in the default window
# A drain is over in seconds, so on the default interval it would include no snapshot.
OURS = Ours(settings={"snapshot_interval": "5s"})

# So that both of Kafka Streams' threads are in its group before work is handed out.
GROUP_DELAY_MS = 1_000


def arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--events", type=int, default=15_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--streams", choices=STREAMS_SETUPS, help="use this, and skip the trial")
    parser.add_argument("--data-dir", type=Path, help="keeps the broker's data for the next run")
    parser.add_argument("--table", type=Path, help="also write the table to this file")
    parser.add_argument("--chart", type=Path, help="draw the chart in this file, PNG or SVG")
    return parser.parse_args()


def timed(rig, contender, backlog, label):
    drain = rig.drain(contender, backlog)
    say(f"{label}: {contender.title}: {drain.rate:,.0f} events/s in {drain.seconds:.2f} s")
    return drain


def best_streams(rig, backlog):
    backlog = backlog.first(TRIAL_EVENTS)
    setups = [Streams(*setup) for setup in STREAMS_SETUPS.values()]
    return max(setups, key=lambda streams: timed(rig, streams, backlog, "trial").rate)


def entrant(name, rig, backlog, streams_setup):
    """The contender, and the backlog that it gets."""
    match name:
        case "ours":
            timed(rig, OURS, backlog, "unmeasured, to compile the kernels")
            return OURS, backlog
        case "streams" if streams_setup:
            return Streams(*STREAMS_SETUPS[streams_setup]), backlog
        case "streams":
            return best_streams(rig, backlog), backlog
        case "quix":
            return Quix(), backlog.first(QUIX_EVENTS)
        case "fetch":
            return FetchOnly(), backlog
    return PlainLoop(name), backlog


def table(results):
    header = ["contender", "events", "events/s", "slowest to fastest", "events/CPU s"]
    header += ["peak MB", "start-up s", "broker CPU s", "ucb-stream is"]
    ours = results.get(Ours.title)
    rows = []
    for title, drains in results.items():
        rates = [drain.rate for drain in drains]
        rows.append(
            [
                title,
                f"{drains[0].events:,}",
                f"{round(median(rates), -3):,.0f}",
                f"{round(min(rates), -3):,.0f} to {round(max(rates), -3):,.0f}",
                f"{round(median(d.events / d.cpu_s for d in drains), -3):,.0f}",
                f"{median(d.peak_bytes for d in drains) / 1e6:,.0f}",
                f"{median(d.startup_s for d in drains):.1f}",
                f"{median(d.broker_cpu_s for d in drains):.1f}",
                f"{median(d.rate for d in ours) / median(rates):.2f}×" if ours else "",
            ]
        )
    return markdown(header, rows)


def main():
    args = arguments()
    backlog = Backlog(args.events, events_per_ms=EVENTS_PER_MS)
    with open_rig(args.data_dir, GROUP_DELAY_MS) as rig:
        entrants = [entrant(name, rig, backlog, args.streams) for name in args.contenders]
        results = {contender.title: [] for contender, _ in entrants}
        for run in range(1, args.runs + 1):
            for contender, own in entrants:
                results[contender.title].append(timed(rig, contender, own, f"run {run}"))
    report = f"{table(results)}\n\nMedians of {args.runs} interleaved runs, every count verified.\n"
    print(report)
    if args.table:
        args.table.write_text(report)
    if args.chart:
        draw(results, args.chart)


if __name__ == "__main__":
    main()
