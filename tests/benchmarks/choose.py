"""How long `DecisionClient.choose` takes, on decisions read from a real broker."""

import statistics
import tempfile
import time
from pathlib import Path

import msgspec

from consumer import DecisionClient
from producer_sim.broker import Broker
from tests.support.producing import Writer, create_topics
from tests.support.watched import arm, decision

UNITS = [f"user-{number}" for number in range(50_000)]


def falling_weights(count):
    total = sum(1 / rank for rank in range(1, count + 1))
    return [arm(f"arm-{rank}", weight=1 / rank / total) for rank in range(1, count + 1)]


CASES = {
    "2 arms": decision("two", falling_weights(2)),
    "10 arms": decision("ten", falling_weights(10)),
    "10 arms, even": decision("even", 10),
    "10 arms, holdout": decision("holdout", falling_weights(10), holdout=0.1),
    "100 arms": decision("hundred", falling_weights(100)),
}


def microseconds(client, experiment, arms=None):
    def once():
        started = time.perf_counter()
        for unit in UNITS:
            client.choose(experiment, unit=unit, default="arm-1", arms=arms)
        return (time.perf_counter() - started) / len(UNITS) * 1e6

    return statistics.median(once() for _ in range(7))


def main():
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        create_topics(broker.address, {"ucb.decisions": 1})
        with Writer(broker.address, encode=msgspec.msgpack.encode) as writer:
            for case in CASES.values():
                writer.send("ucb.decisions", case, key=case.experiment)
        with DecisionClient(broker.address) as client:
            assert client.wait_ready(30) and len(client.decisions()) == len(CASES)
            for label, case in CASES.items():
                print(f"{label:22} {microseconds(client, case.experiment):5.1f} µs")
            offered = [f"arm-{rank}" for rank in range(1, 11)]
            print(f"{'10 arms, with arms=':22} {microseconds(client, 'ten', offered):5.1f} µs")


if __name__ == "__main__":
    main()
