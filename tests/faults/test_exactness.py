"""The rules that keep a record from being lost or counted twice."""

from unittest.mock import patch

import pytest

from consumer.errors import InputError, StateError
from consumer.kafka.port import Partition
from consumer.settings.paths import Fields
from consumer.stored import decisions
from consumer.topics import shard_of
from consumer.worker import bootstrap
from consumer.worker.decide.publisher import Publisher
from consumer.worker.ingest.inputs import Inputs
from consumer.worker.ingest.packer import Packer
from consumer.worker.ingest.stage import Ingest
from consumer.worker.ingest.task import IngestTask
from tests.faults.harness.cuts import Cut, fails_without
from tests.faults.harness.invariants import MISCOUNT, drops, finish, published
from tests.faults.harness.memory_cluster import Fate
from tests.faults.harness.world import LAYOUT, World
from tests.support.recount import START_MS, Event, recount, traffic

EVENTS = traffic(seed=0, count=600)
FIRST, SECOND, LAST = EVENTS[:200], EVENTS[200:400], EVENTS[400:]


def running(**settings):
    world = World(**settings)
    world.now_ms = EVENTS[-1].time_ms
    world.start()
    world.produce(FIRST)
    world.settle()
    return world


def shown(count, experiment="banner"):
    return [Event(False, experiment, "a", None, START_MS)] * count


@fails_without(
    committing_only_what_is_acknowledged=Cut(
        IngestTask.checkpoint,
        "self._packer.flush()",
        "self._commit(); self._packer.flush()",
        fails_with=MISCOUNT,
    ),
    seeking_back_after_a_failure=Cut(
        IngestTask.__init__,
        "member.seek(",
        "partition in member._positions or member.seek(",
        fails_with=MISCOUNT,
    ),
)
def test_a_lost_send_is_read_again():
    world = running()
    world.produce(SECOND)
    with patch.object(world, "fate", lambda partition: Fate.LOST):
        world.turn()
        world.turn()
    finish(world)


@fails_without(
    starting_afresh_after_a_rebalance=Cut(
        Ingest._step,
        "self._assigned, self._task = assigned, None",
        "self._assigned = assigned",
        fails_with=MISCOUNT,
    )
)
def test_partitions_move_with_sends_in_flight():
    world = running()
    world.kafka.assign = lambda at, members: members[at.partition % len(members)]
    world.produce(SECOND)
    with patch.object(world, "fate", lambda partition: Fate.SLOW):
        world.turn()
    world.start()
    world.produce(LAST)
    for _ in range(5):
        world.turn()
    assert published(world) == recount(EVENTS)[0]
    finish(world)


@fails_without(
    reporting_before_committing=Cut(
        IngestTask.checkpoint,
        "if has_moved :=",
        "self._commit()\n    if has_moved :=",
        fails_with="lost_to_retention",
    )
)
def test_input_deleted_after_it_was_committed_is_not_called_lost():
    world = running()
    world.produce(SECOND)
    world.turn()
    world.once("committed", lambda process: process.kill(), stage="ingest")
    world.turn()
    for partition, commit in world.kafka.groups[LAYOUT.ingest_group].commits.items():
        world.kafka.log(partition).trim(commit.offset)
    world.start()
    finish(world)


@pytest.mark.parametrize("offsets_expire", [False, True])
def test_what_retention_took_is_counted(offsets_expire):
    world = World(inputs={"impressions": 1, "clicks": 1})
    process = world.start()
    world.produce(shown(10))
    world.settle()
    process.stop()
    world.produce(shown(30))
    world.logs("impressions")[0].trim(35)
    if offsets_expire:
        world.kafka.groups.clear()
    world.start()
    world.settle()
    assert (published(world), drops(world)) == (
        {"banner": {"a": (15, 0, 0)}},
        {"lost_to_retention": 25},
    )


@fails_without(
    putting_offsets_back=Cut(
        Inputs._committed,
        "self._commits = self",
        "self._commits |= self",
        fails_with="were not put back",
    )
)
def test_offsets_that_the_group_loses_are_committed_again():
    world = running()
    commits = world.kafka.groups[LAYOUT.ingest_group].commits
    before = commits.copy()
    commits.clear()
    world.settle()
    assert commits == before, "the offsets were not put back"


def test_a_change_of_fields_is_logged(caplog):
    world = running()
    for fields in Fields(), Fields(typed=True):
        assert "[fields]" not in caplog.text
        world.living[0].stop()
        world.start(fields=fields)
        world.settle()
    assert caplog.text.count("last read with other [fields]") == 1


def test_a_truncated_input_stops_the_worker():
    world = running()
    del world.logs("impressions")[0].history[-1]
    with pytest.raises(StateError, match=r"impressions\[0\] now ends at offset"):
        world.settle()


def test_a_rewind_does_not_go_before_a_late_start():
    world = World(start="latest")
    world.now_ms = EVENTS[-1].time_ms
    world.produce(FIRST)
    world.events.clear()
    process = world.start()
    world.settle()
    world.produce(SECOND)
    world.settle()
    process.stop()
    world.kafka.groups.clear()
    world.start()
    finish(world)


@fails_without(
    confirming_the_topic_after_a_fetch=Cut(
        Packer._pack, "self._confirm()", "pass", fails_with=MISCOUNT
    ),
    confirming_the_topic_after_a_truncation=Cut(
        IngestTask.read, "except StateError", "except ()", fails_with="Kafka has lost records"
    ),
)
def test_a_topic_created_again_in_the_middle_of_a_step_is_a_new_source():
    for records, detects_truncation in (30, False), (3, False), (3, True):
        create_again_during_a_fetch(records, detects_truncation)


def create_again_during_a_fetch(records, detects_truncation):
    world = World(inputs={"impressions": 1, "clicks": 1})
    world.detects_truncation = detects_truncation
    world.start()
    world.produce(shown(10))
    world.settle()

    def create_again(process):
        world.kafka.delete("impressions")
        world.kafka.create("impressions", 1)
        world.produce(shown(records))

    world.once("poll", create_again, stage="ingest")
    world.turn()
    finish(world)


def read_again_by(world, **settings):
    """A worker that is refused counts nothing. One that is let in reads all the input again."""
    world.living[0].stop()
    world.kafka.groups.clear()
    before = published(world)
    world.start(**settings)
    try:
        world.settle()
    except InputError as error:
        assert "ucb reset" in str(error)
    assert published(world) == before, "events were counted twice"


@fails_without(
    a_fixed_default_experiment=Cut(
        bootstrap._check_charter,
        "(charter.default_experiment, settings.default_experiment)",
        "(0, 0)",
        fails_with="counted twice",
    )
)
def test_a_change_of_default_experiment_counts_nothing_twice():
    assert shard_of("a", 2) != shard_of("d", 2)
    world = World(default_experiment="a")
    world.start()
    world.produce(shown(10, experiment=None))
    world.settle()
    read_again_by(world, default_experiment="d")


@fails_without(
    a_fixed_shard_count=Cut(
        bootstrap._check_charter,
        "(charter.shards, settings.shards)",
        "(0, 0)",
        fails_with="DID NOT RAISE",
    )
)
def test_a_change_of_shard_count_is_refused():
    world = running()
    for topic in LAYOUT.journal, LAYOUT.snapshots, LAYOUT.decisions:
        world.kafka.add_partitions(topic, 1)
    world.start(shards=3)
    with pytest.raises(InputError, match="shards is 3, but was 2"):
        world.turn()


@fails_without(
    a_fixed_hash=Cut(
        bootstrap._check_charter, "(charter.routing, ROUTING)", "(0, 0)", fails_with="DID NOT RAISE"
    )
)
def test_a_change_of_routing_hash_is_refused():
    world = running()
    world.start()
    with patch.object(bootstrap, "ROUTING", "other"), pytest.raises(InputError, match="routing"):
        world.turn()


@fails_without(
    publishing_again=Cut(
        Publisher.audit, "version < sent.version", "False", fails_with="stale decision stands"
    )
)
def test_compaction_does_not_keep_a_zombies_decision():
    world = World()
    world.start()
    for _ in range(2):
        world.produce(shown(5))
        world.settle()
    log = world.kafka.log(Partition(LAYOUT.decisions, shard_of("banner", 2)))
    log.append(log.history[0].value, b"banner")
    log.compact()
    assert decisions.decode(log.history[-1].value).arms[0].impressions == 5
    world.settle()
    assert published(world) == {"banner": {"a": (10, 0, 0)}}, "the stale decision stands"
