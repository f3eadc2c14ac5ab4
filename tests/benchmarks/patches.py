"""What each patch to kafka-python is worth: the worker runs with one after another turned off.

`drain` times a backlog, as `make bench` does. `live` times a click's way to its decision under
steady traffic, as the latency benchmark does.
"""

import argparse
import sys
from pathlib import Path
from statistics import median

import numpy as np

from tests.benchmarks.backlog import Backlog
from tests.benchmarks.contenders import Ours
from tests.benchmarks.latency import measure, steady_traffic
from tests.benchmarks.load import LIVE
from tests.benchmarks.rig import markdown, open_rig, say
from tests.benchmarks.unpatched import TURN_OFF


def without(patch):
    return Ours(patch, {"program": (sys.executable, "-m", "tests.benchmarks.unpatched", patch)})


def drain(rig, patch, args):
    result = rig.drain(without(patch), Backlog(args.events))
    return {"events/s": result.rate, "events/CPU s": result.events / result.cpu_s}


def live(rig, patch, args):
    rig.delete_topics(LIVE.name)
    LIVE.create_topics(rig.address)
    with (
        rig.fresh_name() as name,
        without(patch).start(rig.address, LIVE, name) as worker,
        steady_traffic(rig, worker, args.rate),
    ):
        delays, (_, cores) = measure(worker, [worker.pid], args.probes, warm_up=5)
    quiet_ms = delays["quiet"][:, 0]
    return {"median ms": median(quiet_ms), "most ms": np.max(quiet_ms), "% of a core": 100 * cores}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("load", choices=["drain", "live"])
    parser.add_argument("--off", nargs="+", choices=TURN_OFF, default=list(TURN_OFF))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--events", type=int, default=5_000_000, help="in the backlog")
    parser.add_argument("--probes", type=int, default=100, help="in each live run")
    parser.add_argument("--rate", type=int, default=50_000, help="live events a second")
    parser.add_argument("--data-dir", type=Path, help="keeps the broker's data for the next run")
    args = parser.parse_args()

    results = {patch: [] for patch in args.off}
    with open_rig(args.data_dir) as rig:
        for _ in range(args.runs):
            for patch, runs in results.items():
                runs.append({"drain": drain, "live": live}[args.load](rig, patch, args))
                say(f"{patch}: " + ", ".join(f"{n:,.1f} {unit}" for unit, n in runs[-1].items()))
    units = list(runs[0])
    rows = [
        [patch, *(f"{median(run[unit] for run in runs):,.1f}" for unit in units)]
        for patch, runs in results.items()
    ]
    print(markdown(["turned off", *units], rows))
    print(f"\nMedians of {args.runs} interleaved runs.")


if __name__ == "__main__":
    main()
