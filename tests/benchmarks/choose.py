"""How long `DecisionClient.choose` takes, on decisions read from a real broker."""

import statistics
import tempfile
import time
from pathlib import Path

import msgspec

from consumer import DecisionClient
from consumer.core.decision import Segment
from producer_sim.broker import Broker
from tests.support.producing import Writer, create_topics
from tests.support.watched import arm, decision

UNITS = [f"user-{number}" for number in range(20_000)]


def falling_weights(count):
    total = sum(1 / rank for rank in range(1, count + 1))
    return [arm(f"arm-{rank}", weight=1 / rank / total) for rank in range(1, count + 1)]


def segments(count):
    """As many as `count`, by device and country, each with ten arms in an order of its own."""
    weights = [arm.weight for arm in falling_weights(10)]
    return tuple(
        Segment(
            context(n), "arm-1", (0,) * 10, (0.0,) * 10, (*weights[n % 10 :], *weights[: n % 10])
        )
        for n in range(count)
    )


def context(number):
    return {"device": f"device-{number % 4}", "country": f"country-{number // 4 % 64}"}


CASES = {
    "2 arms": decision("two", falling_weights(2)),
    "10 arms": decision("ten", falling_weights(10)),
    "10 arms, even": decision("even", 10),
    "10 arms, holdout": decision("holdout", falling_weights(10), holdout=0.1),
    "100 arms": decision("hundred", falling_weights(100)),
    "1,000 arms": decision("thousand", falling_weights(1000)),
    "10 arms, 256 segments": decision("segments", falling_weights(10), segments=segments(256)),
}


def microseconds(client, experiment, arms=None):
    requests = [(unit, context(number)) for number, unit in enumerate(UNITS)]

    def once():
        started = time.perf_counter()
        for unit, attributes in requests:
            client.choose(experiment, unit=unit, default="arm-1", arms=arms, context=attributes)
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
