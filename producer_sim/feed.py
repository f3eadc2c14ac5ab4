"""The closed loop on Kafka: read the decisions, serve by them, send what happens."""

import math
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from consumer import Admin, Decision, DecisionClient, Settings, declaration
from producer_sim.scenario import Scenario
from producer_sim.sender import Sender
from producer_sim.traffic import Events, Traffic

STEP_S = 0.02
ENCODED_AT_ONCE = 20_000  # events
NEW_TOPIC_PARTITIONS = 4


class Feed:
    """Entering it creates any missing input topics and declares the experiments."""

    def __init__(
        self, settings: Settings, sender: Sender, scenarios: Sequence[Scenario], seed: int
    ) -> None:
        self._settings, self._sender = settings, sender
        self._topics = settings.impression_topics[0], settings.click_topics[0]
        self.traffic = [Traffic(each, seed, _window_ms(each, settings)) for each in scenarios]

    def __enter__(self) -> Self:
        settings = self._settings
        inputs = {*settings.impression_topics, *settings.click_topics}
        self._sender.ensure_topics(inputs, NEW_TOPIC_PARTITIONS)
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
        for topic, side in zip(self._topics, (~events["click"], events["click"]), strict=True):
            own = events.compress(side)
            for first in range(0, len(own), ENCODED_AT_ONCE):
                for batch in traffic.encode(own[first : first + ENCODED_AT_ONCE], start_ms):
                    self._sender.send(topic, batch)


def _window_ms(scenario: Scenario, settings: Settings) -> int:
    declared = declaration(scenario.experiment, scenario.declaration())
    return declared.over(settings.rules.defaults).window_ms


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
