"""No record stops the worker or vanishes, and a bad one leaves its neighbours alone."""

import json

import msgpack

from consumer.core.limits import MAX_BATCH_BYTES, MAX_DEAD_LETTER_BYTES, MAX_NAME_BYTES
from tests.support.producing import TIMEOUT_S, Writer, as_json, create_inputs, create_topics, read
from tests.support.workers import Worker

GOOD = {"experiment": "e", "arm": "a"}

# A value, and some words of its reason. All are bad as clicks.
BAD = [
    (None, "null"),
    (b"", "empty"),
    (msgpack.packb([1, 2]), "is not a map"),
    (msgpack.packb(GOOD)[:-1], "truncated"),
    (msgpack.packb(GOOD) + b"\x01", "trailing"),
    (as_json(GOOD)[:-1], "truncated"),
    (msgpack.packb({"arm": "a"}), "`experiment` is missing"),
    (as_json({"experiment": "e"}), "no `unit` or `impression_id` to be joined by"),
    (msgpack.packb(GOOD | {"arm": {}}), "arm"),
    (msgpack.packb(GOOD | {"impression_id": [1]}), "impression_id"),
    (msgpack.packb(GOOD | {"reward": float("nan")}), "not a finite number"),
    (as_json(GOOD | {"reward": "lots"}), "reward"),
    (as_json(GOOD | {"arm": "a" * (MAX_NAME_BYTES + 1)}), "longer than"),
    (b'{"other": ' + b"[" * 900_000, "nested too deeply"),
    (b"\x81\xa1x" + b"\x91" * 100_000, "truncated"),
    (b"?" * (MAX_DEAD_LETTER_BYTES + 1), "not a msgpack map"),
]


def test_bad_records_go_to_the_dead_letter_topic(broker, name):
    _, clicks = create_inputs(broker.address, name, impressions=1, clicks=1)
    with Writer(broker.address, linger_ms=50) as writer:
        writer.send(f"{name}.impressions", GOOD)
        for index, (value, _) in enumerate(BAD):
            writer.send(clicks, value)
            writer.send(clicks, as_json(GOOD) if index % 2 else GOOD)

    with Worker(broker.address, name) as worker:
        worker.wait_counts("e", {"a": (1, len(BAD))})
        worker.wait_until(
            lambda: worker.metric("ucb_events_dropped_total", reason="malformed") == len(BAD)
        )
        assert worker.stop() == 0
        assert worker.log.count("dead-letters") == 1

    letters = read(broker.address, f"{name}.dead-letters")
    for index, (letter, (value, words)) in enumerate(zip(letters, BAD, strict=True)):
        headers = {key: text.decode() for key, text in letter.headers()}
        assert words in headers.pop("reason")
        assert letter.value() == (value and value[:MAX_DEAD_LETTER_BYTES])
        cut = {"truncated": "true"} if len(value or b"") > MAX_DEAD_LETTER_BYTES else {}
        assert headers == {"topic": clicks, "partition": "0", "offset": str(2 * index), **cut}


def test_a_batch_past_the_limit_gives_one_dead_letter(broker, name):
    impressions, _ = create_inputs(broker.address, name, impressions=1)
    options = {"compression_type": "zstd", "message_max_bytes": 2 * MAX_BATCH_BYTES}
    with Writer(broker.address, **options) as writer:
        for event in GOOD, GOOD | {"padding": " " * MAX_BATCH_BYTES}, GOOD:
            writer.send(impressions, event)
            writer.flush()
    with Worker(broker.address, name) as worker:
        worker.wait_counts("e", {"a": (2, 0)})
        worker.wait_until(
            lambda: worker.metric("ucb_events_dropped_total", reason="unreadable_batch") == 1
        )
    [letter] = read(broker.address, f"{name}.dead-letters")
    assert b"offsets 1 to 1" in dict(letter.headers())["reason"]


def test_json_in_transactions_on_a_mixed_topic_gives_json_decisions(broker, name):
    create_topics(broker.address, {name: 3})
    writer = Writer(broker.address, as_json, transactional_id=name, compression_type="lz4")
    writer.producer.init_transactions(TIMEOUT_S)
    for first_id, finish in enumerate(["commit", "abort", "commit"]):
        writer.producer.begin_transaction()
        for id_ in range(100 * first_id, 100 * first_id + 100):
            event = {"experiment": "e", "arm": 3, "impression_id": id_}
            writer.send(name, event | {"type": "impression"}, key=f"user-{id_ % 7}")
            writer.send(name, event | {"type": "scroll" if id_ % 10 else "click"})
        writer.flush()
        getattr(writer.producer, f"{finish}_transaction")(TIMEOUT_S)

    topics = {"impression_topics": name, "click_topics": name}
    with Worker(broker.address, name, decision_format="json", **topics) as worker:
        worker.wait_counts("e", {"3": (200, 20)})
        worker.wait_until(
            lambda: worker.metric("ucb_events_dropped_total", reason="ignored_type") == 180
        )
        worker.wait_until(lambda: worker.metric("ucb_lag_records") == 0)
    assert json.loads(read(broker.address, f"{name}.decisions")[-1].value())["best_arm"] == "3"


def test_a_topic_of_only_bad_records_gives_a_letter_for_each(broker, name):
    impressions, _ = create_inputs(broker.address, name, impressions=1)
    values = [b"bad %d " % n * (n % 40) for n in range(20_000)]
    with Writer(broker.address, linger_ms=50) as writer:
        for value in [*values, GOOD]:
            writer.send(impressions, value)
    with Worker(broker.address, name, shards=1, kafka_compression_type="lz4") as worker:
        worker.wait_counts("e", {"a": (1, 0)})
        assert worker.stop() == 0
    letters = read(broker.address, f"{name}.dead-letters")
    assert [letter.value() for letter in letters] == values
    assert [int(letter.key().rpartition(b"/")[2]) for letter in letters] == [*range(len(values))]
