"""Each status and reason of OFREP 0.3, over real HTTP, from decisions on a real broker."""

import json
import socket
import threading
import uuid
from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from consumer import DecisionClient
from consumer.core.decision import Segment, final
from consumer.serving.ofrep import server
from consumer.serving.ofrep.app import MAX_BODY_BYTES, App
from consumer.settings.serve import Serve
from producer_sim.processes import LOOPBACK
from tests.support.ofrep import FLAGS, Caller
from tests.support.publishing import Publisher, serving
from tests.support.watched import AWKWARD_NAMES, arm, decision

SHOP, TOKEN = "https://shop.example.com", "s3cret-Token"
MEMBERS = Segment({"member": "true", "size": "9.5"}, "c", (0, 0, 0), (0, 0, 0), (0, 0, 1))
DECISIONS = [
    serving("banner", "b", segments=(MEMBERS,)),
    decision("split", [arm("a", weight=0.25), arm("b", weight=0.75)], holdout=0.3),
    final(serving("over", "b"), "c"),
    decision("empty", [replace(arm("a", weight=0.0), state="paused")]),
    *(serving(name, "a") for name in AWKWARD_NAMES),
    *(serving(f"many-{number}", "a") for number in range(250)),
]


@pytest.fixture(scope="module")
def client(broker):
    name = f"ofrep-{uuid.uuid4().hex[:8]}"
    Publisher(broker.address, name).create().publish(*DECISIONS)
    with DecisionClient(broker.address, name=name) as client:
        assert client.wait_ready(60)
        yield client


@contextmanager
def running(client, **settings):
    with server.listen(LOOPBACK, 0) as listener:
        uvicorn = server.server(App(client, Serve(**settings)))
        caller = Caller(listener.getsockname()[1])
        thread = threading.Thread(target=uvicorn.run, args=[[listener]])
        thread.start()
        try:
            yield caller
        finally:
            uvicorn.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def ofrep(client):
    with running(client) as caller:
        yield caller


@pytest.fixture(scope="module")
def guarded(client):
    with running(client, origins=(SHOP,), token=TOKEN) as caller:
        yield caller


def outcome(response):
    return response.body["value"], response.body["reason"]


def test_a_flag_gives_the_clients_choice_and_no_counts(ofrep, client):
    for unit in [*map(str, range(40)), 7, "zoë"]:
        choice = client.choose("split", unit)
        assert ofrep.evaluate("split", targetingKey=unit).body == {
            "key": "split",
            "value": choice.arm,
            "variant": choice.arm,
            "reason": "SPLIT",
            "metadata": {"holdout": choice.holdout, "probability": choice.probability},
        }


def test_other_keys_of_the_context_pick_the_segment(ofrep):
    assert outcome(ofrep.evaluate("banner", member=True, size=9.5, cart=[{}])) == ("c", "SPLIT")
    assert outcome(ofrep.evaluate("banner", member=False, size=9.5)) == ("b", "SPLIT")


def test_a_previous_arm_is_a_targeting_match(ofrep):
    for previous in ["a", {"banner": "a", "split": "b"}]:
        assert outcome(ofrep.evaluate("banner", previous=previous)) == ("a", "TARGETING_MATCH")
    for previous in ["gone", None, {"split": "a"}, {"banner": ["a"]}]:
        assert outcome(ofrep.evaluate("banner", previous=previous)) == ("b", "SPLIT")


def test_an_ended_experiment_is_static(ofrep):
    assert outcome(ofrep.evaluate("over", previous="a")) == ("c", "STATIC")


def test_with_no_arm_in_play_the_callers_default_is_used(ofrep):
    assert ofrep.evaluate("empty").body == {"key": "empty", "reason": "DISABLED", "variant": ""}


def test_any_name_is_a_key(ofrep):
    assert [ofrep.evaluate(name).body["key"] for name in AWKWARD_NAMES] == AWKWARD_NAMES


def test_an_unknown_flag_is_not_found_and_logged_once(ofrep, caplog):
    for _ in range(2):
        response = ofrep.evaluate("baner")
        assert (response.status, response.body["errorCode"]) == (404, "FLAG_NOT_FOUND")
        assert response.body["key"] == "baner"
    assert len(caplog.messages) == 1
    assert ofrep.request("POST", "/evaluate/flags/banner", "{}").body["errorCode"] == "GENERAL"


def test_bulk_evaluation_gives_every_flag_as_it_is_alone(ofrep):
    context = {"member": True, "size": 9.5, "previous": {"split": "a"}}
    flags = {flag["key"]: flag for flag in ofrep.evaluate(**context).body["flags"]}
    assert flags.keys() == {each.experiment for each in DECISIONS}
    for key in ["banner", "split", "over", "empty"]:
        assert flags[key] == ofrep.evaluate(key, **context).body
    assert ofrep.evaluate(previous="a").body["errorCode"] == "INVALID_CONTEXT"


def test_an_etag_holds_while_the_answer_does(ofrep):
    tag = ofrep.evaluate().headers["ETag"]
    for known in [tag, f"W/{tag}", f'"other", {tag}']:
        response = ofrep.evaluate(headers={"If-None-Match": known})
        assert (response.status, response.body, response.headers["ETag"]) == (304, "", tag)
    changed = ofrep.evaluate(headers={"If-None-Match": tag}, member=True, size=9.5)
    assert changed.status == 200 and changed.headers["ETag"] != tag


@pytest.mark.parametrize("path", [FLAGS, f"{FLAGS}/banner"])
@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", "PARSE_ERROR"),
        (b'{"context": {"targetingKey": "u"}', "PARSE_ERROR"),
        (b'{"context": {"targetingKey": "\xff"}}', "PARSE_ERROR"),
        (b'{"context": {"targetingKey": 1e999}}', "PARSE_ERROR"),
        (b"[]", "PARSE_ERROR"),
        pytest.param(b"[" * 60_000, "PARSE_ERROR", id="deep"),
        (b"{}", "TARGETING_KEY_MISSING"),
        (b'{"context": {"targetingKey": ""}}', "TARGETING_KEY_MISSING"),
        (b'{"context": "u"}', "INVALID_CONTEXT"),
        (b'{"context": {"targetingKey": true}}', "INVALID_CONTEXT"),
        (b'{"context": {"targetingKey": "u", "previous": ["a"]}}', "INVALID_CONTEXT"),
    ],
)
def test_a_malformed_request_gets_the_protocols_error(ofrep, path, body, code):
    response = ofrep.request("POST", path, body)
    assert (response.status, response.body["errorCode"]) == (400, code)
    assert response.body["errorDetails"]
    assert response.body.get("key") == (None if path == FLAGS else "banner")


def test_a_body_may_fill_the_limit_and_no_more(ofrep):
    full = json.dumps({"context": {"targetingKey": "u"}}).encode().ljust(MAX_BODY_BYTES)
    for sent in [lambda body: body, lambda body: iter([body[:100], body[100:]])]:
        assert ofrep.request("POST", f"{FLAGS}/banner", sent(full)).status == 200
        assert ofrep.request("POST", f"{FLAGS}/banner", sent(full + b" ")).status == 413
    assert ofrep.request("POST", FLAGS, full * 100).status == 413


def exchange(ofrep, sent):
    """The first of what comes back, with nothing more sent."""
    with socket.create_connection((LOOPBACK, ofrep.port), timeout=30) as connection:
        connection.sendall(sent.encode())
        return connection.recv(12).decode()


def test_an_oversized_or_broken_request_is_refused_before_it_ends(ofrep):
    start = f"POST {FLAGS} HTTP/1.1\r\nHost: localhost\r\n"
    cookie = f"Cookie: {'c' * server.MAX_HEAD_BYTES}"
    assert exchange(ofrep, f"{start}Content-Length: {10**12}\r\n\r\n") == "HTTP/1.1 413"
    assert exchange(ofrep, start + cookie) == "HTTP/1.1 400"
    assert exchange(ofrep, f"GET /healthz HTTP/1.0\r\n{cookie}\r\n\r\n") == "HTTP/1.1 400"
    assert exchange(ofrep, "hello\r\n\r\n") == "HTTP/1.1 400"


def test_a_client_that_falls_silent_is_hung_up_on(ofrep, monkeypatch):
    monkeypatch.setattr(server, "REQUEST_TIMEOUT_S", 0.05)
    start = f"POST {FLAGS} HTTP/1.1\r\nHost: localhost\r\n"
    assert exchange(ofrep, start) == exchange(ofrep, f"{start}Content-Length: 9\r\n\r\n{{") == ""
    monkeypatch.setattr(server, "IDLE_TIMEOUT_S", 0.05)
    assert exchange(ofrep, "") == ""


def test_only_post_evaluates(ofrep):
    response = ofrep.request("GET", f"{FLAGS}/banner")
    assert (response.status, response.headers["Allow"]) == (405, "POST, OPTIONS")


def test_a_fault_of_its_own_is_a_500_that_tells_nothing(ofrep, client, monkeypatch, caplog):
    monkeypatch.setattr(client, "choose", lambda *_, **__: {}["private"])
    response = ofrep.evaluate("banner")
    assert (response.status, response.body["errorDetails"]) == (500, "see the server's log")
    assert "private" in caplog.text


@pytest.mark.parametrize("flag", ["banner", "unknown", None])
def test_a_token_is_needed_if_one_is_set(guarded, flag):
    for right in [{"Authorization": f"Bearer {TOKEN}"}, {"X-API-Key": TOKEN}]:
        assert guarded.evaluate(flag, right).status == (404 if flag == "unknown" else 200)
    for wrong in [{}, {"X-API-Key": TOKEN[:-1]}, {"Authorization": f"Basic {TOKEN}"}]:
        response = guarded.evaluate(flag, wrong)
        assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_only_the_given_origins_are_allowed(ofrep, guarded):
    asking = {"Origin": SHOP, "Access-Control-Request-Headers": "authorization,if-none-match"}
    preflight = guarded.request("OPTIONS", FLAGS, headers=asking)
    assert preflight.status == 204
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization,if-none-match"
    answer = guarded.evaluate(headers={"Origin": SHOP, "X-API-Key": TOKEN})
    assert answer.headers["Access-Control-Expose-Headers"] == "ETag"
    for response in [preflight, answer, guarded.evaluate(headers={"Origin": SHOP})]:
        assert response.headers["Access-Control-Allow-Origin"] == SHOP

    for caller, origin in [(ofrep, SHOP), (guarded, f"{SHOP}.example.org"), (guarded, "null")]:
        response = caller.evaluate("banner", {"Origin": origin, "X-API-Key": TOKEN})
        assert response.status == 403 and "Access-Control-Allow-Origin" not in response.headers


def test_probes_and_metrics_need_no_token_and_name_no_experiment(client):
    with running(client, token=TOKEN) as fresh:
        assert [fresh.request("GET", path).status for path in ("/healthz", "/readyz")] == [200, 200]
        fresh.evaluate("banner")
        metrics = fresh.request("GET", "/metrics").body
    assert 'ucb_serve_requests_total{status="401"} 1.0' in metrics
    assert "ucb_serve_following 1.0" in metrics and "banner" not in metrics
