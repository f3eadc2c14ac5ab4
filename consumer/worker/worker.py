"""The stages of one worker, each brought up when what it needs is there."""

from collections.abc import Mapping

from consumer.core.decision import Decision
from consumer.kafka.port import WorkerCluster
from consumer.monitor.view import View
from consumer.serving.feed import Feed
from consumer.settings import Settings
from consumer.stored.charter import Charter
from consumer.topics import Layout
from consumer.worker.bootstrap import open_topics
from consumer.worker.clock import Clock
from consumer.worker.decide.stage import Decide
from consumer.worker.ingest.stage import Ingest

_STARTING_REST_S = 0.02  # between looks at whether decide is far enough for another stage to begin
_FEED_REST_S = 0.2  # once the feed has caught up, reading less often is cheaper


class Worker:
    """Each `step_*` method may have a thread of its own. It returns how long to rest."""

    def __init__(self, cluster: WorkerCluster, settings: Settings, clock: Clock) -> None:
        self.decide: Decide | None = None
        self.ingest: Ingest | None = None
        self._feed: Feed | None = None
        self._cluster, self._settings, self._clock = cluster, settings, clock
        self._charter: Charter | None = None

    def step_decide(self) -> float:
        if self.decide is None:
            self._charter = self._charter or open_topics(self._cluster, self._settings)
            self.decide = Decide(self._cluster, self._settings, self._charter, self._clock)
        self.decide.step(self._feed.decisions if self._feed and self._feed.caught_up else None)
        return 0.0

    def step_ingest(self) -> float:
        if not (self._charter and self.decide and self.decide.started):
            return _STARTING_REST_S
        if self.ingest is None:
            self.ingest = Ingest(self._cluster, self._settings, self._charter, self._clock)
        return self.ingest.step()

    def step_feed(self) -> float:
        if self.decide is None:
            return _STARTING_REST_S
        if self._feed is None:
            topic = Layout(self._settings.name).decisions
            self._feed = Feed(self._cluster, topic, on_record=self.decide.publisher.note_seen)
        self._feed.poll(1.0 if self._feed.caught_up else 0.05)
        return _FEED_REST_S if self._feed.caught_up else 0.0

    def close_decide(self) -> None:
        if self.decide:
            self.decide.close()

    def close_ingest(self) -> None:
        if self.ingest:
            self.ingest.close()

    def close_feed(self) -> None:
        if self._feed:
            self._feed.close()

    def view(self) -> View:
        decide, ingest = self.decide, self.ingest
        if decide is None:
            return View(waiting_for="starting")
        shards = {number: owned.view for number, owned in dict(decide.shards).items()}
        restored = decide.started and all(s.restore_remaining is None for s in shards.values())
        unfed = None if self._feed and self._feed.caught_up else "reading the published decisions"
        return View(
            problem=decide.watchdog.problem or (ingest.watchdog.problem if ingest else None),
            waiting_for=unfed if restored else "restoring shards",
            shards=shards,
            lag=ingest.lag if ingest else {},
            records_read=ingest.records_read if ingest else 0,
            retimed=ingest.odd_times["retimed"] if ingest else 0,
            straggling=ingest.odd_times["straggling"] if ingest else 0,
            decisions_published=decide.publisher.published,
        )

    def owned(self) -> list[Decision]:
        return self.decide.publisher.owned() if self.decide else []

    def published(self) -> Mapping[str, Decision]:
        return self._feed.decisions.copy() if self._feed else {}
