import ssl

import kafka
import pytest

from consumer import InputError, client_options
from consumer.settings.kafka import KEYS

CLIENTS = {
    "consumer": kafka.KafkaConsumer,
    "producer": kafka.KafkaProducer,
    "admin": kafka.KafkaAdminClient,
}


def test_every_option_is_one_of_the_librarys():
    assert KEYS.keys() <= {key for client in CLIENTS.values() for key in client.DEFAULT_CONFIG}


def test_each_client_gets_only_the_options_that_it_takes():
    given = {"linger_ms": "5", "session_timeout_ms": 9_000, "client_id": "ads"}
    taken = {kind: client_options(kind, "a, b:1", given) for kind in CLIENTS}
    assert {kind: options.keys() & given.keys() for kind, options in taken.items()} == {
        "consumer": {"session_timeout_ms", "client_id"},
        "producer": {"linger_ms", "client_id"},
        "admin": {"client_id"},
    }
    assert taken["producer"]["linger_ms"] == 5
    assert taken["admin"]["bootstrap_servers"] == ["a:9092", "b:1"]


def test_tls_verifies_the_broker_unless_told_otherwise():
    context = client_options("admin", "a", {"security_protocol": "SSL"})["ssl_context"]
    assert context.check_hostname
    assert context.verify_mode == ssl.CERT_REQUIRED
    assert context.minimum_version >= ssl.TLSVersion.TLSv1_2


def test_ciphers_reach_the_context():
    cipher = "ECDHE-RSA-AES256-GCM-SHA384"
    options = client_options("admin", "a", {"security_protocol": "SSL", "ssl_ciphers": cipher})
    ciphers = options["ssl_context"].get_ciphers()
    assert [c["name"] for c in ciphers if c["protocol"] != "TLSv1.3"] == [cipher]


def test_msk_iam_is_passed_through():
    given = {"security_protocol": "SASL_SSL", "sasl_mechanism": "AWS_MSK_IAM"}
    assert all(given.items() <= client_options(kind, "a", given).items() for kind in CLIENTS)


@pytest.mark.parametrize("key", ["ssl_cafile", "ssl_certfile", "ssl_crlfile"])
def test_a_certificate_that_is_missing_or_not_pem_is_named(tmp_path, key):
    path = tmp_path / "store.jks"
    for cause in ["No such file", "must be PEM"]:
        with pytest.raises(InputError, match=f"cannot use {key} .*store.jks.*{cause}"):
            client_options("admin", "a", {"security_protocol": "SSL", key: str(path)})
        path.write_bytes(b"\xfe\xed\xfe\xed")
