"""TLS, SASL and ACLs on a real broker."""

import base64
import json
import subprocess
import sys
import threading
import time

import pytest
import trustme
from kafka.net.sasl.oauth import AbstractTokenProvider

from consumer import Admin, DecisionClient, UcbError
from consumer.kafka.port import RefusedError
from consumer.topics import Layout
from tests.support.producing import create_inputs, read, write
from tests.support.publishing import Publisher, eventually, serving
from tests.support.secured import PASSWORD, SecuredBroker, pkcs8_and_chain
from tests.support.workers import Worker, environment


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    broker = SecuredBroker(tmp_path_factory.mktemp("secured")).start()
    yield broker
    broker.kill()


class UnsignedToken(AbstractTokenProvider):
    def token(self):
        parts = {"alg": "none"}, {"sub": "root", "iat": time.time() - 5, "exp": time.time() + 600}
        encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in parts)
        return "".join(f"{part.decode().rstrip('=')}." for part in encoded)


def mutual_tls(secured, authority=None):
    leaf = (authority or secured.authority).issue_cert("client", common_name="root")
    return {
        "security_protocol": "SSL",
        "ssl_cafile": secured.ca_file,
        "ssl_certfile": secured.saved("client.pem", pkcs8_and_chain(leaf, PASSWORD)),
        "ssl_password": PASSWORD,
    }


def oauth(_):
    return {
        "security_protocol": "SASL_PLAINTEXT",
        "sasl_mechanism": "OAUTHBEARER",
        "sasl_oauth_token_provider": f"{__name__}:UnsignedToken",
    }


GOOD = {
    "plain": lambda secured: secured.login(),
    "scram-256": lambda secured: secured.login(mechanism="SCRAM-SHA-256"),
    "scram-512": lambda secured: secured.login(mechanism="SCRAM-SHA-512"),
    "mutual-tls": mutual_tls,
    "oauth": oauth,
}


@pytest.mark.parametrize("way", GOOD)
def test_every_kind_of_client_gets_in(secured, name, way):
    kafka = GOOD[way](secured)
    admin = Admin(secured.at(kafka["security_protocol"]), name=name, kafka=kafka, shards=1)
    admin.apply({"banner": {"arms": ["a"]}})
    assert len(read(secured.address, f"{name}.journal")) == 1


WRONG = {"sasl_plain_password": "hunter2"}
BAD = {
    "plain": (lambda s: s.login() | WRONG, "refused the SASL user name or password"),
    "scram": (lambda s: s.login(mechanism="SCRAM-SHA-512") | WRONG, "user name or password"),
    "mechanism": (
        lambda s: oauth(s) | {"security_protocol": "SASL_SSL", "ssl_cafile": s.ca_file},
        "does not offer this sasl_mechanism",
    ),
    "authority": (
        lambda s: s.login() | {"ssl_cafile": s.saved("other.pem", trustme.CA().cert_pem)},
        "the broker's certificate is not trusted",
    ),
    "certificate": (lambda s: mutual_tls(s, trustme.CA()), "refused this client's certificate"),
    "no-certificate": (
        lambda s: {"security_protocol": "SSL", "ssl_cafile": s.ca_file},
        "refused this client's certificate",
    ),
    "acl": (lambda s: s.login("nobody"), r"denied access to a topic; `ucb topics`.*\.decisions"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_refusal_is_named_and_leaves_no_thread(secured, name, fault):
    options, message = BAD[fault]
    kafka = options(secured)
    before = set(threading.enumerate())
    with pytest.raises(RefusedError, match=message) as raised:
        Admin(secured.at(kafka["security_protocol"]), name=name, kafka=kafka).decisions()
    assert "hunter2" not in str(raised.value)
    assert set(threading.enumerate()) <= before


def test_the_wrong_host_name_is_refused_unless_allowed(secured, name):
    by_name = f"localhost:{secured.ports['SASL_SSL']}"
    with pytest.raises(RefusedError, match="not valid for 'localhost'"):
        Admin(by_name, name=name, kafka=secured.login()).decisions()
    Publisher(secured.address, name).create()
    lax = secured.login() | {"ssl_check_hostname": False}
    assert Admin(by_name, name=name, kafka=lax).decisions() == {}


@pytest.mark.parametrize("listener", ["SSL", "SASL_PLAINTEXT"])
def test_the_wrong_protocol_is_suspected(secured, listener):
    with pytest.raises(UcbError, match="is PLAINTEXT its security_protocol"):
        Admin(secured.at(listener), kafka={"bootstrap_timeout_ms": 700}).decisions()


def test_a_client_that_is_refused_serves_its_default_and_says_why(secured, name, caplog):
    Publisher(secured.address, name).create().publish(serving("banner", "b"))
    with DecisionClient(secured.at("SASL_SSL"), name=name, kafka=secured.login() | WRONG) as client:
        eventually(lambda: "user name or password" in client.problem)
        assert client.choose("banner", default="a").arm == "a"
    assert "user name or password" in caplog.text


def as_user(secured, user, **changes):
    kafka = {f"kafka_{key}": value for key, value in (secured.login(user) | changes).items()}
    return kafka | {"bootstrap_servers": secured.at("SASL_SSL"), "shards": 1}


def ucb(secured, name, user, *arguments):
    return subprocess.run(
        [sys.executable, "-m", "consumer", *arguments],
        env=environment(secured.address, name, **as_user(secured, user)),
        capture_output=True,
        text=True,
        check=True,
    ).stdout


def test_a_worker_with_the_wrong_password_exits_with_one_line(secured, name):
    with Worker(secured.address, name, **as_user(secured, "worker", **WRONG)) as worker:
        assert worker.wait_exit() == 1
        assert worker.log.splitlines()[-1].startswith("ucb: Kafka refused the SASL user name")
        assert "Traceback" not in worker.log
        assert "hunter2" not in worker.log


def is_trimmed(secured, topic):
    return all(message.offset() > 0 for message in read(secured.address, topic))


def test_each_role_works_with_exactly_the_listed_acls(secured, name):
    impressions, clicks = create_inputs(secured.address, name)
    acls = json.loads(ucb(secured, name, "nobody", "topics", "--json"))["acls"]
    for user, roles in {"admin": ["admin", "create"], "client": ["client"]}.items():
        secured.allow(user, [acl for role in roles for acl in acls[role]])
    at = secured.at("SASL_SSL")
    Admin(at, name=name, kafka=secured.login("admin"), shards=1).apply({"x": {"arms": ["a"]}})
    events = [{"experiment": "x", "arm": "a", "impression_id": n} for n in range(20_000)]
    write(secured.address, impressions, [*events, b"junk"])
    write(secured.address, clicks, events[:5])

    group = Layout(name).decide_group
    secured.allow("worker", [acl for acl in acls["worker"] if acl["name"] != group])
    settings = as_user(secured, "worker") | {"snapshot_interval": "100ms"}
    with Worker(secured.address, name, **settings) as worker:
        assert worker.wait_exit() == 1
        assert "denied access to a group" in (line := worker.log.splitlines()[-1])
        assert group in line

        secured.allow("worker", acls["worker"])
        worker.start().wait_counts("x", {"a": (20_000, 5)})
        worker.wait_until(lambda: is_trimmed(secured, f"{name}.journal"))
        assert len(read(secured.address, f"{name}.dead-letters")) >= 1
        with DecisionClient(at, name=name, kafka=secured.login("client")) as client:
            assert client.wait_ready(60)
            assert client.choose("x").arm == "a"
        assert worker.stop() == 0

    secured.allow("checker", acls["check"])
    assert "looks right" in ucb(secured, name, "checker", "check")
    secured.allow("checker", acls["reset"])
    Admin(at, name=name, kafka=secured.login("checker")).reset()
    assert read(secured.address, f"{name}.decisions") == []
