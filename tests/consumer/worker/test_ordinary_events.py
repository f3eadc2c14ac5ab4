"""Events as producers really write them, through one worker on real Kafka.

A worker has one mapping for each side, so each mapping here is a goal with a topic of its own.
Every case has an experiment of its own too, with one impression at 13:00 UTC.
"""

import json
from datetime import UTC, datetime
from typing import NamedTuple

import msgpack

from consumer import Admin
from tests.support.producing import Writer, as_json, create_topics, read
from tests.support.recount import totals_of, without_zeros
from tests.support.registry import MockRegistry, avro, framed, record
from tests.support.serializers import (
    avro_serializer,
    message_class,
    proto_fields,
    proto_file,
    protobuf_serializer,
)
from tests.support.workers import Decisions, Worker

SHOWN_MS = int(datetime(2025, 1, 2, 13, tzinfo=UTC).timestamp() * 1000)
SCHEMA = "iglu:shop/test/jsonschema/1-0-0"
GOALS = {
    "plain": "",
    "total": 'reward = "total"',
    "union": 'arm = "arm.string"',
    "timed": 'time = "at"',
    "compact": 'time = "at"\ntime_format = "%Y%m%d%H%M%S%f"',
    "hourly": 'time = "at"\ntime_format = "%Y%m%d%H"',
    "ga4": 'arm = "event_params[key=variant].value.string_value"',
    "by_place": 'arm = "contexts.data[0].data.variant"',
    "by_schema": f'arm = "contexts.data[schema={SCHEMA}].data.variant"',
}
JOINS = {"impression_id": "12"}
ENTITIES = {"contexts": {"data": [{"schema": SCHEMA, "data": {"variant": "b"}}]}}
PARAMS = [{"key": key, "value": {"string_value": key[-1]}} for key in ("page", "variant")]


class Case(NamedTuple):
    goal: str
    reward: dict
    worth: float = 1.0
    arm: str = "a"


CASES = [
    Case("plain", JOINS | {"reward": "19.90"}, 19.9),
    Case("plain", JOINS | {"reward": True}),
    Case("plain", {"arm": "a", "holdout": 0}),
    Case("plain", {"arm": "a", "holdout": "false"}),
    Case("total", JOINS),
    Case("plain", {"arm": True}, arm="true"),
    Case("plain", {"arm": 9.99}, arm="9.99"),
    Case("plain", {"impression_id": 12.0}),
    Case("union", {"arm": {"string": "b"}}, arm="b"),
    Case("timed", JOINS | {"at": "2025-01-02T14:00:00+01:00[Europe/Paris]"}),
    Case("timed", JOINS | {"at": "2025-01-02 13:00:00 UTC"}),
    Case("compact", JOINS | {"at": "20250102130000123"}),
    Case("hourly", JOINS | {"at": 2025010213}),
    Case("ga4", {"event_params": PARAMS}, arm="t"),
    Case("by_place", ENTITIES, arm="b"),
    Case("by_schema", ENTITIES, arm="b"),
]
VIEW_FIELDS = proto_fields(experiment="string", arm="string")
proto_file("ordinary.proto", f'package: "ordinary" message_type {{ name: "View" {VIEW_FIELDS} }}')


def other_impressions(registry):
    """Values, and how many impressions of arm "a" they hold for each experiment."""

    def seen(experiment):
        return {"experiment": experiment, "arm": "a"}

    view = record("shop.View", experiment="string", arm="string")
    bare = record("Odd", experiment="string", arm="string", id="string", price="bytes", at="long")
    odd = record(
        "Odd",
        experiment="string",
        arm="string",
        id={"type": "string", "logicalType": "uuid"},
        price={"type": "bytes", "logicalType": "decimal", "precision": -1},
        at={"type": "long", "logicalType": "timestamp-millis"},
    )
    odd["fields"][1]["default"] = None
    taken = registry.take("shop.View", {"schema": json.dumps(view)})
    references = [{"name": "shop.View", "subject": "shop.View", "version": taken["version"]}]
    registry.register(1, ["null", "shop.View"], references=references)
    registry.register(2, odd)
    values = [
        encode(event)
        for encode in (as_json, msgpack.packb)
        for event in [
            {"view": "v1", "tests": [seen("x"), seen("y")]},
            [seen("listed"), {"experiment": "listed"}, seen("listed")],
        ]
    ]
    values += [
        as_json(seen("surrogate") | {"title": "cut \ud83d"}),
        msgpack.packb(seen("surrogate") | {"title": "cut \ud83d"}, unicode_errors="surrogatepass"),
        avro_serializer(registry, view)(seen("avro")),
        framed(1, b"\x02" + avro(view, seen("avro"))),
        framed(2, avro(bare, seen("avro") | {"id": "?", "price": b"", "at": 2**62})),
        protobuf_serializer(registry, message_class("ordinary.View"))(**seen("protobuf")),
    ]
    return values, {"x": 2, "y": 2, "listed": 4, "surrogate": 2, "avro": 3, "protobuf": 1}


def test_ordinary_events_count_or_say_why_not(broker, name, tmp_path):
    config = tmp_path / "ucb.toml"
    tables = [f'[goals.{goal}]\ntopics = "{name}.{goal}"\n{keys}' for goal, keys in GOALS.items()]
    config.write_text("\n".join(['[fields.impressions]\neach = "tests"', *tables]))
    create_topics(broker.address, {f"{name}.{topic}": 1 for topic in ["impressions", *GOALS]})
    encodings = {"json": as_json, "msgpack": msgpack.packb}
    cases = {f"{kind} {n}": case for kind in encodings for n, case in enumerate(CASES)}
    Admin(broker.address, name=name, shards=2).apply(
        {key: {"arms": {"a", case.arm}, "goal": case.goal} for key, case in cases.items()}
    )

    with MockRegistry() as registry:
        values, shown = other_impressions(registry)
        expected = {key: {"a": (count, 0, 0.0)} for key, count in shown.items()}
        with Writer(broker.address) as writer:
            for value in values:
                writer.send(f"{name}.impressions", value, time_ms=SHOWN_MS)
            for key, (goal, reward, worth, arm) in cases.items():
                encode, named = encodings[key.split()[0]], {"experiment": key}
                writer.send(f"{name}.impressions", named | JOINS | {"arm": arm}, time_ms=SHOWN_MS)
                # Where the time is mapped, the record's own would be too late to join.
                sent_ms = SHOWN_MS + 3_600_000 * ("at" in reward)
                writer.send(f"{name}.{goal}", encode(named | reward), time_ms=sent_ms)
                expected[key] = {arm: (1, 1, worth)}
            for encode in encodings.values():
                writer.send(f"{name}.plain", encode(JOINS | {"reward": "19,90"}), time_ms=SHOWN_MS)
                writer.send(
                    f"{name}.timed", encode({"impression_id": 0, "at": "20270102140000123"})
                )

        settings = {"click_topics": "[]", "schema_registry_url": registry.url, "window": "5s"}
        with Worker(broker.address, name, config=config, shards=2, **settings) as worker:
            worker.wait_ready()
            with Decisions(broker.address, name) as decisions:
                worker.wait_until(
                    lambda: without_zeros(totals_of(decisions.latest())) == expected,
                    describe=lambda: f"more than {without_zeros(totals_of(decisions.latest()))}",
                )
            worker.wait_until(lambda: worker.metric("ucb_retimed_events_total") == 2)
            worker.wait_until(
                lambda: worker.metric("ucb_events_dropped_total", reason="malformed") == 4
            )

    letters = read(broker.address, f"{name}.dead-letters")
    reasons = sorted(dict(letter.headers())["reason"].decode() for letter in letters)
    assert reasons[:2] == ["`arm` is missing (event 2 of 3 in the record)"] * 2
    assert ["with a point for decimals" in reason for reason in reasons[2:]] == [True] * 2
