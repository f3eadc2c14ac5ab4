"""Runs seeds of the fault simulation: `python -m tests.faults.simulate --seeds 10000`."""

import argparse
import logging
import sys
import time
from collections import Counter

from tests.faults.harness.storm import Storm


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1_000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--replay", type=int, metavar="SEED", help="show one seed's faults and log")
    arguments = parser.parse_args()
    if arguments.replay is not None:
        logging.basicConfig(level=logging.INFO, format="    %(message)s", stream=sys.stdout)
        Storm(arguments.replay, print).run()
        return 0

    logging.disable()
    struck, events, failed = Counter(), 0, []
    for done, seed in enumerate(range(arguments.first, arguments.first + arguments.seeds), 1):
        storm = Storm(seed)
        try:
            storm.run()
        except Exception as error:
            failed.append(seed)
            print(f"seed {seed}: {error!r:.300}", flush=True)
        struck += storm.struck
        events += len(storm.events)
        if done % 500 == 0:
            print(
                f"{done} seeds, {len(failed)} failed, {time.process_time():.0f} CPU s", flush=True
            )
    for fault, count in struck.most_common():
        print(f"{count:>9,} {fault}")
    print(f"{arguments.seeds:,} seeds, {events:,} events, {struck.total():,} faults")
    print(f"{len(failed)} failed" + (f"; try --replay {failed[0]}" if failed else ""))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
