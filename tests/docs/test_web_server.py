"""The example web server, as written and under a forking server."""

import json
import re
import sys
import urllib.request
from pathlib import Path

import pytest

from producer_sim.processes import LOOPBACK, Child, free_port, port_answers
from tests.support.producing import create_inputs, read
from tests.support.publishing import Publisher, eventually, serving
from tests.support.workers import environment

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
GUNICORN = ["-m", "gunicorn", "--preload", "--workers", "2", "--pythonpath", str(EXAMPLES)]

SERVERS = {
    "alone": lambda port: [str(EXAMPLES / "web_server.py"), str(port)],
    "gunicorn": lambda port: [*GUNICORN, "--bind", f"{LOOPBACK}:{port}", "web_server:app"],
}


@pytest.mark.parametrize("server", SERVERS)
def test_it_follows_decisions_keeps_a_visitors_arm_and_emits_both_events(
    broker, name, tmp_path, server
):
    views, clicks = create_inputs(broker.address, name)
    publisher = Publisher(broker.address, name).create()
    port = free_port()
    direct = urllib.request.ProxyHandler({})
    newcomer = urllib.request.build_opener(direct)
    regular = urllib.request.build_opener(direct, urllib.request.HTTPCookieProcessor())

    def get(path, opener=newcomer):
        with opener.open(f"http://{LOOPBACK}:{port}{path}", timeout=30) as response:
            return response.read().decode()

    command = [sys.executable, *SERVERS[server](port)]
    child = Child(command, tmp_path / "log", env=environment(broker.address, name))
    try:
        eventually(lambda: port_answers(port))
        for version, (arm, text) in enumerate([("b", "Start today"), ("c", "See the plans")]):
            publisher.publish(serving("banner", arm, version=version))
            eventually(lambda text=text: all(text in get("/") for _ in range(30)))
            assert "Start today" in get("/", regular)
        link, impression = re.search(r'href="(.*=(\w+))"', get("/", regular)).groups()
        get(link, regular)

        def sent(topic):
            events = [json.loads(message.value()) for message in read(broker.address, topic)]
            return [event for event in events if event["impression_id"] == impression]

        [view], [click] = eventually(lambda: sent(views)), eventually(lambda: sent(clicks))
        assert (view["experiment"], view["arm"], click["experiment"]) == ("banner", "b", "banner")
        assert len(view["unit"]) == 32 and click["unit"] == view["unit"]
    finally:
        child.stop()
