"""One broker, and the stopwatch that every contender runs under. It reads Linux's /proc.

A drain is timed from outside. It starts just before the broker sends the first of the backlog, and
ends when a reader of the contender's decision topic holds every true count.
"""

import os
import re
import sys
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import psutil
from confluent_kafka.admin import AdminClient

from producer_sim.broker import Broker
from tests.support.producing import Tail, connection, create_topics

SAMPLE_INTERVAL_S = 0.002
BURST_BYTES = 200_000  # more than the broker ever writes between two samples, except in a fetch
START_TIMEOUT_S = 240
SILENCE_TIMEOUT_S = 45


class Arm(msgspec.Struct, gc=False):
    arm: str
    impressions: int
    clicks: int


class Decision(msgspec.Struct, gc=False):
    experiment: str
    arms: list[Arm]

    def counts(self):
        return {a.arm: [a.impressions, a.clicks] for a in self.arms if a.impressions or a.clicks}


decode = msgspec.msgpack.Decoder(Decision).decode


@dataclass(frozen=True)
class Drain:
    events: int
    startup_s: float
    seconds: float
    last_partial_s: float  # when the last decision came that still lacked some events
    cpu_s: float
    broker_cpu_s: float
    peak_bytes: int

    @property
    def rate(self):
        return self.events / self.seconds


class Rig:
    def __init__(self, broker):
        self.broker, self.address = broker, broker.address
        self.admin = AdminClient(connection(broker.address))

    def store(self, backlog):
        if not (self.broker.data_dir / f"{backlog.name}.json").exists():
            say(f"Writing {backlog}")
            self.delete_topics(backlog.name)  # what an interrupted run left
        counts = backlog.store(self.broker)
        os.sync()  # or the disk would be written during someone's run
        # Nor should it be read then. Some kernels drop a cached file after minutes without use.
        for log in self.broker.data_dir.glob(f"topics/{backlog.name}.*/*.log"):
            with log.open("rb") as file:
                while file.read(1 << 22):
                    pass
        return counts

    def delete_topics(self, prefix):
        if topics := [t for t in self.admin.list_topics(timeout=30).topics if t.startswith(prefix)]:
            for deletion in self.admin.delete_topics(topics).values():
                deletion.result()

    @contextmanager
    def fresh_name(self):
        name = f"run-{uuid.uuid4().hex[:8]}"
        try:
            yield name
        finally:
            self.delete_topics(name)

    def drain(self, contender, backlog):
        expected = contender.expects(backlog, self.store(backlog))
        over = threading.Event()
        with (
            self.fresh_name() as name,
            Tail(self.address, f"{name}.decisions") as decisions,
            ThreadPoolExecutor(1) as sampler,
        ):
            if not contender.creates_topics:
                create_topics(self.address, {f"{name}.decisions": 1})
                decisions.read_all()
            launched = time.perf_counter()
            with contender.start(self.address, backlog, name) as running:
                pids = running.pid, self.broker.pid
                first_fetch = sampler.submit(_before_first_fetch, *pids, over)
                try:
                    last_partial, ended = await_counts(decisions, expected, [running])
                    after = [cpu_s(pid) for pid in pids]
                finally:
                    over.set()
                assert not psutil.Process(running.pid).children(), "only one process is measured"
                peak = peak_bytes(running.pid)
            began, *before = first_fetch.result()
        used = (end - start for start, end in zip(before, after, strict=True))
        partial_s = max(0, last_partial - began)
        return Drain(backlog.events, began - launched, ended - began, partial_s, *used, peak)


@contextmanager
def open_rig(data_dir=None, group_delay_ms=0):
    properties = {
        "group.initial.rebalance.delay.ms": group_delay_ms,
        "log.segment.delete.delay.ms": 0,
        "socket.send.buffer.bytes": -1,  # let the kernel size them
        "socket.receive.buffer.bytes": -1,
    }
    with (
        tempfile.TemporaryDirectory(prefix="ucb-bench-") as scratch,
        Broker(data_dir or Path(scratch), properties=properties, java_options=()) as broker,
    ):
        yield Rig(broker)


def await_counts(decisions, expected, running):
    """When the last decision short of its true counts arrived, and when the last true one did."""
    lacking, last = set(expected), {}
    last_partial = now = time.perf_counter()
    deadline = now + START_TIMEOUT_S
    while lacking:
        messages = decisions.poll(0.05)
        now = time.perf_counter()
        for message in messages:
            decision, deadline = decode(message.value()), now + SILENCE_TIMEOUT_S
            counts = last[decision.experiment] = decision.counts()
            if counts == expected[decision.experiment]:
                lacking.discard(decision.experiment)
            else:
                lacking.add(decision.experiment)
                last_partial = now
        if not messages and (now > deadline or not all(each.running for each in running)):
            experiment = min(lacking)
            raise AssertionError(
                f"{len(lacking)} experiments never had the true counts. {experiment} has "
                f"{last.get(experiment)}, not {expected[experiment]}"
            )
    return last_partial, now


def _before_first_fetch(contender_pid, broker_pid, over):
    """The clock and both CPU times, as they were at the last sample before the backlog moved."""
    broker = psutil.Process(broker_pid)
    sample, written = None, broker.io_counters().write_chars
    while not over.is_set():
        reading = time.perf_counter(), cpu_s(contender_pid), cpu_s(broker_pid)
        before, written = written, broker.io_counters().write_chars
        if sample and written - before > BURST_BYTES:
            return sample
        sample = reading
        time.sleep(SAMPLE_INTERVAL_S)
    raise AssertionError("the first fetch was never seen; is the backlog tiny?")


def cpu_s(pid):
    """Of all its threads. The clock's id is the one that clock_getcpuclockid(3) would give."""
    return time.clock_gettime(~pid << 3 | 2)


def peak_bytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def say(line):
    print(line, file=sys.stderr, flush=True)


def markdown(header, rows):
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, rule, *rows])
