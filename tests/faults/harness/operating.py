"""For tests that mostly wait on real workers: they overlap, and they read the log as people do."""

import re
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from tests.support.producing import TIMEOUT_S, connection, create_inputs, write
from tests.support.workers import Worker

_AT_ONCE = 6
_LOG_LINE = re.compile(r"\d{4}-\d\d-\d\dT\S+ (INFO|WARNING|ERROR) +(.{1,400})|ucb: (.{1,400})")
_started = {}


def overlapped(scenario):
    """Makes a test of `scenario(job)`. The first to run starts all that were selected."""

    def test(request, broker, tmp_path_factory):
        if not _started:
            pool = ThreadPoolExecutor(_AT_ONCE)
            for item in request.session.items:
                if each := getattr(getattr(item, "function", None), "scenario", None):
                    job = Job(broker.address, tmp_path_factory.mktemp("job"))
                    _started[each] = pool.submit(each, job)
            pool.shutdown(wait=False)
        _started[scenario].result()

    test.scenario = scenario
    return test


class Job:
    """One deployment. Its impressions have no ids, so that one counted twice would show."""

    def __init__(self, address, folder):
        self.address, self.folder = address, folder
        self.name = f"t{uuid.uuid4().hex[:10]}"
        self.impressions, self.clicks = f"{self.name}.impressions", f"{self.name}.clicks"
        self.journal, self.snapshots = f"{self.name}.journal", f"{self.name}.snapshots"
        self.shown = 0
        self._admins = {}

    @property
    def admin(self):
        if self.address not in self._admins:
            self._admins[self.address] = AdminClient(connection(self.address))
        return self._admins[self.address]

    def create_inputs(self, **options):
        create_inputs(self.address, self.name, **options)

    def worker(self, **settings):
        return Worker(self.address, self.name, **{"shards": 2} | settings)

    def show(self, count, partition=0, *, counted=True):
        events = [{"experiment": "x", "arm": "a"}] * count
        write(self.address, self.impressions, events, partition=partition)
        self.shown += count * counted

    def wait_counted(self, worker):
        return worker.wait_counts("x", {"a": (self.shown, 0)})

    def offsets(self, *topics, spec=OffsetSpec.latest):
        """{(topic, partition): offset}; by default of every topic in the cluster."""
        known = self.admin.list_topics(timeout=TIMEOUT_S).topics
        specs = {TopicPartition(t, p): spec() for t in topics or known for p in known[t].partitions}
        answers = self.admin.list_offsets(specs, request_timeout=TIMEOUT_S)
        return {(at.topic, at.partition): each.result().offset for at, each in answers.items()}

    def wait_quiet(self, worker, *topics, quiet_s=4):
        """Until nothing has been written for several of the worker's one-second rounds."""

        def quiet():
            before = self.offsets(*topics)
            time.sleep(quiet_s)
            return self.offsets(*topics) == before

        worker.wait_until(quiet, 60, lambda: "the worker to stop writing")


def done(futures):
    return [future.result(TIMEOUT_S) for future in futures.values()]


def wait_logged(worker, text):
    worker.wait_until(lambda: text in worker.log, describe=lambda: f"{text!r} in the log")


def assert_readable(worker, *, warnings):
    """Every line is one of ours, so there is no traceback, and there are few."""
    lines = [_LOG_LINE.fullmatch(line) for line in worker.log.splitlines()]
    assert all(lines), worker.log
    levels = Counter(line[1] for line in lines)
    assert levels["WARNING"] + levels["ERROR"] <= warnings, worker.log
    assert levels["INFO"] <= 30, worker.log


def refusal(worker, warnings=3):
    """The line with which the worker exits."""
    assert worker.wait_exit() == 1
    assert_readable(worker, warnings=warnings)
    return worker.log.splitlines()[-1]
