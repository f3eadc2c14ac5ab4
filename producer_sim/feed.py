"""The closed loop on Kafka: read the decisions, serve by them, send what happens."""

import json
import math
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from consumer import Admin, Decision, DecisionClient, Settings, UcbError
from consumer.core.experiment import IMPRESSIONS, Config
from consumer.settings.paths import Side
from producer_sim.audience import Events
from producer_sim.scenario import Scenario
from producer_sim.sender import Sender
from producer_sim.traffic import Traffic

STEP_S = 0.02
ENCODED_AT_ONCE = 20_000  # events
NEW_TOPIC_PARTITIONS = 4


class Feed:
    """Entering it creates any missing input topics and declares the experiments."""

    def __init__(
        self, settings: Settings, sender: Sender, scenarios: Sequence[Scenario], seed: int
    ) -> None:
        self._settings, self._sender = settings, sender
        self.traffic = [_traffic(each, seed, settings) for each in scenarios]

    def __enter__(self) -> Self:
        settings = self._settings
        self._sender.ensure_topics(settings.input_topics, NEW_TOPIC_PARTITIONS)
        declared = {t.scenario.experiment: t.scenario.declaration() for t in self.traffic}
        Admin.from_settings(settings).apply(declared)
        self._client = DecisionClient(
            settings.bootstrap_servers, name=settings.name, kafka=settings.kafka
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def decision(self, traffic: Traffic) -> Decision | None:
        return self._client.decision(traffic.scenario.experiment)

    def run(self, duration_s: float | None) -> Iterator[float]:
        """Send until the time is up or Ctrl-C, and yield the seconds gone after each step."""
        end_s = math.inf if duration_s is None else duration_s
        start_ms, started = time.time_ns() // 1_000_000, time.monotonic()
        elapsed_s = 0.0
        with _interruption() as interrupted:
            while elapsed_s < end_s and not interrupted.is_set():
                time.sleep(max(0, started + elapsed_s + STEP_S - time.monotonic()))
                elapsed_s = time.monotonic() - started
                for traffic in self.traffic:
                    until_ms = min(round(1000 * min(elapsed_s, end_s)), traffic.reach_ms())
                    self._send(traffic, traffic.advance(until_ms, self.decision(traffic)), start_ms)
                yield elapsed_s
            for traffic in self.traffic:
                self._send(traffic, traffic.finish(), start_ms)
        yield time.monotonic() - started

    def _send(self, traffic: Traffic, events: Events, start_ms: int) -> None:
        for side, rows in ((IMPRESSIONS, ~events["click"]), (traffic.goal, events["click"])):
            topic, own = self._settings.topics_of(side)[0], events.compress(rows)
            for first in range(0, len(own), ENCODED_AT_ONCE):
                for batch in traffic.encode(own[first : first + ENCODED_AT_ONCE], start_ms):
                    self._sender.send(topic, batch)


def _traffic(scenario: Scenario, seed: int, settings: Settings) -> Traffic:
    config = scenario.config(settings.rules.defaults)
    _require_fit(scenario, config, settings)
    goal = settings.goals.get(config.goal)
    reward_type = min(goal.types, default=config.goal) if goal else "click"
    return Traffic(scenario, seed, config, reward_type)


def _require_fit(scenario: Scenario, config: Config, settings: Settings) -> None:
    """Refuse settings under which the worker would not count what is sent."""
    if config.goal not in settings.sides or not settings.topics_of(config.goal):
        raise UcbError(
            f"the worker reads no topic for the scenario's goal, {config.goal!r}: give it one in "
            "the worker's settings, or set another goal under the scenario's [declare]"
        )
    if settings.fields != Settings().fields or settings.fields_of(config.goal) != Side():
        raise UcbError(
            "simulated events have the default field names: remove [fields], and a goal's paths"
        )
    if config.per == "unit" and settings.default_experiment not in (None, scenario.experiment):
        raise UcbError("the scenario's orders name no experiment: remove default_experiment")
    if not set(config.segment_by) <= set(settings.segment_by):
        wanted = json.dumps(config.segment_by, ensure_ascii=False)
        raise UcbError(f"the scenario has attributes: give the worker segment_by = {wanted}")


@contextmanager
def _interruption() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM lets the step finish, so that the true counts stay true."""
    interrupted = threading.Event()

    def note(*_: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield interrupted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
