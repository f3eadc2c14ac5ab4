"""How long a new `DecisionClient` takes to read 10,000 decisions, alone and beside a busy thread.

Each load runs in a process of its own. `--tree` times the client of another checkout as well.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from producer_sim.broker import Broker
from tests.support.publishing import Publisher
from tests.support.watched import arm, decision

ROOT = Path(__file__).parents[2]
EXPERIMENTS, ARMS = 10_000, 10

LOAD = """
import sys, threading, time
from consumer import DecisionClient

def keep_busy():
    while True:
        sum(range(1000))

if sys.argv[2] == "busy":
    threading.Thread(target=keep_busy, daemon=True).start()
began = time.perf_counter()
client = DecisionClient(sys.argv[1])
assert client.wait_ready(120)
print(f"{len(client.decisions()):,} in {time.perf_counter() - began:.2f} s")
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tree", type=Path, action="append", default=[])
    trees, rng = [ROOT, *parser.parse_args().tree], random.Random(0)

    def arms():
        counts = [(rng.randrange(1000, 9999), rng.randrange(1, 500)) for _ in range(ARMS)]
        return [arm(f"arm-{n}", *each, rng.random() / 5) for n, each in enumerate(counts)]

    decisions = [decision(f"experiment-{number}", arms()) for number in range(EXPERIMENTS)]
    print(f"{len(msgspec.msgpack.encode(decisions)) / 1e6:.1f} MB of decisions")
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        Publisher(broker.address, "ucb").create().publish(*decisions)
        for tree in trees:
            for beside in "idle", "busy":
                command = [sys.executable, "-P", "-c", LOAD, broker.address, beside]
                env = os.environ | {"PYTHONPATH": str(tree)}
                print(tree, beside, subprocess.check_output(command, env=env, text=True), end="")


if __name__ == "__main__":
    main()
