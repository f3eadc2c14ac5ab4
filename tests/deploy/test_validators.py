"""Each file before the validator of its format."""

import subprocess
import sys
from pathlib import Path

import pytest

from consumer.monitor.metrics import Metrics
from tests.support.deploy import DEPLOY
from tests.support.watched import busy_worker

pytestmark = pytest.mark.stack

BIN = Path(sys.executable).parent


@pytest.mark.parametrize(
    "command",
    [
        [BIN / "check-jsonschema", "--builtin-schema", "vendor.compose-spec", "compose.yaml"],
        [BIN / "kubernetes-validate", "--strict", "kubernetes/worker.yaml"],
        [BIN / "kubernetes-validate", "--strict", "kubernetes/serve.yaml"],
        ["promtool", "check", "config", "prometheus/prometheus.yml"],
        ["promtool", "test", "rules", "prometheus/alerts.test.yml"],
    ],
    ids=lambda command: command[-1],
)
def test_the_file_is_valid(command):
    result = subprocess.run(command, cwd=DEPLOY, capture_output=True, text=True)
    output = result.stdout + result.stderr
    assert result.returncode == 0, output
    assert "WARN" not in output  # how kubernetes-validate passes a kind that it does not know


def test_promtool_finds_no_fault_in_any_metric():
    subprocess.run(
        ["promtool", "check", "metrics"], input=Metrics(busy_worker()).text(), check=True
    )
