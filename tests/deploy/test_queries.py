"""Every dashboard, alert and doc query, on a real Prometheus that scrapes a live worker."""

import json
import re
import sys
from string import Template
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from producer_sim.processes import LOOPBACK, Child, free_port
from tests.support.deploy import DEPLOY, ROOT, rules
from tests.support.producing import create_inputs
from tests.support.workers import Worker

pytestmark = pytest.mark.stack

NAME = "watched"
DASHBOARD = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())
VARIABLES = {"job": "ucb-stream", "experiment": "banner", "__rate_interval": "1m"}

# Enough of everything for each panel to have something to show, a winner and a lift included.
SCENARIO = """
impressions_per_second = 5000
delay_median = "20ms"
malformed = 0.01

[declare]
holdout = 0.2
min_weight = 0.1
window = "2s"
watch = ["signups"]

[attributes]
device = { mobile = 0.6, desktop = 0.4 }

[arms]
red = 0.05
green = 0.3
"""


class Prometheus:
    def __init__(self, worker, folder):
        config = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(DEPLOY / "prometheus" / file) for file in config["rule_files"]]
        self._worker = worker
        self._address = f"{LOOPBACK}:{free_port()}"
        # Prometheus itself stands for the other pods of a job that a whole cluster shares.
        self.worker_instance = f"{LOOPBACK}:{worker.port}"
        targets = [self.worker_instance, self._address]
        config["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self.child = Child(
            [
                "prometheus",
                f"--config.file={folder / 'prometheus.yml'}",
                f"--storage.tsdb.path={folder / 'data'}",
                f"--web.listen-address={self._address}",
            ],
            folder / "prometheus.log",
        )

    def api(self, path, **arguments):
        url = f"http://{self._address}/api/v1/{path}?{urlencode(arguments)}"
        with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
            return json.load(response)["data"]

    def series(self, query):
        try:
            return self.api("query", query=query)["result"]
        except OSError as error:  # it is starting, unless it refused the query
            assert not isinstance(error, HTTPError) or error.code == 503, error.read()
            assert self.child.running, self.child.output()
            return []

    def wait_series(self, query):
        return self._worker.wait_until(lambda: self.series(query), 90, lambda: query)


@pytest.fixture(scope="module")
def prometheus(broker, tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "banner.toml").write_text(SCENARIO)
    create_inputs(broker.address, NAME)
    goals = f'{{signups = {{topics = ["{NAME}.clicks"], types = ["signup"]}}}}'
    with Worker(broker.address, NAME, grace="1s", segment_by="device", goals=goals) as worker:
        prometheus = Prometheus(worker, folder)
        request.addfinalizer(prometheus.child.kill)
        worker.wait_ready()
        command = [sys.executable, "-m", "producer_sim", "produce", folder / "banner.toml"]
        request.addfinalizer(Child(command, folder / "produce.log", env=worker.environment).kill)
        yield prometheus


def test_every_panel_has_data_and_only_of_workers(prometheus):
    prometheus.wait_series("count(rate(process_cpu_seconds_total[1m])) == 2")
    queries = [t["expr"] for panel in DASHBOARD["panels"] for t in panel.get("targets", [])]
    assert queries
    for query in queries:
        found = prometheus.wait_series(Template(query).substitute(VARIABLES))
        instances = {series["metric"].get("instance") for series in found}
        assert instances <= {None, prometheus.worker_instance}, query


def test_the_dashboard_offers_the_job_and_the_experiment(prometheus):
    offered = {}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            query, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            [series] = prometheus.wait_series(
                f"group by ({label}) ({Template(query).substitute(offered)})"
            )
            offered[variable["name"]] = series["metric"][label]
    assert offered == {"job": VARIABLES["job"], "experiment": VARIABLES["experiment"]}


def test_every_query_in_the_docs_has_data(prometheus):
    text = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    queries = re.findall(r"```promql\n(.*?)```", text, re.DOTALL)
    assert queries
    for query in queries:
        assert prometheus.wait_series(query)


def test_rules_run_and_only_the_dead_letters_raise_an_alert(prometheus):
    for rule in rules():
        prometheus.series(rule["expr"])
        if "record" in rule:
            prometheus.wait_series(rule["record"])
    prometheus.wait_series('ALERTS{alertname="UcbDeadLetters", reason="malformed"}')
    [group] = prometheus.api("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    assert [rule["name"] for rule in group["rules"] if rule.get("state") == "firing"] == [
        "UcbDeadLetters"
    ]
