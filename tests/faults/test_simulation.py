"""Some seeds of the fault simulation. To look into one: `python -m tests.faults.simulate -h`."""

from collections import Counter

from consumer.core.sources import Sources
from consumer.stored import blocks
from consumer.worker.ingest.outbox import Outbox
from consumer.worker.ingest.task import IngestTask
from tests.faults.harness.cuts import Cut, fails_without
from tests.faults.harness.invariants import MISCOUNT
from tests.faults.harness.mishaps import MISHAPS
from tests.faults.harness.storm import Storm

SEEDS = 120
# Which check meets it first depends on the kind of record that the seed happens to strike.
LOST_OR_DOUBLED = f"{MISCOUNT}|events vanished|and a recount has|dead letters are missing"


@fails_without(
    offset_marks=Cut(
        Sources.new_events, "if not repeated:", "if True:", fails_with=LOST_OR_DOUBLED
    ),
    skip_marks=Cut(
        Sources.new_skips, "end - max(first, mark)", "count", fails_with="dropped .* a recount has"
    ),
    waiting_for_acknowledgements=Cut(
        Outbox._wait, "receipt.offset()", "pass", fails_with=LOST_OR_DOUBLED
    ),
    whole_records=Cut(blocks._middle, "np.diff(runs)", "1", fails_with=LOST_OR_DOUBLED),
    committing_last=Cut(
        IngestTask.checkpoint,
        "self._packer.flush()",
        "self._commit(); self._packer.flush()",
        fails_with=LOST_OR_DOUBLED,
    ),
)
def test_the_invariants_hold_through_every_fault():
    struck = Counter()
    for seed in range(SEEDS):
        storm = Storm(seed)
        try:
            storm.run()
        except Exception as error:
            error.add_note(f"To replay: python -m tests.faults.simulate --replay {seed}")
            raise
        struck += storm.struck
    assert struck.keys() == {
        *(mishap.__name__.replace("_", " ") for mishap in MISHAPS),
        *("crash", "failed call", "freeze", "zombie step"),
        *("lost send", "unacknowledged send", "late send"),
    }


def test_a_slow_clocks_click_is_held_when_it_is_the_first_read_after_a_crash():
    storm = Storm(5397)
    storm.run()
    assert storm.struck["crash"]


def test_a_seed_replays_exactly():
    def played(seed):
        lines = []
        storm = Storm(seed, lines.append)
        storm.run()
        return lines, storm.kafka.topics

    plays = [played(seed) for seed in range(4)]
    assert plays == [played(seed) for seed in range(4)]
    assert plays[0] != plays[1]
