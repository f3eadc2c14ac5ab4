"""For the servers that show the arms: follows the decisions, and chooses by them."""

import logging
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from consumer.core.decision import Decision
from consumer.kafka.options import client_options
from consumer.serving.choice import Choice, Chooser
from consumer.serving.follower import Follower
from consumer.settings import values
from consumer.topics import Layout

log = logging.getLogger(__name__)

MAX_CHOOSERS = 50_000
MAX_UNKNOWN_LOGGED = 100  # names may come from requests


class DecisionClient:
    """Keeps every experiment's newest decision in memory. One serves all threads of a process.

    Bad arguments raise here. Trouble with Kafka is logged and shown in `problem`, never raised.
    """

    def __init__(
        self,
        bootstrap_servers: str | Sequence[str],
        *,
        name: str = "ucb",
        kafka: Mapping[str, Any] | None = None,
    ) -> None:
        servers = client_options("consumer", bootstrap_servers, kafka)["bootstrap_servers"]
        with values.about("name"):
            topic = Layout(values.prefix(name)).decisions
        self._closed = False
        self._choosers: dict[str, Chooser] = {}
        self._unknown: set[str] = set()
        self._follower = Follower(tuple(servers), dict(kafka or {}), topic)
        self._follower.start(self)
        _clients.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def choose(
        self,
        experiment: str,
        unit: str | int | bytes | None = None,
        default: str = "",
        arms: Iterable[str] | None = None,
        *,
        context: Mapping[str, object] | None = None,
        previous: str | int | None = None,
    ) -> Choice:
        """The arm for this unit, such as a user's id; without one, for this request alone.

        Serves `default` until there is a decision. Given `arms`, it serves only those, and gives
        an even share to each that the decision lacks. `context` has the attributes that pick a
        segment. `previous` is the arm that the unit saw last, and is kept while it is in play.
        """
        if type(experiment) is not str:
            experiment = str(experiment)
        decision = self._current().decisions.get(experiment)
        if decision is None and arms is None:
            self._log_unknown(experiment)
            return Choice(default, 1.0, None, False)
        chooser = self._choosers.get(experiment)
        if chooser is None or chooser.decision is not decision:
            if len(self._choosers) >= MAX_CHOOSERS:
                self._choosers.clear()
            chooser = self._choosers[experiment] = Chooser(experiment, decision)
        choice = chooser.choose(unit, None if arms is None else tuple(arms), context, previous)
        return choice or Choice(default, 1.0, None, False)

    def decision(self, experiment: str) -> Decision | None:
        return self._current().decisions.get(str(experiment))

    def decisions(self) -> dict[str, Decision]:
        return self._current().decisions.copy()

    def wait_ready(self, timeout: float | None = None) -> bool:
        """Wait up to `timeout` seconds for the decisions that stood at the start. True if read."""
        return self._current().wait_ready(timeout)

    @property
    def problem(self) -> str | None:
        """Why decisions are not arriving, or None."""
        return self._current().problem

    def close(self) -> None:
        """Stop following. `choose` goes on serving the last decisions."""
        self._closed = True
        self._current().stop()

    def _log_unknown(self, experiment: str) -> None:
        if experiment in self._unknown or len(self._unknown) >= MAX_UNKNOWN_LOGGED:
            return
        if self.problem is None:  # or else its decision may only be unread
            self._unknown.add(experiment)
            log.warning("no experiment is named %.600r, so the default is served", experiment)

    def _current(self) -> Follower:
        """This process's follower, since no thread survives a fork."""
        follower, pid = self._follower, os.getpid()
        if follower.pid == pid:
            return follower
        heir = follower.heir()
        # Of several threads that get here at once, `setdefault` picks one, and needs no lock.
        if follower.heirs.setdefault(pid, heir) is heir:
            self._follower = heir
            if not self._closed:
                heir.start(self)
        return follower.heirs[pid]


def _follow_in_child() -> None:
    """Servers that fork from C skip this hook, and there the first call starts the follower."""
    for client in list(_clients):
        client._current()


_clients: weakref.WeakSet[DecisionClient] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_follow_in_child)
