"""Managing experiments, by writing commands to the journal."""

import logging
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from consumer.admin.changes import Change, change
from consumer.admin.states import COMMAND_KEY, check_room, current_standings
from consumer.core.commands import Standing, after
from consumer.core.decision import Decision
from consumer.core.experiment import Declaration
from consumer.core.portable import Outcome
from consumer.core.records import Command, Declare, Delete, End, Pause
from consumer.errors import InputError
from consumer.kafka.cluster import KafkaCluster
from consumer.kafka.options import client_options
from consumer.kafka.port import Cluster, Partition, Topic
from consumer.kafka.teardown import tear_down
from consumer.serving.feed import read_decisions
from consumer.settings import Settings, declaration, values
from consumer.settings.experiments import table_of
from consumer.settings.worker import KEYS
from consumer.stored.journal import encode
from consumer.topics import Layout, shard_of

log = logging.getLogger(__name__)

_BYTES_IN_FLIGHT = 4 << 20  # more could time out while they wait to be sent

Names = str | int | Iterable[str | int]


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
        self._has_workers_settings = False

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        admin = cls(
            settings.bootstrap_servers,
            name=settings.name,
            kafka=settings.kafka,
            shards=settings.shards,
            replication_factor=settings.replication_factor,
        )
        admin._settings = settings
        # Settings that only say where Kafka is are not the workers' own.
        plain = Settings()
        admin._has_workers_settings = any(
            getattr(settings, key) != getattr(plain, key)
            for key in ("sides", "impression_topics", "segment_by")
        )
        return admin

    def apply(
        self, experiments: Mapping[str, Mapping[str, Any]], *, dry_run: bool = False
    ) -> list[Change]:
        """Declare or change these experiments. If one is not valid, none is recorded.

        One that has ended is left as it is. With `dry_run`, nothing is recorded or created.
        """
        if not isinstance(experiments, Mapping):
            raise InputError('experiments must be a mapping, as in {"banner": {"arms": ["a"]}}')
        commands = [Declare(str(name), declaration(name, t)) for name, t in experiments.items()]
        with self._connected() as cluster:
            journal = cluster.topics([self._layout.journal]).get(self._layout.journal)
            names = [command.experiment for command in commands]
            known = current_standings(cluster, self._layout, journal, names) if journal else {}
            changes = [self._plan(known, command) for command in commands]
            check_room(known, journal.partitions if journal else self._settings.shards)
            if not dry_run:
                for each in changes:
                    if each.loss:
                        log.warning("experiment %r will lose %s", each.experiment, each.loss)
                running = [each for each in commands if not known[each.experiment].ended]
                self._record(cluster, journal or self._create_topics(cluster), running)
        return changes

    def pause(self, experiment: str, arm: str) -> None:
        """Give the arm no weight until it is resumed. Its counts stay, and so does all else."""
        self._command([Pause(values.name(experiment), values.name(arm))])

    def resume(self, experiment: str, arm: str) -> None:
        self._command([Pause(values.name(experiment), values.name(arm), paused=False)])

    def end(self, experiment: Names, arm: str | None = None) -> dict[str, str | None]:
        """Serve `arm`, or else the leader, from now on. Later events are not counted.

        Returns the arm of each, or None where that is a leader which a worker has yet to name.
        """
        kept = None if arm is None else values.name(arm)
        ended = self._command([End(name, kept) for name in _names(experiment)])
        return {name: standing.kept for name, standing in ended.items()}

    def delete(self, experiment: Names) -> None:
        """Remove the experiment's counts and its decision. Only later events start it again."""
        names = _names(experiment)
        with self._connected() as cluster:
            journal, _ = self._find(cluster, names)
            before_ms = _now_ms() + 1
            self._record(cluster, journal, [Delete(name, before_ms) for name in names])

    def declarations(self, experiment: Names = ()) -> dict[str, dict[str, Any]]:
        """As `apply` takes them. By default, those of every declared experiment that is running."""
        names = _names(experiment)
        with self._connected() as cluster:
            _, known = self._find(cluster, names)
        for name in names:
            if known[name].declaration is None:
                raise InputError(f"experiment {name!r} was learnt from its events, not declared")
        wanted = names or sorted(name for name in known if not known[name].ended)
        return {name: table_of(found) for name in wanted if (found := known[name].declaration)}

    def decisions(self) -> dict[str, Decision]:
        """The newest decision of every experiment."""
        with self._connected() as cluster:
            self._existing(cluster, self._layout.decisions)
            return read_decisions(cluster, self._layout.decisions)

    def export_to(self, path: Path | str, experiment: Names = ()) -> list[str]:
        """Save declarations, endings and counts, by default of all. Returns the names saved."""
        from consumer.admin.transfer.exporting import take_export
        from consumer.admin.transfer.file import write_export

        with self._connected() as cluster:
            journal = self._existing(cluster, self._layout.journal)
            export = take_export(cluster, self._layout, journal, _names(experiment))
        write_export(export, Path(path))
        return sorted(name for name, each in export.experiments.items() if each.portable.arms)

    def import_from(
        self,
        path: Path | str,
        experiment: Names = (),
        *,
        recount: bool = False,
        dry_run: bool = False,
    ) -> list[Outcome]:
        """Add a file's experiments, by default all. If one is refused, none is recorded.

        Counts that are here already are passed over. With `recount`, only ended ones bring any.
        """
        from consumer.admin.transfer.file import read_export
        from consumer.admin.transfer.importing import for_recount, only, plan_import

        export = only(read_export(Path(path)), _names(experiment))
        export = for_recount(export) if recount else export
        with self._connected() as cluster:
            journal = cluster.topics([self._layout.journal]).get(self._layout.journal)
            with values.about(path):
                for name, (portable, *_) in export.experiments.items():
                    if not portable.ended:
                        self._check_defined(name, portable.declaration, portable.goal)
                plan = plan_import(cluster, self._settings, journal, export, _now_ms())
            if not dry_run:
                if journal is None:
                    self._create_topics(cluster)
                self._write(cluster, plan.records)
        return [each for each in plan.outcomes if export.experiments[each.experiment].portable.arms]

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

    def _create_topics(self, cluster: Cluster) -> Topic:
        settings, layout = self._settings, self._layout
        cluster.create(layout.specs(settings.shards), settings.replication_factor)
        log.warning(
            "no worker named %s has run yet; created its topics with shards = %d",
            settings.name,
            settings.shards,
        )
        return self._existing(cluster, layout.journal)

    def _plan(self, known: dict[str, Standing], command: Declare) -> Change:
        """Brings `known` up to date with the command."""
        name, declared = command.experiment, command.declaration
        before = known.get(name) or Standing()
        if before.ended:
            return Change(name, "ended")
        self._check_defined(name, declared)
        with values.about(f"experiment {name!r}"):
            known[name] = after(before, command)
        return change(name, before, known[name])

    def _check_defined(
        self, name: str, declaration: Declaration | None, goal: str | None = None
    ) -> None:
        if not self._has_workers_settings:
            return
        declared = declaration or Declaration()
        goals = filter(None, [goal, declared.goal, *(declared.watch or ())])
        with values.about(f"experiment {name!r}"):
            _check_among("goal", goals, self._settings.sides[1:])
            _check_among("attribute", declared.segment_by or (), self._settings.segment_by)

    def _command(self, commands: Sequence[End | Pause]) -> dict[str, Standing]:
        """Record all of them or none, and say how they leave their experiments."""
        with self._connected() as cluster:
            journal, known = self._find(cluster, [command.experiment for command in commands])
            standings = {}
            for command in commands:
                with values.about(f"experiment {command.experiment!r}"):
                    standings[command.experiment] = after(known[command.experiment], command)
            self._record(cluster, journal, commands)
        return standings

    def _find(self, cluster: Cluster, names: list[str]) -> tuple[Topic, dict[str, Standing]]:
        journal = self._existing(cluster, self._layout.journal)
        known = current_standings(cluster, self._layout, journal, names)
        for name in names:
            if name not in known:
                raise values.unknown("experiment", name, known)
        return journal, known

    def _record(self, cluster: Cluster, journal: Topic, commands: Iterable[Command]) -> None:
        records = ((shard_of(c.experiment, journal.partitions), encode(c)) for c in commands)
        self._write(cluster, records)

    def _write(self, cluster: Cluster, records: Iterable[tuple[int, bytes]]) -> None:
        """Each is given after its shard."""
        with closing(cluster.writer()) as writer:
            receipts, size = [], 0
            for shard, record in records:
                partition = Partition(self._layout.journal, shard)
                receipts.append(writer.send(partition, record, COMMAND_KEY))
                if (size := size + len(record)) > _BYTES_IN_FLIGHT:
                    size = 0
                    receipts[-1].offset()
            for receipt in receipts:
                receipt.offset()


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


def _check_among(kind: str, names: Iterable[str], defined: Collection[str]) -> None:
    for name in names:
        if name not in defined:
            error = values.unknown(kind, name, defined)
            raise InputError(f"the workers' settings do not define it: {error}")


def _names(given: Names) -> list[str]:
    several = (
        given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    )
    return list(dict.fromkeys(map(values.name, several)))
