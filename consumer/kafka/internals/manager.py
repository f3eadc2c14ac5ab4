"""The connections of a client that lives as long as the worker, and so outlives brokers."""

import logging
import random
from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

from kafka.cluster import ClusterMetadata

from consumer.kafka.errors import refusal
from consumer.kafka.internals.sockets import BulkReadingManager

log = logging.getLogger(__name__)


class LastingManager(BulkReadingManager):
    def __init__(self, loop: Any, every_server: Sequence[str], **configs: Any) -> None:
        self._every_server = every_server
        self._watched = WeakSet[Any]()
        super().__init__(loop, **configs)

    def bootstrap(self, timeout_ms: int | None = None, refresh: bool = True) -> None:
        """From the one server that has just answered. Later on, any may be the one to turn to."""
        super().bootstrap(timeout_ms, refresh)
        every = ClusterMetadata(**self.config | {"bootstrap_servers": self._every_server})
        self.cluster._bootstrap_brokers = {each.node_id: each for each in every.bootstrap_brokers()}

    def get_connection(self, *args: Any, **kwargs: Any) -> Any:
        connection = super().get_connection(*args, **kwargs)
        if connection not in self._watched:
            self._watched.add(connection)
            connection.close_future.add_errback(_log_refusal)
        return connection

    def forget_coordinators(self) -> None:
        """After a failure, the admin client would go on asking the same one for ever."""
        self.cluster._coordinators.clear()

    def least_loaded_node(self) -> object:
        """When every known broker is failing, start over: they may have been replaced."""
        node_id = super().least_loaded_node()
        if node_id is None and self.bootstrapped:
            servers = [server.node_id for server in self.cluster.bootstrap_brokers()]
            # Given one that may not be tried yet, a producer would spin.
            due = [server for server in servers if not self.connection_delay(server)]
            return random.choice(due) if due else None
        return node_id


def _log_refusal(error: Exception) -> None:
    """It may be one broker, or a rotation half done, so the client keeps trying."""
    if refused := refusal(error):
        log.error("%s", refused)
