"""What must be true of a world that has come to rest, whatever happened in it."""

from collections import Counter, defaultdict

import msgpack

from consumer.core.experiment import Rules
from consumer.core.records import Block, Declare, Delete, End, Import
from consumer.core.shard import Shard
from consumer.recovery.store import SnapshotStore
from consumer.stored import blocks, decisions, snapshot
from tests.faults.harness.memory_cluster import MemoryCluster
from tests.faults.harness.world import LAYOUT
from tests.support.recount import WINDOW_MS, YEAR_2099_MS, Event, recount, totals_of, without_zeros
from tests.support.shards import exact_drops, stored

# Operators declare, import, end and delete this one. It has only impressions without ids, so that
# the order of the journal alone says what it should hold.
MANAGED = "managed"
MISCOUNT = "the last decisions differ from a recount"


def finish(world):
    """Bring the world to rest with every pending entry expired, and check it."""
    world.pass_time(15)
    last_ms = max(event.time_ms for event in world.events if event.time_ms < YEAR_2099_MS)
    # Twice, since a stale event is held from the time of whatever is read beside it.
    for closing_ms in last_ms + 2 * WINDOW_MS, last_ms + 4 * WINDOW_MS:
        world.now_ms = max(world.now_ms, closing_ms)
        for partition in world.inputs:
            for side in world.settings.sides_of(partition.topic):
                closing = Event(side > 0, "closing", "a", None, closing_ms)
                closing = closing._replace(goal=world.settings.sides[side])
                world.produce([closing] * 3, [partition])
        world.settle()
    check(world)


def check(world):
    journals = [[blocks.decode(r.value) for r in log.history] for log in world.logs(LAYOUT.journal)]
    owned = owned_shards(world)
    assert sorted(owned) == list(range(len(journals))), "a shard has no owner"
    for number, commands in enumerate(journals):
        unbroken = _fold(commands, world.logs(LAYOUT.decisions)[number])
        assert stored(owned[number]) == stored(unbroken), "an owner's shard is not its journal's"
        restored = _restore(world, number, commands)
        assert stored(restored) == stored(unbroken), "a restored shard is not its journal's"

    unmanaged = [event for event in world.events if event.experiment != MANAGED]
    totals, dropped = recount(unmanaged, setups=world.setups)
    dropped += world.others
    managed, dropped["ended_experiment"], seen = _follow_managed(journals)
    assert seen == sum(event.experiment == MANAGED for event in world.events), "events vanished"
    if managed is not None:
        totals[MANAGED] = {arm: (count, 0, 0.0) for arm, count in managed.items()}
    found = published(world)
    true = {name: arms for name, arms in totals.items() if arms or name == MANAGED}
    for name, setup in world.setups.items():
        true = {name: {}, **{(name, goal): {} for goal in setup.goals[1:]}} | true
    wrong = {n: (found.get(n), true.get(n)) for n in found | true if found.get(n) != true.get(n)}
    assert not wrong, f"{MISCOUNT}: {wrong}"
    assert not any(shard.join.pending for shard in owned.values()), "entries never expired"
    exact, shown = exact_drops(owned.values()), drops(world)
    assert exact == +dropped, f"dropped {exact}, and a recount has {+dropped}"
    # Where units are counted again, a drop may be taken back, which a counter cannot show.
    del exact["switched_arm"]
    assert shown >= exact if world.setups else shown == exact, f"the metrics have {shown}"
    letters = {record.value for record in world.logs(LAYOUT.dead_letters)[0].history}
    assert letters == world.bad_values, "dead letters are missing"


def check_restorable(world):
    """This one must be true at every moment."""
    for log, snapshots in zip(*map(world.logs, [LAYOUT.journal, LAYOUT.snapshots]), strict=True):
        indices, reach = defaultdict(set), 0
        for record in snapshots.read(snapshots.start, snapshots.end):
            piece = snapshot.decode(record.value)
            indices[piece.attempt].add(piece.index)
            if piece.section == "end" and len(indices[piece.attempt]) > piece.index:
                reach = max(reach, piece.offset)
        assert reach >= log.start, "no whole snapshot reaches the start of the journal"


def owned_shards(world):
    stages = [process.worker.decide for process in world.living if process.worker.decide]
    return {n: each.shard for stage in stages for n, each in stage.shards.items() if each.live}


def published(world):
    """The totals in each experiment's last record, which is the one that compaction keeps."""
    last = {r.key: r.value for log in world.logs(LAYOUT.decisions) for r in log.history}
    return without_zeros(totals_of({k.decode(): msgpack.unpackb(v) for k, v in last.items() if v}))


def drops(world):
    """By reason, as the metrics have them, in the shape that `recount` gives."""
    found = Counter()
    for process in world.living:
        for view in process.worker.view().shards.values():
            found.update(view.dropped)
    found["unjoined_click"] = found.pop("late_click", 0) + found.pop("unmatched_click", 0)
    del found["refused_declaration"]  # no input record
    return +found


def _fold(commands, decisions_log):
    """A shard that never stopped. Every decision, even a zombie's, must be one that it gives."""
    by_version = defaultdict(list)
    for record in decisions_log.history:
        if record.value:
            decision = decisions.decode(record.value)
            by_version[decision.version].append(decision)
    shard = Shard(Rules())
    for version, command in enumerate(commands):
        shard.apply(command)
        for decision in by_version.pop(version, ()):
            again = shard.decide(decision.experiment, decision.epoch, version, decision.time_ms)
            assert decision == again, f"{decision} was published, and the journal gives {again}"
    assert not by_version, "a decision is from beyond the journal"
    return shard


def _restore(world, number, commands):
    epoch = world.kafka.topics[LAYOUT.journal].id
    task = SnapshotStore(MemoryCluster(world.kafka), LAYOUT, epoch, number).restore()
    try:
        while True:
            next(task)
    except StopIteration as done:
        shard, replay = done.value
    for offset in replay:
        shard.apply(commands[offset])
    return shard


def _follow_managed(journals):
    """Its impressions by arm (None if it is gone), how many came after its end, and in all."""
    arms, ended, too_late, seen, origins = None, False, 0, set(), set()
    for command in (command for commands in journals for command in commands):
        if getattr(command, "experiment", MANAGED) != MANAGED:
            continue
        match command:
            case Declare() if arms is None:
                arms = Counter()
            case End() if arms is not None:
                ended = True
            case Delete():
                arms, ended, origins = None, False, set()
            case Import(experiments=[(each, _)]) if not ended and each.origins not in origins:
                origins.add(each.origins)
                arms = arms or Counter()
                arms.update(dict(zip(each.arms, each.totals.impressions, strict=True)))
            case Block(events=events) if MANAGED in events.experiments:
                sources = [source for source, count in command.runs for _ in range(count)]
                rows = events.rows[["offset", "experiment", "arm"]].tolist()
                for source, (offset, experiment, arm) in zip(sources, rows, strict=True):
                    if events.experiments[experiment] != MANAGED or (source, offset) in seen:
                        continue
                    seen.add((source, offset))
                    if ended:
                        too_late += 1
                    else:
                        arms = arms or Counter()
                        arms[events.arms[arm]] += 1
    return arms, too_late, len(seen)
