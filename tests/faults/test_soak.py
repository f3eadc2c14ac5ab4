import pytest

from tests.faults.soak import soak
from tests.faults.soaking import faults


@pytest.mark.slow
def test_a_short_soak_is_exact(tmp_path):
    chosen = [
        faults.kill_worker,
        faults.kill_coordinator,
        faults.freeze_worker,
        faults.leave_and_join,
    ]
    outcome = soak(
        tmp_path, chosen, least_faults=len(chosen), least_events=0, events_per_second=10_000
    )
    assert outcome.faults_with_trims > 0
    assert any(type(key[1]) is frozenset for key in outcome.truth.counts if type(key) is tuple)
    reasons = {"malformed", "duplicate_impression", "duplicate_click", "unjoined_click"}
    reasons |= {"switched_arm", "no_unit", "unwatched_goal"}
    assert {reason for reason, count in outcome.truth.dropped.items() if count} == reasons
    assert not any("Traceback" in log for log in outcome.logs)
