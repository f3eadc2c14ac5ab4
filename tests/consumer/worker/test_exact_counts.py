"""A million awkward events through a real worker, against a recount."""

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.support.producing import TIMEOUT_S, Writer, connection, create_inputs
from tests.support.recount import SETTINGS, recount, totals_of, traffic
from tests.support.workers import Decisions, Worker

PARTITIONS = {"impressions": 6, "clicks": 4}


@pytest.fixture(scope="module")
def events():
    return traffic(seed=1, count=1_000_000)


@pytest.fixture(scope="module")
def truth(events):
    return recount(events)


def send(address, name, events):
    topics = f"{name}.impressions", f"{name}.clicks"
    with Writer(address) as writer:
        for event in events:
            writer.send(topics[event.click], event.fields(), time_ms=event.time_ms)


def assert_exact(worker, truth):
    totals, dropped = truth
    with Decisions(worker.address, worker.name) as decisions:
        worker.wait_until(
            lambda: totals_of(decisions.latest()) == totals,
            describe=lambda: f"{totals}, not {totals_of(decisions.latest())}",
        )
    for experiment, arms in totals.items():
        for arm, (impressions, clicks, _) in arms.items():
            labels = {"experiment": experiment, "arm": arm}
            assert worker.metric("ucb_impressions_total", **labels) == impressions
            assert worker.metric("ucb_clicks_total", **labels) == clicks
    for reason in "duplicate_impression", "duplicate_click":
        worker.wait_until(
            lambda r=reason: worker.metric("ucb_events_dropped_total", reason=r) == dropped[r]
        )


def test_counts_equal_a_recount(broker, name, events, truth):
    create_inputs(broker.address, name, **PARTITIONS)
    send(broker.address, name, events)
    with Worker(broker.address, name, **SETTINGS) as worker:
        assert_exact(worker, truth)
        assert worker.stop() == 0


def test_counts_survive_a_kill_when_input_and_journal_are_gone(broker, name, events, truth):
    create_inputs(broker.address, name, **PARTITIONS)
    inputs = [
        TopicPartition(f"{name}.{side}", number)
        for side, count in PARTITIONS.items()
        for number in range(count)
    ]
    group = Consumer(connection(broker.address) | {"group.id": f"{name}.ingest"})

    def journal_is_trimmed():
        shards = (TopicPartition(f"{name}.journal", number) for number in range(8))
        return all(group.get_watermark_offsets(shard, TIMEOUT_S)[0] > 0 for shard in shards)

    with Worker(broker.address, name, snapshot_interval="1s", **SETTINGS) as worker:
        worker.wait_ready()
        send(broker.address, name, events[:400_000])
        worker.wait_until(journal_is_trimmed)
        send(broker.address, name, events[400_000:500_000])
        worker.kill()

        consumed = [at for at in group.committed(inputs, TIMEOUT_S) if at.offset > 0]
        admin = AdminClient(connection(broker.address))
        deletions = admin.delete_records(consumed).values()
        assert sum(deletion.result(TIMEOUT_S).low_watermark for deletion in deletions) > 100_000
        group.close()

        worker.start()
        send(broker.address, name, events[500_000:])
        assert_exact(worker, truth)
        assert not worker.metric("ucb_events_dropped_total", reason="lost_to_retention")
