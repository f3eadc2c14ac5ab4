"""Setups that would give the wrong answer fail, and their right neighbours pass."""

import random
from datetime import UTC, datetime

import msgpack
import pytest

from tests.support.recount import START_MS

USERS = 200
BY_UNIT = 'per = "unit"\n[fields]\nunit = "user_id"\n'


def view(n, **rest):
    return {"experiment": "hero", "arm": "ab"[n % 2], "impression_id": f"v{n}", **rest}


def visits():
    """Each user comes twice."""
    return [
        (n, {"experiment": "hero", "arm": "ab"[n % 2], "user_id": f"u{n % USERS}"})
        for n in range(2 * USERS)
    ]


def orders(strangers=0):
    """100 orders of 77 users, half of each in each arm, and more of users in no experiment."""
    users = [*range(77), *range(23), *range(USERS, USERS + strangers)]
    return [
        (500 + n, {"user_id": f"u{user}", "order_id": n, "total": 10 + n / 4})
        for n, user in enumerate(users)
    ]


def revenue(checked):
    return sum(total for *_, total in checked.arms)


REVENUE = sum(order["total"] for _, order in orders())


@pytest.mark.parametrize(
    ("toml", "problem"),
    [
        (BY_UNIT + 'reward_id = "order_id"', "have `total`, which no setting maps"),
        (BY_UNIT + 'reward = "total"', "rewards of `clicks` are second orders"),
        (BY_UNIT + 'reward = "totl"\nreward_id = "order_id"', "have `total`"),
        (BY_UNIT + 'reward = "total"\nreward_id = "user_id"', "their amounts differ"),
        ('[fields]\nimpression_id = "user_id"\nreward = "total"', "a user's id"),
        ('[fields]\nunit = "user_id"\nreward = "total"\nreward_id = "order_id"', "join nothing"),
        ("", "malformed"),
    ],
)
def test_a_shop_is_led_to_all_its_revenue(site, toml, problem):
    site.send(impressions=visits(), clicks=orders(strangers=900))
    site.configure(toml)
    before, after = site.mend()
    assert problem in before.output
    assert revenue(after) == REVENUE
    assert [impressions for impressions, *_ in after.arms] == [100, 100]


@pytest.mark.slow
def test_a_shop_may_count_buyers_and_not_money(site):
    site.send(impressions=visits(), clicks=orders(strangers=900))
    site.configure('default_experiment = "hero"\n' + BY_UNIT + "reward = []\nreward_id = []")
    checked = site.check()
    assert (checked.status, revenue(checked)) == (0, 77), checked.output
    site.configure(BY_UNIT + 'reward = "total"\nreward_id = []')
    assert site.check().status == 0


def test_amounts_for_some_orders_and_not_others_fail(site):
    some = [(s, order | {"total": None} if s % 5 == 0 else order) for s, order in orders()]
    site.send(impressions=visits(), clicks=some)
    site.configure(BY_UNIT + 'reward = "total"\nreward_id = "order_id"')
    checked = site.check()
    assert (checked.status, checked.toml) == (1, "")
    assert "20 of 100 rewards of `clicks` have no `total`" in checked.output


@pytest.mark.slow
def test_a_total_is_known_by_its_values_and_an_order_by_its_own_id(site):
    def foreign(order):
        ids = {"id": f"o{order['order_id']}", "user_id": order["user_id"]}
        return ids | {"betrag": order["total"], "porto": 4.9, "lat": 52.52 + order["order_id"]}

    site.send(impressions=visits(), orders=[(s, foreign(order)) for s, order in orders()])
    site.configure('click_topics = ["@orders"]\n' + BY_UNIT)
    before, after = site.mend()
    assert "23 rewards of `clicks` are second orders" in before.output
    assert revenue(after) == REVENUE


SHOP = f"""click_topics = []\ngoal = "revenue"\n{BY_UNIT}
[goals.revenue]\ntopics = ["@orders"]\nreward = "total"\nreward_id = "order_id"\n"""
AS_CLICKS = f'click_topics = ["@orders"]\n{BY_UNIT}reward = "total"\nreward_id = "order_id"'
REFUNDED = sum(order["total"] for _, order in orders()[:10])


def with_refunds(key, sale, refund, sign=1):
    refunds = [
        (s + 99, o | {key: refund, "total": f"{sign * o['total']}"}) for s, o in orders()[:10]
    ]
    return [(s, order | {key: sale}) for s, order in orders()] + refunds


@pytest.mark.parametrize(
    ("toml", "marker"),
    [
        (SHOP, ("event", "Order Completed", "Order Refunded")),
        (SHOP + 'types = ["sale", "refund"]', ("type", "sale", "refund")),
        (SHOP, ("status", "COMPLETE", "REFUNDED")),
        (AS_CLICKS, ("isRefund", False, True)),
    ],
)
def test_refunds_are_not_counted_as_sales(site, toml, marker):
    site.send(impressions=visits(), orders=with_refunds(*marker))
    site.configure(toml)
    before, after = site.mend()
    assert "counts them as sales" in before.output
    assert revenue(after) == REVENUE - REFUNDED


@pytest.mark.slow
def test_refunds_may_be_negative_or_left_out(site):
    site.send(impressions=visits(), orders=with_refunds("type", "sale", "refund", sign=-1))
    for types, total in ("", REVENUE - REFUNDED), ('types = ["sale"]', REVENUE):
        site.configure(SHOP + types)
        checked = site.check()
        assert (checked.status, checked.toml, revenue(checked)) == (0, "", total), checked.output
    assert "leaves out 'refund'" in checked.output


@pytest.mark.slow
def test_a_topic_of_refunds_is_not_added_to_sales(site):
    site.send(impressions=visits(), orders=orders(), refunds=orders()[:10])
    site.configure(SHOP.replace('"@orders"', '"@orders", "@refunds"'))
    checked = site.check()
    assert (checked.status, checked.toml) == (1, "")
    assert "refunds have positive amounts" in checked.output
    site.configure(SHOP.replace('"@orders"', '"@refunds"'))
    assert site.check().status == 0


@pytest.mark.slow
def test_failed_payments_are_not_counted_as_sales(site):
    failed = [(s, o | {"type": "charge.failed", "order_id": -s}) for s, o in orders()[:9]]
    charges = with_refunds("type", "charge.succeeded", "charge.refunded")
    site.send(impressions=visits(), orders=charges + failed)
    site.configure(SHOP + 'refund_types = ["charge.refunded"]')
    assert revenue(site.mend()[1]) == REVENUE - REFUNDED


@pytest.mark.slow
def test_carts_are_not_taken_for_orders(site):
    carts = [(s, order | {"event": "add_to_cart", "order_id": None}) for s, order in orders()[:9]]
    bought = [(s, order | {"event": "purchase"}) for s, order in orders()]
    site.send(impressions=visits(), orders=bought + carts)
    site.configure(SHOP)
    assert revenue(site.mend()[1]) == REVENUE


@pytest.mark.slow
def test_one_unit_for_all_guests_fails(site):
    guests = [(s, visit | {"user_id": "guest"}) for s, visit in visits()]
    site.send(impressions=visits() + guests, orders=orders())
    site.configure(SHOP)
    checked = site.check()
    assert checked.status == 1
    assert "400 impressions have one `unit`" in checked.output


@pytest.mark.slow
def test_orders_that_are_older_than_the_sample_are_no_fault(site):
    site.send(impressions=[(10**5 + s, visit) for s, visit in visits()], orders=orders())
    site.configure(SHOP)
    checked = site.check("--records", 200)
    assert checked.status == 0
    assert "clocks were not compared" in checked.output


@pytest.mark.slow
def test_a_slow_clock_is_seen_though_no_click_is_as_new_as_the_sample(site):
    clicks = [(n - 7200, view(n)) for n in range(0, 400, 5)]
    site.send(impressions=[(n, view(n)) for n in range(400)], clicks=clicks)
    checked = site.check("--records", 390)
    assert checked.status == 1
    assert "timed before their impressions" in checked.output


@pytest.mark.slow
def test_events_in_no_order_fail_unless_a_worker_would_hold_them_all(site):
    shown = [(17 * n, view(n)) for n in range(10_000)]
    clicks = [(s + 9, event) for s, event in shown[::50]]
    site.send(partitions=1, impressions=random.Random(0).sample(shown, len(shown)), clicks=clicks)
    whole, part = site.check(), site.check("--records", 9_999)
    assert (whole.status, part.status) == (0, 1)
    assert all("more than a window behind" in checked.output for checked in (whole, part))


def test_a_click_with_a_price_is_still_a_click(site):
    clicks = [view(n % 30, price=n, event_id=n, type="click") for n in range(50)]
    site.send(impressions=map(view, range(100)), clicks=clicks)
    checked = site.check()
    assert (checked.status, checked.toml, revenue(checked)) == (0, "", 30)


def test_returning_users_are_advised_a_unit(site):
    site.send(impressions=[view(n, userId=n % 40) for n in range(200)], clicks=map(view, range(9)))
    before = site.check()
    assert before.status == 0
    assert "Note: users return, by `userId`" in before.output
    site.paste(before)
    assert dict(site.check().shares)["with a unit"] == 200


@pytest.mark.slow
def test_users_under_the_name_of_impressions_fail(site):
    shown = [(10 * n, view(n % 90)) for n in range(100)]
    site.send(impressions=shown, clicks=[(1000, view(n)) for n in range(9)])
    checked = site.check()
    assert checked.status == 1
    assert "10 impressions repeat an id" in checked.output


def test_ids_that_cannot_join_fail_and_none_is_made_up(site):
    def own(n):
        return {"experiment": "hero", "arm": "a", "event_id": n}

    site.send(impressions=map(own, range(100)), clicks=[{"event_id": n} for n in range(30)])
    checked = site.check()
    assert (checked.status, checked.toml) == (1, "")


def test_clicks_that_name_only_their_impression_need_no_default_experiment(site):
    site.send(impressions=map(view, range(100)), clicks=[{"impression_id": "v1"}])
    assert site.check().arms == [(50, 0, 0), (50, 1, 1)]
    site.configure('default_experiment = "default"')
    before, after = site.mend()
    assert "Remove default_experiment" in before.toml
    assert revenue(after) == 1


@pytest.mark.slow
def test_experiments_that_go_by_one_name_are_told_apart(site):
    def exposure(n):
        user, flag = n % 101, n % 2
        arm = random.Random(f"{user} {flag}").choice("ab")
        return view(n, experiment="exp-1", flag_key=f"flag{flag}", arm=arm, unit=user)

    site.send(impressions=map(exposure, range(400)), clicks=[{"impression_id": "v1"}])
    assert site.mend()[0].suggested["fields"]["experiment"] == "flag_key"


@pytest.mark.slow
def test_fields_with_unknown_names_are_listed(site):
    site.send(impressions=[{"versuch": {"zweig": "a"}}] * 9, clicks=[view(1)])
    checked = site.check()
    assert (checked.status, checked.toml) == (1, "")
    assert "Events have `versuch.zweig`" in checked.output


@pytest.mark.slow
def test_events_with_no_experiment_are_given_one(site):
    shown = [{"creativeId": n % 2, "uuid": f"i{n}"} for n in range(100)]
    site.send(impressions=shown, clicks=[{"refId": f"i{n}"} for n in range(20)])
    assert site.mend()[1].arms == [(50, 10, 10)] * 2


@pytest.mark.parametrize(
    ("clicks", "fix"),
    [
        ([(3600, view(n)) for n in range(9)], "or fix clocks"),
        ([(-3600, view(n)) for n in range(9)], "raise `grace`"),
        ([(10**9, view(n)) for n in range(9)], "timed in the future"),
        ([view(1000 + n) for n in range(9)], "Map impression_id"),
        ([view(n, experiment="Hero") for n in range(9)], "another experiment"),
    ],
)
@pytest.mark.slow
def test_what_no_setting_mends_is_only_explained(site, clicks, fix):
    site.send(impressions=map(view, range(20)), clicks=clicks)
    checked = site.check()
    assert (checked.status, checked.toml) == (1, "")
    assert fix in checked.output


@pytest.mark.slow
def test_slow_clicks_are_given_a_longer_window(site):
    site.send(impressions=map(view, range(100)), clicks=[(300 * n, view(n)) for n in range(40)])
    before, after = site.mend()
    assert (before.suggested["window"], revenue(after)) == ("6h", 40)


def test_a_few_fast_clocks_are_noted_and_cost_nothing(site):
    times_s = [n * 170 for n in range(1000)]  # two days
    shown = [(s + 86_400 * (n in (100, 101, 102)), view(n)) for n, s in enumerate(times_s)]
    site.send(impressions=shown, clicks=[(times_s[n] + 9, view(n)) for n in range(3, 1000, 5)])
    checked = site.check()
    assert (checked.status, revenue(checked)) == (0, 200)
    assert "Note: 3 events" in checked.output


def written(after_s, time_format):
    return datetime.fromtimestamp(START_MS / 1000 + after_s, UTC).strftime(time_format)


@pytest.mark.parametrize(
    ("time_format", "spell"),
    [
        ("%Y%m%d%H%M%S%f", lambda text: text[:-3]),
        ("%Y%m%d%H", int),
        ("%y%m%d%H%M%S", int),
        ("%d/%m/%Y %H:%M:%S", str),
    ],
)
def test_a_misread_time_is_given_its_format(site, time_format, spell):
    def timed(n, after_s):
        return after_s, view(n, at=spell(written(after_s, time_format)))

    clicks = [timed(n, n + 20) for n in range(30)]
    site.send(impressions=[timed(n, n) for n in range(100)], clicks=clicks)
    site.configure('[fields]\ntime = "at"')
    before, after = site.mend()
    assert (before.suggested["fields"]["time_format"], revenue(after)) == (time_format, 30)


@pytest.mark.slow
def test_a_local_time_on_one_side_gives_way_to_the_records(site):
    def timed(n, zone_h):
        return n, view(n, at=written(n + 3600 * zone_h, "%Y-%m-%d %H:%M:%S"))

    site.send(impressions=[timed(n, 0) for n in range(99)], clicks=[timed(n, -5) for n in range(9)])
    assert site.check().status == 0
    site.configure('[fields]\ntime = "at"')
    assert revenue(site.mend()[1]) == 9


@pytest.mark.slow
def test_a_time_zone_is_seen_though_most_orders_still_join(site):
    def timed(after_s, event, zone_h):
        return after_s, event | {"at": written(after_s + 3600 * zone_h, "%Y-%m-%dT%H:%M:%S")}

    slow = [timed(900 * (s - 499), order, -5) for s, order in orders()]
    site.send(impressions=[timed(s, visit, 0) for s, visit in visits()], orders=slow)
    site.configure('window = "7d"\n' + SHOP.replace("[fields]", '[fields]\ntime = "at"'))
    before, after = site.mend()
    assert "are 5 h apart" in before.output
    assert revenue(after) == REVENUE


@pytest.mark.slow
def test_a_backfill_is_timed_by_its_events(site):
    def timed(n, after_s):
        return 10**6, view(n, timestamp=START_MS + 1000 * after_s)

    clicks = [timed(n, 600 * n + (9 if n else 7200)) for n in range(30)]
    site.send(impressions=[timed(n, 600 * n) for n in range(100)], clicks=clicks)
    assert revenue(site.mend()[1]) == 29


@pytest.mark.slow
def test_other_types_on_a_topic_are_not_taken_for_clicks(site):
    clicks = [view(n, action="click" if n < 10 else "hover") for n in range(50)]
    site.send(impressions=map(view, range(100)), clicks=clicks)
    assert revenue(site.mend()[1]) == 10


def unions(event):
    names = {str: "string", int: "long", float: "double", bool: "boolean"}
    return {key: {names[type(value)]: value} for key, value in event.items()}


def params(event):
    pairs = [{"key": key, "value": {"string_value": str(value)}} for key, value in event.items()]
    return {"event_params": random.sample(pairs, len(pairs))}


def contexts(event):
    test = {"schema": "iglu:shop/test/jsonschema/1-0-0", "data": event}
    return {"contexts": {"data": [{"schema": "iglu:shop/page/jsonschema/1-0-0", "data": {}}, test]}}


@pytest.mark.parametrize("wrap", [unions, params, contexts, lambda event: {"events": [event]}])
def test_fields_are_found_in_their_wrappings(site, wrap):
    shown = [wrap(view(n, holdout=n < 10)) for n in range(100)]
    clicks = [wrap(view(n, reward=2.5)) for n in range(20)]
    site.send(impressions=shown, clicks=clicks, encode=msgpack.packb)
    assert site.mend()[1].arms == [(50, 10, 25)] * 2


@pytest.mark.parametrize(
    "toml", ["", '[fields]\nexperiment = "tests[0].experiment"\narm = "tests[0].arm"']
)
def test_every_item_of_a_list_is_an_impression(site, toml):
    tests = [{"experiment": "x", "arm": "a"}, {"experiment": "y", "arm": "b"}]
    shown = [{"view": f"v{n}", "tests": tests} for n in range(50)]
    site.send(impressions=shown, clicks=[{"view": f"v{n}"} for n in range(9)])
    site.configure(toml and toml + '\nimpression_id = "view"')
    assert site.mend()[1].arms == [(50, 9, 9)] * 2


def test_attributes_are_found_and_those_that_make_no_segments_are_left_out(site):
    def context(n):
        return {"country": n % 40, "visitor": f"u{n % 150}"}

    shown = [view(n, unit=n % 150, device={"type": "tv"}, context=context(n)) for n in range(300)]
    site.send(impressions=shown, clicks=map(view, range(9)))
    site.configure('segment_by = ["device", "country", "visitor", "plan"]')
    before, _ = site.mend()
    assert "no impression has `context.plan`" in before.output
    assert "for visitor in segment_by, is an id" in before.output
    assert before.suggested["segment_by"] == ["device", "country"]
    assert before.suggested["fields"]["context"] == {"device": "device.type"}
