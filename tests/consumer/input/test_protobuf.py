import random

from confluent_kafka.schema_registry.confluent import meta_pb2
from google.protobuf import struct_pb2, timestamp_pb2, wrappers_pb2
from google.type import money_pb2

from consumer.core.events import NO_ID
from consumer.core.limits import MAX_PROTOBUF_BYTES
from consumer.input.decoder import Decoder
from consumer.input.formats import whole_records
from consumer.input.schemas import schemas_for
from tests.support.damage import damaged
from tests.support.decoding import decode, decode_all, outcomes, settings_from
from tests.support.serializers import message_class, proto_fields, proto_file, protobuf_serializer

proto_file(
    "shop/common.proto",
    f"""package: "shop"
    message_type {{ name: "Test" {proto_fields(experiment="string", arm=".shop.Arm")} }}
    enum_type {{ name: "Arm" value [{{ name: "CONTROL" number: 0 }}, {{ name: "B" number: 1 }}] }}
    """,
)
_IMPORTS = [
    m.DESCRIPTOR.name for m in (timestamp_pb2, wrappers_pb2, struct_pb2, money_pb2, meta_pb2)
]
_VIEW = proto_fields(
    type="string",
    impression_id="uint64",
    tests="repeated .shop.Test",
    at=".google.protobuf.Timestamp",
    context="repeated .shop.View.ContextEntry",
    extra=".google.protobuf.Struct",
    parent=".shop.View",
)
_ORDER = proto_fields(
    type="string",
    impression_id="uint64",
    reward=".google.protobuf.DoubleValue",
    at=".google.protobuf.Timestamp",
    tax=".google.type.Money",
)
proto_file(
    "shop/events.proto",
    f"""package: "shop" dependency: {["shop/common.proto", *_IMPORTS]}
    message_type {{
      name: "View" {_VIEW}
      nested_type {{
        name: "ContextEntry" options {{ map_entry: true }}
        {proto_fields(key="string", value="string")}
      }}
    }}
    message_type {{ name: "Till" nested_type {{ name: "Order" {_ORDER} }} }}
    """,
)
AT = {"seconds": 1_800_000_000, "nanos": 250_000_000}
TESTS = [{"experiment": "x"}, {"experiment": "y", "arm": "B"}]


def reading(registry):
    return f"""segment_by = ["device", "tier"]
    schema_registry.url = "{registry.url}"
    [fields]
    each = "tests"
    time = "at"
    context.tier = "extra.plans[0].tier"
    """


def serializers(registry):
    view, order = (
        protobuf_serializer(registry, message_class(n)) for n in ("shop.View", "shop.Till.Order")
    )
    return (
        lambda **fields: view(type="impression", at=AT, tests=TESTS, **fields),
        lambda **fields: order(type="click", at=AT, **fields),
    )


def test_messages_of_confluents_serializer_are_events(registry):
    view, order = serializers(registry)
    plans = {"plans": [{"tier": 2}], "none": None}
    values = [
        view(impression_id=2**63, context={"device": "ios", "os": "17"}, extra=plans),
        order(impression_id=2**63, reward={"value": 19.9}, tax={"units": 3}),
        view(impression_id=5, parent={"parent": {"type": "page"}}),
        order(impression_id=5),
    ]
    first, paid, second, unpriced = decode_all(*values, toml=reading(registry), sides=(0, 1))
    assert [(row["experiment"], row["arm"]) for row in first] == [("x", "CONTROL"), ("y", "B")]
    assert [first[0]["context"], second[0]["context"]] == [("ios", "2"), ("", "")]
    assert paid[0]["key"] == first[0]["key"] != second[0]["key"] == unpriced[0]["key"] != NO_ID
    assert [paid[0]["reward"], unpriced[0]["reward"]] == [19.9, 1]
    assert paid[0]["time_ms"] == 1_800_000_000_250

    shown = whole_records(values, schemas_for(settings_from(reading(registry))))
    assert shown[0]["extra"] == plans
    assert shown[2]["parent"]["parent"]["type"] == "page"


def test_what_is_no_such_message_has_its_reason(registry):
    view, _ = serializers(registry)
    frame = view()[:5]
    cut, unknown, entry, unsaid, long = decode(
        view()[:-1],
        frame + b"\x02\x10",
        frame + b"\x04\0\0\x0a\x01a",
        frame + b"\x7f",
        view(context={"pad": " " * MAX_PROTOBUF_BYTES}),
        toml=reading(registry),
    )
    assert cut.endswith("it does not fit its Protobuf schema")
    assert "a message that its Protobuf schema does not have" in unknown
    assert entry == unknown
    assert "does not say which" in unsaid
    assert "more than 2 MiB" in long


def test_a_damaged_record_never_changes_its_neighbours_result(registry):
    rng, (view, order) = random.Random(0), serializers(registry)
    decoder, counted = Decoder(settings_from(reading(registry))), 0
    sound = [view(impression_id=n, context={"device": "d" * 50 * n}) for n in range(1, 6)]
    sound += [order(impression_id=n, reward={"value": n}) for n in range(1, 6)]
    for _ in range(100):
        values = rng.sample(sound, 5)
        values = [v[:5] + damaged(v[5:], rng) if rng.random() < 0.3 else v for v in values]
        together = outcomes(decoder, values, (0, 1))
        assert together == [outcomes(decoder, [value], (0, 1))[0] for value in values]
        counted += sum(isinstance(each, dict) for outcome in together for each in outcome)
    assert counted > 400
