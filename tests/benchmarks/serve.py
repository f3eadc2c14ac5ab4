"""One `ucb serve` process under a steady rate of requests, with Kafka up and then down.

Requests are due on a schedule that does not wait for answers, and each is timed from when it was
due. The experiment has 10 arms and 256 segments, and while Kafka is up it is decided 10 times a
second. "Flat out" keeps every connection busy, to find the most that the process can answer.
"""

import argparse
import asyncio
import gc
import json
import tempfile
import time
from collections import deque
from itertools import count
from pathlib import Path

import msgspec
import numpy as np
import psutil
import uvloop

from producer_sim.broker import Broker
from producer_sim.processes import LOOPBACK
from tests.benchmarks.choose import CASES, context
from tests.support.ofrep import FLAGS, Served
from tests.support.producing import Writer
from tests.support.publishing import Publisher

CONNECTIONS = 64
DECISION = CASES["10 arms, 256 segments"]
VERSIONS = count(2)


def request(number):
    body = json.dumps({"context": {"targetingKey": f"user-{number}", **context(number)}})
    head = f"POST {FLAGS}/{DECISION.experiment} HTTP/1.1\r\nHost: localhost\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


REQUESTS = [request(number) for number in range(10_000)]


async def load(port, seconds, rate):
    """The seconds that each answer took. With no rate, as many as can be had."""
    due, taken = asyncio.Queue(), deque()

    async def call(reader, writer):
        while (due_s := await due.get()) is not None:
            writer.write(REQUESTS[len(taken) % len(REQUESTS)])
            answer = await reader.readuntil(b"}}")
            assert answer.startswith(b"HTTP/1.1 200"), answer
            taken.append(time.perf_counter() - due_s)
            if not rate:
                due.put_nowait(time.perf_counter())
        writer.close()

    streams = [await asyncio.open_connection(LOOPBACK, port) for _ in range(CONNECTIONS)]
    async with asyncio.TaskGroup() as callers:
        for stream in streams:
            callers.create_task(call(*stream))
        began_s = time.perf_counter()
        for number in range(seconds * rate if rate else CONNECTIONS):
            due_s = began_s + (number / rate if rate else 0)
            while due_s > time.perf_counter():
                await asyncio.sleep(0.001)
            due.put_nowait(due_s)
        await asyncio.sleep(began_s + seconds - time.perf_counter())
        for _ in streams:
            due.put_nowait(None)
    return taken


async def keep_deciding(writer):
    while writer:
        decision = msgspec.structs.replace(DECISION, version=next(VERSIONS))
        writer.send("ucb.decisions", decision, key=decision.experiment)
        await asyncio.sleep(0.1)


async def measure(label, served, seconds, rate, writer=None):
    process = psutil.Process(served.child.pid)
    deciding = asyncio.create_task(keep_deciding(writer))
    process.cpu_percent()
    began_s = time.perf_counter()
    taken = await load(served.port, seconds, rate)
    answered = len(taken) / (time.perf_counter() - began_s)
    deciding.cancel()
    median, slow, slowest = np.percentile(taken, [50, 99, 100]) * 1000
    print(
        f"{label:12} {answered:7,.0f} a second; median {median:.1f} ms, 99% {slow:.1f} ms, "
        f"slowest {slowest:.0f} ms; {process.cpu_percent():.0f}% of a core, "
        f"{process.memory_info().rss / 1e6:.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=5_000)
    parser.add_argument("--seconds", type=int, default=10)
    options = parser.parse_args()
    gc.disable()  # a collection here would be timed as a slow answer
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder, "kafka")) as broker:
        Publisher(broker.address, "ucb").create().publish(DECISION)
        served = Served(broker.address, "ucb", Path(folder)).wait_ready()
        with Writer(broker.address, encode=msgspec.msgpack.encode) as writer:
            uvloop.run(measure("Kafka up", served, options.seconds, options.rate, writer))
            uvloop.run(measure("flat out", served, options.seconds, None, writer))
        broker.stop()
        uvloop.run(measure("Kafka down", served, options.seconds, options.rate))
        served.child.stop()


if __name__ == "__main__":
    main()
