"""From the user's `[kafka]` table to the options of one of kafka-python's clients."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from consumer.settings import values
from consumer.settings.kafka import checked, tls_context

Kind = Literal["consumer", "producer", "admin"]


def client_options(
    kind: Kind, bootstrap_servers: str | Sequence[str], kafka: Mapping[str, Any] | None
) -> dict[str, Any]:
    """The user's options that this kind of client accepts, with the servers and any TLS context."""
    # Imported here, so that reading settings does not load the library.
    from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

    from consumer.kafka.internals.connection import net_client

    client = {"consumer": KafkaConsumer, "producer": KafkaProducer, "admin": KafkaAdminClient}[kind]
    given = checked(kafka)
    options = {
        key: value
        for key, value in given.items()
        if key in client.DEFAULT_CONFIG and not key.startswith("ssl_")
    }
    options["kafka_client"] = net_client
    with values.about("bootstrap_servers"):
        options["bootstrap_servers"] = list(values.several(values.server)(bootstrap_servers))
    if "SSL" in given.get("security_protocol", ""):
        options["ssl_context"] = given.get("ssl_context") or tls_context(given)
    return options
