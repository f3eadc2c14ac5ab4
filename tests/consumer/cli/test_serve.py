import socket
import subprocess

import pytest

from consumer import InputError, load_settings
from producer_sim.broker import Broker
from producer_sim.processes import LOOPBACK
from tests.support.ofrep import Served
from tests.support.publishing import Publisher, eventually, serving
from tests.support.workers import UCB


def test_it_waits_for_kafka_answers_through_an_outage_and_stops_cleanly(tmp_path):
    broker, token = Broker(tmp_path / "kafka"), {"X-API-Key": "s3cret"}
    settings = {"kafka_bootstrap_timeout_ms": 500, "serve_token": "s3cret"}
    served = Served(broker.address, "ucb", tmp_path, **settings)

    def statuses():
        probes = [served.request("GET", path).status for path in ("/healthz", "/readyz")]
        return *probes, served.evaluate("banner", token).status, served.evaluate(None, token).status

    try:
        served.wait_listening()
        assert statuses() == (200, 503, 503, 503)
        with broker:
            Publisher(broker.address, "ucb").create().publish(serving("banner", "b"))
            eventually(lambda: statuses() == (200, 200, 200, 200))
        eventually(lambda: "ucb_serve_following 0.0" in served.request("GET", "/metrics").body)
        assert statuses() == (200, 200, 200, 200)
        assert served.evaluate("banner", token).body["value"] == "b"
        assert served.evaluate("banner").status == 401
    finally:
        status = served.child.stop()
    assert status == 0
    assert "s3cret" not in served.child.output() and "Traceback" not in served.child.output()


def test_a_port_in_use_is_one_line():
    with socket.create_server((LOOPBACK, 0)) as taken:
        address = f"{LOOPBACK}:{taken.getsockname()[1]}"
        result = subprocess.run([*UCB, "serve", "--http", address], capture_output=True, text=True)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert line.startswith(f"ucb: cannot listen on {address}")


def test_it_is_private_by_default_and_reads_origins_as_browsers_send_them(monkeypatch):
    serve = load_settings().serve
    assert (serve.http, serve.origins) == (("127.0.0.1", 8016), ())
    monkeypatch.setenv("UCB_SERVE_ORIGINS", "https://Shop.example.com:443/, http://localhost:8080")
    assert load_settings().serve.origins == ("https://shop.example.com", "http://localhost:8080")
    for wrong in ["shop.example.com", "https://shop.example.com/cart", "https://*.example.com"]:
        monkeypatch.setenv("UCB_SERVE_ORIGINS", wrong)
        with pytest.raises(InputError, match="UCB_SERVE_ORIGINS: each must be like"):
            load_settings()


def test_a_token_file_is_read_as_saved_and_an_empty_one_is_refused(tmp_path, monkeypatch):
    file = tmp_path / "token"
    monkeypatch.setenv("UCB_SERVE_TOKEN_FILE", str(file))
    file.write_bytes(b"\xef\xbb\xbfs3cret \r\n")
    assert load_settings().serve.token == "s3cret"
    assert "s3cret" not in repr(load_settings())
    file.write_text("\n")
    with pytest.raises(InputError, match="not empty"):
        load_settings()
