"""Creates the worker's topics, and refuses ones that would lose or double counts."""

from collections.abc import Iterator, Mapping

from consumer.core.commands import Source
from consumer.errors import InputError, StateError
from consumer.kafka.log import Cluster, Partition, Topic, UnavailableError
from consumer.layout import KEEP_ALL, KEEP_NEWEST, ROUTING, Layout
from consumer.settings import Settings
from consumer.wire import charter as charters
from consumer.wire.charter import Charter
from consumer.worker.scan import scan


def found(cluster: Cluster, settings: Settings) -> Charter:
    """The charter in force, which this worker writes if it is the first."""
    layout = Layout(settings.name)
    cluster.create(layout.specs(settings.shards), settings.replication_factor)
    topics = cluster.topics(layout.topics)
    if len(topics) < len(layout.topics):
        raise UnavailableError("waiting for the worker's own topics to appear")
    _check_topics(cluster, layout, topics, settings.shards)

    epoch = topics[layout.journal].id
    home = Partition(layout.charter, 0)
    if not (charter := _read(cluster, home, epoch)):
        starts = _latest(cluster, settings) if settings.start == "latest" else {}
        ours = Charter(epoch, settings.shards, ROUTING, settings.default_experiment, starts)
        writer = cluster.writer()
        try:
            writer.send(home, charters.encode(ours)).offset()
        finally:
            writer.close()
        if not (charter := _read(cluster, home, epoch)):  # another worker's may have come first
            raise UnavailableError(f"waiting to read {layout.charter} back")
    _check_charter(charter, settings)
    return charter


def check_epoch(topics: Mapping[str, Topic], layout: Layout, charter: Charter) -> None:
    journal = topics.get(layout.journal)
    if journal is None:
        raise UnavailableError(f"waiting for {layout.journal}, which has disappeared")
    if journal.id != charter.epoch:
        raise StateError(f"{layout.journal} was deleted and created again; restart the worker")


class TopicsChangedError(UnavailableError):
    """An input topic is gone, or is another under the same name."""


class InputTopics:
    """Fetches go by name, and a topic created again under its name is a new source."""

    def __init__(self, cluster: Cluster, settings: Settings, charter: Charter) -> None:
        self._cluster, self._charter = cluster, charter
        self._names, self._layout = input_topics(settings), Layout(settings.name)
        self._known: dict[str, Topic] = {}

    def confirm(self) -> dict[str, Topic]:
        """The topics as they are now, if they are the ones of the last call."""
        topics = self._cluster.topics([*self._names, self._layout.journal])
        check_epoch(topics, self._layout, self._charter)
        known, self._known = self._known, {}
        if missing := ", ".join(name for name in self._names if name not in topics):
            raise TopicsChangedError(f"waiting for input topics to be created: {missing}")
        if new := ", ".join(name for name in known if topics[name].id != known[name].id):
            raise TopicsChangedError(f"{new} was created again, and will be read from its start")
        self._known = {name: topics[name] for name in self._names}
        return self._known


def input_topics(settings: Settings) -> list[str]:
    return sorted({*settings.impression_topics, *settings.click_topics})


def sources(topics: Mapping[str, Topic]) -> Iterator[tuple[Partition, Source]]:
    for name, topic in topics.items():
        for number in range(topic.partitions):
            yield Partition(name, number), f"{topic.id}/{number}"


def _latest(cluster: Cluster, settings: Settings) -> dict[Source, int]:
    present = dict(sources(cluster.topics(input_topics(settings))))
    return {present[at]: offset for at, offset in cluster.offsets(present, "stable").items()}


def _read(cluster: Cluster, home: Partition, epoch: str) -> Charter | None:
    stored = [charters.decode(record.value) for batch in scan(cluster, home) for record in batch]
    return next((charter for charter in stored if charter.epoch == epoch), None)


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
