"""Every limit is passed at once, by a worker whose memory is capped. Linux only.

A declared experiment has to keep its exact counts and timely decisions through each flood.
"""

import resource
import time

import msgpack

from consumer import Admin
from consumer.core import limits
from consumer.settings.paths import MAX_PATH_STEPS
from tests.benchmarks.rig import markdown, open_rig, peak_bytes
from tests.support.producing import Writer, create_inputs
from tests.support.workers import Decisions, Worker, counts

CAP_BYTES = 3 << 30
FLOOD = 1_000_000
MAX_PENDING = 500_000
SETTINGS = {
    "max_pending": MAX_PENDING,
    "fields_each": "tests",
    "fields_unit": "in" + "[k=v].in" * (MAX_PATH_STEPS // 2 - 1) + "[0]",
}


def event(experiment="e", arm="junk", **more):
    return {"experiment": experiment, "arm": arm, **more}


def long_name(number):
    return f"{number:0{limits.MAX_NAME_BYTES}}"


def deep_unit():
    value = "end"
    for _ in range(MAX_PATH_STEPS // 2 - 1):
        value = [*[{}] * 10_000, {"k": "v", "in": value}]
    return {"in": value}


def floods():
    nearly_all = " " * (limits.MAX_BATCH_BYTES - 1000)
    empty_lists = b"\xdd" + (10**7).to_bytes(4) + b"\x90" * 10**7
    huge_id = msgpack.packb(event(impression_id=None))[:-1] + empty_lists
    most_values = b"[" * 500 + b"]" * 500 + b","
    most_values = b'{"impression_id": [%b0]}' % (most_values * (limits.MAX_RECORD_VALUES // 502))
    most_events = [{}] * limits.MAX_RECORD_EVENTS
    return {
        "records just under the batch limit": (event(padding=nearly_all) for _ in range(20)),
        "batches that expand past it": (event(padding=nearly_all * 3) for _ in range(20)),
        "ids of ten million lists": [huge_id] * 20,
        "nesting a million deep": [b"\x81\xa1x" + b"\x91" * 10**6] * 100,
        "JSON ids of a million values": [most_values] * 20,
        "the most events in a record": [event(tests=most_events)] * 500,
        "records of a million events": [event(tests=most_events * 99)] * 20,
        "the deepest path, through a long list at each step": [event(**deep_unit())] * 200,
        "names of a megabyte": (event(arm=f"{n:01000000}") for n in range(100)),
        "unique ids, past max_pending": (event(impression_id=n) for n in range(FLOOD)),
        "unique long arms, in the declared experiment": (
            event(arm=long_name(n)) for n in range(FLOOD)
        ),
        "unique arms, in 1,000 experiments": (event(f"x{n % 1000}", str(n)) for n in range(FLOOD)),
        "unique long experiments": (event(long_name(n)) for n in range(FLOOD)),
    }


def main():
    options = {"compression_type": "zstd", "message_max_bytes": 4 * limits.MAX_BATCH_BYTES}
    rows = []
    with (
        open_rig() as rig,
        rig.fresh_name() as name,
        Worker(rig.address, name, **SETTINGS) as worker,
        Writer(rig.address, **options) as writer,
        Decisions(rig.address, name) as decisions,
    ):
        impressions, _ = create_inputs(rig.address, name, impressions=1)
        worker.wait_ready()
        resource.prlimit(worker.pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        Admin(rig.address, name=name).apply({"e": {"arms": ["real"]}, "timed": {"arms": ["real"]}})

        def send_and_wait(experiment, expected):
            writer.send(impressions, event(experiment, "real"))
            writer.flush()
            began = time.perf_counter()
            worker.wait_until(
                lambda: (
                    (last := decisions.latest().get(experiment))
                    and counts(last)["real"] == (expected, 0)
                )
            )
            return time.perf_counter() - began

        for sent, (title, values) in enumerate(floods().items(), 1):
            for value in values:
                writer.send(impressions, value)
            send_and_wait("e", sent)
            waited_s = send_and_wait("timed", sent)
            rows.append([title, f"{peak_bytes(worker.pid) >> 20:,}", f"{waited_s:.2f}"])

        assert worker.metric("ucb_pending_entries") <= MAX_PENDING
        assert worker.metric("ucb_impressions_total", experiment="e", arm="real") == len(rows)
        series = worker.get("/metrics")[1].count("\nucb_impressions_total")
        assert series <= limits.MAX_METRIC_ARMS
        assert worker.stop() == 0
    print(markdown(["flood", "peak MB so far", "a declared decision next took, s"], rows))


if __name__ == "__main__":
    main()
