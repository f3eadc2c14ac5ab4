"""From the user's `[kafka]` table to the options of one of kafka-python's clients."""

import selectors
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from consumer.settings import values
from consumer.settings.kafka import checked, tls_context

Kind = Literal["consumer", "producer", "admin"]

# A forked child shares its parent's epoll, and would take the parent's sockets out of it on exit.
_SELECTOR = getattr(selectors, "PollSelector", selectors.DefaultSelector)


def client_options(
    kind: Kind, bootstrap_servers: str | Sequence[str], kafka: Mapping[str, Any] | None
) -> dict[str, Any]:
    """The user's options that this kind of client accepts, with the servers and any TLS context."""
    # Imported here, so that reading settings does not load the library.
    from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

    client = {"consumer": KafkaConsumer, "producer": KafkaProducer, "admin": KafkaAdminClient}[kind]
    given = checked(kafka)
    options = {
        key: value
        for key, value in given.items()
        if key in client.DEFAULT_CONFIG and not key.startswith("ssl_")
    }
    options["selector"] = _SELECTOR
    with values.about("bootstrap_servers"):
        options["bootstrap_servers"] = list(values.several(values.server)(bootstrap_servers))
    if "SSL" in given.get("security_protocol", ""):
        options["ssl_context"] = given.get("ssl_context") or tls_context(given)
    return options
