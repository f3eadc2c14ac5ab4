"""What scrapes, idling and starting cost the worker, and how fast `ucb-sim produce` can load it."""

import argparse
import json
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager
from statistics import median

from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from tests.benchmarks.backlog import Backlog
from tests.benchmarks.contenders import Ours
from tests.benchmarks.rig import await_counts, cpu_s, decode, markdown, open_rig, say
from tests.support.producing import Tail, create_inputs, write
from tests.support.workers import Worker, counts

SCRAPE_INTERVAL_S = 15
SMALL = Backlog(20_000)


def scrape(worker):
    """Ask as Prometheus does. Returns the seconds taken."""
    request = urllib.request.Request(f"{worker.url}/metrics", headers={"Accept-Encoding": "gzip"})
    began = time.perf_counter()
    with urllib.request.urlopen(request) as response:
        response.read()
    return time.perf_counter() - began


class Scraped(Ours):
    """Scraped once, as soon as a decision shows that the drain is under way."""

    @contextmanager
    def start(self, address, backlog, name):
        def scrape_once():
            with Tail(address, f"{name}.decisions") as decisions:
                experiments = set()
                while len(experiments) < backlog.experiments and worker.running:
                    experiments.update(message.key() for message in decisions.poll())
            self.scrape_s = scrape(worker)

        with super().start(address, backlog, name) as worker:
            scraper = threading.Thread(target=scrape_once)
            scraper.start()
            yield worker
            scraper.join()


@contextmanager
def caught_up(rig, backlog):
    expected = rig.store(backlog)
    with rig.fresh_name() as name, Ours().start(rig.address, backlog, name) as worker:
        with Tail(rig.address, f"{name}.decisions") as decisions:
            await_counts(decisions, expected, [worker])
        yield worker


def scrapes(rig, args):
    backlog = Backlog(args.events, experiments=1_000)
    with caught_up(rig, backlog) as worker:
        before = cpu_s(worker.pid)
        took = [scrape(worker) for _ in range(10)]
        each_cpu_s = (cpu_s(worker.pid) - before) / len(took)
        series = worker.get("/metrics")[1].count("\nucb_impressions_total{")
    yield f"a scrape of {series:,} arms", f"{median(took):.2f} s"
    yield f"its CPU time, over {SCRAPE_INTERVAL_S} s", f"{each_cpu_s / SCRAPE_INTERVAL_S:.1%}"
    added_s, took, scraped = [], [], Scraped()
    for _ in range(args.runs):
        added_s.append(rig.drain(scraped, backlog).seconds - rig.drain(Ours(), backlog).seconds)
        took.append(scraped.scrape_s)
    yield "the same scrape during a drain", f"{median(took):.2f} s"
    shares = ", ".join(f"{seconds / SCRAPE_INTERVAL_S:.1%}" for seconds in sorted(added_s))
    yield f"the time that it adds to the drain, over {SCRAPE_INTERVAL_S} s, in each run", shares


def end_offsets(rig):
    """Of every topic, the groups' offsets included."""
    topics = rig.admin.list_topics(timeout=30).topics
    places = [TopicPartition(topic, p) for topic in topics for p in topics[topic].partitions]
    ends = rig.admin.list_offsets(dict.fromkeys(places, OffsetSpec.latest()))
    return {(place.topic, place.partition): end.result().offset for place, end in ends.items()}


def idle(rig, args):
    with caught_up(rig, SMALL) as worker:
        time.sleep(10)  # for the last commits
        ends, before = end_offsets(rig), cpu_s(worker.pid)
        time.sleep(args.idle)
        share = (cpu_s(worker.pid) - before) / args.idle
        written = sum(end - ends.get(place, 0) for place, end in end_offsets(rig).items())
    yield f"idle for {args.idle} s: share of a core", f"{share:.2%}"
    yield f"idle for {args.idle} s: records written", written


def starts(rig, args):
    def seconds_to_count(worker, decisions, impressions):
        write(rig.address, f"{worker.name}.impressions", [{"experiment": "e", "arm": "a"}])
        began = time.perf_counter()
        worker.start()
        while {"a": [impressions, 0]} not in (decode(m.value()).counts() for m in decisions.poll()):
            assert worker.running, worker.log
        seconds = time.perf_counter() - began
        worker.stop()
        return seconds

    first, again = [], []
    for _ in range(args.runs):
        with rig.fresh_name() as name, Tail(rig.address, f"{name}.decisions") as decisions:
            create_inputs(rig.address, name)
            worker = Worker(rig.address, name)
            first.append(seconds_to_count(worker, decisions, 1))
            again.append(seconds_to_count(worker, decisions, 2))
    yield "from launch to the first decision, creating its topics", f"{median(first):.2f} s"
    yield "from launch to the first new decision, after SIGTERM", f"{median(again):.2f} s"


def produce(rig, args):
    for rate in 200_000, 10_000_000:  # impressions a second, to which their clicks add
        with rig.fresh_name() as name:
            create_inputs(rig.address, name, 4, 4)
            with Worker(rig.address, name) as worker:
                command = [sys.executable, "-m", "producer_sim", "produce", "--json"]
                command += ["--rate", str(rate), "--duration", "10"]
                env = worker.wait_ready().environment
                sent = json.loads(subprocess.check_output(command, env=env))
                ended = time.perf_counter()
                worker.wait_counts(sent["experiment"], counts(sent))
                behind_s = time.perf_counter() - ended
        reached = sum(sent["events"].values()) / sent["seconds"]
        outcome = f"{reached:,.0f} events/s; all counted {behind_s:.1f} s later"
        yield f"`produce --rate {rate}` beside the worker", outcome


PARTS = {part.__name__: part for part in (scrapes, idle, starts, produce)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--idle", type=int, default=30, metavar="SECONDS")
    args = parser.parse_args()

    rows = []
    with open_rig() as rig:
        rig.drain(Ours(), SMALL)  # compiles the kernels
        for part in args.parts:
            say(f"Measuring {part}")
            rows += PARTS[part](rig, args)
    print(markdown(["measure", "result"], rows))


if __name__ == "__main__":
    main()
