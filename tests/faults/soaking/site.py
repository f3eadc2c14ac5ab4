"""The brokers and workers of a soak, as an operator sees them: by metadata and metrics."""

import re
import time
from collections import Counter

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from tests.support.producing import connection

SHARDS = 8
PATIENCE_S = 240

# Or a frozen broker would keep the soak itself waiting for a minute.
_IMPATIENT = {
    "reconnect.backoff.max.ms": 500,
    "socket.timeout.ms": 2_000,
    "socket.connection.setup.timeout.ms": 2_000,
}


class Site:
    def __init__(self, brokers, name):
        self.brokers, self.name = brokers, name
        self.address = ",".join(broker.address for broker in brokers)
        self.workers = []  # those that should be running and answering
        self._admin = AdminClient(connection(self.address) | _IMPATIENT)

    def wait(self, what, condition):
        """Returns `condition()` once it is true. No worker may exit meanwhile."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            for worker in self.workers:
                assert worker.running, f"a worker exited by itself:\n{worker.log[-3000:]}"
            try:
                if result := condition():
                    return result
            except KafkaException:
                pass
            assert time.monotonic() < deadline, f"waited {PATIENCE_S} s for {what}"
            time.sleep(0.25)

    def wait_shared(self):
        """Until each shard is live on one worker, and each worker has some."""

        def shared():
            held = [_live_shards(worker) for worker in self.workers]
            return all(held) and sorted(n for each in held for n in each) == list(range(SHARDS))

        self.wait(f"{len(self.workers)} workers to share the shards", shared)

    def wait_flowing(self):
        """Until each worker has read more input and published more decisions."""
        for metric in "ucb_records_read_total", "ucb_decisions_published_total":
            before = {worker: _total(worker, metric) for worker in self.workers}
            self.wait(metric, lambda m=metric, b=before: all(_total(w, m) > b[w] for w in b))

    def wait_in_sync(self):
        def in_sync():
            topics = self._admin.list_topics(timeout=2).topics.values()
            partitions = [each for topic in topics for each in topic.partitions.values()]
            return partitions and all(len(each.isrs) == len(self.brokers) for each in partitions)

        self.wait("every replica to be in sync", in_sync)

    def leader(self, topic, partition):
        """The broker, or None."""
        described = self._admin.list_topics(topic, timeout=2).topics[topic].partitions
        node = described[partition].leader if partition in described else -1
        return self.brokers[node - 1] if node > 0 else None

    def trimmed(self, topic):
        """The offset at which each shard's partition starts."""
        specs = {TopicPartition(topic, shard): OffsetSpec.earliest() for shard in range(SHARDS)}

        def starts():
            self._admin.list_topics(timeout=2)  # or it would keep asking former leaders
            answers = self._admin.list_offsets(specs, request_timeout=5)
            return [answers[partition].result().offset for partition in specs]

        return self.wait(f"the start of {topic}", starts)

    def dropped(self):
        totals = Counter()
        for worker in self.workers:
            for labels, value in _samples(worker, "ucb_events_dropped_total"):
                reason = re.search(r'reason="(\w+)"', labels)[1]
                totals[re.sub("late_|unmatched_", "unjoined_", reason)] += int(value)
        return dict(+totals)


def _samples(worker, metric):
    found = re.findall(rf"^{metric}(\S*) (\S+)$", worker.get("/metrics")[1], re.MULTILINE)
    return [(labels, float(value)) for labels, value in found]


def _total(worker, metric):
    return sum(value for _, value in _samples(worker, metric))


def _live_shards(worker):
    if worker.get("/readyz")[0] != 200:
        return []
    return [int(re.search(r"\d+", labels)[0]) for labels, _ in _samples(worker, "ucb_experiments")]
