import json
import math
import random
from datetime import UTC, datetime

import msgpack
import numpy as np
import pytest

from consumer import InputError
from consumer.core.events import CLICK, HOLDOUT, NO_ID
from consumer.core.ids import hash_ids
from consumer.core.limits import MAX_TIME_MS
from consumer.input.events import Decoder
from consumer.settings.paths import Fields, Side
from tests.support.producing import as_json

RECORD_MS = 1_700_000_000_000
EVENT = {"experiment": "banner", "arm": "a", "impression_id": "i1"}


def decode(*events, sides=(0,), fields=None, default=None, encode=msgpack.packb):
    """For each event: its row as a dict, the reason why it is malformed, or None if ignored."""
    values = [encode(event) if isinstance(event, dict) else event for event in events]
    decoder = Decoder(fields or Fields(), default)
    decoded = decoder.decode(values, np.full(len(values), RECORD_MS), sides)
    fates = [*decoded.malformed.items(), *((index, None) for index in decoded.ignored)]
    for row in decoded.rows:
        named = dict(zip(row.dtype.names, row.tolist(), strict=True))
        named["experiment"] = decoder.experiments.known[row["experiment"]]
        named["arm"] = decoder.arms.known[row["arm"]]
        assert (named.pop("unit"), named.pop("reward_id")) == (0, 0)
        assert named.pop("side") == named["flags"] & 1
        fates.append((named.pop("offset"), named))
    assert sorted(index for index, _ in fates) == list(range(len(events)))
    assert decoded.rows["offset"].tolist() == sorted(decoded.rows["offset"])
    return [fate for _, fate in sorted(fates)]


def mapped(**paths):
    side = Side(**{k: tuple(tuple(p.split(".")) for p in v.split()) for k, v in paths.items()})
    return Fields(side, side)


MALFORMED = "malformed"
GOOD = {
    "experiment": ["x", "é", 7, None, ""],
    "arm": ["a", 3, "3", 0, None, ""],
    "impression_id": ["i", 12, "12", -1, 2**63, None, ""],
    "reward": [2, 0, -0.5, None, ""],
    "holdout": [True, False, None, ""],
    "type": ["impression", "click", "impression", "click", "scroll", None],
}
BAD = [1.5, True, [], {"a": 1}, "z" * 600, "1", math.inf]


def oracle(event, sides):
    """The rules for events, one event at a time."""
    given = {key: value for key, value in event.items() if value is not None and value != ""}

    def wrong(key, *kinds):
        return key in given and type(given[key]) not in kinds

    side = sides[0]
    if len(sides) == 2:
        if wrong("type", str, int) or "type" not in given:
            return MALFORMED
        if (side := {"impression": 0, "click": CLICK}.get(given["type"])) is None:
            return None
    names = [str(given.get(key, "")) for key in ("experiment", "arm")]
    reward = given.get("reward", 1) if side == CLICK else 1
    if (
        any(wrong(key, str, int) for key in ("experiment", "arm", "impression_id"))
        or wrong("holdout", bool)
        or max(map(len, names)) > 512
        or not names[0]
        or not (names[1] or (side == CLICK and "impression_id" in given))
        or type(reward) not in (int, float)
        or not math.isfinite(reward)
    ):
        return MALFORMED
    return {
        "key": int(hash_ids([str(given.get("impression_id", ""))])[0]),
        "time_ms": RECORD_MS,
        "reward": reward,
        "experiment": names[0],
        "arm": names[1],
        "flags": side | HOLDOUT * given.get("holdout", False),
    }


@pytest.mark.parametrize("sides", [(0,), (CLICK,), (0, CLICK)])
@pytest.mark.parametrize("seed", range(3))
def test_random_events_in_mixed_formats_follow_the_rules(seed, sides):
    rng = random.Random(seed)
    events = [
        {key: rng.choice(BAD if rng.random() < 0.07 else good) for key, good in GOOD.items()}
        | {"other": {"nested": [1, {"arm": []}]}}
        for _ in range(1_000)
    ]
    events = [{k: v for k, v in event.items() if rng.random() < 0.9} for event in events]
    # JSON cannot write an infinity, so there it would spoil even a field that is not read.
    encoders = [
        msgpack.packb if math.inf in event.values() else rng.choice([msgpack.packb, as_json])
        for event in events
    ]
    fates = decode(*(encode(e) for encode, e in zip(encoders, events, strict=True)), sides=sides)
    assert [MALFORMED if isinstance(fate, str) else fate for fate in fates] == [
        oracle(event, sides) for event in events
    ]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (None, "the value is null"),
        (b"", "the value is empty"),
        (msgpack.packb([1, 2]), "not a msgpack map or a JSON object"),
        (b'"text"', "not a msgpack map or a JSON object"),
        (msgpack.packb(EVENT)[:-1], "truncated"),
        (as_json(EVENT)[:-1], "truncated"),
        (as_json(EVENT) * 2, "trailing"),
        (b'{"experiment": "\xff", "arm": "a"}', "utf-8"),
        (b'{"other": ' + b"[" * 200_000, "nested too deeply"),
        (b"\x81\xa1x" + b"\x91" * 200_000, "nested too deeply"),
        (b"\x81\xa1x\xdd\xff\xff\xff\xff", "truncated"),
        (EVENT | {"experiment": None}, "`experiment` is missing"),
        (EVENT | {"arm": 1.5}, "got `float` - at `$.arm`"),
        (EVENT | {"arm": "a" * 513}, "`arm` is longer than 512 bytes"),
        (EVENT | {"impression_id": [1]}, "`impression_id`: an id is"),
        (EVENT | {"reward": math.nan}, "`reward` is not a finite number"),
        ({"experiment": "banner"}, "`impression_id` is missing, and so is `arm`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_has_its_reason_and_its_neighbours_count(value, reason):
    before, bad, after = decode(EVENT, value, as_json(EVENT), sides=(CLICK,))
    assert reason.lower() in bad.lower()
    assert before == after
    assert before["arm"] == "a"


@pytest.mark.parametrize("sides", [(CLICK,), (0, CLICK)])
def test_every_damaged_record_meets_exactly_one_fate(sides):
    rng = random.Random(0)
    event = EVENT | {"type": "click", "reward": 2.5, "at": "2027-01-15T08:00:00Z", "holdout": True}
    values = []
    for _ in range(10_000):
        value = bytearray(rng.choice([msgpack.packb, as_json])(event))
        for _ in range(rng.randrange(1, 4)):
            value[rng.randrange(len(value))] = rng.randrange(256)
        values.append(bytes(value))
    fates = decode(*values, sides=sides, fields=mapped(time="at"))
    assert {dict, str} <= set(map(type, fates))


def test_an_id_is_the_same_as_integer_text_or_bytes():
    rows = decode(*(EVENT | {"impression_id": id_} for id_ in [3, "3", b"3", "03", b""]))
    keys = [row["key"] for row in rows]
    assert keys[0] == keys[1] == keys[2] != keys[3]
    assert keys[4] == NO_ID
    huge = decode(
        *(EVENT | {"impression_id": id_} for id_ in [10**30, str(10**30)]), encode=as_json
    )
    assert huge[0] == huge[1]


def test_the_default_experiment_stands_in_only_for_an_absent_one():
    events = [{"arm": "a"}, {"arm": "a", "experiment": ""}, EVENT]
    assert [row["experiment"] for row in decode(*events, default="d")] == ["d", "d", "banner"]


def test_nested_paths_and_joined_names():
    fields = mapped(experiment="site ad.slot", arm="ad.creative.id")
    event = {"site": "news", "ad": {"slot": 0, "creative": {"id": 9}}}
    whole, no_site, no_ad, flat = decode(
        event, event | {"site": ""}, event | {"ad": None}, event | {"ad": "x"}, fields=fields
    )
    assert (whole["experiment"], whole["arm"]) == ("news/0", "9")
    assert no_site == no_ad == "`site + ad.slot` is missing"
    assert "at `$.ad`" in flat


def test_joined_ids_differ_when_any_part_does():
    parts = [("1", "23"), (1, 23), ("12", "3"), ("23", "1"), ("1", "24"), ("1", None)]
    events = [EVENT | {"request": {"id": a}, "imp": {"id": b}} for a, b in parts]
    keys = [row["key"] for row in decode(*events, fields=mapped(impression_id="request.id imp.id"))]
    assert keys[0] == keys[1]
    assert len(set(keys[1:])) == 5
    assert keys[5] == NO_ID


def test_a_path_cannot_be_both_a_value_and_a_map():
    with pytest.raises(InputError, match="ad cannot be both"):
        Decoder(mapped(experiment="ad", arm="ad.id"), None)


@pytest.mark.parametrize(
    "time",
    [
        1_800_000_000.25,
        1_800_000_000_250,
        1_800_000_000_250_000,
        1_800_000_000_250_000_000,
        "1800000000250",
        "1800000000.25",
        "2027-01-15T08:00:00.250Z",
        "2027-01-15T09:30:00.250000000+01:30",
        "2027-01-15T03:00:00,25-0500",
        "2027-01-15 08:00:00.25",
        "20270115T080000.25Z",
        msgpack.Timestamp.from_datetime(datetime.fromtimestamp(1_800_000_000.25, UTC)),
    ],
    ids=str,
)
def test_a_time_may_be_written_in_many_ways(time):
    [row] = decode(EVENT | {"at": time}, fields=mapped(time="at"))
    assert row["time_ms"] == 1_800_000_000_250


@pytest.mark.parametrize(
    "time", [None, "", True, [], "yesterday", "01/02/2027", "²", math.nan, math.inf], ids=repr
)
def test_what_is_no_time_is_malformed(time):
    good, bad = decode(EVENT | {"at": 5}, EVENT | {"at": time}, fields=mapped(time="at"))
    assert good["time_ms"] == 5_000
    assert bad.startswith("`at` is missing, or neither")


def test_times_out_of_range_are_brought_within_it():
    times = [-1e308, "0001-01-01T00:00:00Z", 1e308, "9999-12-31T23:59:59Z"]
    rows = decode(*(EVENT | {"at": at} for at in times), fields=mapped(time="at"), encode=as_json)
    assert [row["time_ms"] for row in rows] == [-1, -1, MAX_TIME_MS, MAX_TIME_MS]


def test_the_users_types_sort_a_mixed_topic_and_filter_a_plain_one():
    side = Side(type=(("context", "event"),))
    fields = Fields(side, side, frozenset({"Viewed", "1"}), frozenset({"Clicked"}), typed=True)
    events = [EVENT | {"context": {"event": kind}} for kind in ["Viewed", 1, "Clicked", "Left", ""]]
    events.append({"context": {"event": "Left"}, "arm": []})

    def flags(sides):
        fates = decode(*events, sides=sides, fields=fields)
        return [fate["flags"] if isinstance(fate, dict) else fate for fate in fates]

    assert flags((0, CLICK)) == [0, 0, CLICK, None, "`context.event` is missing", None]
    assert flags((0,)) == [0, 0, None, None, 0, None]


def test_a_type_is_not_looked_at_on_a_plain_topic_by_default():
    assert decode(json.dumps(EVENT | {"type": {"any": 1}}).encode()) == decode(EVENT)
