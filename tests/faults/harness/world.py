"""Production workers on an in-memory Kafka, with one clock and one source of chance.

There are no threads. A stage is frozen in the middle of a step by running the rest of the world
from inside one of its calls to Kafka.
"""

import dataclasses
import random
from collections import Counter, deque
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from unittest.mock import patch

import msgpack

from consumer.kafka.port import Partition, UnavailableError
from consumer.settings import Settings
from consumer.stored import journal
from consumer.topics import Layout, shard_of
from consumer.worker.worker import Worker
from tests.faults.harness.memory_cluster import Fate, MemoryCluster, Network
from tests.faults.harness.memory_kafka import MemoryKafka
from tests.support.recount import START_MS, YEAR_2099_MS
from tests.support.shards import RULES, holding_no_spares

STAGES = "decide", "ingest", "feed"
SESSION_S = 8
INPUTS = {"impressions": 3, "clicks": 2}
LAYOUT = Layout("ucb")


@contextmanager
def at_small_scale():
    """So that a few hundred events meet what only millions would: votes that close, and expiry."""
    with holding_no_spares(), patch("consumer.core.progress.VOTERS", 64):
        yield


class Crash(BaseException):
    """`kill -9`, as the code that it interrupts would see it if it could."""


class Process(Network):
    """One worker, with its clock and its side of the network."""

    def __init__(self, world, settings):
        self.world, self.settings, self.skew_ms = world, settings, 0
        self.died_s = None
        self.stepping = []  # the stages that are in the middle of a step
        self.cluster = MemoryCluster(world.kafka, self)
        self.worker = Worker(self.cluster, settings, self)

    def wall_ms(self):
        return self.world.now_ms + self.skew_ms

    def elapsed_s(self):
        return self.world.now_s

    def cpu_s(self):
        return 0.0

    def nonce(self):
        return f"{self.world.rng.getrandbits(64):x}"

    def call(self, name):
        if self.died_s is None:
            self.world.on_call(self, name)
        if self.died_s is not None:
            raise Crash

    def fate(self, partition):
        return self.world.fate(partition)

    def portion(self, partition, available):
        return 0 if partition in self.world.stalled else self.world.portion(partition, available)

    def delay(self, send):
        self.world.in_flight.append(send)

    def hears_of_rebalance(self):
        return self.world.hears_of_rebalance(self)

    def detects_truncation(self):
        return self.world.detects_truncation

    def step(self, stage):
        if self.died_s is None and stage not in self.stepping:
            self.stepping.append(stage)
            with suppress(UnavailableError, Crash):
                getattr(self.worker, f"step_{stage}")()
            self.stepping.remove(stage)

    def kill(self):
        self.died_s = self.world.now_s

    def stop(self):
        """SIGTERM."""
        self.stepping += STAGES
        with suppress(Crash):
            for stage in STAGES:
                getattr(self.worker, f"close_{stage}")()
        self.kill()

    def lose_session(self):
        for member in self.cluster.members:
            self.world.kafka.expel(member)


class World:
    """Nothing goes wrong here unless a test, or a subclass, sees to it."""

    def __init__(self, seed=0, *, inputs=None, **settings):
        self.rng = random.Random(seed)
        self.kafka = MemoryKafka(self.rng)
        self.settings = Settings(
            **{"shards": 2, "rules": RULES, "snapshot_interval_ms": 5_000} | settings
        )
        self.now_ms = START_MS
        self.processes, self.in_flight, self.stalled = [], [], set()
        # All that producers have sent: events, other records by reason, and those owed a letter.
        self.events, self.others, self.bad_values = [], Counter(), set()
        self.setups = {}  # of the experiments that are declared to count other than by default
        self.detects_truncation = False
        self._traps = {}
        for topic, partitions in (INPUTS if inputs is None else inputs).items():
            self.kafka.create(topic, partitions)

    # The network's behaviour.

    def once(self, call, action, stage):
        """Run `action(process)` just before that stage next makes that call."""
        self._traps[stage, call] = action

    def on_call(self, process, name):
        for stage in process.stepping:
            if action := self._traps.pop((stage, name), None):
                action(process)

    def fate(self, partition):
        return Fate.PROMPT

    def portion(self, partition, available):
        return available

    def hears_of_rebalance(self, process):
        return True

    # Producers and operators.

    @property
    def inputs(self):
        return self.kafka.partitions(*sorted(self.settings.input_topics))

    def produce(self, events, among=None):
        """Each event goes to any partition of its side, or any that is `among` these."""
        choices = self._logs_by_side(among)
        for event in events:
            log = self.rng.choice(choices[event.side])
            log.append(msgpack.packb(self._fields(event)), time_ms=event.time_ms)
            self.events.append(event)

    def produce_lists(self, events, among, longest):
        """Neighbours that can share a partition share a record, and some lists have a bad item."""
        choices, events = self._logs_by_side(among), deque(events)
        while events:
            log, listed = self.rng.choice(choices[events[0].side]), []
            while events and len(listed) < longest and id(log) in map(id, choices[events[0].side]):
                listed.append(events.popleft())
            items = [self._fields(event) for event in listed]
            if spoilt := self.rng.random() < 0.1:
                bad = items[0] | {"arm": [len(self.events)]}
                items.insert(self.rng.randrange(len(items)), bad)
            log.append(value := msgpack.packb(items), time_ms=self.now_ms)
            self.events += listed
            if spoilt:
                self.others["malformed"] += 1
                self.bad_values.add(value)

    def _logs_by_side(self, among):
        partitions = among or self.inputs
        return {
            side: [
                self.kafka.log(at) for at in partitions if at.topic in self.settings.topics_of(side)
            ]
            for side in self.settings.sides
        }

    def _fields(self, event):
        timed = {"at": event.time_ms} if self.settings.fields.impressions.time else {}
        return event.fields() | {"type": event.side.removesuffix("s")} | timed

    def produce_bad(self, partition, reason):
        log, value = self.kafka.log(partition), b"\xc1 number %d" % len(self.bad_values)
        offset = log.append(value, time_ms=self.now_ms)
        if reason == "unreadable_batch":
            log.damaged.add(offset)
        self.others[reason] += 1
        self.bad_values.add(value)

    def command(self, command, experiment=None):
        shard = shard_of(experiment or command.experiment, self.settings.shards)
        self.kafka.log(Partition(LAYOUT.journal, shard)).append(journal.encode(command))

    def logs(self, topic):
        return self.kafka.topics[topic].logs

    # Workers and time.

    @property
    def now_s(self):
        return (self.now_ms - START_MS) / 1000

    @property
    def living(self):
        return [process for process in self.processes if process.died_s is None]

    def start(self, **settings):
        self.processes.append(Process(self, dataclasses.replace(self.settings, **settings)))
        return self.processes[-1]

    def pass_time(self, seconds):
        self.now_ms += round(seconds * 1000)
        for process in list(self.processes):
            if process.died_s is not None and self.now_s - process.died_s >= SESSION_S:
                process.lose_session()
                self.processes.remove(process)

    def turn(self, seconds=1.0, processes=None):
        """Every stage takes a step."""
        self.pass_time(seconds)
        with self.feed_on_this_clock():
            for process in processes or self.living:
                for stage in STAGES:
                    process.step(stage)

    def play(self, events, per_turn=50, among=None):
        """Send the events while the workers run, with the clock keeping up with their times."""
        for start in range(0, len(events), per_turn):
            some = events[start : start + per_turn]
            self.now_ms = max(self.now_ms, *(e.time_ms for e in some if e.time_ms < YEAR_2099_MS))
            self.produce(some, among)
            self.turn()

    def land_all(self):
        while self.in_flight:
            self.in_flight.pop(0).land()

    def settle(self, seconds=5.0, limit=500):
        """Run until the workers have nothing more to write."""
        quiet = 0
        for _ in range(limit):
            self.land_all()
            writes = self.kafka.writes
            self.turn(seconds)
            calm = self.kafka.writes == writes and self.living == self.processes
            quiet = quiet + 1 if calm else 0
            if quiet == 4:
                return
        raise AssertionError("the workers never came to rest")

    @contextmanager
    def feed_on_this_clock(self):
        clock = SimpleNamespace(monotonic=lambda: self.now_s, sleep=lambda seconds: None)
        with patch("consumer.serving.feed.time", clock):
            yield
