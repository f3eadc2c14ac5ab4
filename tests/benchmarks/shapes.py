"""The ways in which a backlog's events can be written, each with the settings that read it.

An event's bytes are a head that depends on its arm, its id, and a tail that depends on its time.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgpack

from tests.support.producing import as_json
from tests.support.registry import avro, framed, record
from tests.support.serializers import as_registered, message_class, proto_fields, proto_file

ID = "0" * 36
AVRO_ID, PROTOBUF_ID = 1, 2

_AVRO = record(
    "Event",
    experiment="string",
    arm=["null", "string"],
    impression_id="string",
    user_id="string",
    ts="long",
)
_PROTO_FIELDS = proto_fields(
    experiment="string", arm="string", impression_id="string", user_id="string", ts="int64"
)
_PROTO = proto_file("bench.proto", f'message_type {{ name: "BenchEvent" {_PROTO_FIELDS} }}')


def register_schemas(registry):
    registry.register(AVRO_ID, _AVRO)
    registry.register(PROTOBUF_ID, as_registered(_PROTO), schemaType="PROTOBUF")


def _user(time_ms):
    return f"u-{time_ms * 7919 % 10**8:08}"


def _plain(experiment, arm, click, time_ms):
    names = {"experiment": experiment} | ({} if click else {"arm": arm})
    return names | {"impression_id": ID, "user_id": _user(time_ms), "ts": time_ms}


def _mapped(experiment, arm, click, time_ms):
    return {
        "event": "Clicked" if click else "Viewed",
        "properties": {"experiment_id": experiment, "variation_id": arm},
        "request": {"id": ID},
        "imp": {"id": "1"},
        "user_id": _user(time_ms),
        "timestamp": datetime.fromtimestamp(time_ms / 1000, UTC).isoformat("T", "milliseconds"),
    }


def _in_lists(experiment, arm, click, time_ms):
    """As GA4 has them."""
    texts = {"experiment": experiment, "arm": arm, "impression_id": ID}
    params = [{"key": key, "value": {"string_value": text}} for key, text in texts.items()]
    return {"event_params": params, "user_id": _user(time_ms), "ts": time_ms}


def _unnamed_rewards(experiment, arm, click, time_ms):
    event = _plain(experiment, arm, click, time_ms)
    return {key: value for key, value in event.items() if not (click and key == "experiment")}


def _with_context(experiment, arm, click, time_ms):
    context = {"device": ("mobile", "desktop")[time_ms % 2], "country": f"c{time_ms // 2 % 8}"}
    return _plain(experiment, arm, click, time_ms) | {"context": context}


def _protobuf(event):
    return framed(PROTOBUF_ID, b"\0" + message_class("BenchEvent")(**event).SerializeToString())


@dataclass(frozen=True)
class Shape:
    title: str
    event: Callable = _plain
    encode: Callable = msgpack.packb
    settings: dict = field(default_factory=dict)
    events_a_record: int = 1
    counts: bool = True  # whether the worker can read it


_MAPPING = {
    "fields_experiment": "properties.experiment_id",
    "fields_arm": "properties.variation_id",
    "fields_impression_id": "request.id,imp.id",
    "fields_type": "event",
    "fields_impression_types": "Viewed",
    "fields_click_types": "Clicked",
    "fields_time": "timestamp",
}
_IN_LISTS = {
    f"fields_{key}": f"event_params[key={key}].value.string_value"
    for key in ("experiment", "arm", "impression_id")
}
_BY_UNIT = {"fields_unit": "impression_id", "fields_impression_id": "none", "per": "unit"}
SHAPES = {
    "msgpack": Shape("msgpack"),
    "json": Shape("JSON", encode=as_json),
    "mapped": Shape("mapped fields", _mapped, settings=_MAPPING),
    "mapped-json": Shape("mapped fields, in JSON", _mapped, as_json, _MAPPING),
    "lists": Shape("paths into lists", _in_lists, settings=_IN_LISTS),
    "several": Shape("four events a record", events_a_record=4),
    "units": Shape(
        "units, and rewards that name no experiment",
        _unnamed_rewards,
        settings={"fields_unit": "user_id"},
    ),
    "per-unit": Shape("the same, counted per unit", _unnamed_rewards, settings=_BY_UNIT),
    "context": Shape("two attributes", _with_context, settings={"segment_by": "device,country"}),
    "avro": Shape("Avro", encode=lambda event: framed(AVRO_ID, avro(_AVRO, event))),
    "protobuf": Shape("Protobuf", encode=_protobuf),
    "bad": Shape("all bad: fields not mapped", _mapped, counts=False),
    "bad-json": Shape("all bad: JSON cut short", encode=lambda e: as_json(e)[:-1], counts=False),
}
