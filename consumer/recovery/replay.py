"""A shard as it is now, for anyone but its owner. It needs no worker, and writes nothing."""

from consumer.core.shard import Shard
from consumer.kafka.port import Cluster, UnavailableError
from consumer.kafka.scan import scan
from consumer.recovery.store import SnapshotStore
from consumer.stored import blocks
from consumer.topics import Layout

_TRIES = 5  # its owner may take a snapshot meanwhile, and trim what is being read


def current_shard(cluster: Cluster, layout: Layout, epoch: str, number: int) -> Shard:
    store = SnapshotStore(cluster, layout, epoch, number)
    for _ in range(_TRIES - 1):
        try:
            return _replayed(cluster, store)
        except UnavailableError:
            continue
    return _replayed(cluster, store)


def _replayed(cluster: Cluster, store: SnapshotStore) -> Shard:
    restoring = store.restore()
    try:
        while True:
            next(restoring)
    except StopIteration as done:
        shard: Shard = done.value.shard
        offsets: range = done.value.replay
    for records in scan(cluster, store.journal, offsets):
        for record in records:
            shard.apply(blocks.decode(record.value))
    return shard
