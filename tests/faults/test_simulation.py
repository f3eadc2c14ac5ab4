"""Some seeds of the fault simulation. To look into one: `python -m tests.faults.simulate -h`."""

from collections import Counter

from consumer.core.sources import Sources
from consumer.worker.ingest.outbox import Outbox
from consumer.worker.ingest.task import IngestTask
from tests.faults.harness.cuts import Cut, fails_without
from tests.faults.harness.mishaps import MISHAPS
from tests.faults.harness.storm import Storm

SEEDS = 250


@fails_without(
    offset_marks=Cut(Sources.new_events, "if not repeated:", "if True:"),
    skip_marks=Cut(Sources.new_skips, "end - max(first, mark)", "count"),
    waiting_for_acknowledgements=Cut(Outbox._wait, "receipt.offset()", "pass"),
    committing_last=Cut(
        IngestTask.checkpoint, "self._packer.flush()", "self._commit(); self._packer.flush()"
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


def test_a_seed_replays_exactly():
    def played(seed):
        lines = []
        storm = Storm(seed, lines.append)
        storm.run()
        return lines, storm.kafka.topics

    plays = [played(seed) for seed in range(4)]
    assert plays == [played(seed) for seed in range(4)]
    assert plays[0] != plays[1]
