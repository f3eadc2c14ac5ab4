"""Shards and journal records made by hand, from the events of `recount`."""

from collections import Counter
from unittest.mock import patch

import msgpack
import msgspec
import numpy as np

from consumer.core.events import CLICK, ROW, Events
from consumer.core.experiment import Config, Rules
from consumer.core.ids import hash_ids
from consumer.core.records import Configure, Progress, Report, Watermark
from consumer.core.shard import Shard
from consumer.stored import blocks, snapshot
from tests.support.recount import GRACE_MS, SIDES, WINDOW_MS

RULES = Rules(Config(window_ms=WINDOW_MS), GRACE_MS)


def new_shard(**changes):
    shard = Shard(Rules())
    shard.apply(Configure(msgspec.structs.replace(RULES, **changes)))
    return shard


def block_records(events, source="source", first_offset=0, front_ms=0):
    experiments = list(dict.fromkeys(event.experiment for event in events))
    arms = list(dict.fromkeys(event.arm or "" for event in events))
    rows = np.zeros(len(events), ROW)
    rows["key"] = hash_ids([event.impression_id for event in events])
    rows["time_ms"] = [event.time_ms for event in events]
    rows["offset"] = first_offset + np.arange(len(events))
    rows["reward"] = [1 if event.reward is None else event.reward for event in events]
    rows["experiment"] = _indices(experiments, (event.experiment for event in events))
    rows["arm"] = _indices(arms, (event.arm or "" for event in events))
    rows["flags"] = [CLICK * event.click for event in events]
    rows["unit"] = hash_ids([event.unit for event in events])
    rows["reward_id"] = hash_ids([event.reward_id for event in events])
    rows["side"] = [SIDES.index(event.goal) if event.click else 0 for event in events]
    attributes = sorted({name for event in events for name, _ in event.context})
    values = [tuple(dict(event.context).get(name, "") for name in attributes) for event in events]
    contexts = list(dict.fromkeys([("",) * len(attributes), *values]))
    rows["context"] = _indices(contexts, values)
    columns = Events(experiments, arms, rows, SIDES, contexts, attributes)
    one_shard = np.zeros(len(experiments), np.int16)
    runs = [(source, len(events))]
    split = blocks.split(columns, runs, one_shard, 1, front_ms)
    return [record for _, record in split]


def _indices(names, values):
    index = {name: i for i, name in enumerate(names)}
    return [index[value] for value in values]


def give(shard, events, front_ms=0):
    """Apply the events, as the next offsets of one source."""
    offset = shard.sources.next_event.get("source", 0)
    for record in block_records(events, first_offset=offset, front_ms=front_ms):
        shard.apply(blocks.decode(record))


def exact_drops(shards):
    """In the shape that `recount` gives. Unlike the metrics, these may fall again."""
    found = Counter()
    for shard in shards:
        found.update(shard.skipped | shard.join.counts)
    found["unjoined_click"] = found.pop("late_click", 0) + found.pop("unmatched_click", 0)
    for no_drop in "refused_declaration", "shared_read", "shared_matched":
        del found[no_drop]
    return +found


def report(time_ms):
    watermarks = dict.fromkeys(SIDES, Watermark(time_ms, time_ms))
    return Report(0, {"source": Progress(None, watermarks)})


def holding_no_spares():
    """Or a test of a few thousand events would never see an entry expire."""
    return patch("consumer.core.join.pending.SPARE_ENTRIES", 0)


def decisions(shard):
    """{experiment: its decision as a dict}"""
    made = {name: shard.decide(name, "epoch", 0, 0) for name in shard.names()}
    return {name: msgpack.unpackb(msgspec.msgpack.encode(d)) for name, d in made.items() if d}


def stored(shard):
    return list(snapshot.encode(shard, "epoch", 1, "attempt"))


def restored(records):
    assembler = snapshot.Assembler()
    return [assembler.add(snapshot.decode(record)) for record in records][-1]
