"""The worker as users run it: a process, seen through its topics, its port and its log."""

import json
import os
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import msgpack
from prometheus_client.parser import text_string_to_metric_families

from producer_sim.processes import LOOPBACK, Child, free_port
from tests.support.producing import Tail

# A first start compiles the kernels, perhaps on a busy machine.
TIMEOUT_S = 180
UCB = sys.executable, "-m", "consumer"

_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def environment(address, name, **settings):
    """The variables for any `ucb` command. The inputs are NAME.impressions and NAME.clicks."""
    settings = {
        "bootstrap_servers": address,
        "name": name,
        "impression_topics": f"{name}.impressions",
        "click_topics": f"{name}.clicks",
    } | settings
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("UCB_")}
    given = {f"UCB_{key.upper()}": str(v) for key, v in settings.items() if v is not None}
    return inherited | given


def counts(decision):
    """{arm: (impressions, clicks)}"""
    return {arm["arm"]: (arm["impressions"], arm["clicks"]) for arm in decision["arms"]}


def decode_decision(value):
    return json.loads(value) if value.startswith(b"{") else msgpack.unpackb(value)


class Decisions(Tail):
    """Follows NAME.decisions, and keeps each experiment's last decision as a dict."""

    def __init__(self, address, name):
        super().__init__(address, f"{name}.decisions")
        self._last = {}

    def latest(self):
        for message in self.read_all():
            experiment = message.key().decode()
            if message.value() is None:
                self._last.pop(experiment, None)
            else:
                self._last[experiment] = decode_decision(message.value())
        return dict(self._last)


class Worker:
    """`with Worker(broker.address, name, window="10s") as worker:` runs `ucb run` until the end.

    Settings become UCB_ variables; None leaves one unset. `arguments` follow `ucb run`.
    `program` is the `ucb` command, if it is not to be this tree's.
    """

    def __init__(self, address, name, *, arguments=(), program=UCB, **settings):
        self.address, self.name = address, name
        self.port = free_port()
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.environment = environment(address, name, http=f"{LOOPBACK}:{self.port}", **settings)
        self._command = [*program, "run", *arguments]
        self._folder = tempfile.TemporaryDirectory(prefix="ucb-worker-")
        self._child = None

    def __enter__(self):
        return self.start()

    def __exit__(self, failure, *_):
        self.kill()
        if failure:
            print(f"The worker's log:\n{self.log[-8000:]}", file=sys.stderr)
        self._folder.cleanup()

    def start(self):
        """Start, or start again after `stop` or `kill`. Does not wait: see `wait_ready`."""
        self._child = Child(self._command, Path(self._folder.name, "log"), env=self.environment)
        return self

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child.running

    @property
    def log(self):
        return self._child.output()

    def signal(self, number):
        self._child.process.send_signal(number)

    def stop(self):
        """SIGTERM. Returns the exit status."""
        return self._child.stop()

    def kill(self):
        self._child.kill()

    def wait_exit(self, timeout_s=TIMEOUT_S):
        return self._child.process.wait(timeout_s)

    def get(self, path):
        """The status and the body; (None, "") while nothing listens."""
        try:
            with _http.open(self.url + path, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def metric(self, name, **labels):
        """The sum of the samples that have these labels; None if there are none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def decisions(self):
        """{experiment: its last decision}, as the topic stands now."""
        with Decisions(self.address, self.name) as decisions:
            return decisions.latest()

    def wait_until(self, condition, timeout_s=TIMEOUT_S, describe=lambda: "it"):
        """Return `condition()` once it is true. Fails at once if the worker exits."""
        deadline = time.monotonic() + timeout_s
        while not (result := condition()):
            assert self.running, f"the worker exited with status {self.wait_exit()}"
            assert time.monotonic() < deadline, f"waited {timeout_s} s for {describe()}"
            time.sleep(0.05)
        return result

    def wait_ready(self, timeout_s=TIMEOUT_S):
        self.wait_until(lambda: self.get("/readyz")[0] == 200, timeout_s, lambda: "/readyz")
        return self

    def wait_decision(self, experiment, condition=lambda decision: True, timeout_s=TIMEOUT_S):
        """The experiment's last decision, once it meets the condition."""
        with Decisions(self.address, self.name) as decisions:

            def met():
                decision = decisions.latest().get(experiment)
                return decision if decision and condition(decision) else None

            return self.wait_until(
                met, timeout_s, lambda: f"a decision after {decisions.latest().get(experiment)}"
            )

    def wait_counts(self, experiment, expected, timeout_s=TIMEOUT_S):
        """Wait for a decision with exactly these {arm: (impressions, clicks)}."""
        return self.wait_decision(experiment, lambda d: counts(d) == expected, timeout_s)
