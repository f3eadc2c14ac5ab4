"""Recounts from what the input topics hold. It shares no code with the worker or the load."""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from tests.support.producing import TIMEOUT_S, connection
from tests.support.recount import Event, without_zeros
from tests.support.recount import recount as naive_recount
from tests.support.workers import counts, decode_decision

_ROW = np.dtype([("id", "i8"), ("time_ms", "i8"), ("slot", "i8")])
_ID_BITS = 48


class _Event(msgspec.Struct, gc=False):
    experiment: str | int
    arm: str | int
    time: int
    impression_id: str | int | None = None


class Truth(NamedTuple):
    records: int
    counts: dict  # {experiment: {arm: (impressions, clicks, reward)}}, as `totals_of` gives
    dropped: dict  # by reason; late and unmatched clicks together are `unjoined_click`


def recount(address, impression_topics, click_topic, window_ms, grace_ms):
    """For traffic in which an experiment uses an id once, so that repeats agree on time and arm."""
    slots, ids, dropped = {}, {}, Counter()
    shown = np.concatenate([_rows(address, t, slots, ids, dropped) for t in impression_topics])
    clicks = _rows(address, click_topic, slots, ids, dropped)
    records = len(shown) + len(clicks) + dropped["malformed"]
    experiments = np.unique([experiment for experiment, _ in slots], return_inverse=True)[1]

    def keys(rows):
        return experiments[rows["slot"]] << _ID_BITS | rows["id"]

    def tally(*parts):
        return sum(np.bincount(rows["slot"], minlength=len(slots)) for rows in parts).tolist()

    bare_shown, shown = shown[shown["id"] < 0], shown[shown["id"] >= 0]
    bare_clicks, clicks = clicks[clicks["id"] < 0], clicks[clicks["id"] >= 0]
    known, firsts = np.unique(keys(shown), return_index=True)
    dropped["duplicate_impression"] = len(shown) - len(firsts)
    shown = shown[firsts]

    places = np.searchsorted(known, keys(clicks)).clip(max=len(known) - 1)
    delays_ms = clicks["time_ms"] - shown["time_ms"][places]
    joins = (known[places] == keys(clicks)) & (-grace_ms <= delays_ms) & (delays_ms <= window_ms)
    clicked = shown[np.unique(places[joins])]
    dropped["duplicate_click"] = int(joins.sum()) - len(clicked)
    dropped["unjoined_click"] = int((~joins).sum())

    totals = defaultdict(dict)
    pairs = zip(tally(shown, bare_shown), tally(clicked, bare_clicks), strict=True)
    for (experiment, arm), pair in zip(slots, pairs, strict=True):
        totals[experiment][arm] = (*pair, pair[1])
    return Truth(records, dict(totals), dict(dropped))


def with_shop(truth, address, name, setups, window_ms, grace_ms):
    """Adds a recount of the shop's events, whose experiments are not among the others."""
    events = []
    for topic in "visits", "orders":
        for messages in _read(address, f"{name}.{topic}"):
            for message in messages:
                fields = msgspec.json.decode(message.value())
                given = {key: fields.get(key) for key in Event._fields}
                given |= {k: str(v) for k, v in given.items() if type(v) is int}
                given |= {"click": topic == "orders", "goal": fields["type"]}
                given |= {"experiment": given["experiment"] or "", "time_ms": fields["time"]}
                given["context"] = tuple((k, str(v)) for k, v in fields.get("context", {}).items())
                events.append(Event(**given))
    totals, dropped = naive_recount(events, window_ms, grace_ms, setups)
    dropped += Counter(truth.dropped)
    return Truth(truth.records + len(events), without_zeros(truth.counts | totals), dict(dropped))


def drops_of(decisions):
    """Over all experiments, in the shape of `Truth.dropped`."""
    total = sum((Counter(each.get("dropped")) for each in decisions.values()), Counter())
    total["unjoined_click"] = total.pop("late_click", 0) + total.pop("unmatched_click", 0)
    del total["capped"]  # these are counted
    return dict(total)


def check_history(address, name):
    """Whoever published them, counts never fall as versions rise, and one version has one count.

    Only a unit may move to another arm, when an earlier impression of it is read.

    Returns how many decisions were compared.
    """
    histories, per_unit = defaultdict(list), set()
    for messages in _read(address, f"{name}.decisions"):
        for message in messages:
            decision = decode_decision(message.value())
            if decision.get("per") == "unit":
                per_unit.add(decision["experiment"])
            histories[decision["experiment"]].append((decision["version"], counts(decision)))
    for experiment, history in histories.items():
        for (version, before), (later, after) in pairwise(sorted(history, key=lambda h: h[0])):
            rose = all(after[a][0] >= n and after[a][1] >= c for a, (n, c) in before.items())
            assert before == after if version == later else rose or experiment in per_unit, (
                f"{experiment} had {before} at version {version}, and {after} at {later}"
            )
    return sum(map(len, histories.values()))


def _rows(address, topic, slots, ids, dropped):
    """Arms and ids are numbered by their text, in `slots` and `ids`. No id is -1."""
    decode, parts = msgspec.msgpack.Decoder(_Event).decode, []
    for messages in _read(address, topic):
        rows = []
        for message in messages:
            try:
                event = decode(message.value())
            except msgspec.DecodeError:
                dropped["malformed"] += 1
                continue
            slot = slots.setdefault((str(event.experiment), str(event.arm)), len(slots))
            id_ = event.impression_id
            number = -1 if id_ is None else ids.setdefault(str(id_), len(ids))
            rows.append((number, event.time, slot))
        parts.append(np.array(rows, _ROW))
    return np.concatenate(parts)


def _read(address, topic):
    """Lists of messages, up to the end of every partition."""
    options = {"group.id": "verifier", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer(connection(address) | options | {"fetch.queue.backoff.ms": 5})
    try:
        unread = set(consumer.list_topics(topic, TIMEOUT_S).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
        while unread:
            first = consumer.poll(TIMEOUT_S)
            assert first is not None, f"could not read {topic} to its end"
            messages = []
            for message in first, *consumer.consume(10_000, 0):
                if not (error := message.error()):
                    messages.append(message)
                elif error.code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())
            yield messages
    finally:
        consumer.close()
