"""What may befall a world between two steps. Each returns False if the moment is wrong for it."""

import msgpack

from consumer.core.experiment import Declaration
from consumer.core.portable import Portable, Totals
from consumer.core.records import Declare, Delete, End, Pause
from consumer.kafka.port import Commit
from consumer.stored.journal import PackedImport, StoredPortable
from consumer.stored.schema import converted
from tests.faults.harness.invariants import MANAGED
from tests.faults.harness.world import LAYOUT
from tests.support.recount import YEAR_2099_MS, Event

MISHAPS = []


def mishap(function):
    MISHAPS.append(function)
    return function


@mishap
def kill(world):
    victim = world.rng.choice(world.living)
    victim.kill()
    if world.rng.random() < 0.5:
        victim.lose_session()


@mishap
def stop(world):
    process = world.rng.choice(world.living)
    return False if process.stepping else process.stop()


@mishap
def lose_session(world):
    members = [member for group in world.kafka.groups.values() for member in group.members]
    return bool(members) and world.kafka.expel(world.rng.choice(members))


@mishap
def rebalance(world):
    world.kafka.rebalance(world.kafka.groups[world.rng.choice(LAYOUT.groups)])


@mishap
def expire_offsets(world):
    world.kafka.groups[world.rng.choice(LAYOUT.groups)].commits.clear()


@mishap
def rewind_offsets(world):
    group = world.kafka.groups[LAYOUT.ingest_group]
    for partition, commit in group.commits.items():
        group.commits[partition] = Commit(world.rng.randint(0, commit.offset))
    world.kafka.rebalance(group)


@mishap
def delete_consumed_input(world):
    for partition, commit in world.kafka.groups[LAYOUT.ingest_group].commits.items():
        if _is_current(world, partition, commit):
            world.kafka.log(partition).trim(commit.offset)


@mishap
def add_partition(world):
    world.kafka.add_partitions(world.rng.choice(world.inputs).topic, 1)


@mishap
def create_topic_again(world):
    """Once it has been read: nobody could count what was deleted unread."""
    kafka, topic = world.kafka, world.rng.choice(world.inputs).topic
    for process in [*world.living] * 2:
        world.pass_time(1)
        process.step("ingest")
    commits = kafka.groups[LAYOUT.ingest_group].commits
    for partition in kafka.partitions(topic):
        commit = commits.get(partition, Commit(0))
        if commit.offset < kafka.log(partition).end or not _is_current(world, partition, commit):
            return False
    kafka.delete(topic)
    return kafka.create(topic, world.rng.randint(1, 3))


@mishap
def stall_partition(world):
    """Until another is stalled instead."""
    world.stalled = {world.rng.choice([*world.inputs, *world.kafka.partitions(LAYOUT.journal)])}


@mishap
def open_or_close_transaction(world):
    logs = [world.kafka.log(partition) for partition in world.inputs]
    for log in logs:
        if log.transaction is not None:
            return log.finish()
    return world.rng.choice(logs).begin()


@mishap
def compact_decisions(world):
    for log in world.logs(LAYOUT.decisions):
        log.compact()


@mishap
def send_wild_times(world):
    click, time_ms = world.rng.random() < 0.5, world.rng.choice([0, YEAR_2099_MS])
    world.produce([Event(click, "closing", "a", None, time_ms)] * world.rng.choice([1, 12]))


@mishap
def send_other_type(world):
    mixed = [partition for partition in world.inputs if partition.topic == "events"]
    if not mixed:
        return False
    world.kafka.log(world.rng.choice(mixed)).append(msgpack.packb({"type": "scroll"}))
    world.others["ignored_type"] += 1
    return True


@mishap
def declare(world):
    world.command(Declare(MANAGED, Declaration(("a", "b"), world.rng.choice(["ucb1", None]))))


@mishap
def pause_or_resume(world):
    world.command(Pause(MANAGED, world.rng.choice("ab"), world.rng.random() < 0.7))


@mishap
def import_totals(world):
    """One of a few files, so that some come twice."""
    shown = world.rng.randint(1, 3)
    totals = Totals((shown, 1000), (0, 0), (0.0, 0.0), (0.0, 0.0))
    portable = Portable(MANAGED, ("a", "old"), totals=totals, origins=(f"file {shown}",))
    record = PackedImport(world.now_ms, [(converted(portable, StoredPortable), b"")], [], b"")
    world.command(record, MANAGED)


@mishap
def end(world):
    world.command(End(MANAGED))


@mishap
def delete(world):
    world.command(Delete(MANAGED))


def _is_current(world, partition, commit):
    """Whether a worker made the commit, and for the topic that now has this name."""
    topic = world.kafka.topics[partition.topic]
    return f'"{topic.id}/' in commit.metadata and partition.partition < len(topic.logs)
