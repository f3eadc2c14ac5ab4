"""A world in which a seed chooses the traffic, the order of all steps, and the faults."""

import random
from collections import Counter, deque
from contextlib import nullcontext
from unittest.mock import patch

from msgspec import structs

from consumer.kafka.port import UnavailableError
from consumer.settings.paths import Fields, Goal, Side
from tests.faults.harness.invariants import MANAGED, check_restorable, finish
from tests.faults.harness.memory_cluster import Fate
from tests.faults.harness.mishaps import MISHAPS
from tests.faults.harness.world import LAYOUT, STAGES, World, at_small_scale
from tests.support.naming import Audience
from tests.support.recount import GRACE_MS, HOUR_MS, SIDES, START_MS, WINDOW_MS, Event, traffic
from tests.support.shards import RULES
from tests.support.shopping import Shop

TICKS = 24
LAGGING = "lagging"  # a topic whose events come many ticks after their time

# Seeds that send lists of events, each of which then needs a time of its own.
_TIMED, _LONGEST_LIST = Side(time=(("at",),)), 4

_LAYOUTS = [
    {"impression_topics": ("impressions",), "click_topics": ("clicks",)},
    {"impression_topics": ("impressions",), "click_topics": ("clicks",)},
    {"impression_topics": ("events",), "click_topics": ("events",)},
    {"impression_topics": ("events",), "click_topics": ("clicks", "events")},
    {"impression_topics": ("impressions", LAGGING), "click_topics": ("clicks",)},
    {"impression_topics": ("impressions",), "click_topics": ("clicks", LAGGING)},
    {"impression_topics": ("events", LAGGING), "click_topics": ("events",)},
]
_RATES = 0.001, 0.003, 0.003  # of a crash, a failure and a freeze, for each call
# The narrowest races lie around rare calls, so each seed makes some of those far more perilous.
_PERILS = [
    {},
    {"commit": 10, "committed": 10},
    {"trim": 30, f"send to {LAYOUT.snapshots}": 5},
    {"wait": 5, f"send to {LAYOUT.decisions}": 3},
]


class Storm(World):
    def __init__(self, seed, trace=lambda line: None):
        super().__init__(seed, inputs={}, **self._choose_settings(seed))
        self.trace, self.struck = trace, Counter()
        self._sends_lists = self.settings.fields.impressions == _TIMED
        rng = self.rng
        for topic in sorted(self.settings.input_topics):
            self.kafka.create(topic, rng.randint(1, 3))
        self._unsent = traffic(
            seed,
            200,
            span_ms=5 * WINDOW_MS,
            experiments=rng.choice([2, 2, 5, 40]),
            wrong_clocks=rng.choice([0, 0.02, 0.05]),
        )
        self._undeclared = []
        if self.settings.goals:
            shop = Shop(seed, segmented=bool(self.settings.segment_by))
            self._unsent = shop.traffic(200, span_ms=5 * WINDOW_MS)
            self.setups, self._undeclared = shop.setups, shop.declarations()
        self._held_back, self._lag_ticks = deque(), rng.choice([8, 14, TICKS])
        self._batch = len(self._unsent) // (TICKS - 4) + 1
        self.now_ms = max(event.time_ms for event in self._unsent) + GRACE_MS
        # Each seed leaves some faults out, so that the others get to run their course.
        self._mishaps = [mishap for mishap in MISHAPS if rng.random() < 0.6] or MISHAPS
        self._crash, self._refuse, self._freeze = (rng.choice([0, r, 3 * r]) for r in _RATES)
        self._failure, self._deafness = rng.choice([0, 0.02, 0.1]), rng.choice([0, 0.5, 0.8])
        self._crew, self._ticks, self._depth = rng.randint(1, 3), 0, 0
        self.detects_truncation = rng.random() < 0.5
        self._piece_bytes = 800 if seed % 13 == 0 else 8_000
        self._peril, self._raging = rng.choice(_PERILS), True

    def run(self):
        # Small pieces, so that two writers' snapshots can interleave.
        small_pieces = patch("consumer.stored.snapshot.PIECE_BYTES", self._piece_bytes)
        # And small blocks, so that a list would often be cut in two.
        small_blocks = patch("consumer.stored.blocks._MAX_ROWS", _LONGEST_LIST)
        blocks = small_blocks if self._sends_lists else nullcontext()
        with small_pieces, blocks, at_small_scale(), self.feed_on_this_clock():
            while self._ticks < TICKS:
                self._tick()
            self._raging = False
            self.trace("the storm is over")
            self.stalled.clear()
            self._staff()
            while not self._declare():
                self.turn()
            self._send(self._unsent, lag_ticks=0)
            for log in map(self.kafka.log, self.inputs):
                if log.transaction is not None:
                    log.finish()
            finish(self)

    def note(self, fault, detail=""):
        self.struck[fault] += 1
        self.trace(f"{'  ' * self._depth}tick {self._ticks}: {fault} {detail}")

    def on_call(self, process, name):
        if name == "trimmed":
            check_restorable(self)
        if not self._raging:
            return
        draw = self.rng.random() / self._peril.get(name, 1)
        if draw >= self._crash + self._refuse + self._freeze:
            return
        where = f"{process.stepping} of worker {self.processes.index(process)} at {name}"
        if draw < self._crash:
            self.note("crash", where)
            process.kill()
        elif draw < self._crash + self._refuse:
            self.note("failed call", where)
            raise UnavailableError("the request timed out")
        elif self._depth < 2:
            self.note("freeze", where)
            self._run_without(process)

    def fate(self, partition):
        if not self._raging:
            return Fate.PROMPT
        if self.rng.random() >= self._failure:
            return Fate.SLOW if self.rng.random() < 0.3 else Fate.PROMPT
        fate = self.rng.choice([Fate.LOST, Fate.UNACKNOWLEDGED, Fate.LATE])
        self.note(f"{fate.name.lower()} send", partition)
        return fate

    def portion(self, partition, available):
        whole = not self._raging or self.rng.random() < 0.7
        return available if whole else self.rng.randrange(available)

    def hears_of_rebalance(self, process):
        if self._raging and self.rng.random() < self._deafness:
            self.note("zombie step", process.stepping)
            return False
        return True

    def _tick(self):
        rng = self.rng
        self._ticks += 1
        self.pass_time(rng.choice([0.2, 1, 1, 3]))
        self._staff()
        if LAYOUT.dead_letters in self.kafka.topics and rng.random() < 0.5:
            mishap = rng.choice(self._mishaps)
            if mishap(self) is not False:
                self.note(mishap.__name__.replace("_", " "))
        if self._declare():
            self._send_traffic()
        self._staff()
        steps = [(process, stage) for process in self.living for stage in STAGES]
        rng.shuffle(steps)
        for process, stage in steps:
            process.step(stage)
            if stage == "decide":  # restoring and saving take many steps
                for _ in range(rng.randrange(10)):
                    if _has_task(process):
                        process.step(stage)
            if self.in_flight and rng.random() < 0.3:
                self.in_flight.pop(rng.randrange(len(self.in_flight))).land()

    def _run_without(self, process):
        self._depth += 1
        if self.rng.random() < 0.7:
            process.lose_session()
        for _ in range(self.rng.randint(1, 6)):
            self._tick()
        self._depth -= 1

    def _staff(self):
        while len(self.living) < self._crew:
            # As in a rolling deploy, some workers have other settings.
            rules = self.settings.rules
            if self.rng.random() < 0.2:
                rules = _with_defaults(rules, policy="ucb1")
            self.start(rules=rules).skew_ms = self.rng.randint(-3_000, 3_000)

    def _declare(self):
        """Returns whether the traffic may start: it must find its experiments declared."""
        while self._undeclared and LAYOUT.dead_letters in self.kafka.topics:
            self.command(self._undeclared.pop())
        return not self._undeclared

    def _send_traffic(self):
        rng, count = self.rng, self.rng.randrange(2 * self._batch)
        batch, self._unsent = self._unsent[:count], self._unsent[count:]
        if batch:
            # Traffic that stops leaves a stale decision uncovered by any later one.
            for name in MANAGED, f"brief-{self._ticks // 5}":
                batch.append(Event(False, name, rng.choice("ab"), None, self._true_ms(batch)))
        self._send(batch, self._lag_ticks)
        if rng.random() < 0.3:
            self.produce_bad(rng.choice(self.inputs), rng.choice(["malformed", "unreadable_batch"]))

    def _send(self, events, lag_ticks):
        """A third of its side's events go by the lagging topic, if there is one."""
        prompt, late = [at for at in self.inputs if at.topic != LAGGING], []
        listed = []
        for event in events:
            if not _has_true_time(event):  # keyed by its phone, so that a burst stays together
                self.produce([event], [at for at in prompt if at.partition == 0])
            elif LAGGING in self.settings.topics_of(event.side) and self.rng.random() < 1 / 3:
                late.append(event)
            elif self._sends_lists:
                listed.append(event)
            else:
                self.produce([event], prompt)
        self.produce_lists(listed, prompt, _LONGEST_LIST)
        self._held_back.append(late)
        while len(self._held_back) > lag_ticks:
            self.produce(self._held_back.popleft(), self.kafka.partitions(LAGGING))

    @staticmethod
    def _true_ms(events):
        return max((e.time_ms for e in events if _has_true_time(e)), default=START_MS)

    @staticmethod
    def _choose_settings(seed):
        layout = _LAYOUTS[seed % len(_LAYOUTS)]
        side = _TIMED if seed % 11 < 3 else Side()
        return {
            "shards": 1 + seed % 3,
            "snapshot_interval_ms": (0, 3_000, 10_000, 10_000, 60_000)[seed % 5],
            **layout,
            "fields": Fields(side, side),
            "goals": _goals(layout, side, random.Random(seed)) if seed % 4 >= 2 else {},
            "rules": _with_defaults(RULES, segment_by=Audience(seed).attributes * (seed % 16 == 7)),
        }


def _with_defaults(rules, **defaults):
    return structs.replace(rules, defaults=structs.replace(rules.defaults, **defaults))


def _goals(layout, side, rng):
    """Each has a topic of its own, or shares one with other events."""
    prompt = ["orders", "orders", layout["impression_topics"][0], layout["click_topics"][0]]
    return {
        goal: Goal(
            (rng.choice(prompt), *[LAGGING] * (rng.random() < 0.3)),
            frozenset({goal.removesuffix("s")}),
            side,
        )
        for goal in SIDES[2:]
    }


def _has_true_time(event):
    return abs(event.time_ms - START_MS) < HOUR_MS / 2


def _has_task(process):
    shards = process.worker.decide.shards.values() if process.worker.decide else ()
    return any(owned.saving or not owned.live for owned in shards)
