"""`ucb-sim demo`: a broker, a worker and one scenario's traffic under each policy."""

import argparse
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

from rich.console import Console
from rich.live import Live

from consumer import Settings, UcbError
from consumer.core.experiment import CLICKS, Config, Rules
from consumer.settings.paths import Goal
from producer_sim import display
from producer_sim.broker import Broker
from producer_sim.feed import NEW_TOPIC_PARTITIONS, Feed
from producer_sim.names import printable
from producer_sim.processes import LOOPBACK, Child, free_port, port_is_free
from producer_sim.produce import PROGRESS_INTERVAL_S, add_traffic_arguments, read_traffic_arguments
from producer_sim.scenario import Scenario
from producer_sim.sender import Sender
from producer_sim.traffic import Traffic

POLICIES = ("ucb1", "kl-ucb")
WORKER_TIMEOUT_S = 300
SETTLE_TIMEOUT_S = 60
REDRAW_INTERVAL_S = 0.25

# So that a demo left running does not fill the disk.
BROKER_PROPERTIES = {"log.retention.ms": 600_000, "log.segment.bytes": 64 << 20}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_traffic_arguments(parser)


def run(args: argparse.Namespace) -> int:
    scenario, duration_s, seed = read_traffic_arguments(args)
    scenarios = [_under(policy, scenario) for policy in POLICIES]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ucb-demo-")))
        print("Starting Kafka.", flush=True)
        broker = Broker(folder / "kafka", properties=BROKER_PROPERTIES)
        stack.callback(broker.kill)
        broker.start()
        settings = _settings(broker.address, scenario)
        sender = stack.enter_context(closing(Sender(broker.address)))
        sender.ensure_topics(settings.input_topics, NEW_TOPIC_PARTITIONS)
        _, port = settings.http
        http = f"{LOOPBACK}:{port if port_is_free(port) else free_port()}"
        print("Starting the worker. A first start compiles code for up to a minute.", flush=True)
        worker = _start_worker(settings, http, folder / "worker.log")
        stack.callback(worker.kill)
        if not _wait(worker, lambda: _ready(http), WORKER_TIMEOUT_S):
            raise UcbError(f"the worker did not get ready. Its log:\n{worker.output()}")
        feed = stack.enter_context(Feed(settings, sender, scenarios, seed))
        _wait(worker, lambda: all(map(feed.decision, feed.traffic)), SETTLE_TIMEOUT_S)
        print(f"Live page: http://{http}/    Metrics: http://{http}/metrics")
        print(
            f"Kafka: UCB_BOOTSTRAP_SERVERS={broker.address}    Ctrl-C stops it all.\n", flush=True
        )
        exact = _watch(feed, worker, duration_s)
        _conclude(feed)
    if not exact:
        raise UcbError("the worker's counts are not those of the events sent")
    print("The worker's counts equal the simulator's own.")
    return 0


def _under(policy: str, scenario: Scenario) -> Scenario:
    declare = {**scenario.declare, "policy": policy}
    return replace(scenario, experiment=f"{scenario.experiment}-{policy}", declare=declare)


def _settings(address: str, scenario: Scenario) -> Settings:
    """A worker that has the scenario's goals, each with a topic, and its attributes."""
    config = scenario.config(Config())
    names = sorted({config.goal, *config.watch} - {CLICKS})
    goals = {goal: Goal((f"goal-{number}",)) for number, goal in enumerate(names, 1)}
    rules = Rules(defaults=Config(segment_by=config.segment_by))
    return Settings(bootstrap_servers=(address,), goals=goals, rules=rules)


def _start_worker(settings: Settings, http: str, log: Path) -> Child:
    # The user's own UCB_ variables may well describe a real cluster.
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("UCB_")}
    lines = [
        f"bootstrap_servers = {_toml(settings.bootstrap_servers)}",
        f"http = {_toml(http)}",
        f"segment_by = {_toml(settings.segment_by)}",
        *(
            f"goals.{_toml(name)}.topics = {_toml(goal.topics)}"
            for name, goal in settings.goals.items()
        ),
    ]
    (file := log.with_name("ucb.toml")).write_text("\n".join(lines), encoding="utf-8")
    command = [sys.executable, "-P", "-m", "consumer", "run"]
    return Child(command, log, env=inherited | {"UCB_CONFIG": str(file)})


def _toml(value: str | tuple[str, ...]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _ready(http: str) -> bool:
    with closing(HTTPConnection(http, timeout=5)) as connection, suppress(OSError):
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    return False


def _watch(feed: Feed, worker: Child, duration_s: float | None) -> bool:
    """Run the traffic under a live table. Returns whether the worker counted it exactly."""
    console = Console()
    with Live(console=console, auto_refresh=False) as live:

        def redraw() -> None:
            standings = [(traffic, feed.decision(traffic)) for traffic in feed.traffic]
            live.update(display.board(standings, console.width), refresh=True)

        interval_s = REDRAW_INTERVAL_S if console.is_terminal else PROGRESS_INTERVAL_S
        next_redraw_s = interval_s
        for elapsed_s in feed.run(duration_s):
            _require_running(worker)
            if elapsed_s >= next_redraw_s:
                next_redraw_s = elapsed_s + interval_s
                redraw()
                if not console.is_terminal:
                    console.print(live.renderable, "")
        exact = _wait(worker, lambda: all(_agree(feed, t) for t in feed.traffic), SETTLE_TIMEOUT_S)
        redraw()
    return exact


def _agree(feed: Feed, traffic: Traffic) -> bool:
    decision = feed.decision(traffic)
    counted = {arm.arm: arm for arm in decision.arms} if decision else {}
    sent = zip(traffic.world.arms, traffic.impressions, traffic.clicks, traffic.reward, strict=True)
    return counted.keys() == set(traffic.world.arms) and all(
        (counted[arm].impressions, counted[arm].clicks) == (int(impressions), int(clicks))
        and math.isclose(counted[arm].reward, reward, rel_tol=1e-6, abs_tol=1e-6)
        for arm, impressions, clicks, reward in sent
    )


def _conclude(feed: Feed) -> None:
    first = feed.traffic[0]
    if first.scenario.attributes:
        print('\n\n"lost" is against serving each segment its best arm.')
        Console().print(display.segments([(each, feed.decision(each)) for each in feed.traffic]))
    else:
        best = first.world.arms[first.world.means(first.elapsed_ms).argmax()]
        print(f'\n\nThe best arm is {printable(best)}; "lost" is against always serving it.')
    for policy, traffic in zip(POLICIES, feed.traffic, strict=True):
        print(f"{policy}: {display.progress(traffic, feed.decision(traffic))}")


def _wait(worker: Child, condition: Callable[[], bool], timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    while not (met := condition()) and time.monotonic() < deadline:
        _require_running(worker)
        time.sleep(0.05)
    return met


def _require_running(worker: Child) -> None:
    if not worker.running:
        raise UcbError(f"the worker stopped. Its log:\n{worker.output()}")
