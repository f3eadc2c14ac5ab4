"""How long clicks take, and so how ripe each period is: what share of its clicks has arrived.

A young impression without a click is not yet a miss. Delays are counted in bins that double in
width, and a "place" is an age measured in those bins. Long delays are seen last, so each bin's
clicks are divided by its reach: the share of impressions that are old enough to have had them.

Nothing can be seen of delays longer than the experiment's age. So ripeness is measured against the
oldest impressions, which is enough to compare arms, and how ripe those are is only guessed at.

Arms share one distribution, unless an arm's delays clearly differ. Then it gets its own, or its
latest impressions would look as if it had broken.
"""

import math

import numpy as np

from consumer.core.experiment import HOUR_MS
from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.stats import tuning
from consumer.core.stats.records import DELAY_BINS, NEVER, Floats, Integers, Record

STEPS = 4  # a period's impressions are taken to come at this many even steps
WILD_MS = 12 * HOUR_MS  # progress this far from an experiment's own events comes of a wrong clock


@kernel
def delay_bin(delay_ms: int) -> int:
    """Bin 0 is no delay, and bin j is from 2^(j-1) up to 2^j ms."""
    return min(math.frexp(float(max(delay_ms, 0)))[1], DELAY_BINS - 1)


@kernel
def counted_until(experiment: Record, shared: Record) -> tuple[int, int]:
    """Up to when the experiment's clicks have probably been counted, and up to when surely.

    The shard's progress is sure but stale, and stops at the last click. So the latest click
    stands in for it, with as much silence after it as chance would explain.
    """
    clicks = float(experiment["unjoined"])
    for count in experiment["delays"]:
        clicks += count
    start_ms, end_ms = experiment["start_ms"][0], experiment["end_ms"][experiment["periods"] - 1]
    quiet_ms = int(tuning.QUIET_CLICKS * (end_ms - start_ms) / clicks) if clicks else 0
    clicked_ms, clicks_ms = experiment["clicked_ms"], shared["clicks_ms"]
    now_ms = max(clicked_ms, min(clicked_ms + quiet_ms, end_ms))
    if not clicked_ms - WILD_MS < clicks_ms < end_ms + WILD_MS:
        return now_ms, now_ms
    read_ms = clicks_ms
    if shared["impressions_ms"] > end_ms - WILD_MS:
        read_ms = min(read_ms, shared["impressions_ms"])
    return max(now_ms, clicks_ms), read_ms + 2 * quiet_ms


@kernel
def ripeness(
    arms: Table, experiment: Record, shared: Record, slots: Integers, now_ms: int
) -> tuple[Floats, float]:
    """Ripeness beside the oldest impression's, and the least that one's may be.

    It is by arm and period, with a last row for all arms together.
    """
    periods, window = experiment["periods"], _place(experiment["window_ms"])
    oldest = min(_place(now_ms - experiment["start_ms"][0]), window)
    places, past = np.zeros((periods, STEPS)), np.zeros(periods)
    for period in range(periods):
        start_ms, end_ms = experiment["start_ms"][period], experiment["end_ms"][period]
        _spread(now_ms - start_ms, now_ms - end_ms, places[period])
        past[period] = elapsed(experiment, period, now_ms)
    reach = _reach(places, past, experiment["shown"])
    arrived, clicks = _distribution(experiment["delays"], reach, oldest, window)
    lent, lent_clicks = _borrow(experiment, shared, now_ms, window)
    trust = clicks / (clicks + min(lent_clicks, tuning.BORROWED_CLICKS)) if lent_clicks else 1.0
    for j in range(DELAY_BINS + 1):
        arrived[j] = trust * arrived[j] + (1 - trust) * lent[j]

    ripe, own = np.zeros((len(slots) + 1, periods)), np.zeros(DELAY_BINS + 1)
    _ripen(ripe[-1], arrived, places, past, oldest, math.inf)
    for a, slot in enumerate(slots):
        if _find_own(own, arms[slot], arrived, places, past):
            _ripen(ripe[a], own, places, past, oldest, tuning.STEEP_SHARE)
        else:
            for period in range(periods):
                ripe[a, period] = ripe[-1, period]
    return ripe, 1.0 if oldest >= window else _at(arrived, oldest)


@kernel
def _ripen(
    ripe: Floats, arrived: Floats, places: Floats, past: Floats, oldest: float, steep: float
) -> None:
    """A period counts as unripe while it is in a bin with more than `steep` of all clicks.

    They may all come at one moment, as when a trial ends, and nothing tells which.
    """
    ripest = _at(arrived, oldest)
    for period in range(len(ripe)):
        for step in range(STEPS):
            place = min(places[period, step], oldest)
            if arrived[int(place) + 1] - arrived[int(place)] > steep:
                ripe[period] = 0.0
                break
            ripe[period] += past[period] * (_at(arrived, place) / ripest if ripest else 1.0) / STEPS


@kernel
def _find_own(own: Floats, arm: Record, arrived: Floats, places: Floats, past: Floats) -> bool:
    """Whether the arm's delays differ from `arrived`, by Kolmogorov's test. If so, fill `own`.

    Each bin is scaled by the arm's clicks over those expected, so one it has not reached stays.
    """
    if 2 * arm["clicks"] <= tuning.OWN_DELAY_EVIDENCE:
        return False
    counts, expected = arm["delays"], _reach(places, past, arm["shown"])
    clicks = all_expected = surplus = widest = 0.0
    for j in range(DELAY_BINS):
        expected[j] *= arrived[j + 1] - arrived[j]
        clicks += counts[j]
        all_expected += expected[j]
    if not all_expected:
        return False
    for j in range(DELAY_BINS):
        expected[j] *= clicks / all_expected
        surplus += counts[j] - expected[j]
        widest = max(widest, abs(surplus))
        own[j + 1] = own[j] + (arrived[j + 1] - arrived[j]) * (counts[j] + 1) / (expected[j] + 1)
    return bool(2 * widest**2 > tuning.OWN_DELAY_EVIDENCE * clicks)


@kernel
def may_catch_up(arm: Record, other: Record, experiment: Record) -> bool:
    """Whether the arm may trail the other only because most of its clicks are still to come.

    That is so until its window has passed if its clicks are few, or far slower than the other's,
    and have not stopped getting later.
    """
    age_ms = experiment["end_ms"][experiment["periods"] - 1] - arm["first_ms"]
    clicks, mean_bin, last_bin = _summary(arm["delays"])
    other_clicks, other_mean_bin, _ = _summary(other["delays"])
    if not 0 < age_ms < experiment["window_ms"] or not other_clicks:
        return False
    may_be_slower = clicks < tuning.FEW_CLICKS or mean_bin > other_mean_bin + tuning.SLOWER_BINS
    return may_be_slower and not _have_stopped(clicks, last_bin, _place(age_ms))


@kernel
def _have_stopped(clicks: float, last_bin: int, oldest: float) -> bool:
    """Delays that spread over all the time there has been would hardly stop this far short."""
    gap = oldest - last_bin - 2
    return gap >= 1 and gap * clicks >= 10


@kernel
def _summary(delays: Floats) -> tuple[float, float, int]:
    """How many clicks there are, their mean bin, and the last bin that has any."""
    clicks, bins, last = 0.0, 0.0, 0
    for j in range(DELAY_BINS):
        clicks, bins, last = clicks + delays[j], bins + j * delays[j], j if delays[j] else last
    return clicks, bins / max(clicks, 1.0), last


@kernel
def elapsed(experiment: Record, period: int, now_ms: int) -> float:
    """The share of a period that lies before now."""
    start_ms, end_ms = experiment["start_ms"][period], experiment["end_ms"][period]
    return float(min(max((now_ms - start_ms + 1) / (end_ms - start_ms + 1), 0.0), 1.0))


@kernel
def _borrow(experiment: Record, shared: Record, now_ms: int, window: float) -> tuple[Floats, float]:
    """What the other experiments' clicks say, if their traffic has been steady."""
    counts = np.zeros(DELAY_BINS)
    for j in range(min(int(window) + 1, DELAY_BINS)):
        counts[j] = max(shared["delays"][j] - experiment["delays"][j], 0.0)
    age_ms = now_ms - shared["first_ms"] if shared["first_ms"] != NEVER else 0
    places, whole = np.zeros((1, 4 * STEPS)), np.zeros(1)
    whole[0] = age_ms >= 0
    _spread(age_ms, 0, places[0])
    return _distribution(counts, _reach(places, whole, whole), min(_place(age_ms), window), window)


@kernel
def _spread(oldest_ms: int, youngest_ms: int, places: Floats) -> None:
    """Place impressions of evenly spread ages."""
    span_ms = oldest_ms - max(youngest_ms, 0)
    for step in range(len(places)):
        places[step] = _place(oldest_ms - span_ms * (2 * step + 1) // (2 * len(places)))


@kernel
def _reach(places: Floats, past: Floats, shown: Floats) -> Floats:
    """How many impressions have passed each bin, of each period's share that is `past`."""
    reach = np.zeros(DELAY_BINS)
    for period in range(len(past)):
        each = shown[period] * past[period] / places.shape[1]
        for step in range(places.shape[1]):
            place = places[period, step]
            j = int(place)
            reach[j] += each * (place - j)
            reach[j - 1] += each * (1 - (place - j))
    for j in range(DELAY_BINS - 2, -1, -1):
        reach[j] += reach[j + 1]
    return reach


@kernel
def _distribution(
    counts: Floats, reach: Floats, oldest: float, window: float
) -> tuple[Floats, float]:
    """The share of all clicks that comes before each bin, and the clicks that this rests on."""
    before = np.zeros(DELAY_BINS + 1)
    clicks, longest = 0.0, 0
    for j in range(DELAY_BINS):
        reached = max(reach[j] / reach[0], tuning.LEAST_REACH) if reach[0] else 1.0
        before[j + 1] = before[j] + counts[j] / reached
        clicks += counts[j]
        longest = j if counts[j] else longest
    seen = _at(before, oldest)
    if seen:
        over = longest == 0 or _have_stopped(clicks, longest, oldest)
        total = seen if over else seen + _unseen(before, oldest, window)
        for j in range(DELAY_BINS + 1):
            before[j] /= total
    return before, clicks


@kernel
def _unseen(before: Floats, oldest: float, window: float) -> float:
    """A high guess at the clicks with delays longer than could yet be seen.

    Each doubling of the delay is taken to change their number as the last doubling did.
    """
    seen, half, quarter = _at(before, oldest), _at(before, oldest - 1), _at(before, oldest - 2)
    late = seen - half
    late += 3 * math.sqrt(late) + 6  # chance, when about a quarter of the impressions show it
    growth = min(late / max(half - quarter, seen / 16), 2.0)
    unseen = 0.0
    for doubling in range(math.ceil(window - oldest)):
        late *= growth
        unseen += late * min(window - oldest - doubling, 1.0)
    return unseen


@kernel
def _place(age_ms: int) -> float:
    """How many bins an impression of this age has passed."""
    fraction, exponent = math.frexp(max(age_ms, 0) + 1.0)
    return min(exponent + 2 * fraction - 1, DELAY_BINS - 1.0)


@kernel
def _at(before: Floats, place: float) -> float:
    j = max(int(place), 0)
    return float(before[j] + (before[j + 1] - before[j]) * max(place - j, 0.0))
