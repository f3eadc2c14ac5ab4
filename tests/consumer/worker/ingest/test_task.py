from consumer.core.records import Block
from consumer.stored import blocks
from consumer.worker.ingest.batching import ENOUGH_ROWS
from tests.faults.harness.invariants import published
from tests.faults.harness.world import LAYOUT, World
from tests.support.recount import START_MS, Event


def test_large_fetches_share_a_block_that_goes_as_soon_as_no_more_is_waiting():
    world = World(shards=1, inputs={"impressions": 1, "clicks": 1})
    world.start()
    world.settle()
    world.portion = lambda at, available: min(available, ENOUGH_ROWS)
    world.produce([Event(False, "e", "a", None, START_MS)] * 3 * ENOUGH_ROWS)
    for _ in range(4):
        world.turn(seconds=0)
    [log] = world.logs(LAYOUT.journal)
    records = [blocks.decode(record.value) for record in log.history]
    assert [len(r.events.rows) for r in records if isinstance(r, Block)] == [3 * ENOUGH_ROWS]
    world.settle()
    assert published(world) == {"e": {"a": (3 * ENOUGH_ROWS, 0, 0)}}
