"""Declaring, ending and deleting experiments, by writing commands to the journal."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, Self

from consumer.admin.states import COMMAND_KEY, ExperimentState, check_room, current_states
from consumer.core.decision import Decision
from consumer.core.records import Declare, Delete, End
from consumer.errors import InputError
from consumer.kafka.cluster import KafkaCluster
from consumer.kafka.options import client_options
from consumer.kafka.port import Cluster, Partition, Topic
from consumer.kafka.teardown import tear_down
from consumer.serving.feed import read_decisions
from consumer.settings import Settings, declaration, values
from consumer.settings.worker import KEYS
from consumer.stored.journal import encode
from consumer.topics import Layout, shard_of

log = logging.getLogger(__name__)


class Admin:
    """Each method connects, and returns once Kafka has recorded the change. Workers then act on it.

    `shards` and `replication_factor` matter only if `apply` comes before the first worker, and so
    has to create the topics. They should be the workers' own.
    """

    def __init__(
        self,
        bootstrap_servers: str | Sequence[str],
        *,
        name: str = "ucb",
        kafka: Mapping[str, Any] | None = None,
        shards: int = Settings.shards,
        replication_factor: int | None = None,
    ) -> None:
        given = {"name": name, "shards": shards, "replication_factor": replication_factor}
        servers = client_options("admin", bootstrap_servers, kafka)["bootstrap_servers"]
        self._settings = Settings(
            bootstrap_servers=tuple(servers), kafka=dict(kafka or {}), **values.table(given, KEYS)
        )
        self._layout = Layout(self._settings.name)

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(
            settings.bootstrap_servers,
            name=settings.name,
            kafka=settings.kafka,
            shards=settings.shards,
            replication_factor=settings.replication_factor,
        )

    def apply(self, experiments: Mapping[str, Mapping[str, Any]]) -> None:
        """Declare or change these experiments. If one is not valid, none is recorded."""
        if not isinstance(experiments, Mapping):
            raise InputError('experiments must be a mapping, as in {"banner": {"arms": ["a"]}}')
        commands = [Declare(str(name), declaration(name, t)) for name, t in experiments.items()]
        with self._connected() as cluster:
            journal = self._journal_to_declare_in(cluster)
            names = [command.experiment for command in commands]
            known = current_states(cluster, self._layout, journal, names)
            for name in names:
                if name in known and known[name].ended:
                    raise InputError(
                        f"experiment {name!r} has ended, so nothing was applied; leave it out, or "
                        "delete it to start it afresh"
                    )
            check_room(known, commands, journal.partitions)
            self._record(cluster, journal, commands)

    def end(self, experiment: str, arm: str | None = None) -> None:
        """Serve `arm`, or else the leader, from now on. Later events are not counted."""
        name = values.name(experiment)
        kept = None if arm is None else values.name(arm)
        with self._connected() as cluster:
            journal, state = self._find(cluster, name)
            if state.ended and kept not in (None, state.kept):
                served = "its leader" if state.kept is None else repr(state.kept)
                raise InputError(f"experiment {name!r} has already ended, and serves {served}")
            if kept is not None and kept not in state.arms:
                raise values.unknown("arm", kept, state.arms)
            self._record(cluster, journal, [End(name, kept)])

    def delete(self, experiment: str) -> None:
        """Remove the experiment's counts and its decision. New events start it again."""
        name = values.name(experiment)
        with self._connected() as cluster:
            journal, _ = self._find(cluster, name)
            self._record(cluster, journal, [Delete(name)])

    def decisions(self) -> dict[str, Decision]:
        """The newest decision of every experiment."""
        with self._connected() as cluster:
            self._existing(cluster, self._layout.decisions)
            return read_decisions(cluster, self._layout.decisions)

    def reset(self) -> list[str]:
        """With the workers stopped, delete their topics and offsets. Returns the topics deleted."""
        settings, layout = self._settings, self._layout
        return tear_down(settings.bootstrap_servers, settings.kafka, layout.groups, layout.topics)

    @contextmanager
    def _connected(self) -> Iterator[Cluster]:
        settings = self._settings
        with closing(KafkaCluster(settings.bootstrap_servers, settings.kafka)) as cluster:
            yield cluster

    def _existing(self, cluster: Cluster, topic: str) -> Topic:
        if found := cluster.topics([topic]).get(topic):
            return found
        raise InputError(
            f"there is no topic {topic}; check `name` and `bootstrap_servers`, or start a worker"
        )

    def _journal_to_declare_in(self, cluster: Cluster) -> Topic:
        settings, layout = self._settings, self._layout
        if not cluster.topics([layout.journal]):
            cluster.create(layout.specs(settings.shards), settings.replication_factor)
            log.warning(
                "no worker named %s has run yet; created its topics with shards = %d",
                settings.name,
                settings.shards,
            )
        return self._existing(cluster, layout.journal)

    def _find(self, cluster: Cluster, name: str) -> tuple[Topic, ExperimentState]:
        journal = self._existing(cluster, self._layout.journal)
        known = current_states(cluster, self._layout, journal, [name])
        if name not in known:
            raise values.unknown("experiment", name, known)
        return journal, known[name]

    def _record(
        self, cluster: Cluster, journal: Topic, commands: Collection[Declare | End | Delete]
    ) -> None:
        with closing(cluster.writer()) as writer:
            receipts = [
                writer.send(
                    Partition(self._layout.journal, shard_of(c.experiment, journal.partitions)),
                    encode(c),
                    COMMAND_KEY,
                )
                for c in commands
            ]
            for receipt in receipts:
                receipt.offset()
