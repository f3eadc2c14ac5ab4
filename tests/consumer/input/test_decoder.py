import json
import math
import random
from functools import partial

import msgpack
import numpy as np
import pytest

from consumer.core.events import CLICK, HOLDOUT, NO_ID
from consumer.core.ids import hash_ids
from consumer.core.limits import MAX_FIELD_BYTES, MAX_RECORD_VALUES
from consumer.input.decoder import Decoder
from tests.support.damage import damaged
from tests.support.decoding import RECORD_MS, decode, decode_all, outcomes, settings_from
from tests.support.producing import as_json

EVENT = {"experiment": "banner", "arm": "a", "impression_id": "i1"}
ENCODINGS = pytest.mark.parametrize("encode", [msgpack.packb, as_json], ids=["msgpack", "json"])

MALFORMED = "malformed"
GOOD = {
    "experiment": ["x", "é", 7, 7.0, None, ""],
    "arm": ["a", 3, "3", 0, True, "true", 9.99, None, ""],
    "impression_id": ["i", 12, "12", 12.0, -1, -300.0, 2**63, None, ""],
    "unit": ["u", 5, None, None],
    "reward_id": ["order", 77, None],
    "reward": [2, 0, -0.5, "19.90", "-1e2", True, False, None, ""],
    "holdout": [True, False, 0, 1, "false", "True", None, ""],
    "type": ["impression", "click", "impression", "click", "scroll", None],
}
BAD = [1.5, True, [], ["a"], {"a": 1}, "z" * 600, "1", "19,90", "nan", 1e20, math.inf]


def oracle(event, sides):
    """The rules for events, one event at a time."""
    given = {key: value for key, value in event.items() if value is not None and value != ""}

    def name(key):
        value = given.get(key, "")
        if isinstance(value, list | dict):
            raise ValueError
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        return str(value).lower() if isinstance(value, bool) else str(value)

    def id_of(key):
        value = given.get(key)
        if isinstance(value, bool) or (type(value) is float and (value % 1 or value >= 2**53)):
            raise ValueError
        return int(hash_ids([name(key)])[0])

    side = sides[0]
    if len(sides) == 2:
        if not name("type"):
            raise ValueError
        if (side := {"impression": 0, "click": 1}.get(name("type"))) is None:
            return None
    row = {
        "key": id_of("impression_id"),
        "unit": id_of("unit"),
        "reward_id": id_of("reward_id") if side else NO_ID,
        "time_ms": RECORD_MS,
        "reward": float(given.get("reward", 1)) if side else 1,
        "experiment": name("experiment"),
        "arm": name("arm"),
        "flags": CLICK * side | HOLDOUT * (name("holdout").lower() in ("true", "1")),
        "side": side,
        "context": (),
    }
    names = row["experiment"], row["arm"]
    if (
        name("holdout").lower() not in ("true", "1", "false", "0", "")
        or max(map(len, names)) > 512
        or not (all(names) or (side and (row["key"] or row["unit"])))
        or not math.isfinite(row["reward"])
    ):
        raise ValueError
    return row


def expected(event, sides):
    try:
        return oracle(event, sides)
    except ValueError, TypeError:
        return MALFORMED


@pytest.mark.parametrize("sides", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_random_events_in_mixed_formats_follow_the_rules(seed, sides):
    rng = random.Random(seed)
    events = [
        {key: rng.choice(BAD if rng.random() < 0.05 else good) for key, good in GOOD.items()}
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
        expected(event, sides) for event in events
    ]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (None, "the value is null"),
        (b"", "the value is empty"),
        (b"\0\0\0", "not a msgpack map or a JSON object"),
        (b'"text"', "not a msgpack map or a JSON object"),
        (msgpack.packb([1]), "is not a map"),
        (msgpack.packb(EVENT)[:-1], "truncated"),
        (msgpack.packb(EVENT) + b"\0", "trailing"),
        (as_json(EVENT)[:-1], "truncated"),
        (as_json(EVENT) * 2, "trailing"),
        (b'{"experiment": "\xff", "arm": "a"}', "UTF-8"),
        (b"\x82\xa3arm\xa1\xff\xa4unit\x01", "`arm` is longer than 512 bytes, or is not UTF-8"),
        (b'{"other": ' + b"[" * 900_000, "nested too deeply"),
        (b"\x81\xa1x" + b"\x91" * 200_000, "truncated"),
        (b"\x81\xa1x\xdd\xff\xff\xff\xff", "truncated"),
        (EVENT | {"other": [0] * MAX_RECORD_VALUES}, "more than 1,000,000 values"),
        (as_json(EVENT | {"other": [0] * MAX_RECORD_VALUES}), "more than 1,000,000 values"),
        ({"arm": "a"}, "no `unit` or `impression_id` to be joined by, and `experiment` is missing"),
        ({"experiment": "x"}, "no `unit` or `impression_id` to be joined by, and `arm` is missing"),
        (EVENT | {"arm": {"string": "b"}}, "`arm` is a map; add one of its keys"),
        (EVENT | {"arm": "a" * 513}, "`arm` is longer than 512 bytes"),
        (EVENT | {"unit": "u" * (MAX_FIELD_BYTES + 1)}, "`unit` is longer than 8,192 bytes"),
        (EVENT | {"impression_id": [1]}, "`impression_id` is a list"),
        (EVENT | {"impression_id": 2.0**53}, "too large to be exact"),
        (EVENT | {"reward": math.nan}, "`reward` is not a finite number"),
        (EVENT | {"reward": "19,90"}, "with a point for decimals"),
        (EVENT | {"holdout": "maybe"}, "`holdout` is neither true nor false"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_has_its_reason_and_its_neighbours_count(value, reason):
    before, bad, after = decode(EVENT, value, as_json(EVENT), sides=(1,))
    assert reason in bad
    assert before == after
    assert before["arm"] == "a"


def spoiled(value, other, rng):
    """Cut, padded, spliced with another, or made to look like several items of an array."""
    at = rng.randrange(len(value) + 1)
    number = b"%d" % rng.getrandbits(rng.choice([1, 56]))
    return rng.choice(
        [
            value[:at],
            value[at:],
            value + rng.choice([b" ", b"\0", b",", b"]", b"}", b'"', b"\\", b"\xc0", other]),
            value[:at] + other[rng.randrange(len(other)) :],
            value[:at] + other + value[at:],
            b",".join([value, number, other]),
            rng.choice([b"[", b'{"tests":[', b'{"note":"', b" ", b"\x92", b"\x93"]) + value,
            rng.choice([b" ]", b' "}', b" ]}"]) + b",".join([b"", number, value]),
            damaged(value, rng),
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_record_never_changes_its_neighbours_result(seed):
    rng = random.Random(seed)
    decoder = Decoder(settings_from('[fields]\ntime = "at"\neach = "tests"'))

    def sound(encode):
        kind, at = rng.choice(["click", "impression"]), f"2027-01-15T08:00:{rng.randrange(60):02}Z"
        event = EVENT | {"type": kind, "impression_id": rng.getrandbits(40), "at": at}
        return encode(rng.choice([event, [event, event], event | {"tests": [{}, {"arm": "b"}]}]))

    counted = refused = 0
    for _ in range(100):
        # In a small batch, one record's damage has a fair chance of making up for another's.
        encode = rng.choice([as_json, as_json, msgpack.packb])
        values = [sound(encode) for _ in range(rng.choice([2, 3, 8]))]
        values = [spoiled(v, sound(encode), rng) if rng.random() < 0.5 else v for v in values]
        together = outcomes(decoder, values, (0, 1))
        assert together == [outcomes(decoder, [value], (0, 1))[0] for value in values]
        counted += sum(isinstance(each, dict) for outcome in together for each in outcome)
        refused += sum(isinstance(each, str) for outcome in together for each in outcome)
    assert min(counted, refused) > 100


def test_damage_that_would_cancel_out_in_an_array_is_still_seen():
    whole = as_json(EVENT)
    opens, closes, doubles = whole[:-1] + b',"note":[0', b" 0]}", whole + b",0," + whole
    assert len(json.loads(b"[%b,0,%b,0,%b,0]" % (opens, closes, doubles))) == 6
    assert all("not valid JSON" in fate for fate in decode(opens, closes, doubles))


def test_an_id_is_the_same_as_integer_text_or_bytes():
    ids = [3, "3", b"3", 3.0, "03", b"", math.nan]
    keys = [row["key"] for row in decode(*(EVENT | {"impression_id": id_} for id_ in ids))]
    assert keys[0] == keys[1] == keys[2] == keys[3] != keys[4]
    assert keys[5] == keys[6] == NO_ID
    huge = decode(
        *(EVENT | {"impression_id": id_} for id_ in [10**30, str(10**30)]), encode=as_json
    )
    assert huge[0] == huge[1]


def test_a_price_is_one_arm_however_it_is_written():
    single = partial(msgpack.packb, use_single_float=True)
    values = [encode(EVENT | {"arm": 9.99}) for encode in (msgpack.packb, single, as_json)]
    assert [row["arm"] for row in decode(*values, EVENT | {"arm": "9.99"})] == ["9.99"] * 4


def test_half_a_surrogate_pair_costs_no_event():
    notes = ["cut \ud83d", "\ude00", "\\ud83d", "\ud83d\U0001f600"]
    values = [json.dumps(EVENT | {"arm": "\U0001f600", "note": note}).encode() for note in notes]
    assert [row["arm"] for row in decode(*values)] == ["\U0001f600"] * 4


def test_the_default_experiment_stands_in_only_for_an_absent_one():
    events = [{"arm": "a"}, {"impression_id": 1, "experiment": ""}, EVENT]
    rows = decode(*events, toml='default_experiment = "d"', sides=(1,))
    assert [row["experiment"] for row in rows] == ["d", "d", "banner"]


def test_a_reward_that_names_no_experiment_has_the_code_zero():
    values = [msgpack.packb({"unit": "u"}), msgpack.packb({"impression_id": 1})]
    decoded = Decoder(settings_from("")).decode(values, np.zeros(2, np.int64), (1,))
    assert decoded.rows["experiment"].tolist() == [0, 0]


@ENCODINGS
def test_nested_paths_and_joined_names(encode):
    toml = '[fields]\nexperiment = ["site", "ad.slot"]\narm = "ad.creative.id"'
    event = {"site": "news", "ad": {"slot": 0, "creative": {"id": 9}}}
    others = [event | change for change in ({"site": ""}, {"ad": None}, {"ad": []}, {"ad": "x"})]
    whole, no_site, no_ad, empty, flat = decode(event, *others, toml=toml, encode=encode)
    assert (whole["experiment"], whole["arm"]) == ("news/0", "9")
    assert no_site == no_ad == empty == "`site + ad.slot` is missing"
    assert flat.startswith("`ad.slot` cannot be reached")


def test_joined_ids_differ_when_any_part_does():
    parts = [("1", "23"), (1, 23), ("12", "3"), ("23", "1"), ("1", "24"), ("1", None)]
    events = [EVENT | {"request": {"id": a}, "imp": {"id": b}} for a, b in parts]
    rows = decode(*events, toml='[fields]\nimpression_id = ["request.id", "imp.id"]')
    keys = [row["key"] for row in rows]
    assert keys[0] == keys[1]
    assert len(set(keys[1:])) == 5
    assert keys[5] == NO_ID


def sides_taken(toml, sides, *events):
    outcome = decode_all(*events, toml=toml, sides=sides)
    return [[each if isinstance(each, str) else each["side"] for each in o] for o in outcome]


def test_the_users_types_sort_a_mixed_topic_and_filter_a_plain_one():
    toml = '[fields]\ntype = "of.event"\nimpression_types = ["Viewed", 1]\nclick_types = "Clicked"'
    events = [EVENT | {"of": {"event": kind}} for kind in ["Viewed", 1, "Clicked", "Left", ""]]
    events += [{"of": {"event": "Left"}, "arm": []}, {"page": "/", "unit": "u"}]
    missing = "`of.event` is missing"
    assert sides_taken(toml, (0, 1), *events) == [[0], [0], [1], [], [missing], [], []]
    assert sides_taken(toml, (0,), *events) == [[0], [0], [], [], [0], [], []]
    assert sides_taken(toml, (1,), *events) == [[], [], [1], [], [1], [], []]


def test_a_type_is_not_looked_at_on_a_plain_topic_by_default():
    assert decode(json.dumps(EVENT | {"type": {"any": 1}}).encode()) == decode(EVENT)


GOALS = """
[goals.revenue]
topics = "all"
types = ["order", "refund"]
reward = "total"
[goals.orders]
topics = "all"
types = "order"
[goals.signup]
topics = "all"
"""


def test_an_event_belongs_to_every_goal_that_takes_its_type():
    kinds = ["impression", "click", "order", "refund", "signup", "scroll"]
    events = [EVENT | {"type": kind, "total": 5} for kind in kinds]
    assert settings_from(GOALS).sides == ("impressions", "clicks", "orders", "revenue", "signup")
    assert sides_taken(GOALS, range(5), *events) == [[0], [1], [2, 3], [3], [4], []]
    # Away from impressions, a goal with no types takes everything.
    assert sides_taken(GOALS, range(1, 5), *events) == [[4], [1, 4], [2, 3, 4], [3, 4], [4], [4]]
    [order] = decode_all(events[2], toml=GOALS, sides=(2, 3))
    assert [(row["reward"], row["flags"]) for row in order] == [(1, CLICK), (5, CLICK)]


@pytest.mark.parametrize("types", ["", 'types = "order"'])
def test_a_refund_is_subtracted_whichever_sign_it_has(types):
    toml = f'[goals.revenue]\ntopics = "orders"\nrefund_types = "refund"\n{types}'
    sent = [("order", 5), ("refund", 5), ("refund", "-2"), ("order", -1)]
    rows = decode(*(EVENT | {"type": t, "reward": r} for t, r in sent), toml=toml, sides=(2,))
    assert [row["reward"] for row in rows] == [5, -5, -2, -1]


def test_a_fault_for_one_goal_leaves_the_others_their_event():
    [[side, reason]] = sides_taken(GOALS, (2, 3), EVENT | {"type": "order", "total": "5 EUR"})
    assert side == 2
    assert reason.startswith("`total` is text")


@ENCODINGS
def test_contexts_are_spelt_as_arms_are_and_never_cost_an_event(encode):
    toml = 'segment_by = ["device", "tier"]\n[fields.context]\ndevice = "client.device"'
    pairs = [("ios", True), ("ios", "true"), (None, 12.0), (12, None), ([1], "x" * 600), ("", 9.99)]
    events = [EVENT | {"client": {"device": a}, "context": {"tier": b}} for a, b in pairs]
    rows = decode(*events, EVENT | {"context": "none"}, toml=toml, encode=encode)
    assert [row["context"] for row in rows] == [
        *[("ios", "true")] * 2, ("", "12"), ("12", ""), ("", ""), ("", "9.99"), ("", ""),
    ]  # fmt: skip
    assert decode(events[0], toml=toml, sides=(1,))[0]["context"] == ("", "")
