"""What the files in deploy/ must agree on, with each other and with the code."""

import os
import re
import shutil
import subprocess

import yaml

from consumer.monitor.catalogue import CATALOGUE, DROP_REASONS
from consumer.settings.worker import load_settings
from tests.support.deploy import DEPLOY, ROOT, rules

COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


def test_compose_publishes_ports_only_on_loopback():
    ports = [port for service in COMPOSE.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


def test_compose_mounts_files_that_exist():
    sources = [v.split(":")[0] for service in COMPOSE.values() for v in service.get("volumes", [])]
    files = [source for source in sources if source.startswith(".")]
    assert files
    assert [file for file in files if not (DEPLOY / file).is_file()] == []


def test_the_worker_accepts_the_settings_that_kubernetes_gives_it():
    assert load_settings(DEPLOY / "kubernetes" / "ucb.toml").bootstrap_servers == ("kafka:9092",)


def test_queries_name_only_metrics_and_reasons_that_exist():
    files = [
        DEPLOY / "prometheus/alerts.yml",
        DEPLOY / "grafana/dashboard.json",
        ROOT / "docs/runbook.md",
    ]
    text = "".join(file.read_text() for file in files)
    assert set(re.findall(r"(?<![:\w])ucb_\w+", text)) <= {metric.name for metric in CATALOGUE}
    for patterns in re.findall(r'reason=~?"([^"]+)"', text):
        for pattern in patterns.split("|"):
            assert any(re.fullmatch(pattern, reason) for reason in DROP_REASONS), pattern


def test_every_alert_has_a_runbook_entry_and_a_test():
    alerts = {rule["alert"]: rule["annotations"]["runbook"] for rule in rules() if "alert" in rule}
    entries = re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert alerts == {entry: f"docs/runbook.md#{entry.lower()}" for entry in entries}
    tests = (DEPLOY / "prometheus/alerts.test.yml").read_text()
    assert set(re.findall(r'alertname="(\w+)"', tests)) == set(alerts)


def test_the_entrypoint_hands_over_the_kernels_on_every_start(tmp_path):
    for folder in ("bin", "kernels/core"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "kernels/core/join.nbi").write_text("compiled")
    entrypoint = shutil.copy(DEPLOY / "entrypoint.sh", tmp_path / "bin")
    cache = tmp_path / "writable folder"
    for _ in range(2):
        command = [entrypoint, "cat", cache / "core/join.nbi"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        assert subprocess.check_output(command, env=environment) == b"compiled"
