"""Connections that read in bulk, and say why they failed.

kafka-python only logs the cause, and tries again until it times out.
"""

import logging
import random
import selectors
import socket
import ssl
from typing import Any

from kafka.errors import KafkaConnectionError, KafkaError, KafkaTimeoutError, NodeNotReadyError
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager

from consumer.kafka.errors import refusal
from consumer.kafka.internals.event_loop import EventLoop
from consumer.kafka.port import UnavailableError

log = logging.getLogger(__name__)

_READ_BYTES = 1 << 20

# A forked child shares its parent's epoll, and would take the parent's sockets out of it on exit.
_SELECTOR = getattr(selectors, "PollSelector", selectors.DefaultSelector)


class _Selector(_SELECTOR):  # type: ignore[misc, valid-type]
    def get_key(self, fileobj: Any) -> Any:
        """By number: a miss is usual, and naming the socket in its error takes system calls."""
        number = fileobj.fileno()
        return super().get_key(number if number >= 0 else fileobj)


def net_client(**configs: Any) -> Any:
    """For kafka-python's `kafka_client` option."""
    net = EventLoop(**configs | {"selector": _Selector})
    return KafkaNetClient(net, _Manager(net, **configs))


class _Manager(KafkaConnectionManager):  # type: ignore[misc]
    def __init__(self, net: Any, **configs: Any) -> None:
        self._failures: dict[object, Exception] = {}  # the most telling one of each broker
        super().__init__(net, **configs)

    def bootstrap(self, timeout_ms: int | None = None, refresh: bool = True) -> None:
        try:
            super().bootstrap(timeout_ms, refresh)
        except BaseException as error:
            # This ends a client's constructor, so nobody else can stop its thread.
            self._net.run(self.close)
            self._net.close()
            if isinstance(error, KafkaTimeoutError):
                raise self._refusal() or self._unreachable() from error
            raise
        self._failures.clear()

    def get_connection(self, node_id: object, *args: Any, **kwargs: Any) -> Any:
        every_one_tried = len(self._failures) >= len(self.cluster.bootstrap_brokers())
        if not self.bootstrapped and every_one_tried and (refused := self._refusal()):
            raise refused
        if not self.bootstrapped and not every_one_tried:
            self._take_turns(node_id, kwargs)
        known = self._conns.get(node_id)
        connection = super().get_connection(node_id, *args, **kwargs)
        if connection is not known:
            connection.init_future.add_callback(lambda _: self._failures.pop(node_id, None))
            connection.close_future.add_errback(self._failed, node_id)
        return connection

    def _take_turns(self, node_id: object, options: dict[str, Any]) -> None:
        """The library would spend the whole of `bootstrap_timeout_ms` on one silent server."""
        if node_id in self._failures:
            raise NodeNotReadyError(node_id)
        is_last = len(self._failures) + 1 == len(self.cluster.bootstrap_brokers())
        if options.get("timeout_ms") and not is_last:
            options["timeout_ms"] /= 2

    def least_loaded_node(self) -> object:
        """When every known broker is failing, start over: they may have been replaced."""
        node_id = super().least_loaded_node()
        if node_id is None and self.bootstrapped:
            servers = [server.node_id for server in self.cluster.bootstrap_brokers()]
            # Given one that may not be tried yet, a producer would spin.
            due = [server for server in servers if not self.connection_delay(server)]
            return random.choice(due) if due else None
        return node_id

    async def _build_transport(self, *args: Any, **kwargs: Any) -> Any:
        transport = await super()._build_transport(*args, **kwargs)
        transport._sock_recv = lambda: _receive(transport._sock)
        return transport

    def _failed(self, node_id: object, error: Exception) -> None:
        earlier = self._failures.get(node_id)
        if earlier and (refusal(earlier) or isinstance(error, KafkaTimeoutError)):
            return
        self._failures[node_id] = error
        # Later on it may be one broker, or a rotation half done, so the client keeps trying.
        if self.bootstrapped and (refused := refusal(error)):
            log.error("%s", refused)

    def _refusal(self) -> Exception | None:
        return next(filter(None, map(refusal, self._failures.values())), None)

    def _unreachable(self) -> UnavailableError:
        servers = ", ".join(self.config["bootstrap_servers"])
        error = next(iter(self._failures.values()), KafkaError("no answer"))
        cause = " ".join(str(error.args[0] if error.args else error).split())
        # A listener that expects another protocol just hangs up.
        hung_up = any(word in cause for word in ("disconnected", "Handshake", "reset", "Invalid"))
        protocol = self.config["security_protocol"]
        hint = f"is {protocol} its security_protocol?" if hung_up else "see bootstrap_servers"
        return UnavailableError(f"cannot reach Kafka at {servers} ({cause}); {hint}")


def _receive(sock: socket.socket) -> tuple[bytes, Exception | None]:
    """The library reads 4 KiB at a time, and waits for the GIL after each."""
    parts = []
    try:
        # TLS gives one record a call, and what it has buffered would not wake the selector.
        while part := sock.recv(_READ_BYTES):
            parts.append(part)
            if not isinstance(sock, ssl.SSLSocket):
                return part, None
        error = KafkaConnectionError("socket disconnected")
    except (BlockingIOError, InterruptedError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        error = None
    except OSError as cause:
        error = KafkaConnectionError(cause)
    # A broker that refuses a password says so and hangs up. An error would drop the answer.
    return b"".join(parts), None if parts else error
