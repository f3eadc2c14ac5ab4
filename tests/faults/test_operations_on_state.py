"""What operators do to the worker's own topics and settings."""

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    OffsetSpec,
    ResourcePatternType,
    ResourceType,
)

from consumer.stored import journal, snapshot
from consumer.stored.envelope import VERSION
from consumer.topics import Layout, shard_of
from producer_sim.broker import Broker
from tests.faults.harness.operating import assert_readable, done, overlapped, refusal
from tests.support.producing import create_topics, write

OPEN_ACLS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
}


@overlapped
def test_denied_trimming_warns_once_and_the_journal_grows_until_it_is_allowed(job):
    def acl(operation, permission):
        topic = ResourceType.TOPIC, job.journal, ResourcePatternType.LITERAL
        return *topic, "User:*", "*", operation, permission

    def grow_until(condition):
        worker.wait_until(lambda: job.show(2_000) or condition())

    def journal_start():
        return job.offsets(job.journal, spec=OffsetSpec.earliest)[job.journal, 0]

    with Broker(job.folder, properties=OPEN_ACLS) as broker:
        job.address = broker.address
        denial = acl(AclOperation.DELETE, AclPermissionType.DENY)
        grant = acl(AclOperation.ALL, AclPermissionType.ALLOW)
        done(job.admin.create_acls([AclBinding(*grant), AclBinding(*denial)]))
        job.create_inputs()
        with job.worker(shards=1, snapshot_interval="500ms") as worker:
            worker.wait_ready()
            grow_until(lambda: (worker.metric("ucb_snapshots_total") or 0) >= 3)
            job.wait_counted(worker)
            assert worker.log.count("cannot be trimmed") == 1
            assert worker.metric("ucb_trim_denied") == 1
            assert journal_start() == 0

            done(job.admin.delete_acls([AclBindingFilter(*denial)]))
            grow_until(lambda: worker.metric("ucb_trim_denied") == 0)
            assert journal_start() > 0
            job.wait_counted(worker)
            assert_readable(worker, warnings=3)


@overlapped
def test_a_rolling_deploy_changes_the_settings_and_keeps_the_counts(job):
    job.create_inputs()
    with job.worker(policy="ucb1", window="1m") as old:
        job.show(100)
        assert job.wait_counted(old)["policy"] == "ucb1"
        with job.worker(policy="kl-ucb", window="2m") as new:
            new.wait_until(lambda: new.metric("ucb_experiments") is not None)
            job.show(10, partition=0)
            job.show(10, partition=1)
            job.wait_counted(new)
            job.wait_quiet(new, job.journal)  # they do not keep overruling each other

            assert old.stop() == 0
            job.show(1)
            job.wait_counted(new)
            new.wait_decision("x", lambda decision: decision["policy"] == "kl-ucb")
            assert_readable(old, warnings=2)
            assert_readable(new, warnings=2)

    with job.worker(shards=3) as resharded, job.worker(default_experiment="x") as rerouted:
        assert "set shards = 2" in refusal(resharded)
        assert "default_experiment is 'x', but was unset" in refusal(rerouted)


@overlapped
def test_a_journal_with_finite_retention_is_refused(job):
    job.create_inputs()
    job.show(10)
    create_topics(job.address, {job.journal: 2}, {"retention.ms": "604800000"})
    with job.worker() as worker:
        assert f"{job.journal} has retention.ms=604800000" in refusal(worker)
    assert not any(job.offsets(*Layout(job.name).topics).values())


def assert_newer_format_is_refused(job, topic, current):
    job.create_inputs()
    with job.worker() as worker:
        job.show(10)
        job.wait_counted(worker)
        assert worker.stop() == 0
        newer = bytearray(current.seal({}))
        newer[len(current.magic)] = VERSION + 1
        write(job.address, topic, [bytes(newer)], partition=1 - shard_of("x", 2))
        job.show(10)
        before = job.offsets(*Layout(job.name).topics)

        line = refusal(worker.start())
        assert f"{current.noun} format version {VERSION + 1} is unknown" in line
        assert topic in line
        assert job.offsets(*Layout(job.name).topics) == before


@overlapped
def test_an_unknown_journal_version_stops_the_worker_before_it_writes(job):
    assert_newer_format_is_refused(job, job.journal, journal.ENVELOPE)


@overlapped
def test_an_unknown_snapshot_version_stops_the_worker_before_it_writes(job):
    assert_newer_format_is_refused(job, job.snapshots, snapshot.ENVELOPE)
