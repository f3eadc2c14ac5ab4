import json
import signal
import subprocess
import sys

import psutil
import pytest

from consumer import UcbError
from producer_sim.produce import require_loopback
from producer_sim.scenario import SHIPPED
from tests.support.producing import read
from tests.support.workers import Worker, counts, environment

SIM = [sys.executable, "-m", "producer_sim"]
POOR = "[bold]poor"
SCENARIO = """
impressions_per_second = 3000
delay_median = "50ms"
disorder = "100ms"
duplicates = 0.05
malformed = 0.01

[declare]
window = "300ms"
holdout = 0.1

[arms]
"[bold]poor" = 0.02
good = 0.5
"""


def test_traffic_follows_the_worker_which_counts_it_exactly(broker, name, tmp_path):
    (scenario := tmp_path / "shop.toml").write_text(SCENARIO)
    with Worker(broker.address, name) as worker:
        command = [*SIM, "produce", scenario, "--json"]
        with subprocess.Popen(command, env=worker.environment, stdout=subprocess.PIPE) as produce:
            try:
                worker.wait_decision("shop", lambda decision: counts(decision)["good"][0] > 5_000)
                worker.wait_decision(
                    "shop", lambda d: counts(d)["good"][0] > 3 * counts(d)[POOR][0]
                )
            finally:
                produce.send_signal(signal.SIGINT)
            sent = json.load(produce.stdout)
        assert produce.returncode == 0
        decision = worker.wait_counts("shop", counts(sent))
        assert decision["leader"] == "good"
        assert min(sent["events"].values()) > 0
        malformed = sent["events"]["malformed"]
        worker.wait_until(lambda: len(read(broker.address, f"{name}.dead-letters")) == malformed)


def test_orders_that_name_no_experiment_reach_their_goal_and_segment(broker, name, tmp_path):
    text = SHIPPED["checkout"].read_text().replace("[declare]", '[declare]\ngoal = "revenue"')
    (scenario := tmp_path / "shop.toml").write_text(text + "[attributes]\nos = {ios = 2, web = 1}")
    command = [*SIM, "produce", scenario, "--json", "--duration", "2"]
    goals = f'{{revenue = {{topics = ["{name}.impressions"], types = ["Paid"]}}}}'
    for settings, lacking in [({}, "'revenue'"), ({"goals": goals}, 'segment_by = ["os"]')]:
        variables = environment(broker.address, name, **settings)
        refused = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert refused.returncode == 1 and lacking in refused.stderr
    with Worker(broker.address, name, goals=goals, segment_by="os") as worker:
        sent = json.loads(subprocess.check_output(command, env=worker.environment))
        worker.wait_counts("shop", counts(sent))
        rewards = pytest.approx({arm["arm"]: arm["reward"] for arm in sent["arms"]})
        decision = worker.wait_decision(
            "shop", lambda d: {arm["arm"]: arm["reward"] for arm in d["arms"]} == rewards
        )
    assert min(arm["clicks"] for arm in sent["arms"]) > 10
    assert {segment["context"].get("os") for segment in decision["segments"]} >= {"ios", "web"}


def test_without_a_worker_arms_are_served_evenly_and_names_stay_text(broker, name, tmp_path):
    (scenario := tmp_path / "shop.toml").write_text(SCENARIO)
    command = [*SIM, "produce", scenario, "--duration", "0.5", "--rate", "4000"]
    printed = subprocess.check_output(command, env=environment(broker.address, name), text=True)
    rows = {line.split()[0]: line.split()[1] for line in printed.splitlines()[2:4]}
    shown = [int(rows[arm].replace(",", "")) for arm in (POOR, "good")]
    assert sum(shown) == 2_000 and min(shown) > 900


def test_a_broker_off_loopback_needs_force(broker, name):
    # This address leads to the tests' own broker, but is not a loopback one.
    variables = environment(f"0.0.0.0:{broker.port}", name)
    command = [*SIM, "produce", "--duration", "0.1"]
    refused = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert refused.returncode == 1 and "--force" in refused.stderr
    assert not read(broker.address, f"{name}.impressions")
    subprocess.run([*command, "--force"], env=variables, capture_output=True, check=True)
    assert read(broker.address, f"{name}.impressions")


def test_only_loopback_names_pass():
    require_loopback(["localhost", "127.0.0.1", "127.8.8.8", "[::1]"])
    for host in "localhost.example", "127.0.0.1.example", "192.0.2.1":
        with pytest.raises(UcbError, match="not on loopback"):
            require_loopback(["localhost", host])


def test_the_demo_finds_the_best_ad_and_leaves_no_process(name):
    # The demo must not heed the user's own settings.
    variables = environment("not an address", name)
    command = [*SIM, "demo", "--duration", "3", "--rate", "10000"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as demo:
        assert any(line.startswith("Live page: http://127.0.0.1:") for line in demo.stdout)
        children = psutil.Process(demo.pid).children(recursive=True)
        printed = demo.stdout.read()
    assert demo.returncode == 0 and "counts equal" in printed
    assert printed.rstrip().splitlines()[-2].endswith("the leader is ad-05")
    assert children and not any(child.is_running() for child in children)
