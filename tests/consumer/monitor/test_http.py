import gzip
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote, urlencode

import msgspec
import pytest

from consumer.errors import UcbError
from consumer.monitor import http
from consumer.monitor.view import ShardView, View
from tests.support.watched import AWKWARD_NAMES, FakeWorker, decision


def ask(address, path, method="GET", body=None, **headers):
    with closing(HTTPConnection(address, timeout=30)) as connection:
        connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
        response = connection.getresponse()
        response.body = response.read()
        return response


def page(address, **query):
    return json.loads(ask(address, f"/api/page?{urlencode(query)}").body)


@pytest.mark.parametrize(
    ("view", "health", "readiness"),
    [
        (View(), (200, b"ok\n"), (200, b"ok\n")),
        (View(waiting_for="the broker"), (200, b"ok\n"), (503, b"the broker\n")),
        (View(problem="ingest is stuck"), (503, b"ingest is stuck\n"), (200, b"ok\n")),
    ],
)
def test_probes_say_why_they_fail(served, view, health, readiness):
    address = served(FakeWorker(view=view))
    answers = [ask(address, path) for path in ("/healthz", "/readyz")]
    assert [(answer.status, answer.body) for answer in answers] == [health, readiness]


@pytest.mark.parametrize("path", ["/metrics", "/api/experiments"])
def test_fifty_scrapers_share_their_work_and_leave_the_probes_free(served, monkeypatch, path):
    monkeypatch.setattr(http, "SAMPLE_INTERVAL_S", 3600)
    worker, asked, made, go_on = FakeWorker(decision("old")), [], [], threading.Event()

    def slowly(read):
        def held_up():
            made.append(result := read())
            assert go_on.wait(30)
            return result

        return held_up

    def wait_until(condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    worker.owned, worker.published = slowly(worker.owned), slowly(worker.published)
    get = http.Routes.get
    monkeypatch.setattr(http.Routes, "get", lambda *call: asked.append(call) or get(*call))
    address = served(worker)
    with ThreadPoolExecutor(50) as pool:
        pool.submit(ask, address, path)
        wait_until(lambda: made)
        worker.publish(decision("newer"))
        later = [pool.submit(ask, address, path) for _ in range(49)]
        wait_until(lambda: len(asked) == 50)
        assert ask(address, "/healthz").status == 200
        assert len(made) == 1
        go_on.set()
    assert all(b'"newer"' in each.result().body for each in later)
    assert len(made) <= 3


def test_a_port_in_use_names_the_setting():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(UcbError, match=r"in use.*`http` setting"),
        http.serve(taken.getsockname(), FakeWorker()),
    ):
        pass


def test_the_port_can_be_used_again_at_once():
    address = ("127.0.0.1", 0)
    for _ in range(2):
        with http.serve(address, FakeWorker()) as address:
            assert ask("{}:{}".format(*address), "/healthz", Connection="close").status == 200


def test_the_api_gives_whole_decisions_under_any_name(served):
    decisions = [decision(name) for name in sorted(AWKWARD_NAMES)]
    address = served(FakeWorker(*reversed(decisions)))
    expected = json.loads(msgspec.json.encode(decisions))
    assert json.loads(ask(address, "/api/experiments").body) == expected
    for each in expected:
        name = each["experiment"]
        assert json.loads(ask(address, f"/api/experiments/{quote(name, safe='')}").body) == each
        assert page(address, experiment=name)["decision"] == each


def test_a_worker_that_is_not_ready_does_not_deny_an_experiment(served):
    worker = FakeWorker(decision("known"))
    address = served(worker)
    assert ask(address, "/api/experiments/other").status == 404
    worker.state = View(waiting_for="the broker")
    assert ask(address, "/api/experiments/other").status == 503
    assert ask(address, "/api/experiments/known").status == 200
    assert ask(address, "/api/experiments").status == 200
    worker.decisions = {}
    assert ask(address, "/api/experiments").status == 503


def test_bad_requests_are_refused_and_the_server_goes_on(served):
    address = served(FakeWorker(decision("banner")))
    assert ask(address, "/nothing").status == 404
    assert ask(address, "/../http.py").status == 404
    assert ask(address, "/api/experiments/%ff").status == 404
    assert ask(address, "/api/page?offset=many").status == 400
    assert ask(address, "/api/experiments/banner", "DELETE").status == 501
    assert ask(address, "/metrics", Content_Length="5").status == 400
    assert ask(address, "/healthz", "HEAD").status == 200


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9464", 200),
        ("[::1]:9464", 200),
        ("host.docker.internal:9464", 200),
        ("shop.example:9464", 421),
        ("127.0.0.1.example", 421),
    ],
)
def test_a_loopback_port_does_not_answer_to_public_names(served, host, status):
    assert ask(served(FakeWorker()), "/api/experiments", Host=host).status == status


def test_answers_are_compressed_on_request(served):
    address = served(FakeWorker(decision("banner", 100)))
    plain = ask(address, "/api/experiments")
    packed = ask(address, "/api/experiments", Accept_Encoding="gzip")
    assert packed.getheader("Content-Encoding") == "gzip"
    assert gzip.decompress(packed.body) == plain.body


def test_the_page_may_load_nothing_from_elsewhere(served):
    response = ask(served(FakeWorker()), "/")
    policy = [part.split() for part in response.getheader("Content-Security-Policy").split(";")]
    assert ["default-src", "'none'"] in policy
    assert {source for _, *sources in policy for source in sources} == {
        "'none'",
        "'self'",
        "'script'",
    }
    assert response.getheader("Content-Type") == "text/html; charset=utf-8"


def test_the_list_is_searched_and_paged_by_the_worker(served):
    decisions = [decision(f"Test-{i:05}", ended=i == 0) for i in range(10_000)]
    address = served(FakeWorker(*decisions))

    def names(**query):
        return [row["experiment"] for row in page(address, **query)["listing"]["rows"]]

    assert len(ask(address, "/api/page").body) < 10_000
    assert names(offset=50) == [f"Test-{i:05}" for i in range(51, 101)]
    assert names(offset=10**9)[-1] == "Test-00000"
    assert names(search="9999 tEST") == ["Test-09999"]
    assert names(search="absent") == []


def test_a_search_puts_the_exact_name_first(served):
    decisions = [decision(f"Big sale {i}") for i in range(60)]
    address = served(FakeWorker(*decisions, decision("SALE"), decision("sale", ended=True)))
    rows = page(address, search="sale ")["listing"]["rows"]
    assert [row["experiment"] for row in rows[:3]] == ["sale", "SALE", "Big sale 0"]


def test_the_pipeline_is_summed_over_shards(served):
    shards = {
        0: ShardView(None, lag=1, stream_time_ms=9000, pending=5, dropped={"malformed": 2}),
        1: ShardView(None, lag=2, stream_time_ms=7000, pending=6, dropped={"malformed": 3}),
        2: ShardView(40),
    }
    view = View(shards=shards, lag={("clicks", 0): 10})
    pipeline = page(served(FakeWorker(view=view)))["pipeline"]
    expected = {"lag": 13, "stream_time_ms": 7000, "pending": 11, "restore_remaining": 40}
    assert pipeline.items() >= (expected | {"dropped": {"malformed": 5}}).items()


def test_weights_are_traced_before_anyone_looks(served, monkeypatch):
    monkeypatch.setattr(http, "SAMPLE_INTERVAL_S", 0)
    worker = FakeWorker(decision("banner", time_ms=1000))
    address = served(worker)
    deadline = time.monotonic() + 30
    while worker.reads < 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    worker.publish(decision("banner", version=2, time_ms=2000))
    assert [step["start_ms"] for step in page(address, experiment="banner")["history"]] == [
        1000,
        2000,
    ]
