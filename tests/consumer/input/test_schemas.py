import gzip
import json
from datetime import UTC, datetime
from decimal import Decimal

import msgpack
import numpy as np
import pytest

from consumer.core.events import CLICK
from consumer.input.decoder import Decoder
from consumer.kafka.port import RefusedError, UnavailableError
from tests.support.decoding import settings_from
from tests.support.producing import as_json, create_inputs, read, write
from tests.support.registry import MockRegistry, avro, framed, record
from tests.support.workers import Worker

SCHEMA = record("Event", experiment="string", arm=["null", "string"], impression_id="long")
EVENT = {"experiment": "banner", "arm": "a", "impression_id": 7}
AVRO_EVENT = framed(1, avro(SCHEMA, EVENT))


@pytest.fixture
def registry(registry):
    registry.register(1, SCHEMA)
    registry.register(2, {}, schemaType="JSON")
    registry.register(3, "message Event {}", schemaType="PROTOBUF")
    return registry


def decoder(registry=None, fields="", **options):
    table = {"url": registry.url, **options} if registry else {}
    lines = [f'{key} = "{value}"' for key, value in table.items()]
    return Decoder(settings_from("\n".join([fields, "[schema_registry]", *lines])))


def decode(decoder, *values, sides=(0,)):
    return decoder.decode(values, np.zeros(len(values), np.int64), sides)


def test_every_encoding_of_an_event_gives_the_same_row(registry):
    plain = [msgpack.packb(EVENT), as_json(EVENT)]
    values = [*plain, AVRO_EVENT, framed(2, as_json(EVENT)), b"\xef\xbb\xbf" + as_json(EVENT)]
    shared = decoder(registry)
    for batch in [values, values, plain, plain, values]:
        decoded = decode(shared, *batch)
        assert decoded.malformed == {}
        assert len(set(decoded.rows[["key", "experiment", "arm"]].tolist())) == 1
    assert registry.requests == ["/schemas/ids/1", "/schemas/ids/2"]


def test_framed_json_needs_no_registry_and_avro_asks_for_one():
    decoded = decode(decoder(), framed(9, as_json(EVENT)), AVRO_EVENT)
    assert decoded.rows["offset"].tolist() == [0]
    assert "need [schema_registry]" in decoded.malformed[1]


def test_references_and_logical_types_on_a_mixed_topic(registry):
    money = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    order = record("shop.Order", total=money)
    at = {"type": "long", "logicalType": "timestamp-micros"}
    kind = {"type": "enum", "name": "Kind", "symbols": ["impression", "click"]}
    fields = {"experiment": "string", "arm": "int", "type": kind, "at": at}
    registry.paths["/subjects/shop%2Forder/versions/3"] = {"schema": json.dumps(order)}
    reference = {"name": "shop.Order", "subject": "shop/order", "version": 3}
    registry.register(4, record("Sale", **fields, order="shop.Order"), references=[reference])

    sale = {"experiment": "x", "arm": 1, "type": "click", "order": {"total": Decimal("19.50")}}
    sale["at"] = datetime.fromtimestamp(1_800_000_000.25, UTC)
    value = framed(4, avro(record("Sale", **fields, order=order), sale))
    mapped = '[fields.clicks]\nreward = "order.total"\ntime = "at"'
    decoded = decode(decoder(registry, mapped), value, sides=(0, CLICK))
    assert decoded.malformed == {}
    assert decoded.rows[["time_ms", "reward", "flags"]].tolist() == [
        (1_800_000_000_250, 19.5, CLICK)
    ]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (framed(3, b"\0\x0a\x01a"), "it must support format=serialized"),
        (framed(99, b"abc"), "schema 99: the registry has no such schema"),
        (AVRO_EVENT[:-2], "does not fit its Avro schema"),
        (AVRO_EVENT + b"x", "longer than its Avro schema"),
        (framed(5, b"\x02" * 500_000), "recursive"),
        (framed(6, b"\xfe" * 8 + b"\x01"), "array of empty items"),
        (framed(7, b"a"), "unknown type 'nonsense'"),
        (framed(8, b"a"), "Avro schema is not valid"),
        (framed(9, b"a"), "forbids reading /schemas/ids/9 (HTTP 403)"),
        (b"\x0a\x06banner\x12\x01a", "looks like Protobuf"),
        (b"Obj\x01\x04", "Avro container"),
        (b"\x03\x00" + bytes(16), "AWS Glue"),
        (gzip.compress(as_json(EVENT), mtime=0), "gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_named_and_its_neighbours_count(registry, value, reason):
    registry.register(5, record("Node", next=["null", "Node"]))
    registry.register(6, record("Many", all={"type": "array", "items": record("No", no="null")}))
    registry.register(7, {"type": "nonsense"})
    registry.register(8, {"type": "record"})
    registry.forbidden.add("/schemas/ids/9")
    decoded = decode(decoder(registry), AVRO_EVENT, value, value, as_json(EVENT))
    assert decoded.rows["offset"].tolist() == [0, 3]
    assert reason in decoded.malformed[1]
    assert len(registry.requests) <= 3


@pytest.mark.parametrize("status", [200, 404, 429, 503])
def test_a_failing_registry_is_no_fault_of_the_event(registry, status):
    shared, registry.failure = decoder(registry), status
    with pytest.raises(UnavailableError, match=f"HTTP {status}"):
        decode(shared, AVRO_EVENT)
    registry.failure = None
    assert len(decode(shared, AVRO_EVENT).rows) == 1


def test_a_wrong_password_is_refused_and_a_stopped_registry_is_awaited():
    with MockRegistry(login="ucb:secret") as registry:
        registry.register(1, SCHEMA)
        assert len(decode(decoder(registry, username="ucb", password="secret"), AVRO_EVENT).rows)
        with pytest.raises(RefusedError, match="refused the username or password"):
            decode(decoder(registry, username="ucb", password="wrong"), AVRO_EVENT)
        registry.failure = 403
        with pytest.raises(RefusedError, match="HTTP 403 for /schemas/ids/2"):
            decode(decoder(registry, username="ucb", password="secret"), framed(2, b"{}"))
    with pytest.raises(UnavailableError, match="cannot reach the schema registry"):
        decode(decoder(registry), AVRO_EVENT)


def test_a_worker_waits_out_an_outage_and_loses_nothing(registry, broker, name):
    impressions, clicks = create_inputs(broker.address, name)
    events = [framed(1, avro(SCHEMA, EVENT | {"impression_id": n})) for n in range(100)]
    protobuf = framed(3, b"\0\x0a\x01a")
    write(broker.address, impressions, [as_json(EVENT | {"arm": "b", "impression_id": "x"})])
    write(broker.address, impressions, [protobuf, *events])
    write(broker.address, clicks, events[:10])
    registry.failure = 503
    with Worker(broker.address, name, shards=1, schema_registry_url=registry.url) as worker:
        worker.wait_until(lambda: len(registry.requests) > 1 and "HTTP 503" in worker.log)
        registry.failure = None
        worker.wait_counts("banner", {"a": (100, 10), "b": (1, 0)})
        letters = worker.wait_until(lambda: read(broker.address, f"{name}.dead-letters"))
    assert {letter.value() for letter in letters} == {protobuf}
    assert b"Protobuf" in b"".join(value for _, value in letters[0].headers())
