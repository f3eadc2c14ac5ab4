"""Paths into lists, and records that hold several events."""

import json
import random

import msgpack
import pytest

from consumer.core.limits import MAX_RECORD_EVENTS
from consumer.settings.paths import Match, parse_path, spell_path
from tests.support.decoding import decode, decode_all
from tests.support.producing import as_json

pytestmark = pytest.mark.parametrize("encode", [msgpack.packb, as_json], ids=["msgpack", "json"])

KEYS = ["a", "key", "eight_ch", "eight_cha", "eight_chb", "é.x", 'say "[x]"', "k" * 40]
LABELS = ["v", "iglu:shop/test/jsonschema/1-0-0", 3, True, "a]b"]


def drawn_value(rng, depth):
    if not depth or rng.random() < 0.1:
        return rng.choice([None, "", f"leaf-{rng.randrange(10**6)}", rng.randrange(10**6)])
    if rng.random() < 0.4:
        return [drawn_value(rng, depth - 1) for _ in range(rng.choice([0, 1, 3]))]
    labelled = {"label": rng.choice(LABELS)} if rng.random() < 0.8 else {}
    return {key: drawn_value(rng, depth - 1) for key in rng.sample(KEYS, 3)} | labelled


def spelt(label):
    return json.dumps(label).strip('"')


def drawn_path(rng, value):
    """One that leads somewhere in this value."""
    if isinstance(value, dict):
        key = rng.choice([key for key in value if key != "label"])
        return key, *drawn_path(rng, value[key])
    if not isinstance(value, list) or not value:
        return ()
    place = rng.randrange(-len(value), len(value))
    by_label = isinstance(value[place], dict) and "label" in value[place] and rng.random() < 0.7
    step = Match("label", spelt(value[place]["label"])) if by_label else place
    return step, *drawn_path(rng, value[place])


def follow(value, path):
    for step in path:
        items = value if isinstance(value, list) else [value]
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
        elif isinstance(step, int):
            value = items[step] if -len(items) <= step < len(items) else None
        else:
            maps = [item for item in items if isinstance(item, dict) and step.key in item]
            value = next((item for item in maps if spelt(item[step.key]) == step.value), None)
    return str(value) if isinstance(value, str | int) else ""


@pytest.mark.parametrize("seed", range(8))
def test_random_paths_reach_what_plain_indexing_does(encode, seed):
    rng = random.Random(seed)
    events = [{"experiment": "x", "arm": "a", "in": drawn_value(rng, 4)} for _ in range(150)]
    paths = [("in", *drawn_path(rng, event["in"])) for event in rng.sample(events, 4)]
    assert [parse_path(spell_path(path)) for path in paths] == paths
    toml = 'segment_by = ["p0", "p1", "p2", "p3"]\n[fields.context]\n'
    toml += "".join(f"p{n} = '{spell_path(path)}'\n" for n, path in enumerate(paths))
    contexts = [row["context"] for row in decode(*events, toml=toml, encode=encode)]
    assert contexts == [tuple(follow(event, path) for path in paths) for event in events]
    assert any(map(any, contexts))


def arms(outcome):
    return [
        each if isinstance(each, str) else (each["experiment"], each["arm"]) for each in outcome
    ]


def test_a_list_holds_an_event_in_each_item_and_a_bad_one_spoils_no_other(encode):
    a, b = {"experiment": "x", "arm": "a"}, {"experiment": "x", "arm": "b"}
    both, none, spoilt = decode_all([a, b], [], [a, {"arm": "c"}, 7, b], encode=encode)
    assert arms(both) == [("x", "a"), ("x", "b")]
    assert none == []
    assert arms(spoilt)[:2] == arms(both)
    assert arms(spoilt)[2].endswith("(event 3 of 4 in the record)")


def test_each_looks_in_the_item_and_then_in_the_record(encode):
    toml = '[fields]\neach = "page.tests"\nimpression_id = "view"'
    record = {"view": "v1", "experiment": "x", "arm": "default"}
    tests = [{"arm": "a"}, {"experiment": "y", "arm": None}, {"view": "v2", "experiment": ""}]
    listed, alone, empty, twice = decode_all(
        record | {"page": {"tests": tests}},
        record,
        record | {"page": {"tests": []}},
        [record | {"page": {"tests": tests}}] * 2,
        toml=toml,
        encode=encode,
    )
    assert arms(listed) == [("x", "a"), ("y", "default"), ("x", "default")]
    assert listed[0]["key"] == listed[1]["key"] == alone[0]["key"] != listed[2]["key"]
    assert (len(alone), empty, twice) == (1, [], listed * 2)


def test_lists_within_lists_and_paths_that_start_at_the_record(encode):
    toml = '[fields]\neach = ["seats", "bids"]\nexperiment = ["$.id", "seat"]\narm = "id"'
    seats = [{"seat": "s", "bids": [{"id": 1}, {"id": 2}]}, {"seat": "t", "bids": [{"id": 3}]}]
    [outcome] = decode_all({"id": "r", "seats": seats}, toml=toml, encode=encode)
    assert arms(outcome) == [("r/s", "1"), ("r/s", "2"), ("r/t", "3")]


def test_sides_of_one_topic_may_differ_in_each(encode):
    view = {
        "impression_id": 1,
        "tests": [{"type": "impression", "experiment": "x", "arm": "a"}] * 2,
    }
    click = {"type": "click", "impression_id": 1, "tests": [{}, {}]}
    toml = '[fields.impressions]\neach = "tests"'
    views, clicks = decode_all(view, click, toml=toml, sides=(0, 1), encode=encode)
    assert [row["side"] for row in views + clicks] == [0, 0, 1]


def test_a_record_past_a_limit_is_refused_whole(encode):
    record = {"experiment": "x", "arm": "a"}
    most, too_many, long_names, plain = decode_all(
        record | {"tests": [{}] * MAX_RECORD_EVENTS},
        record | {"tests": [{}] * (MAX_RECORD_EVENTS + 1)},
        record | {"tests": [{"arm": f"{n:0500}"} for n in range(600)]},
        record,
        toml='[fields]\neach = "tests"',
        encode=encode,
    )
    assert most == plain * MAX_RECORD_EVENTS
    assert too_many == ["it holds more than 10,000 events; none is counted"]
    assert long_names == ["it holds more than 256 KiB of distinct names; none is counted"]
