"""`ucb serve` as users run it, and a plain HTTP client for it."""

import json
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import quote

from producer_sim.processes import LOOPBACK, Child, free_port, port_answers
from tests.support.publishing import eventually
from tests.support.workers import UCB, environment

FLAGS = "/ofrep/v1/evaluate/flags"


class Caller:
    def __init__(self, port):
        self.port, self.url = port, f"http://{LOOPBACK}:{port}"

    def request(self, method, path, body=None, headers=None):
        with closing(HTTPConnection(LOOPBACK, self.port, timeout=60)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            body = response.read().decode()
        if response.headers["Content-Type"] == "application/json":
            body = json.loads(body)
        return SimpleNamespace(status=response.status, headers=response.headers, body=body)

    def evaluate(self, flag=None, headers=None, **context):
        """One flag, or all."""
        path = FLAGS if flag is None else f"{FLAGS}/{quote(flag, safe='')}"
        body = json.dumps({"context": {"targetingKey": "user-17"} | context})
        return self.request("POST", path, body, headers)


class Served(Caller):
    """Settings become UCB_ variables."""

    def __init__(self, address, name, folder, **settings):
        super().__init__(free_port())
        command = [*UCB, "serve", "--http", f"{LOOPBACK}:{self.port}"]
        self.child = Child(
            command, folder / "serve.log", env=environment(address, name, **settings)
        )

    def wait_listening(self):
        eventually(lambda: port_answers(self.port) or not self.child.running)
        assert self.child.running, self.child.output()
        return self

    def wait_ready(self):
        self.wait_listening()
        eventually(lambda: self.request("GET", "/readyz").status == 200)
        return self
