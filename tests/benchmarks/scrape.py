"""CPU time of the monitor's answers over HTTP, gzip and the client's share included."""

import statistics
import time
from urllib.request import Request, urlopen

from consumer.monitor.http import serve
from tests.support.watched import FakeWorker, decision

RUNS = 7
CASES = [  # path, experiments, arms in each
    ("/metrics", 1_000, 10),
    ("/metrics", 10_000, 10),
    ("/api/experiments", 10_000, 10),
    ("/api/page?experiment=experiment-0", 10_000, 10),
    ("/api/page?experiment=experiment-0", 100, 1_000),
]


def measure(url):
    request = Request(url, headers={"Accept-Encoding": "gzip"})
    start = time.process_time()
    with urlopen(request) as response:
        size = len(response.read())
    return time.process_time() - start, size


def main():
    for path, experiments, arms in CASES:
        worker = FakeWorker(*(decision(f"experiment-{i}", arms) for i in range(experiments)))
        with serve(("127.0.0.1", 0), worker) as (host, port):
            times, sizes = zip(
                *(measure(f"http://{host}:{port}{path}") for _ in range(RUNS)), strict=True
            )
        print(
            f"{path:35} {experiments:6,} experiments of {arms:5,} arms: "
            f"{statistics.median(times) * 1000:5.0f} ms of CPU, {sizes[0] / 1000:5.0f} kB"
        )


if __name__ == "__main__":
    main()
