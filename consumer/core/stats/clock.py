"""Which event times to believe.

Some devices' clocks are a day out, and their events can come hundreds in a row. So an experiment
keeps the times of a sample of its last 2,000 impressions or so. The middle of that sample says
where time stands and how fast it moves, and so which times are plausible. An event outside that
range is counted like any other, but moves no period's edge. When traffic really does resume after
a pause, the range follows within some 700 impressions.
"""

import numpy as np

from consumer.core.native.jit import kernel
from consumer.core.stats.records import CLOCK_SAMPLES, Record

STRIDE = 64  # impressions to a sample, once there are enough
SPAN = STRIDE * CLOCK_SAMPLES
LEAST_SLACK_MS = 1_000


@kernel
def take_sample(experiment: Record, time_ms: int) -> None:
    experiment["sampled_ms"][experiment["samples"] % CLOCK_SAMPLES] = time_ms
    experiment["samples"] += 1
    stride = min(1 + experiment["impressions"] // 8, STRIDE)
    experiment["next_sample"] = experiment["impressions"] + stride


@kernel
def plausible_times(experiment: Record) -> tuple[int, int]:
    """The earliest and the latest time that the sampled impressions could truly have."""
    count = min(experiment["samples"], CLOCK_SAMPLES)
    times_ms = np.zeros(count, np.int64)
    for i in range(count):  # an insertion sort, which compiles far sooner than numpy's
        time_ms, place = experiment["sampled_ms"][i], i
        while place and times_ms[place - 1] > time_ms:
            times_ms[place] = times_ms[place - 1]
            place -= 1
        times_ms[place] = time_ms
    low, middle, high = times_ms[count // 3], times_ms[count // 2], times_ms[2 * count // 3]
    # The smaller half, in case the other one holds a jump.
    slack_ms = 8 * min(middle - low, high - middle) + LEAST_SLACK_MS
    return low - slack_ms, high + slack_ms
