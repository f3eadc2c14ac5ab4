"""What a release has stored opens in every later one. Never write these samples again.

Each holds a journal with every kind of record, a snapshot from half way through it, a charter, and
the events that the journal was made from.
"""

from pathlib import Path

import msgpack
import pytest

from consumer.core.experiment import Rules
from consumer.core.shard import Shard
from consumer.stored import blocks, charter, snapshot
from consumer.topics import shard_of
from tests.support.recount import GRACE_MS, Event, Setup, recount, totals_of, without_zeros
from tests.support.shards import decisions, exact_drops, give, restored, stored

FORMATS = Path(__file__).with_name("formats")


def sample_of(version):
    return msgpack.unpackb((FORMATS / f"{version}.msgpack").read_bytes(), use_list=False)


@pytest.fixture
def sample():
    return sample_of(1)


def replayed(shard, records):
    for record in records:
        shard.apply(blocks.decode(record))
    return shard


def from_snapshot(sample):
    offset = snapshot.decode(sample["snapshot"][0]).offset
    return replayed(restored(sample["snapshot"]), sample["journal"][offset:])


def from_journal(sample):
    return replayed(Shard(Rules()), sample["journal"])


@pytest.mark.parametrize("opened", [from_journal, from_snapshot])
def test_version_1_opens_whole(sample, opened):
    events = [Event(*fields) for fields in sample["events"]]
    totals, dropped = recount(events)
    shard = opened(sample)
    made = decisions(shard)
    final = made.pop("over")
    assert (final["ended"], final["best_arm"]) == (True, "y")
    assert totals_of(made) == totals
    assert (made["experiment-0"]["holdout"], made["experiment-1"]["policy"]) == (0.1, "ucb1")
    assert (shard.dropped["malformed"], shard.dropped["ignored_type"]) == (2, 3)
    assert shard.dropped["duplicate_click"] == dropped["duplicate_click"] > 0

    # Ids hashed today are still the stored ones.
    give(shard, [[event for event in events if event.impression_id and not event.click][-1]])
    assert shard.dropped["duplicate_impression"] == dropped["duplicate_impression"] + 1


@pytest.mark.parametrize("opened", [from_journal, from_snapshot])
def test_version_2_opens_whole(opened):
    sample = sample_of(2)
    events = [Event(*fields) for fields in sample["events"]]
    setups = {name: Setup(*setup) for name, setup in sample["setups"].items()}
    totals, dropped = recount(events, setups=setups)
    shard = opened(sample)
    made = decisions(shard)
    over, imported = made.pop("over"), made.pop("imported")
    assert (over["ended"], over["best_arm"]) == (True, "y")
    arms = [(arm["impressions"], arm.get("state")) for arm in imported["arms"]]
    assert arms == [(300, None), (1000, "paused")]
    assert without_zeros(totals_of(made)) == totals
    assert exact_drops([shard])["duplicate_click"] == dropped["duplicate_click"] > 0

    # Hashes of units and orders are still the stored ones, and a deletion still holds.
    give(shard, [*events, Event(False, "deleted", "a", None, events[0].time_ms)])
    assert without_zeros(totals_of({name: decisions(shard)[name] for name in made})) == totals
    assert shard.dropped["deleted_experiment"] == 1


@pytest.mark.parametrize("version", [1, 2])
def test_the_charter_opens_and_its_routing_is_unchanged(version):
    assert charter.decode(sample_of(version)["charter"]) == charter.Charter(
        "epoch", 8, "crc32", "banner", {"source": 12}
    )
    assert shard_of("123456789", 1024) == 0xCBF43926 % 1024  # CRC-32's published check value


def test_clicks_that_were_waiting_in_a_snapshot_still_find_their_impressions(sample):
    shard = restored(stored(restored(sample["snapshot"])))
    assert shard.join.rewards.live
    clicks = [Event(*fields) for fields in sample["events"] if fields[0]]
    give(shard, [c._replace(click=False, arm="a", time_ms=c.time_ms + GRACE_MS) for c in clicks])
    assert not shard.join.rewards.live
