"""What `ucb check` prints, and what it leaves alone."""

import re

from confluent_kafka.admin import AdminClient

from consumer import Admin
from tests.support.producing import connection
from tests.support.registry import MockRegistry


def event(id_, experiment="banner", arm="a"):
    return {"experiment": experiment, "arm": arm, "impression_id": id_}


def test_it_counts_what_becomes_of_each_event_and_writes_nothing(site, broker, name):
    clicks = [*map(event, range(90)), event(0), (3600, event(90)), (-3600, event(91))]
    clicks += [event(92, "other")] * 3 + [event("orphan")] * 4
    site.send(impressions=[*map(event, range(195)), *map(event, range(4)), b"junk"], clicks=clicks)
    checked = site.check()
    assert checked.shares == [
        *[("parsed", 199), ("malformed", 1), ("parsed", 100), ("malformed", 0)],
        *[("with an id", 199), ("with a unit", 0), ("duplicate", 4), ("in time", 91)],
        *[("late", 1), ("early", 1), ("in another experiment", 3), ("unmatched", 4)],
    ]
    assert "1 × not a msgpack map or a JSON object" in checked.output
    assert "The input looks right." in checked.output
    assert (checked.status, checked.arms) == (0, [(195, 90, 90)])

    admin = AdminClient(connection(broker.address))
    topics = admin.list_topics(timeout=30).topics
    groups = [group.group_id for group in admin.list_consumer_groups().result().valid]
    own = sorted(each for each in [*topics, *groups] if name in each)
    assert own == [f"{name}.clicks", f"{name}.impressions"]


def test_clicks_from_before_the_sample_are_not_called_unmatched(site):
    clicks = [(n + 5, event(n)) for n in range(0, 1000, 10)]
    site.send(impressions=[(n, event(n)) for n in range(1000)], clicks=clicks)
    checked = site.check("--records", 200)
    assert "the last 200 records" in checked.output
    assert (checked.status, dict(checked.shares).get("unmatched")) == (0, None)
    assert dict(checked.shares)["in time"] >= 9


def test_missing_and_empty_topics_are_named(site, name):
    status, output = site.check()
    assert (status, output.count("\n")) == (1, 1)
    assert f"there is no topic {name}.impressions or {name}.clicks" in output
    site.send(impressions=[], clicks=[])
    status, output = site.check()
    assert (status, output.count("is empty")) == (1, 2)


def test_declarations_decide_what_is_counted(site, broker, name):
    shown = [event(n, x) | {"unit": n % 50} for n in range(100) for x in ("banner", "cart")]
    orders = [{"unit": n % 20, "reward": 2.5, "reward_id": n} for n in range(40)]
    site.send(impressions=shown, clicks=[{"impression_id": 1, "unit": 1}], orders=orders)
    site.configure('[goals.revenue]\ntopics = ["@orders"]')
    cart = {"arms": ["a", "b"], "per": "unit", "goal": "revenue", "watch": ["clicks"]}
    Admin(broker.address, name=name, shards=1).apply({"cart": cart})
    checked = site.check()
    assert (checked.status, checked.arms) == (0, [(0, 0, 0), (50, 20, 100), (100, 1, 1)])
    assert "cart: per unit, as declared" in checked.output
    assert re.search(r"a +50 +20 +100.00 +1 +1.00", checked.output)


def test_declared_arms_that_no_impression_shows_fail(site, broker, name):
    site.send(impressions=[event(n, arm=n % 2) for n in range(20)], clicks=[event(1)])
    declared = {"banner": {"arms": ["old", "new"]}, "Cart": {"arms": ["a", "b"]}}
    Admin(broker.address, name=name, shards=1).apply(declared)
    status, output = site.check()
    assert status == 1
    assert "and none that is declared" in output
    assert "Note: 'Cart' is declared, but no impression" in output


def test_output_is_short_however_many_experiments_there_are(site):
    shown = [event(n, n % 300, n % 7001 % 40) for n in range(9_000)]
    site.send(impressions=shown, clicks=shown[::9])
    status, output = site.check()
    assert status == 0
    assert "and 290 more experiments" in output
    assert output.count("\n") < 200


def test_text_stays_text_and_secrets_stay_hidden(site):
    odd = '\x1b[2J\n"\\\u202e\x7f\U000e0001,'
    shown = [
        {odd: {"test": odd, "variant": odd}, "event": f"view {odd}", "impression_id": n}
        for n in range(20)
    ]
    clicks = [{"event": "click", "impression_id": n, "password": "hunter2"} for n in range(5)]
    site.send(events=shown + clicks)
    site.configure('impression_topics = ["@events"]\nclick_topics = ["@events"]')
    with MockRegistry("me:hunter2") as registry:
        login = {"schema_registry_username": "me", "schema_registry_password": "hunter2"}
        site.check(schema_registry_url=registry.url, **login)
        before, after = site.mend()
    assert after.arms == [(20, 5, 5)]
    for output in before.output, after.output:
        assert output.replace("\n", "").isprintable()
        assert "hunter2" not in output
