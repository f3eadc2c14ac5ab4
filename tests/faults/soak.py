"""Three workers and three brokers under load and faults, against a recount. See docs/soak.md."""

import argparse
import random
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from consumer import Admin
from producer_sim.broker import cluster
from tests.faults.soaking import shop, verifier
from tests.faults.soaking.faults import ROUND
from tests.faults.soaking.load import GRACE_MS, PARTITIONS, WINDOW_MS, Load
from tests.faults.soaking.site import Site
from tests.support.naming import Audience
from tests.support.producing import create_topics
from tests.support.recount import totals_of, without_zeros
from tests.support.workers import Decisions, Worker

NAME = "soak"
IMPRESSION_TOPICS = f"{NAME}.impressions", f"{NAME}.late-impressions"
SETTINGS = {
    "impression_topics": ",".join([*IMPRESSION_TOPICS, f"{NAME}.visits"]),
    "goals": shop.goals_variable(f"{NAME}.orders"),
    "fields_time": "time",
    "decision_interval": "500ms",  # or the verifier would have millions of decisions to compare
    "window": f"{WINDOW_MS}ms",
    "grace": f"{GRACE_MS}ms",
    "snapshot_interval": "2s",
    "kafka_session_timeout_ms": 6_000,  # the least that Kafka allows
}


class Outcome(NamedTuple):
    truth: verifier.Truth
    faults: Counter
    faults_with_trims: int  # those during which both the journal and the snapshots were trimmed
    decisions: int
    logs: list[str]


def soak(folder, faults, *, least_faults, least_events, events_per_second, seed=0):
    """Raises unless every fault lands and the counts come out exact. Logs stay in `folder`."""
    rng, landed, faults_with_trims = random.Random(seed), Counter(), 0
    with _site(folder, seed) as site, ThreadPoolExecutor(1) as pool:
        load = Load(site.address, NAME, events_per_second, seed)
        Admin(site.address, name=NAME).apply(load.shop.tables())
        loading = pool.submit(load.run)
        try:
            _settle(site)
            starts = _starts(site)
            for number, fault in enumerate(faults, 1):
                _say(f"{number:3} {fault.__name__}, after {load.sent:,} events")
                fault(site, rng)
                _settle(site)
                landed[fault.__name__] += 1
                before, starts = starts, _starts(site)
                faults_with_trims += all(map(list.__ne__, before, starts, strict=True))
                if number >= least_faults and load.sent >= least_events:
                    break
        finally:
            load.stop()
            loading.result()  # if it failed, that is why a wait did

        _say(f"recounting {load.sent:,} events")
        truth = verifier.recount(
            site.address, IMPRESSION_TOPICS, f"{NAME}.clicks", WINDOW_MS, GRACE_MS
        )
        truth = verifier.with_shop(truth, site.address, NAME, load.shop.setups, WINDOW_MS, GRACE_MS)
        assert truth.records >= load.sent, "Kafka lost events that it had acknowledged"
        _await_truth(site, truth)
        decisions = verifier.check_history(site.address, NAME)
        assert all(_starts(site)[0]), "some shard's journal was never trimmed"
        return Outcome(truth, landed, faults_with_trims, decisions, [w.log for w in site.workers])


@contextmanager
def _site(folder, seed):
    # Shorter, and a busy machine would fence brokers all the time.
    properties = {"broker.session.timeout.ms": 4_000}
    with cluster(folder, properties=properties) as brokers, ExitStack() as stack:
        site = Site(brokers, NAME)
        settings = SETTINGS | {"segment_by": ",".join(Audience(seed).attributes)}
        for number in range(3):
            worker = stack.enter_context(Worker(site.address, NAME, **settings))
            path = folder / f"worker-{number}.log"
            stack.callback(lambda w=worker, path=path: path.write_text(w.log))
            site.workers.append(worker)
        site.wait("the workers' topics", lambda: site.leader(f"{NAME}.journal", 0))
        create_topics(
            site.address,
            {f"{NAME}.{t}": count for t, count in (PARTITIONS | shop.PARTITIONS).items()},
        )
        yield site


def _settle(site):
    site.wait_in_sync()
    site.wait_shared()
    site.wait_flowing()


def _starts(site):
    return site.trimmed(f"{NAME}.journal"), site.trimmed(f"{NAME}.snapshots")


def _await_truth(site, truth):
    with Decisions(site.address, NAME) as decisions:

        def published():
            return without_zeros(totals_of(decisions.latest()))

        def dropped():
            return verifier.drops_of(decisions.latest()) | {
                "malformed": site.dropped()["malformed"]
            }

        for found, true in (published, truth.counts), (dropped, truth.dropped):
            try:
                site.wait("the true counts", lambda found=found, true=true: found() == true)
            except AssertionError as error:
                last = found()
                wrong = [key for key in true | last if last.get(key) != true.get(key)]
                error.add_note(f"{len(wrong)} of {len(true)} are wrong, among them:")
                for key in wrong[:10]:
                    error.add_note(f"{key!r}: found {last.get(key)}, true {true.get(key)}")
                raise
    # A counter cannot show that a drop was taken back, so the metrics may be a little higher.
    shown = site.dropped()
    assert all(shown[r] >= n for r, n in truth.dropped.items() if r != "switched_arm"), shown


def _until_interrupted(rng):
    """Rounds of faults. A first Ctrl-C ends them, so that the soak so far is still verified."""

    def interrupt(*_):
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, interrupt)
    while True:
        for fault in rng.sample(ROUND, len(ROUND)):
            if signal.getsignal(signal.SIGINT) is not interrupt:
                return
            yield fault


def _say(line):
    print(time.strftime("%H:%M:%S"), line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50, help="at least so many")
    parser.add_argument("--events", type=int, default=20_000_000, help="at least so many")
    parser.add_argument("--rate", type=int, default=20_000, help="events a second")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, help="an empty one, to keep logs and topics in")
    args = parser.parse_args()

    began_s = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="ucb-soak-") as scratch:
        outcome = soak(
            args.folder or Path(scratch),
            _until_interrupted(random.Random(args.seed)),
            least_faults=args.faults,
            least_events=args.events,
            events_per_second=args.rate,
            seed=args.seed,
        )
    maximised = [arms for name, arms in outcome.truth.counts.items() if isinstance(name, str)]
    totals = [total for arms in maximised for total in arms.values()]
    impressions, clicks, _ = map(sum, zip(*totals, strict=True))
    print(f"Exact, after {time.monotonic() - began_s:.0f} s.")
    print(f"{outcome.truth.records:,} records: {impressions:,} impressions, {clicks:,} clicks")
    print(f"dropped: {outcome.truth.dropped}")
    print(f"{outcome.faults.total()} faults: {dict(outcome.faults)}")
    print(f"journal and snapshots were trimmed during {outcome.faults_with_trims} of them")
    print(f"{outcome.decisions:,} decisions agree with each other")


if __name__ == "__main__":
    main()
