"""Finds a bootstrap server that lets us in, or says why none does.

A client of kafka-python only logs why a connection failed, and tries again until it times out. It
may also spend all that time on one silent server. So before a client is made, all the servers are
tried at once, and the client is given the first that answers.
"""

import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any

from kafka.errors import KafkaError, KafkaTimeoutError
from kafka.net.selector import NetworkSelector
from kafka.protocol.metadata import MetadataRequest

from consumer.kafka.errors import refusal
from consumer.kafka.internals.sockets import BulkReadingManager
from consumer.kafka.port import UnavailableError

_RETRY_S = 0.25


def answering_server(options: Mapping[str, Any]) -> str:
    """Tries for up to `bootstrap_timeout_ms`, unless a server refuses and no other answers."""
    deadline_s = time.monotonic() + options["bootstrap_timeout_ms"] / 1000
    while True:
        outcome = _try_all(options, deadline_s)
        if isinstance(outcome, str):
            return outcome
        if refused := next(filter(None, map(refusal, outcome)), None):
            raise refused
        # Another try needs time to fail for its own reason, and not by timing out.
        if time.monotonic() + 2 * _RETRY_S > deadline_s:
            raise _unreachable(options, outcome)
        time.sleep(_RETRY_S)


def _try_all(options: Mapping[str, Any], deadline_s: float) -> str | list[Exception]:
    """The first server to let us in, or else what each one failed with."""
    with closing(NetworkSelector(**options)) as loop, ExitStack() as managers:
        logins = []
        for server in options["bootstrap_servers"]:
            manager = BulkReadingManager(loop, **{**options, "bootstrap_servers": [server]})
            managers.callback(manager.close)
            for address in manager.cluster.bootstrap_brokers():
                logins.append((server, manager.call_soon(_log_in, manager, address.node_id)))
        while not all(login.failed() for _, login in logins) and time.monotonic() < deadline_s:
            loop.poll(1000 * (deadline_s - time.monotonic()))
            for server, login in logins:
                if login.succeeded():
                    return str(server)
        return [login.exception for _, login in logins if login.failed()]


async def _log_in(manager: BulkReadingManager, node_id: str) -> None:
    connection = await manager.get_connection(node_id, refresh_metadata_on_err=False)
    # A listener that wants SASL lets anyone connect, and hangs up at the first real request.
    await connection.send_request(MetadataRequest(topics=[], allow_auto_topic_creation=False))


def _unreachable(options: Mapping[str, Any], failures: list[Exception]) -> UnavailableError:
    servers = ", ".join(options["bootstrap_servers"])
    telling = (error for error in failures if not isinstance(error, KafkaTimeoutError))
    error = next(telling, KafkaError("no answer"))
    cause = " ".join(str(error.args[0] if error.args else error).split())
    # A listener that expects another protocol just hangs up.
    hung_up = any(word in cause for word in ("disconnected", "Handshake", "reset", "Invalid"))
    protocol = options.get("security_protocol", "PLAINTEXT")
    hint = f"is {protocol} its security_protocol?" if hung_up else "see bootstrap_servers"
    return UnavailableError(f"cannot reach Kafka at {servers} ({cause}); {hint}")
