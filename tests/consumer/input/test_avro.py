import json
import random
from datetime import date
from decimal import Decimal
from io import BytesIO
from itertools import count

import fastavro
import msgpack
import pytest
from confluent_kafka.schema_registry import SchemaReference

from consumer.input.avro import avro_to_msgpack
from consumer.input.avro_schema import compile_schema
from consumer.input.shape import Shape
from consumer.kafka.records.values import Values
from tests.support.damage import damaged
from tests.support.decoding import decode
from tests.support.registry import avro, framed, record
from tests.support.serializers import avro_serializer

SCALARS = {
    "boolean": lambda rng: rng.random() < 0.5,
    "int": lambda rng: rng.randint(-(2**31), 2**31 - 1) >> rng.randrange(32),
    "long": lambda rng: rng.randint(-(2**63), 2**63 - 1) >> rng.randrange(64),
    "float": lambda rng: rng.randrange(-1000, 1000) / 8,
    "double": lambda rng: rng.gauss(0, 1e6),
    "string": lambda rng: "é" * rng.choice([0, 1, 70]),
    "bytes": lambda rng: rng.randbytes(rng.choice([0, 3])),
}


def drawn_schema(rng, depth, numbers, kind=None):
    """A schema, and a function that draws its values."""
    name = f"shop.T{next(numbers)}"
    compound = ["record", "array", "map", "union"] * 2 if depth else []
    match kind or rng.choice([*SCALARS, "enum", "fixed", *compound]):
        case "record":
            parts = {
                key: drawn_schema(rng, depth - 1, numbers) for key in "abc"[: rng.randint(1, 3)]
            }
            schema = record(name, **{key: part for key, (part, _) in parts.items()})
            return schema, lambda rng: {key: draw(rng) for key, (_, draw) in parts.items()}
        case "array":
            items, draw = drawn_schema(rng, depth - 1, numbers)
            return {"type": "array", "items": items}, lambda rng: [
                draw(rng) for _ in range(rng.randrange(3))
            ]
        case "map":
            values, draw = drawn_schema(rng, depth - 1, numbers)
            return {"type": "map", "values": values}, lambda rng: {
                key: draw(rng) for key in "ab"[: rng.randrange(3)]
            }
        case "union":
            other, draw = drawn_schema(rng, depth - 1, numbers, rng.choice(["record", "long"]))
            return rng.sample(["null", other], 2), lambda rng: rng.choice([None, draw(rng)])
        case "enum":
            symbols = ["A", "B", "LONGER"]
            return {"type": "enum", "name": name, "symbols": symbols}, lambda r: r.choice(symbols)
        case "fixed":
            return {"type": "fixed", "name": name, "size": 5}, lambda rng: rng.randbytes(5)
        case scalar:
            return scalar, SCALARS[scalar]


def converted(schema, payloads, paths=None):
    """Each as Python's values with its texts as bytes, or None if it is refused."""
    program = compile_schema([json.dumps(schema)], Shape(paths))
    packed, reasons = avro_to_msgpack(program, Values.of(payloads))
    found = msgpack.unpackb(packed, raw=True)
    assert [index for index, value in enumerate(found) if value is None] == list(reasons)
    return found


def by_fastavro(schema, payload):
    stream = BytesIO(payload)
    try:
        value = fastavro.schemaless_reader(stream, schema, handle_unicode_errors="surrogateescape")
    except Exception:
        return None
    packed = msgpack.packb(value, unicode_errors="surrogateescape")
    return msgpack.unpackb(packed, raw=True) if stream.tell() == len(payload) else None


@pytest.mark.parametrize("seed", range(40))
def test_random_schemas_read_as_fastavro_reads_them(seed):
    rng = random.Random(seed)
    schema, draw = drawn_schema(rng, 4, count(), "record")
    payloads = [avro(schema, draw(rng)) for _ in range(30)]
    expected = [by_fastavro(schema, payload) for payload in payloads]
    assert converted(schema, payloads) == expected
    last = schema["fields"][-1]["name"]
    assert [list(each) for each in converted(schema, payloads, [(last,)])] == [[last.encode()]] * 30

    # fastavro lets some damage pass, such as a negative branch. Whatever we take must agree.
    spoilt = [damaged(payload, rng) for payload in payloads]
    mixed = converted(
        schema, [each for pair in zip(spoilt, payloads, strict=True) for each in pair]
    )
    assert mixed[1::2] == expected
    for ours, payload in zip(mixed[::2], spoilt, strict=True):
        assert ours is None or repr(ours) == repr(by_fastavro(schema, payload))


def test_items_may_come_in_several_blocks_that_give_their_size():
    schema = record("E", all={"type": "array", "items": "int"})
    assert converted(schema, [bytes([3, 4, 2, 4, 2, 6, 0])]) == [{b"all": [1, 2, 3]}]


def test_a_few_bytes_cannot_claim_much_memory_or_time():
    symbols = {"type": "enum", "name": "K", "symbols": ["x" * 5_000]}
    schema = record("E", all={"type": "array", "items": symbols})
    endless = b"\xfe" * 8 + b"\x01"
    assert converted(schema, [endless, b"\x7e" + bytes(64)]) == [None, None]
    doubling = "int"
    for level in range(25):
        doubling = record(f"L{level}", a=doubling, b=f"L{level - 1}" if level else "int")
    with pytest.raises(ValueError, match="more than 100,000 parts"):
        converted(doubling, [])


def reading(registry, fields=""):
    return f'[schema_registry]\nurl = "{registry.url}"\n[fields]\n{fields}'


def test_decimals_and_dates_are_read_as_numbers_and_times(registry):
    money = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    day = {"type": "int", "logicalType": "date"}
    serialize = avro_serializer(registry, record("Sale", unit="long", reward=money, on=day))
    amounts = ["19.90", "-0.01", "-1234567.89", "0.00", "1.28"]
    sales = [serialize({"unit": 1, "reward": Decimal(a), "on": date(2027, 1, 2)}) for a in amounts]
    rows = decode(*sales, toml=reading(registry, 'time = "on"'), sides=(1,))
    assert [row["reward"] for row in rows] == list(map(float, amounts))
    assert rows[0]["time_ms"] == 1_798_848_000_000


def test_a_topics_schema_may_be_a_union_of_references(registry):
    view = record("shop.View", type="string", experiment="string", arm="string", unit="long")
    click = record("shop.Click", type="string", unit="long")
    references = []
    for schema in view, click:
        taken = registry.take(schema["name"], {"schema": json.dumps(schema)})
        references.append(SchemaReference(schema["name"], schema["name"], taken["version"]))
    serialize = avro_serializer(registry, ["shop.View", "shop.Click"], references)
    seen = serialize(
        ("shop.View", {"type": "impression", "experiment": "x", "arm": "a", "unit": 7})
    )
    clicked = serialize(("shop.Click", {"type": "click", "unit": 7}))
    first, second = decode(seen, clicked, toml=reading(registry), sides=(0, 1))
    assert (first["arm"], first["side"], second["side"]) == ("a", 0, 1)
    assert first["unit"] == second["unit"]


def test_defaults_and_fields_that_are_not_read_cannot_spoil_an_event(registry):
    plain = record("E", price="bytes", id="string", at="long", experiment="string", arm="string")
    value = avro(plain, {"price": b"", "id": "none", "at": 2**62, "experiment": "x", "arm": "a"})
    odd = record(
        "E",
        price={"type": "bytes", "logicalType": "decimal", "precision": -1, "scale": 2},
        id={"type": "string", "logicalType": "uuid"},
        at={"type": "long", "logicalType": "timestamp-millis"},
        experiment="string",
        arm="string",
    )
    odd["fields"][-1]["default"] = None
    registry.register(1, odd)
    assert decode(framed(1, value), toml=reading(registry))[0]["arm"] == "a"


def test_paths_enter_arrays_and_maps(registry):
    test = record("Test", name="string", labels={"type": "map", "values": ["null", "string"]})
    serialize = avro_serializer(registry, record("Page", tests={"type": "array", "items": test}))
    tests = [{"name": name, "labels": {"other": None, "arm": name * 2}} for name in "xy"]
    fields = 'experiment = "tests[-1].name"\narm = "tests[name=x].labels.arm"'
    [row] = decode(serialize({"tests": tests}), toml=reading(registry, fields))
    assert (row["experiment"], row["arm"]) == ("y", "xx")
