"""What the real first release stored, today's worker carries on from, with the input gone.

Both are seen only from outside: as processes, and through their topics and metrics. Nothing expires
in these tests, since all events lie within one `grace`.
"""

import random
import subprocess
import time
from collections import Counter
from contextlib import ExitStack

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from tests.support import releases
from tests.support.producing import TIMEOUT_S, Tail, Writer, connection, create_inputs, read
from tests.support.recount import Event, recount, totals_of
from tests.support.workers import Decisions, Worker, environment

pytestmark = pytest.mark.slow

FIRST_RELEASE = "82570a9"
SHARDS = 2
SETTINGS = {"shards": SHARDS, "kafka_session_timeout_ms": 6_000, "kafka_heartbeat_interval_ms": 500}
WINDOW_MS, DECLARED_WINDOW_MS, GRACE_MS = 1_800_000, 120_000, 300_000
VERSION_AT = 4  # the byte of a stored record that gives its format

ARMS = ["red", "Red", "grün"]
DECLARATIONS = """
[experiments."declared {stored}"]
arms = ["red", "Red", "grün", "never shown"]
policy = "ucb1"
window = "2m"
holdout = 0.1

[experiments."ended unseen {stored}"]
arms = ["red", "Red", "grün"]
"""


@pytest.fixture(scope="module")
def old_ucb(pytestconfig):
    return releases.install(FIRST_RELEASE, pytestconfig)


@pytest.fixture
def site(broker, name, old_ucb, tmp_path, request):
    """The old release has stored everything, and its worker is still running."""
    with ExitStack() as workers:
        site = Site(broker.address, name, old_ucb, workers, random.Random(request.node.name))
        create_inputs(broker.address, name)
        site.start_old(snapshot_interval="1s")
        site.store("in a snapshot", tmp_path)
        site.wait_snapshots(site.old)
        assert site.old.stop() == 0

        site.start_old(snapshot_interval="1h")
        starts = site.journal_offsets(OffsetSpec.earliest())
        site.store("in the journal", tmp_path)
        assert site.journal_offsets(OffsetSpec.earliest()) == starts
        assert site.formats("journal") == site.formats("snapshots") == {1}

        site.delete("impressions", "clicks")
        create_inputs(broker.address, name)
        yield site


def test_nothing_is_lost_in_an_upgrade(site):
    assert site.old.stop() == 0
    worker = site.start_new()
    site.follow_up(0.5)
    site.wait_exact(worker)

    # Once more, from nothing but what today's worker has stored.
    site.wait_snapshots(worker)
    assert worker.stop() == 0
    assert site.formats("journal") | site.formats("snapshots") == {2}
    site.delete("decisions")
    site.follow_up(1)
    site.wait_exact(worker.start())


def test_nothing_is_lost_if_the_upgrade_is_killed_half_way(site):
    assert site.old.stop() == 0
    site.follow_up(0.3)
    for topic, snapshot_interval in ("journal", "1h"), ("snapshots", "1s"):
        with Tail(site.address, f"{site.name}.{topic}") as tail:
            tail.read_all()
            worker = site.start_new(snapshot_interval)
            deadline = time.monotonic() + TIMEOUT_S
            while not any(message.value()[VERSION_AT] == 2 for message in tail.poll(0.2)):
                assert worker.running and time.monotonic() < deadline
                site.fill()
            worker.kill()
        site.follow_up(0.3)
    site.delete("decisions")
    site.follow_up(1)
    site.wait_exact(site.start_new())


def test_an_old_worker_stops_by_itself_and_nothing_is_lost(site):
    worker = site.start_new()
    deadline = time.monotonic() + TIMEOUT_S
    while site.old.running:
        assert worker.running and time.monotonic() < deadline
        site.follow_up(0.02)
        time.sleep(0.1)
    assert site.old.wait_exit() == 1
    assert "format version 2 is unknown" in site.old.log.splitlines()[-1]
    site.follow_up(1)
    site.wait_exact(worker)


class Site:
    """One pipeline, all that was sent to it, and what is still to come."""

    def __init__(self, address, name, old_ucb, workers, rng):
        self.address, self.name = address, name
        self.old = None
        self._old_ucb, self._workers, self._rng = old_ucb, workers, rng
        self._admin, self._writer = AdminClient(connection(address)), Writer(address)
        self._start_ms = int(time.time() * 1000) - GRACE_MS
        self._counted, self._to_come = [], []
        self._endings, self._after_endings = {}, 0

    def start_old(self, **settings):
        self.old = self._start(program=self._old_ucb, **settings).wait_ready()

    def start_new(self, snapshot_interval="1s"):
        return self._start(snapshot_interval=snapshot_interval)

    def store(self, stored, folder):
        """Has the old release store one of everything, under names that end in `stored`."""
        file = folder / "experiments.toml"
        file.write_text(DECLARATIONS.format(stored=stored), encoding="utf-8")
        self._run_old("apply", file)
        for kind in "learnt", "Learnt", "declared", "ended on an arm", "ended on its leader":
            self._begin(f"{kind} {stored}")
        first = Event(False, f"only clicked {stored}", "red", "view", self._start_ms)
        self._send([first._replace(click=True, arm=None)])
        self._to_come.append(first)
        self.wait_exact(self.old)

        self._run_old("end", f"ended on an arm {stored}", "--arm", "grün")
        self._run_old("end", f"ended on its leader {stored}")
        self._run_old("end", f"ended unseen {stored}")
        for kind in "on an arm", "on its leader", "unseen":
            final = self.old.wait_decision(f"ended {kind} {stored}", lambda d: d.get("ended"))
            self._endings[final["experiment"]] = _outcome(final)
        assert self._endings[f"ended on an arm {stored}"]["best_arm"] == "grün"

    def follow_up(self, share):
        """Sends so much of what is still to come."""
        self._rng.shuffle(self._to_come)
        count = round(share * len(self._to_come))
        self._send(self._to_come[:count])
        del self._to_come[:count]

    def fill(self):
        """Makes every shard's journal grow, which is what brings a snapshot about."""
        self._send([Event(False, f"filler {n % 8}", "a", None, self._start_ms) for n in range(800)])

    def wait_snapshots(self, worker):
        """Until all that is now in the journal is in snapshots alone."""
        ends = self.journal_offsets(OffsetSpec.latest())

        def trimmed():
            self.fill()
            return all(
                map(int.__ge__, self.journal_offsets(OffsetSpec.earliest()), ends, strict=True)
            )

        worker.wait_until(trimmed, TIMEOUT_S, lambda: "the journal to be trimmed")
        self.wait_exact(worker)

    def wait_exact(self, worker):
        totals, dropped = self._recount()
        with Decisions(self.address, self.name) as decisions:

            def wrong():
                latest = decisions.latest()
                found = totals_of(latest) | self._dropped(worker)
                return {
                    key: {"found": _shown(found.get(key)), "true": true}
                    for key, true in (totals | dropped).items()
                    if _shown(found.get(key)) != true
                } or self._endings.keys() - latest.keys()

            worker.wait_ready().wait_until(lambda: not wrong(), TIMEOUT_S, wrong)
            latest = decisions.latest()
        assert {name: _outcome(latest[name]) for name in self._endings} == self._endings
        for name, decision in latest.items():
            if name.startswith("declared"):
                assert (decision["policy"], decision["holdout"]) == ("ucb1", 0.1)
                assert {arm["arm"] for arm in decision["arms"]} == {*ARMS, "never shown"}
        assert "Traceback" not in worker.log

    def formats(self, topic):
        return {each.value()[VERSION_AT] for each in read(self.address, f"{self.name}.{topic}")}

    def journal_offsets(self, spec):
        specs = {TopicPartition(f"{self.name}.journal", shard): spec for shard in range(SHARDS)}
        answers = self._admin.list_offsets(specs)
        return [answers[partition].result(TIMEOUT_S).offset for partition in specs]

    def delete(self, *topics):
        names = {f"{self.name}.{topic}" for topic in topics}
        for future in self._admin.delete_topics(list(names)).values():
            future.result(TIMEOUT_S)
        while names & self._admin.list_topics(timeout=TIMEOUT_S).topics.keys():
            time.sleep(0.02)
        self._writer = Writer(self.address)  # the last one's sequence numbers went with the topics

    def _begin(self, experiment):
        """Sends a part of each impression's story, and keeps the rest for after the upgrade."""
        rng, now, later = self._rng, [], []
        for number in range(300):
            # The first release mixed up ids that are small numbers, so it is given none.
            id_ = rng.choice([f"{1000 + number}", f"view-{number}"])
            time_ms = self._start_ms + rng.randrange(30_000)
            shown = Event(False, experiment, rng.choice(ARMS), id_, time_ms)
            delay_ms = rng.choice([0, 5_000, 60_000, DECLARED_WINDOW_MS + 1])
            click = Event(True, experiment, None, id_, time_ms + delay_ms, rng.choice([None, 0.5]))
            prompt_click = click._replace(time_ms=time_ms + 1)
            before, after = rng.choice(
                [
                    ([shown], [click]),
                    ([shown], [shown]),
                    ([prompt_click], [shown]),
                    ([shown, shown, prompt_click], [prompt_click]),
                ]
            )
            now += before
            later += after
        for number in range(20):  # today's worker must tell them apart, in old experiments too
            shown = Event(False, experiment, rng.choice(ARMS), str(number), self._start_ms)
            later += [shown, shown._replace(click=True, arm=None)]
        self._send(now)
        self._to_come += later

    def _send(self, events):
        for event in events:
            topic = f"{self.name}.{'clicks' if event.click else 'impressions'}"
            self._writer.send(topic, event.fields(), time_ms=event.time_ms)
            if event.experiment in self._endings:
                self._after_endings += 1
            else:
                self._counted.append(event)
        self._writer.flush()

    def _recount(self):
        """Totals by experiment, and drops by reason."""
        declared = [each for each in self._counted if each.experiment.startswith("declared")]
        others = [each for each in self._counted if not each.experiment.startswith("declared")]
        totals, dropped = {}, Counter(ended_experiment=self._after_endings)
        for events, window_ms in (declared, DECLARED_WINDOW_MS), (others, WINDOW_MS):
            its_totals, its_drops = recount(events, window_ms, GRACE_MS)
            totals |= its_totals
            dropped.update(its_drops)
        return totals, {reason: dropped[reason] for reason in _REASONS}

    def _dropped(self, worker):
        return {each: worker.metric("ucb_events_dropped_total", reason=each) for each in _REASONS}

    def _start(self, **settings):
        return self._workers.enter_context(Worker(self.address, self.name, **SETTINGS, **settings))

    def _run_old(self, *arguments):
        variables = environment(self.address, self.name, **SETTINGS)
        subprocess.run([*self._old_ucb, *arguments], env=variables, check=True)


_REASONS = "duplicate_impression", "duplicate_click", "ended_experiment"


def _shown(found):
    """An experiment's totals without the arms that have none; anything else as it is."""
    return {a: t for a, t in found.items() if any(t)} if isinstance(found, dict) else found


def _outcome(final):
    arms = [(a["arm"], a["impressions"], a["clicks"], a["weight"]) for a in final["arms"]]
    return {"ended": final.get("ended"), "best_arm": final["best_arm"], "arms": arms}
