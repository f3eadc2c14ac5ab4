"""What operators do to the input topics and their offsets."""

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import NewPartitions

from tests.faults.harness.operating import assert_readable, done, overlapped, wait_logged
from tests.support.producing import create_topics, write


def rewind(job):
    starts = [TopicPartition(job.impressions, partition, 0) for partition in range(2)]
    group = ConsumerGroupTopicPartitions(f"{job.name}.ingest", starts)
    (altered,) = done(job.admin.alter_consumer_group_offsets([group]))
    assert not any(partition.error for partition in altered.topic_partitions)


@overlapped
def test_added_partitions_are_read_from_their_start(job):
    job.create_inputs()
    with job.worker() as worker:
        job.show(100)
        job.wait_counted(worker)
        done(job.admin.create_partitions([NewPartitions(job.impressions, 4)]))
        wait_logged(worker, f"{job.impressions}[3]")
        job.show(20, partition=2)
        job.show(3, partition=3)
        job.wait_counted(worker)
        assert_readable(worker, warnings=3)


@overlapped
def test_a_topic_created_again_is_a_new_source(job):
    def create_again(partitions):
        done(job.admin.delete_topics([job.impressions]))
        create_topics(job.address, {job.impressions: partitions})

    job.create_inputs()
    with job.worker() as worker:
        job.show(100)
        job.wait_counted(worker)
        # Each ends below the old offset, which Kafka's client takes for records lost.
        for count in 50, 40, 30, 20:
            create_again(partitions=1)
            job.show(count)
            job.wait_counted(worker)

        assert worker.stop() == 0
        create_again(partitions=3)
        job.show(500)  # ends above it
        job.wait_counted(worker.start())
        assert_readable(worker, warnings=10)


@overlapped
def test_records_lost_to_retention_are_counted_and_logged(job):
    job.create_inputs()
    with job.worker() as worker:
        job.show(100)
        job.wait_counted(worker)
        assert worker.stop() == 0
        job.show(40, counted=False)
        job.show(7)
        done(job.admin.delete_records([TopicPartition(job.impressions, 0, 140)]))

        job.wait_counted(worker.start())
        wait_logged(worker, f"offsets 100 to 139 of {job.impressions}[0] were deleted")
        lost = {"name": "ucb_events_dropped_total", "reason": "lost_to_retention"}
        worker.wait_until(lambda: worker.metric(**lost) == 40)
        assert_readable(worker, warnings=3)


@overlapped
def test_rewound_offsets_count_nothing_twice(job):
    job.create_inputs()
    with job.worker() as worker:
        job.show(100, partition=0)
        job.show(50, partition=1)
        job.wait_counted(worker)
        assert worker.stop() == 0
        rewind(job)
        job.show(1, partition=0)
        job.show(1, partition=1)

        job.wait_counted(worker.start())
        worker.wait_until(lambda: worker.metric("ucb_records_read_total") >= 152)
        assert_readable(worker, warnings=2)


@overlapped
def test_start_latest_skips_only_what_was_there_at_the_first_run(job):
    job.create_inputs()
    job.show(1_000, counted=False)
    with job.worker(start="latest") as worker:
        worker.wait_ready()
        job.show(10)
        job.wait_counted(worker)
        assert worker.stop() == 0
        job.show(5, partition=1)
        rewind(job)

        worker.start().wait_ready()
        job.show(1)
        job.wait_counted(worker)
        assert not worker.metric("ucb_events_dropped_total")
        assert_readable(worker, warnings=2)


@overlapped
def test_log_append_time_replaces_the_producers_clocks(job):
    job.create_inputs(config={"message.timestamp.type": "LogAppendTime"})
    events = [{"experiment": "x", "arm": "a", "impression_id": n} for n in range(100)]
    write(job.address, job.impressions, events, time_ms=1)
    write(job.address, job.clicks, events[:30], time_ms=10**12)  # thirty years too late
    with job.worker() as worker:
        worker.wait_counts("x", {"a": (100, 30)})
        worker.wait_until(lambda: worker.metric("ucb_stream_time_seconds", shard="0"))
        assert worker.metric("ucb_stream_time_seconds", shard="0") > 1.7e9
        assert_readable(worker, warnings=2)
