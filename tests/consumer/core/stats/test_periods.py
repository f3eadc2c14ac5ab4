import numpy as np
import pytest

from consumer.core.events import CLICK, OUTCOME
from consumer.core.experiment import HOUR_MS, Config
from consumer.core.stats.records import PERIODS
from consumer.core.stats.tally import Tally

TIMES_MS = 1_800_000_000_000 + 10 * np.arange(200_000)


def tallied(slots, rates=0.0, times_ms=TIMES_MS):
    """Each impression is followed at once by its click, if it has one."""
    rows = np.zeros((len(times_ms), 2), OUTCOME)
    rows["slot"].T[:], rows["time_ms"].T[:] = slots, times_ms
    rows["flags"][:, 1], rows["reward"][:, 1] = CLICK, 1
    happened = np.ones(rows.shape, bool)
    happened[:, 1] = np.random.default_rng(0).random(len(rows)) < rates
    tally = Tally()
    tally.open_experiment(0, Config())
    for slot in range(2):
        tally.open_arm(0, slot)
    tally.add(rows[happened])
    return tally.experiments[0], tally.arms[:2]


def test_periods_grow_with_age():
    experiment, _ = tallied(0)
    shown = experiment["shown"][: experiment["periods"]]
    assert PERIODS / 2 < len(shown) <= PERIODS
    assert shown.sum() == len(TIMES_MS)
    assert shown[-3:].max() < 2_000 < 10_000 < shown[:3].min()


def test_the_moment_of_a_change_stays_an_edge():
    experiment, _ = tallied(0, np.repeat([0.3, 0.05], [61_000, 139_000]))
    assert np.abs(experiment["start_ms"] - TIMES_MS[61_000]).min() < 5_000


@pytest.mark.parametrize(("turn", "unmatched"), [(1, 0), (50_000, 1)])
def test_merging_invents_no_overlap(turn, unmatched):
    experiment, arms = tallied(np.arange(len(TIMES_MS)) // turn % 2)
    overlap = arms["shown"][0] * arms["shown"][1] / np.maximum(experiment["shown"], 1)
    assert arms["unmatched"][0].sum() / overlap.sum() == pytest.approx(unmatched, abs=0.1)


@pytest.mark.parametrize("error_ms", [-24 * HOUR_MS, 24 * HOUR_MS])
@pytest.mark.parametrize("start", [0, 5_000])
def test_a_run_of_wrong_clocks_leaves_no_edge(start, error_ms):
    times_ms = TIMES_MS[:20_000].copy()
    times_ms[start : start + 200] += error_ms
    experiment, _ = tallied(0, times_ms=times_ms)
    assert experiment["start_ms"][0] > TIMES_MS[0] - HOUR_MS
    assert experiment["end_ms"][experiment["periods"] - 1] == times_ms[-1]
    assert experiment["shown"].sum() == len(times_ms)
