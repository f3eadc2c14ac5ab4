"""Creates the worker's topics, and refuses ones that would lose or double counts.

The first worker writes a *charter*: the settings that decide which shard an event goes to. It
names the journal's topic id, the *epoch*. Every later worker must agree with the charter, and a
running one checks again and again that the journal still has that id.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress

from consumer.core.records import Command, Configure, Source
from consumer.errors import InputError, StateError
from consumer.kafka.port import Cluster, Partition, RefusedError, Topic, UnavailableError
from consumer.kafka.scan import scan
from consumer.settings import Settings
from consumer.stored import charter as charters
from consumer.stored import journal as journals
from consumer.stored.charter import Charter
from consumer.topics import (
    KEEP_ALL,
    KEEP_NEWEST,
    MAX_MESSAGE_BYTES,
    ROUTING,
    Layout,
    holds_largest_record,
)

log = logging.getLogger(__name__)


def open_topics(cluster: Cluster, settings: Settings) -> Charter:
    """The charter in force, which this worker writes if it is the first."""
    layout = Layout(settings.name)
    cluster.create(layout.specs(settings.shards), settings.replication_factor)
    topics = cluster.topics(layout.topics)
    if len(topics) < len(layout.topics):
        raise UnavailableError("waiting for the worker's own topics to appear")
    _check_topics(cluster, layout, topics, settings.shards)

    charter = _read(cluster, Partition(layout.charter, 0), topics[layout.journal].id)
    charter = charter or _write_charter(cluster, settings, topics)
    _check_charter(charter, settings)
    return charter


def _write_charter(cluster: Cluster, settings: Settings, topics: Mapping[str, Topic]) -> Charter:
    """Returns the one that stands, since another worker's may come first."""
    layout = Layout(settings.name)
    home, epoch = Partition(layout.charter, 0), topics[layout.journal].id
    if used := _used_topic(cluster, layout, topics):
        # A worker that began a moment ago wrote its charter before anything else.
        if charter := _read(cluster, home, epoch):
            return charter
        _check_same_journal(cluster, layout, epoch, used)
    starts = _latest(cluster, settings) if settings.start == "latest" and not used else {}
    ours = Charter(epoch, settings.shards, ROUTING, settings.default_experiment, starts)
    with closing(cluster.writer()) as writer:
        writer.send(home, charters.encode(ours)).offset()
    if not (charter := _read(cluster, home, epoch)):
        raise UnavailableError(f"waiting to read {layout.charter} back")
    return charter


def check_epoch(topics: Mapping[str, Topic], layout: Layout, charter: Charter) -> None:
    journal = topics.get(layout.journal)
    if journal is None:
        raise StateError(
            f"{layout.journal} was deleted, and the counts with it; see docs/guarantees.md"
        )
    if journal.id != charter.epoch:
        raise StateError(f"{layout.journal} was deleted and created again; restart the worker")


def create_again(cluster: Cluster, settings: Settings, topic: str) -> None:
    """One of the worker's own topics, which was deleted under it."""
    spec = Layout(settings.name).specs(settings.shards)[topic]
    try:
        cluster.create({topic: spec}, settings.replication_factor)
    except RefusedError as error:
        raise RefusedError(f"{topic} was deleted, and must be created again: {error}") from error
    log.warning("%s was deleted, and has been created again", topic)


class TopicsChangedError(UnavailableError):
    """An input topic is gone, or is another under the same name."""


class InputTopics:
    """Fetches go by name, and a topic created again under its name is a new source."""

    def __init__(self, cluster: Cluster, settings: Settings, charter: Charter) -> None:
        self._cluster, self._settings, self._charter = cluster, settings, charter
        self._names, self._layout = input_topics(settings), Layout(settings.name)
        self._known: dict[str, Topic] = {}

    def confirm(self) -> dict[str, Topic]:
        """The topics as they are now, if they are the ones of the last call."""
        layout = self._layout
        own = layout.journal, layout.decisions, layout.dead_letters
        topics = self._cluster.topics([*self._names, *own])
        check_epoch(topics, layout, self._charter)
        # A send to a topic that is gone would time out, again and again.
        if layout.decisions not in topics:
            raise StateError(f"{layout.decisions} was deleted; restart the worker to fill it again")
        if layout.dead_letters not in topics:
            create_again(self._cluster, self._settings, layout.dead_letters)
        known, self._known = self._known, {}
        if missing := ", ".join(name for name in self._names if name not in topics):
            raise TopicsChangedError(f"waiting for input topics to be created: {missing}")
        if new := ", ".join(name for name in known if topics[name].id != known[name].id):
            raise TopicsChangedError(f"{new} was created again, and will be read from its start")
        self._known = {name: topics[name] for name in self._names}
        return self._known


def input_topics(settings: Settings) -> list[str]:
    return sorted(settings.input_topics)


def sources(topics: Mapping[str, Topic]) -> Iterator[tuple[Partition, Source]]:
    for name, topic in topics.items():
        for number in range(topic.partitions):
            yield Partition(name, number), f"{topic.id}/{number}"


def _latest(cluster: Cluster, settings: Settings) -> dict[Source, int]:
    present = dict(sources(cluster.topics(input_topics(settings))))
    return {present[at]: offset for at, offset in cluster.offsets(present, "stable").items()}


def _read(cluster: Cluster, home: Partition, epoch: str) -> Charter | None:
    stored = [charters.decode(record.value) for batch in scan(cluster, home) for record in batch]
    if any(each.epoch == epoch for each in stored) and stored[-1].epoch != epoch:
        raise _copied(f"{home.topic} has been given the charter of another journal")
    return next((charter for charter in stored if charter.epoch == epoch), None)


def _used_topic(cluster: Cluster, layout: Layout, topics: Mapping[str, Topic]) -> str | None:
    """One that a worker has written to. `Admin` may come before the first, and is no sign."""
    names = layout.journal, layout.snapshots, layout.charter, layout.decisions
    partitions = [at for at, _ in sources({name: topics[name] for name in names})]
    ends = cluster.offsets(partitions, "end")
    written = [at for at in partitions if ends[at]]
    if other := next((at for at in written if at.topic != layout.journal), None):
        return other.topic
    records = (record for at in written for batch in scan(cluster, at) for record in batch)
    by_admin = Command | Configure | journals.PackedImport
    only_commands = all(isinstance(journals.decode(record.value), by_admin) for record in records)
    return None if only_commands else layout.journal


def _check_same_journal(cluster: Cluster, layout: Layout, epoch: str, used: str) -> None:
    """For topics that have been used, but have no charter of their journal.

    Shards know the input that they have counted by its topics' ids. A copy has new ids, so all of
    it would be counted on top. If offsets were committed for this very journal, it is no copy, and
    only the charter has gone.
    """
    if not any(epoch in each.metadata for each in cluster.commits(layout.ingest_group).values()):
        raise _copied(f"{used} holds records that were not written for this {layout.journal}")


def _copied(sign: str) -> StateError:
    return StateError(
        f"{sign}: the worker's topics were copied from another cluster, or the journal was created "
        "again. Going on would count events twice or lose them; run on the original topics, or "
        "recount with `ucb reset --yes`, as docs/backup.md describes"
    )


def _check_size_limit(topic: str, configs: Mapping[str, str]) -> None:
    if not holds_largest_record(limit := configs.get("max.message.bytes", str(MAX_MESSAGE_BYTES))):
        raise InputError(
            f"topic {topic} has max.message.bytes={limit}, which is less than the worker may "
            f"write; set max.message.bytes={MAX_MESSAGE_BYTES} on it"
        )


def _check_topics(
    cluster: Cluster, layout: Layout, topics: Mapping[str, Topic], shards: int
) -> None:
    kept = [layout.journal, layout.snapshots, layout.charter]
    for topic, required in (
        dict.fromkeys(kept, KEEP_ALL) | {layout.decisions: KEEP_NEWEST}
    ).items():
        configs = cluster.configs(topic)
        for key, value in required.items():
            if configs.get(key) != value:
                raise InputError(
                    f"topic {topic} has {key}={configs.get(key)}, so Kafka would delete records "
                    f"that are still needed; set {key}={value} on it"
                )
        _check_size_limit(topic, configs)
    with suppress(RefusedError):  # a worker may be allowed only to write there
        _check_size_limit(layout.dead_letters, cluster.configs(layout.dead_letters))
    existing = topics[layout.journal].partitions
    if existing != shards:
        raise InputError(
            f"shards is {shards}, but {layout.journal} has {existing} partitions and that is "
            f"fixed; set shards = {existing}, or start afresh with `ucb reset --yes`"
        )
    for topic in layout.snapshots, layout.decisions:
        if topics[topic].partitions < shards:
            raise InputError(f"topic {topic} needs {shards} partitions, one for each shard")


def _check_charter(charter: Charter, settings: Settings) -> None:
    fixed = {
        "shards": (charter.shards, settings.shards),
        "default_experiment": (charter.default_experiment, settings.default_experiment),
        "the routing hash": (charter.routing, ROUTING),
    }
    for key, (original, ours) in fixed.items():
        if original != ours:
            was, now = ("unset" if value is None else repr(value) for value in (original, ours))
            raise InputError(
                f"{key} is {now}, but was {was} when the journal was created, and a change could "
                "count events twice; set it back, or start afresh with `ucb reset --yes`"
            )
