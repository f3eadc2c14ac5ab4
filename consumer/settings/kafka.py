"""The `[kafka]` table: which of kafka-python's options users may set, and their checks."""

import pkgutil
import ssl
from collections.abc import Mapping
from typing import Any

from consumer.errors import InputError
from consumer.settings import values


def _refused(value: object) -> None:
    raise InputError("cannot be set, because exact counts rest on the worker's own choice")


def _ssl_context(value: object) -> ssl.SSLContext:
    if not isinstance(value, ssl.SSLContext):
        raise InputError("can be given only from Python; in a file, use ssl_cafile and the like")
    return value


def _token_provider(value: object) -> object:
    """A provider, or "module:name" of one or of its class."""
    if isinstance(value, str):
        try:
            found = pkgutil.resolve_name(value)
        except (ImportError, AttributeError, ValueError) as error:
            cause = type(error).__name__
            raise InputError(f'must be "module:Class" of an installed module ({cause})') from None
        value = found() if isinstance(found, type) else found
    if not hasattr(value, "token"):
        raise InputError("must be one of kafka-python's AbstractTokenProvider")
    return value


_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM", "GSSAPI")
_TEXTS = """
    ssl_cafile ssl_certfile ssl_keyfile ssl_password ssl_crlfile ssl_ciphers
    sasl_plain_username sasl_plain_password
    sasl_kerberos_name sasl_kerberos_service_name sasl_kerberos_domain_name
    client_id client_rack proxy_url
"""
_AMOUNTS = """
    bootstrap_timeout_ms request_timeout_ms retry_backoff_ms connections_max_idle_ms
    reconnect_backoff_ms reconnect_backoff_max_ms metadata_max_age_ms
    receive_buffer_bytes send_buffer_bytes receive_message_max_bytes
    fetch_min_bytes fetch_max_bytes fetch_max_wait_ms max_partition_fetch_bytes
    session_timeout_ms heartbeat_interval_ms max_poll_interval_ms
    batch_size linger_ms max_request_size max_block_ms delivery_timeout_ms
"""
REFUSED = """
    acks enable_idempotence retries max_in_flight_requests_per_connection transactional_id
    enable_auto_commit auto_commit_interval_ms auto_offset_reset isolation_level check_crcs
    group_id group_instance_id partition_assignment_strategy allow_auto_create_topics
"""
KEYS: dict[str, values.Reader] = {
    "security_protocol": values.one_of("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "ssl_check_hostname": values.flag,
    "ssl_context": _ssl_context,
    "sasl_mechanism": values.one_of(*_MECHANISMS),
    "sasl_oauth_token_provider": _token_provider,
    "compression_type": values.one_of("gzip", "snappy", "lz4", "zstd"),
    "client_dns_lookup": values.one_of(
        "use_all_dns_ips", "resolve_canonical_bootstrap_servers_only"
    ),
    "enable_incremental_fetch_sessions": values.flag,
    **dict.fromkeys(_TEXTS.split(), values.text),
    **dict.fromkeys(_AMOUNTS.split(), values.integer(0, 2**31 - 1)),
    **dict.fromkeys(REFUSED.split(), _refused),
}


def checked(kafka: Mapping[str, Any] | None) -> dict[str, Any]:
    """The options, once each is valid and they make sense together."""
    with values.about("kafka"):
        given = values.table(kafka or {}, KEYS)
        protocol = given.get("security_protocol", "PLAINTEXT")
        for key in given:
            # kafka-python would ignore the key, and connect with less security than was meant.
            layer = key.partition("_")[0].upper()
            if layer in ("SSL", "SASL") and layer not in protocol:
                fitting = "SSL or SASL_SSL" if layer == "SSL" else "SASL_SSL or SASL_PLAINTEXT"
                raise InputError(f"{key} needs security_protocol {fitting}, not {protocol}")
        for key, needer in _needed(given).items():
            if key not in given:
                raise InputError(f"{needer} needs {key}")
    return given


def _needed(given: Mapping[str, Any]) -> dict[str, str]:
    needed = {}
    protocol, mechanism = given.get("security_protocol", ""), given.get("sasl_mechanism", "")
    if "SASL" in protocol:
        needed["sasl_mechanism"] = protocol
    if mechanism.startswith(("PLAIN", "SCRAM")):
        needed["sasl_plain_username"] = needed["sasl_plain_password"] = mechanism
    if mechanism == "OAUTHBEARER":
        needed["sasl_oauth_token_provider"] = mechanism
    if "ssl_keyfile" in given:
        needed["ssl_certfile"] = "ssl_keyfile"
    return needed


def tls_context(given: Mapping[str, Any]) -> ssl.SSLContext:
    """kafka-python would build one too, but it fails on a CRL and ignores the ciphers."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = given.get("ssl_check_hostname", True)
    if "ssl_cafile" not in given:
        context.load_default_certs()
    if "ssl_crlfile" in given:
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    loaders: dict[str, values.Reader] = {
        "ssl_cafile": context.load_verify_locations,
        "ssl_crlfile": context.load_verify_locations,
        "ssl_ciphers": context.set_ciphers,
        # With no password at all, OpenSSL would ask for one on the terminal.
        "ssl_certfile": lambda path: context.load_cert_chain(
            path, given.get("ssl_keyfile"), given.get("ssl_password", "")
        ),
    }
    for key in loaders.keys() & given.keys():
        try:
            loaders[key](given[key])
        except OSError as error:
            cause = "it is not valid" if isinstance(error, ssl.SSLError) else error.strerror
            hint = "; certificates must be PEM" if key.endswith("file") else ""
            if key == "ssl_certfile":
                hint += ", with the matching ssl_keyfile and ssl_password"
            raise InputError(f"cannot use {key} {given[key]!r}: {cause}{hint}") from None
    return context
