"""A whole deployment on the in-memory Kafka, with the `Admin` that manages it."""

from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

import msgspec

from consumer import Admin
from tests.faults.harness.memory_cluster import MemoryCluster, Network
from tests.faults.harness.world import INPUTS, LAYOUT, World

_CLUSTERS = count()


class Deployment(World):
    def __init__(self, seed=0, *, inputs=INPUTS, **settings):
        super().__init__(seed, inputs={}, **settings)
        self.kafka._created = 1000 * next(_CLUSTERS)  # no two clusters share a topic's id
        for topic in self.settings.input_topics:
            self.kafka.create(topic, inputs.get(topic, 2))
        self.admin, self.admins_network = Admin.from_settings(self.settings), Network()
        self.admin._connected = self._connected

    @contextmanager
    def _connected(self):
        with patch("consumer.admin.admin._now_ms", lambda: self.now_ms), self.feed_on_this_clock():
            yield MemoryCluster(self.kafka, self.admins_network)

    def run(self, events=(), **settings):
        """With a worker, until these and all earlier events have been counted."""
        if not self.living:
            self.start(**settings)
        self.play(events, per_turn=200)
        self.settle()

    def reset(self):
        for process in self.living:
            process.stop()
        for topic in LAYOUT.topics:
            self.kafka.delete(topic)
        for group in LAYOUT.groups:
            self.kafka.groups[group].commits.clear()

    def decisions(self):
        """{experiment: its decision as a dict}, without what tells one cluster from another."""
        return {
            name: msgspec.to_builtins(msgspec.structs.replace(each, epoch="", version=0, time_ms=0))
            for name, each in self.admin.decisions().items()
        }
