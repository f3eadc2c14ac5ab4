import re

import pytest
from confluent_kafka.admin import AdminClient

from tests.support.producing import Writer, as_json, connection, create_inputs

NOW_MS = 1_800_000_000_000


@pytest.fixture
def send(broker, name):
    """Takes impressions and clicks, each an event or (seconds from now, event)."""
    topics = create_inputs(broker.address, name, impressions=3)

    def send(*sides):
        with Writer(broker.address, as_json) as writer:
            for topic, events in zip(topics, sides, strict=False):
                for number, event in enumerate(events):
                    after_s, event = event if isinstance(event, tuple) else (0, event)
                    time_ms = NOW_MS + 1000 * after_s
                    writer.send(topic, event, time_ms=time_ms, partition=number % 2)

    return send


def event(id_, experiment="banner"):
    return {"experiment": experiment, "arm": "a", "impression_id": id_}


def counts(output):
    return [(label, int(n)) for label, n in re.findall(r"^  (\S.*?) +(\d+) +[\d.]+%", output, re.M)]


def test_it_counts_what_becomes_of_each_event_and_writes_nothing(ucb, send, broker, name):
    clicks = [*map(event, range(90)), event(0), (3600, event(90)), (-3600, event(91))]
    clicks += [event(92, "other")] * 3 + [event("orphan")] * 4
    send([*map(event, range(195)), *map(event, range(4)), b"junk"], clicks)
    status, output = ucb("check")
    assert counts(output) == [
        *[("parsed", 199), ("malformed", 1), ("parsed", 100), ("malformed", 0)],
        *[("with an id", 199), ("duplicate", 4), ("joined", 90), ("duplicate", 1)],
        *[("late", 1), ("early", 1), ("in another experiment", 3), ("unmatched", 4)],
    ]
    assert "1 × not a msgpack map or a JSON object" in output
    assert (status, output.splitlines()[-1]) == (0, "The input looks right.")

    admin = AdminClient(connection(broker.address))
    topics = admin.list_topics(timeout=30).topics
    groups = [group.group_id for group in admin.list_consumer_groups().result().valid]
    assert sorted(n for n in [*topics, *groups] if name in n) == [
        f"{name}.clicks",
        f"{name}.impressions",
    ]


def test_clicks_from_before_the_sample_are_not_called_unmatched(ucb, send):
    send([(n, event(n)) for n in range(1000)], [(n + 5, event(n)) for n in range(0, 1000, 10)])
    status, output = ucb("check", "--records", 300)
    assert "the last 200 records" in output
    assert (status, dict(counts(output))["unmatched"]) == (0, 0)
    assert dict(counts(output))["joined"] >= 9


@pytest.mark.parametrize(
    ("clicks", "fix"),
    [
        ([(3600, event(n)) for n in range(9)], "Raise `window`"),
        ([(-3600, event(n)) for n in range(9)], "raise `grace`"),
        ([event(f"x{n}") for n in range(9)], "Map impression_id"),
        ([{"arm": "a"}] * 9, "set default_experiment"),
        ([], "clicks is empty"),
    ],
)
def test_a_fault_comes_with_its_fix(ucb, send, clicks, fix):
    send(map(event, range(20)), clicks)
    status, output = ucb("check")
    assert status == 1
    assert fix in output


def test_missing_topics_are_named(ucb, name):
    status, output = ucb("check")
    assert (status, output.count("\n")) == (1, 1)
    assert f"there is no topic {name}.impressions or {name}.clicks" in output


def segment(kind, n, **properties):
    common = {"messageId": f"{kind}{n}", "anonymousId": f"u{n % 7}", "type": "track"}
    return common | {"event": kind, "properties": properties}


def segment_events():
    for n in range(100):
        ids = {"experiment_id": "hero", "view_id": f"v{n}"}
        yield segment("Page Viewed", n, path="/")
        yield segment("Experiment Viewed", n, variation_id=n % 2, **ids)
        if n % 5 == 0:
            yield segment("Product Clicked", n, **ids)


def openrtb(n):
    ids = {"request": {"id": f"r{n // 4}"}, "imp": {"id": n % 4}}
    return ids | {"bid": {"cid": "campaign", "crid": n % 3}}


def renamed(n, id_key):
    return {"campaignId": 1, "ad.id": n % 3, "userId": n % 9, id_key: f"i{n}"}


SHAPES = {
    "segment": [list(segment_events())],
    "openrtb": [map(openrtb, range(100)), map(openrtb, range(0, 100, 5))],
    "renamed": [[renamed(n, "uuid") for n in range(100)], [renamed(n, "refId") for n in range(20)]],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_suggested_fields_make_unmapped_events_join(ucb, send, name, tmp_path, shape):
    send(*SHAPES[shape])
    mixed = {"click_topics": f"{name}.impressions"} if shape == "segment" else {}
    status, output = ucb("check", **mixed)
    assert status == 1
    (tmp_path / "ucb.toml").write_text(output.split("fit your events:")[1])
    status, output = ucb("check", "--config", tmp_path / "ucb.toml")
    assert (status, dict(counts(output))["joined"]) == (0, 20)
