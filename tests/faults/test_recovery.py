"""Snapshots and trimming never cost a count, and state that cannot be trusted stops the worker."""

import random
from collections import deque
from contextlib import suppress
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from consumer.core.decision import final
from consumer.core.records import End
from consumer.errors import StateError
from consumer.kafka.port import Partition, UnavailableError
from consumer.recovery.store import SnapshotStore
from consumer.stored import blocks, decisions, snapshot
from consumer.stored.envelope import _HEADER, Envelope, checksum
from consumer.topics import shard_of
from consumer.worker.decide.stage import Decide
from consumer.worker.worker import Worker
from tests.faults.harness.cuts import Cut, fails_without
from tests.faults.harness.invariants import check_restorable, finish, owned_shards, published
from tests.faults.harness.memory_cluster import MemoryCluster
from tests.faults.harness.world import LAYOUT, World
from tests.support.recount import Event, recount, traffic
from tests.support.shards import new_shard, stored

EVENTS = traffic(seed=0, count=900)
JOURNAL, SNAPSHOTS = Partition(LAYOUT.journal, 0), Partition(LAYOUT.snapshots, 0)


def trimmed_world():
    """One shard, whose journal has been trimmed."""
    world = World(shards=1)
    world.now_ms = EVENTS[-1].time_ms
    world.start()
    world.produce(EVENTS[:300])
    world.settle()
    assert world.kafka.log(JOURNAL).start > 0
    return world


def bare_store():
    world = World(shards=1)
    cluster = MemoryCluster(world.kafka)
    cluster.create(LAYOUT.specs(1), None)
    for _ in range(30):
        world.kafka.log(JOURNAL).append(b"")
    return world, cluster, SnapshotStore(cluster, LAYOUT, "epoch", 0)


def complete(task):
    deque(task, maxlen=0)


@fails_without(
    reading_back=Cut(
        SnapshotStore.save, "if not any(", "if False and not any(", fails_with="snapshot .*reaches"
    ),
)
def test_the_journal_is_kept_until_its_snapshot_has_been_read_back():
    world, cluster, store = bare_store()
    saving = store.save(cluster.writer(), new_shard(), 10, "only")
    next(saving)
    world.kafka.log(SNAPSHOTS).hidden.add(1)  # acknowledged, and yet lost
    try:
        complete(saving)
    except UnavailableError as error:
        assert "read back" in str(error)
    complete(store.restore())


TRIMMING_TOO_FAR = {
    "sparing_unfinished_snapshots": Cut(
        SnapshotStore.save,
        "attempts if attempt.offset",
        "attempts if attempt.complete and attempt.offset",
        fails_with="snapshot .*reaches",
    ),
    "sparing_later_snapshots": Cut(
        SnapshotStore.save,
        "if attempt.offset >= offset)",
        "if attempt.offset == offset)",
        fails_with="snapshot .*reaches",
    ),
}


@fails_without(**TRIMMING_TOO_FAR)
def test_a_zombies_trim_spares_a_later_snapshot_that_began_before_its_own():
    world, cluster, store = bare_store()
    first, *rest = snapshot.encode(new_shard(), "epoch", 20, "owner")
    world.kafka.log(SNAPSHOTS).append(first)

    def owner_finishes(call):
        while call == "trim" and rest:
            world.kafka.log(SNAPSHOTS).append(rest.pop(0))
            world.kafka.log(JOURNAL).trim(20)

    cluster.network.call = owner_finishes
    complete(store.save(cluster.writer(), new_shard(), 10, "zombie"))
    assert not rest
    complete(store.restore())


@fails_without(**TRIMMING_TOO_FAR)
def test_writers_that_race_at_random_always_leave_a_snapshot_to_restore():
    for seed in range(150):
        race(random.Random(seed))


def race(rng):
    world, cluster, store = bare_store()
    shard = new_shard()
    waiting = [store.save(cluster.writer(), shard, rng.randrange(30), name) for name in "abcd"]

    def others_move(call):
        check_restorable(world)
        while waiting and rng.random() < (0.8 if call == "trim" else 0.2):
            task = waiting.pop(rng.randrange(len(waiting)))
            with suppress(StopIteration, UnavailableError):
                next(task)
                waiting.append(task)

    cluster.network.call = others_move
    with patch.object(snapshot, "PIECE_BYTES", len(stored(shard)[0]) // 6):
        while waiting:
            others_move("trim")


@fails_without(
    restoring_again=Cut(
        Decide._restore_again,
        "member.drop(partition)",
        "member.seek(partition, self._cluster.offsets([partition], 'start')[partition]); continue",
        fails_with="was published, and the journal gives",
    )
)
def test_a_worker_that_wakes_behind_a_trim_restores_again():
    world = trimmed_world()
    sleeper, other = world.living[0], world.start()
    sleeper.lose_session()
    world.produce(EVENTS[300:])
    for _ in range(20):
        world.turn(processes=[other])
    assert world.kafka.log(JOURNAL).start > sleeper.worker.decide.shards[0].offset
    other.stop()
    finish(world)


def assert_stops_and_writes_nothing(world, message):
    world.living[0].stop()
    writes = world.kafka.writes
    world.start()
    with pytest.raises(StateError, match=message):
        for _ in range(20):
            world.turn()
    assert world.kafka.writes == writes, "it wrote before it stopped"


@fails_without(
    stopping=Cut(
        SnapshotStore.restore,
        "if offset < start:",
        "offset = start\n    if False:",
        fails_with="DID NOT RAISE",
    )
)
def test_a_journal_that_no_snapshot_reaches_stops_the_worker():
    world = trimmed_world()
    snapshots = world.kafka.log(SNAPSHOTS)
    snapshots.trim(snapshots.end)
    assert_stops_and_writes_nothing(world, "no snapshot in .* reaches that far")


def test_a_journal_that_ends_before_its_snapshot_stops_the_worker():
    world = trimmed_world()
    log = world.kafka.log(JOURNAL)
    del log.history[log.start - 1 :]
    assert_stops_and_writes_nothing(world, "Kafka has lost records")


def from_a_later_release(record):
    """Whole, and with a body that this release could read: only its version tells."""
    body = record[_HEADER.size :]
    return _HEADER.pack(record[:4], 3, checksum(3, body)) + body


VERSION_CHECK = Cut(
    Envelope.open, "not 1 <= version <= VERSION", "False", fails_with="DID NOT RAISE"
)


@fails_without(
    the_version_check=VERSION_CHECK,
    reading_before_writing=Cut(
        Worker.step_ingest, " and self.decide.started", "", fails_with="wrote before it stopped"
    ),
)
def test_a_journal_of_an_unknown_format_stops_the_worker():
    world = trimmed_world()
    log = world.kafka.log(JOURNAL)
    assert blocks.decode(log.history[0].value)
    log.append(from_a_later_release(log.history[0].value))
    assert_stops_and_writes_nothing(world, "journal format version 3")


@fails_without(the_version_check=VERSION_CHECK)
def test_a_snapshot_of_an_unknown_format_stops_the_worker():
    world = trimmed_world()
    log = world.kafka.log(SNAPSHOTS)
    log.append(from_a_later_release(log.history[0].value))
    assert_stops_and_writes_nothing(world, "snapshot format version 3")


def test_a_journal_created_again_stops_the_worker():
    world = trimmed_world()
    world.kafka.delete(LAYOUT.journal)
    world.kafka.create(LAYOUT.journal, 1)
    world.produce(EVENTS[300:])
    with pytest.raises(StateError, match="was deleted and created again"):
        world.settle()
    assert world.kafka.log(JOURNAL).end == 0


@pytest.mark.parametrize("turns", [1, 30], ids=["restoring", "live"])
def test_a_deleted_journal_stops_the_worker(turns):
    world = trimmed_world()
    world.living[0].stop()
    world.start()
    for _ in range(turns):
        world.turn()
    assert world.living[0].worker.decide.started == (turns > 1)
    world.kafka.delete(LAYOUT.journal)
    with pytest.raises(StateError, match=r"ucb\.journal was deleted, and the counts"):
        world.settle()


@pytest.mark.parametrize("seed", range(6))
def test_live_workers_replace_deleted_snapshots_from_memory(seed, caplog):
    world = World(seed)
    world.now_ms = EVENTS[-1].time_ms
    world.kafka.assign = lambda at, members: members[at.partition % len(members)]
    world.start(), world.start()
    world.produce(EVENTS[:300])
    world.settle()
    assert all(log.start for log in world.logs(LAYOUT.journal))
    world.produce(EVENTS[300 : 300 + 120 * seed])
    for _ in range(seed):  # so that some snapshots are under way
        world.turn()
    world.kafka.delete(LAYOUT.snapshots)
    world.settle()
    assert caplog.text.count("ucb.snapshots was deleted, and has been created again") == 1
    check_restorable(world)
    for process in world.living:
        process.kill()
    world.start()
    finish(world)


def test_counts_are_exact_where_nothing_may_be_trimmed():
    world = World(shards=1)
    world.now_ms, world.kafka.may_trim = EVENTS[-1].time_ms, False
    for part in EVENTS[:450], EVENTS[450:]:
        process = world.start()
        world.produce(part)
        world.settle()
        assert process.worker.view().shards[0].trim_denied
        process.kill()
    world.start()
    finish(world)


def test_a_shard_that_cannot_be_restored_stops_no_other_and_fails_the_health_check():
    world = World(shards=2)
    world.now_ms = EVENTS[-1].time_ms
    process = world.start()
    world.produce(EVENTS[:300])
    world.settle()
    process.stop()
    world.produce(EVENTS[300:])
    readable = world.kafka.log

    def leaderless(partition):
        if partition == SNAPSHOTS:
            raise UnavailableError("it has no leader")
        return readable(partition)

    with patch.object(world.kafka, "log", leaderless):
        process = world.start()
        for _ in range(60):
            world.turn(2)
    others = {name: arms for name, arms in recount(EVENTS)[0].items() if shard_of(name, 2) == 1}
    assert others and others.items() <= published(world).items()
    assert "ucb.journal[0] has been stuck" in process.worker.view().problem
    finish(world)
    assert process.worker.view().problem is None


def test_after_a_restart_live_experiments_are_published_before_dormant_ones():
    world = World()
    process = world.start()
    world.produce(Event(False, f"dormant {n}", "a", None, world.now_ms) for n in range(3_000))
    world.pass_time(30 * 86_400)
    world.produce([Event(False, "today", "a", None, world.now_ms)])
    world.settle()
    assert process.worker.owned()[0].experiment == "today"
    process.stop()
    log = world.logs(LAYOUT.decisions)[shard_of("today", 2)]
    before = log.end
    world.start()
    world.settle()
    assert [record.key for record in log.history[before:]].index(b"today") < 100


def test_an_ending_that_was_published_but_never_concluded_keeps_its_arm():
    """As format version 1 leaves it, if no snapshot has followed."""
    world = World(shards=1)
    process = world.start()
    world.produce([Event(click, "e", "leader", None, world.now_ms) for click in (False, True)])
    world.produce([Event(False, "e", "other", None, world.now_ms)] * 9)
    world.settle()
    process.stop()
    world.command(End("e"))
    log = world.logs(LAYOUT.decisions)[0]
    last = replace(
        decisions.decode(log.history[-1].value), version=world.kafka.log(JOURNAL).end - 1
    )
    log.append(decisions.encode(final(last, "other"), "msgpack"), b"e")
    world.start()
    world.settle()
    assert owned_shards(world)[0].ended["e"].best_arm == "other"
    assert decisions.decode(log.history[-1].value).version > last.version
