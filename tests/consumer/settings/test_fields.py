import pytest

from consumer import InputError, load_settings
from consumer.settings.paths import Goal, Match, Side, parse_path, spell_path


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("a.b", ("a", "b")),
        ("items[0][-1].id", ("items", 0, -1, "id")),
        ("c[schema=iglu:a.b/c/1-0-0].data", ("c", Match("schema", "iglu:a.b/c/1-0-0"), "data")),
        ('p[ key = "a b" ].v', ("p", Match("key", "a b"), "v")),
        (r"p[k=a=\]b]", ("p", Match("k", "a=]b"))),
        (r"ad\.id.sizes\[0]", ("ad.id", "sizes[0]")),
        (r"a\b", (r"a\b",)),
    ],
)
def test_a_path_is_read_and_spelt_again(text, path):
    assert parse_path(text) == path == parse_path(spell_path(path))


@pytest.mark.parametrize(
    "text", ["", ".a", "a.", "a..b", "[0]", "a[", "a[]", "a[*]", "a[k=]", "a[0]b", "a" + ".a" * 16]
)
def test_what_is_no_path_is_refused_with_examples(text):
    with pytest.raises(InputError, match=r"items\[0\]"):
        parse_path(text)


def test_a_goal_takes_what_it_lacks_from_fields_and_not_from_clicks(saved):
    settings = load_settings(
        saved(
            """
            click_topics = []
            impression_topics = ["events"]
            [fields]
            unit = "user"
            each = "tests"
            clicks.reward = "worth"
            [goals.signup]
            topics = "events"
            [goals.revenue]
            topics = ["orders", "events"]
            types = "Order Completed"
            each = []
            reward_id = "p[k=a,b].v, line"
            """
        )
    )
    joined = ("p", Match("k", "a,b"), "v"), ("line",)
    revenue = Side(unit=(("user",),), reward_id=joined)
    assert settings.goals["revenue"] == Goal(("orders", "events"), {"Order Completed"}, revenue)
    assert settings.fields_of("signup").each == (("tests",),)
    assert settings.sides == ("impressions", "clicks", "revenue", "signup")
    assert settings.input_topics == ("events", "orders")
    assert (settings.sides_of("events"), settings.sides_of("orders")) == ((0, 2, 3), (2,))
    assert settings.fields_checksum() != load_settings().fields_checksum()


def test_variables_give_whole_tables(monkeypatch):
    monkeypatch.setenv("UCB_GOALS", '{revenue = {topics = ["orders"], reward = "total"}}')
    monkeypatch.setenv("UCB_CLICK_TOPICS", "[]")
    monkeypatch.setenv("UCB_SEGMENT_BY", "device,country")
    monkeypatch.setenv("UCB_FIELDS_CONTEXT", '{device = "ua.kind"}')
    settings = load_settings()
    assert settings.input_topics == ("impressions", "orders")
    paths = list(map(settings.fields.path_of, settings.segment_by))
    assert paths == [("ua", "kind"), ("context", "country")]


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ('[goals.revenue]\nreward = "total"', "revenue: has no topics"),
        ('[goals.revenue]\ntopic = "orders"', "did you mean 'topics'"),
        ('[goals]\ntopics = "orders"', "is not under a [goals.NAME] heading"),
        ('goals = ["revenue"]', "must be a table"),
        ('[goals.clicks]\ntopics = "c"', "set click_topics instead"),
        ('[goals.a]\ntopics = "ucb.journal"', "one of the worker's own topics"),
        ("".join(f'[goals.g{n}]\ntopics = "t"\n' for n in range(15)), "at most 14"),
        ('goal = "revenu"\n[goals.revenue]\ntopics = "t"', "did you mean 'revenue'"),
        ('segment_by = ["a", "b", "c", "d", "e"]', "at most 4 attributes"),
        ('[fields.context]\ndevice = "ua"', "'device' is not in segment_by"),
        ('[fields]\ntime_format = "%Y%m%d"', "time_format needs time"),
        ('[fields]\ntime = "t"\ntime_format = "yyyyMMdd"', "must be a strptime format"),
        ('[fields]\ntime = "t"\ntime_format = "%H:%M"', "with a whole date"),
        ('[fields]\ntime = "t"\ntime_format = "%Y%m%d%Y"', "must be a strptime format"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named(saved, toml, words):
    with pytest.raises(InputError) as caught:
        load_settings(saved(toml))
    assert words in str(caught.value)
