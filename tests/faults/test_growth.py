"""What a worker holds, in memory and in Kafka, is bounded by its traffic and its settings."""

import gc
import tracemalloc
from tracemalloc import Filter

from msgspec import structs

from consumer.recovery.store import SnapshotStore
from consumer.topics import shard_of
from consumer.worker.decide.control import ControlWriter
from consumer.worker.decide.owned_shard import OwnedShard
from tests.faults.harness.cuts import Cut, fails_without
from tests.faults.harness.invariants import owned_shards
from tests.faults.harness.world import LAYOUT, World
from tests.support.recount import WINDOW_MS, Event, traffic
from tests.support.shards import RULES

SHARDS = 4
NAMES = {shard_of(name, SHARDS): name for name in map(str, range(100))}


def kept_bytes(world, topic):
    return sum(len(r.value) for log in world.logs(topic) for r in log.read(log.start, log.end))


def steady(windows):
    """Yields the world after each half of a window."""
    world = World(snapshot_interval_ms=WINDOW_MS)
    world.start()
    events = traffic(seed=0, count=200 * windows, span_ms=windows * WINDOW_MS)
    for start in range(0, len(events), 100):
        world.play(events[start : start + 100], per_turn=25)
        yield world


@fails_without(
    snapshots=Cut(
        OwnedShard.wants_snapshot,
        "since_s >= interval_s",
        "False",
        fails_with="journal kept growing",
    ),
    trimming_snapshots=Cut(
        SnapshotStore.save,
        "self._snapshots, keep_from",
        "self._snapshots, 0",
        fails_with="snapshots kept growing",
    ),
)
def test_entries_journal_and_snapshots_stop_growing():
    sizes = [
        (
            sum(len(shard.join) for shard in owned_shards(world).values()),
            kept_bytes(world, LAYOUT.journal),
            kept_bytes(world, LAYOUT.snapshots),
        )
        for world in steady(60)
    ]
    kept = "entries", "journal", "snapshots"
    for what, series in zip(kept, zip(*sizes, strict=True), strict=True):
        assert 0 < max(series[80:]) < 1.5 * max(series[:40]), f"{what} kept growing"


def test_the_heap_stops_growing():
    def heap_bytes():
        """What the product has allocated, less the records, which the in-memory Kafka keeps."""
        gc.collect()
        makers_of_records = "*/stored/envelope.py", "*/stored/decisions.py", "*/publisher.py"
        filters = [Filter(True, "*/consumer/*"), *(Filter(False, f) for f in makers_of_records)]
        return sum(t.size for t in tracemalloc.take_snapshot().filter_traces(filters).traces)

    sizes = []
    try:
        for half, _ in enumerate(steady(60)):
            if half == 5:  # with the kernels loaded
                tracemalloc.start()
            if half in (60, 118):
                sizes.append(heap_bytes())
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 30_000  # numpy keeps some small buffers


def test_an_idle_worker_writes_nothing():
    *_, world = steady(3)
    world.settle(seconds=60)
    writes = world.kafka.writes
    for _ in range(50):
        world.turn(3_600)
    assert world.kafka.writes == writes


def flood(world, shards, turns):
    """Impressions that never expire, since no click comes. Returns what each shard then holds."""
    for _ in range(turns):
        world.produce(
            Event(False, NAMES[shard], "a", str(world.rng.random()), world.now_ms)
            for shard in shards
            for _ in range(100)
        )
        world.turn()
    world.settle()
    return [len(shard.join) for _, shard in sorted(owned_shards(world).items())]


@fails_without(
    sharing=Cut(
        ControlWriter._limit,
        "self._rules.max_pending, others",
        "self._rules.max_pending, []",
        fails_with="no room was given up",
    ),
    sharing_between_workers=Cut(
        ControlWriter.maintain,
        "self._cluster.commits(self._group) | ",
        "",
        fails_with="no room was given up",
    ),
)
def test_max_pending_is_shared_over_shards_and_workers():
    world = World(shards=SHARDS, rules=structs.replace(RULES, max_pending=2_000))
    world.kafka.assign = lambda at, members: members[at.partition % len(members)]
    world.start(), world.start()
    assert flood(world, [0], 30) == [2_000, 0, 0, 0]
    assert flood(world, [1], 3) == [1_700, 300, 0, 0], "no room was given up"
    assert flood(world, [0, 1], 30) == [1_000, 1_000, 0, 0]
    assert flood(world, range(SHARDS), 30) == [500] * SHARDS


def test_a_shard_gets_its_room_back():
    world = World(shards=SHARDS, rules=structs.replace(RULES, max_pending=2_000))
    world.start()
    assert flood(world, range(SHARDS), 10) == [500] * SHARDS
    world.pass_time(600)
    world.produce([Event(click, "later", "a", None, world.now_ms) for click in (False, True) * 20])
    world.settle()
    assert flood(world, [2], 30) == [0, 0, 2_000, 0]
