"""kafka-python's exceptions, sorted by remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from kafka import errors

from consumer.errors import InputError, UcbError
from consumer.kafka.port import RefusedError, UnavailableError
from consumer.topics import MAX_MESSAGE_BYTES

_ACLS = "`ucb topics` lists the ACLs needed"

# What no retry can mend. The first match gives the line.
_REFUSALS: list[tuple[type[Exception] | tuple[type[Exception], ...], str]] = [
    (errors.SaslAuthenticationFailedError, "Kafka refused the SASL user name or password"),
    (errors.UnsupportedSaslMechanismError, "Kafka does not offer this sasl_mechanism"),
    (errors.IllegalSaslStateError, "this Kafka listener does not use SASL; see security_protocol"),
    (errors.TopicAuthorizationFailedError, f"Kafka denied access to a topic; {_ACLS}"),
    (errors.GroupAuthorizationFailedError, f"Kafka denied access to a group; {_ACLS}"),
    (errors.AuthorizationError, f"Kafka denied access; {_ACLS}"),
    (errors.InvalidReplicationFactorError, "Kafka has fewer brokers than replication_factor"),
    (errors.InvalidSessionTimeoutError, "Kafka does not allow this session_timeout_ms"),
    (errors.TopicDeletionDisabledError, "this cluster does not allow topics to be deleted"),
    (
        errors.MessageSizeTooLargeError,
        f"a record is too large; set max.message.bytes={MAX_MESSAGE_BYTES} on the topic, and do "
        "not lower max_request_size",
    ),
    (errors.RecordListTooLargeError, "a record is larger than the topic's segment.bytes"),
    (
        (errors.IncompatibleBrokerVersion, errors.UnsupportedVersionError),
        "this broker is too old, or is a controller",
    ),
    (
        (
            errors.PolicyViolationError,
            errors.InvalidConfigurationError,
            errors.InvalidPartitionsError,
            errors.InvalidTopicError,
            errors.InvalidRecordError,
            errors.InvalidTimestampError,
        ),
        "Kafka refused the request",
    ),
]
_TLS_REFUSALS = [
    (
        r"certificate verify failed: (.*?)\.? \(_ssl",
        "the broker's certificate is not trusted; see ssl_cafile",
    ),
    (
        r"alert (bad certificate|unknown ca|certificate \w+)",
        "the broker refused this client's certificate; see ssl_certfile",
    ),
    (
        r"alert (handshake failure|protocol version)",
        "the broker refused the TLS handshake; see ssl_certfile and ssl_ciphers",
    ),
]


@contextmanager
def translated() -> Iterator[None]:
    """Raise `RefusedError` if a person must act, and otherwise `UnavailableError`."""
    try:
        yield
    except errors.KafkaError as error:
        raise translation(error) from error


def translation(error: Exception) -> UcbError:
    if isinstance(error, errors.KafkaConfigurationError):
        return InputError(f"kafka: {_detail(error)}")
    if isinstance(error, errors.NodeNotReadyError | errors.UnknownBrokerIdError):
        return UnavailableError("Kafka is unavailable (no connection to the broker)")
    return refusal(error) or UnavailableError(f"Kafka is unavailable ({_detail(error)})")


def refusal(error: Exception) -> RefusedError | None:
    for kinds, line in _REFUSALS:
        if isinstance(error, kinds):
            return RefusedError(f"{line} ({_detail(error)})")
    # A TLS error arrives as a lost connection, with only its text left.
    for pattern, line in _TLS_REFUSALS:
        if found := re.search(pattern, str(error)):
            return RefusedError(f"{line} ({found[1]})")
    return None


def _detail(error: Exception) -> str:
    """The error's name and message, on one line."""
    kind = type(error).__name__
    message = " ".join(" ".join(map(str, error.args)).split()).removeprefix(f"{kind}: ")
    return f"{kind}: {message[:300]}" if message else kind
