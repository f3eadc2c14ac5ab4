"""A site's traffic as five trackers would send it, with what it means beside it.

    sent = TRACKERS["Segment"](seed, visits=500)
    sent.records    # (topic, time_ms, a dict for JSON), in order of time
    sent.totals(load_settings(...))    # what the worker should count, as `recount` gives it

`recipe("Segment")` is that tracker's settings file in docs/recipes.md.
"""

import random
import re
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from tests.support.naming import Naming
from tests.support.recount import START_MS, Event, Setup, recount

_RECIPES = Path(__file__).parents[2] / "docs" / "recipes.md"
_WEB_PAGE = "contexts_com_snowplowanalytics_snowplow_web_page_1"


def recipe(tracker):
    pattern = rf"^## {tracker}\n.*?```toml\n(.*?)```"
    return re.search(pattern, _RECIPES.read_text(), re.S | re.M)[1]


@dataclass
class Sent:
    records: list[tuple[str, int, dict]] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)

    def add(self, topic, time_ms, record, *events):
        self.records.append((topic, time_ms, record))
        self.events += events

    def totals(self, settings, watch=()):
        config = settings.rules.defaults
        setup = Setup(config.per, (config.goal, *watch))
        setups = {event.experiment: setup for event in self.events}
        return recount(self.events, config.window_ms, settings.rules.grace_ms, setups)[0]


class _Visit(NamedTuple):
    time_ms: int
    user: str
    device: str
    page: str  # the id of its one page view
    shown: list[tuple[str, str]]  # experiments, and the user's arm in each
    click_ms: int | None
    orders: list[tuple[int, str, float]]  # times, ids and amounts


def _tracker(write):
    """`write(sent, visit, rng)` adds one visit's records. Some visits are delivered twice."""

    def traffic(seed, visits=500, start_ms=START_MS):
        rng, sent = random.Random(f"{write.__name__} {seed}"), Sent()
        for visit in _visits(rng, Naming(seed, 3), visits, start_ms):
            for _ in range(2 if rng.random() < 0.02 else 1):
                write(sent, visit, random.Random(visit.page))
        sent.records.sort(key=lambda record: record[1])
        return sent

    return traffic


def _visits(rng, naming, count, start_ms):
    users = [
        (_uuid(rng), rng.choice(["mobile", "desktop", "tablet"])) for _ in range(count * 2 // 3)
    ]
    for number, time_ms in enumerate(
        sorted(rng.sample(range(start_ms, start_ms + 600_000), count))
    ):
        user, device = rng.choice(users)
        names = rng.sample(naming.experiments, rng.randint(1, 3))
        shown = [(name, random.Random(user + name).choice(naming.arms)) for name in names]
        click_ms = time_ms + rng.randrange(500, 20_000) if rng.random() < 0.3 else None
        orders = [
            # In quarters, so that their sums are exact in any order.
            (time_ms + rng.randrange(20_000, 90_000), f"{number}-{n}", rng.randrange(20, 800) / 4)
            for n in range(rng.choices([0, 1, 2], [80, 16, 4])[0])
        ]
        yield _Visit(time_ms, user, device, _uuid(rng), shown, click_ms, orders)


def _uuid(rng):
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def _iso(time_ms):
    time = datetime.fromtimestamp(time_ms / 1000, UTC)
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _seen(visit, name, arm, id_=None):
    return Event(False, name, arm, id_, visit.time_ms, unit=visit.user)


def _ordered(visit, time_ms, id_, amount):
    return Event(True, "", None, None, time_ms, amount, visit.user, id_, "revenue")


def _order_properties(id_, amount, rng):
    product = {"product_id": _uuid(rng), "sku": "G-32", "price": amount, "quantity": 1}
    sums = {"revenue": rng.choice([amount, amount, f"{amount:.2f}"]), "total": amount}
    return {"order_id": id_, **sums, "shipping": 0, "currency": "EUR", "products": [product]}


def _call(visit, rng, time_ms, kind, **rest):
    """The fields that Segment's calls and RudderStack's have in common."""
    context = {
        "library": {"name": "analytics.js", "version": "3.4.1"},
        "page": {"path": "/", "url": "https://shop.example/", "title": "Caf\u00e9 \U0001f6d2"},
        "locale": rng.choice(["en-US", "fr-FR"]),
    }
    ids = {"messageId": _uuid(rng), "anonymousId": visit.user, "userId": None}
    times = {"originalTimestamp": _iso(time_ms), "sentAt": _iso(time_ms + 40)}
    return {"type": kind, **ids, "context": context, "integrations": {"All": True}, **times, **rest}


@_tracker
def _segment(sent, visit, rng):
    def call(time_ms, kind, *events, **rest):
        times = {"timestamp": _iso(time_ms), "receivedAt": _iso(time_ms + 90)}
        sent.add(
            "segment", time_ms + 90, _call(visit, rng, time_ms, kind, **times, **rest), *events
        )

    call(visit.time_ms, "page", name="Home", properties={"path": "/"})
    for name, arm in visit.shown:
        test = {"experiment_id": name, "experiment_name": f"Test {name}"}
        test |= {"variation_id": arm, "variation_name": f"Variation {arm}"}
        seen = _seen(visit, name, arm)
        call(visit.time_ms, "track", seen, event="Experiment Viewed", properties=test)
    if visit.click_ms:
        click = Event(True, "", None, None, visit.click_ms, unit=visit.user)
        product = {"product_id": _uuid(rng), "price": 18.99, "position": 3}
        call(visit.click_ms, "track", click, event="Product Clicked", properties=product)
    for order in visit.orders:
        call(order[0], "identify", traits={"plan": "basic"})
        properties = _order_properties(*order[1:], rng)
        call(
            order[0],
            "track",
            _ordered(visit, *order),
            event="Order Completed",
            properties=properties,
        )
        if rng.random() < 0.2:
            time_ms, id_, amount = order[0] + 5_000, *order[1:]
            properties = {"order_id": id_, "total": amount, "currency": "EUR"}
            refund = _ordered(visit, time_ms, id_, -amount)
            call(time_ms, "track", refund, event="Order Refunded", properties=properties)


@_tracker
def _rudderstack(sent, visit, rng):
    def track(time_ms, event, properties):
        return _call(
            visit, rng, time_ms, "track", channel="web", event=event, properties=properties
        )

    promotions = [
        {"promotion_id": name, "creative": arm, "name": "Sale", "position": "home_top"}
        for name, arm in visit.shown
    ]
    batch = [_call(visit, rng, visit.time_ms, "page", channel="web", properties={"path": "/"})]
    batch += [track(visit.time_ms, "Promotion Viewed", promotion) for promotion in promotions]
    record = {"batch": batch, "sentAt": _iso(visit.time_ms + 40)}
    sent.add("rudder", visit.time_ms + 40, record, *(_seen(visit, *each) for each in visit.shown))
    if visit.click_ms:
        click = Event(True, *visit.shown[0], None, visit.click_ms, unit=visit.user)
        record = track(visit.click_ms, "Promotion Clicked", promotions[0])
        sent.add("rudder", visit.click_ms, record, click)
    for order in visit.orders:
        record = track(order[0], "Order Completed", _order_properties(*order[1:], rng))
        sent.add("rudder", order[0], record, _ordered(visit, *order))


@_tracker
def _snowplow(sent, visit, rng):
    def enriched(time_ms, name, *events, **rest):
        record = {
            "app_id": "shop",
            "platform": "web",
            "collector_tstamp": _iso(time_ms + 120),
            "derived_tstamp": _iso(time_ms),
            "event": name if name == "page_view" else "unstruct",
            "event_name": name,
            "event_id": _uuid(rng),
            "user_id": None,
            "domain_userid": visit.user,
            "domain_sessionidx": 1,
            "page_url": "https://shop.example/",
            _WEB_PAGE: [{"id": visit.page}],
        }
        sent.add("enriched", time_ms + 120, record | rest, *events)

    enriched(visit.time_ms, "page_view")
    entities = [{"name": name, "variant": arm} for name, arm in visit.shown]
    seen = [_seen(visit, *each, visit.page) for each in visit.shown]
    enriched(visit.time_ms, "experiment_viewed", *seen, contexts_com_shop_experiment_1=entities)
    if visit.click_ms:
        click = Event(True, "", None, visit.page, visit.click_ms, unit=visit.user)
        link = {"unstruct_event_com_snowplowanalytics_snowplow_link_click_1": {"targetUrl": "/a"}}
        enriched(visit.click_ms, "link_click", click, **link)


@_tracker
def _ga4(sent, visit, rng):
    def row(time_ms, name, texts, *events, **ecommerce):
        empty = dict.fromkeys(["string_value", "int_value", "float_value", "double_value"])
        values = {key: {"string_value": text} for key, text in texts.items()}
        values["page_location"] = {"string_value": "https://shop.example/"}
        values["ga_session_id"] = {"int_value": str(visit.time_ms // 1000)}
        params = [{"key": key, "value": empty | value} for key, value in values.items()]
        record = {
            "event_date": _iso(time_ms)[:10].replace("-", ""),
            "event_timestamp": str(1000 * time_ms),  # BigQuery's JSON quotes 64-bit integers
            "event_name": name,
            "event_params": rng.sample(params, len(params)),
            "user_id": None,
            "user_pseudo_id": visit.user,
            "device": {"category": visit.device, "language": "en-us"},
            "geo": {"country": "France"},
            "ecommerce": ecommerce,
            "items": [],
        }
        sent.add("ga4", time_ms, record, *events)

    row(visit.time_ms, "page_view", {"page_title": "Home"})
    for name, arm in visit.shown:
        texts = {
            "experiment_id": name,
            "variant_id": arm,
            "exp_variant_string": f"UCB-{name}-{arm}",
        }
        row(visit.time_ms, "experience_impression", texts, _seen(visit, name, arm))
    for time_ms, id_, amount in visit.orders:
        ordered = _ordered(visit, time_ms, id_, amount)
        texts = {"currency": "EUR", "transaction_id": id_}
        row(time_ms, "purchase", texts, ordered, transaction_id=id_, purchase_revenue=amount)


@_tracker
def _openrtb(sent, visit, rng):
    bids = [
        {"id": _uuid(rng), "impid": str(slot), "price": rng.randrange(10, 900) / 100}
        | {"cid": name, "crid": arm, "adomain": ["shop.example"], "w": 300, "h": 250}
        for slot, (name, arm) in enumerate(visit.shown, 1)
    ]
    seats = [{"seat": f"{n}", "bid": bids[n::2]} for n in range(2) if bids[n::2]]
    seen = [
        Event(False, bid["cid"], bid["crid"], f"{visit.page}/{bid['impid']}", visit.time_ms)
        for bid in bids
    ]
    response = {"id": visit.page, "bidid": _uuid(rng), "cur": "USD", "seatbid": seats}
    sent.add("won-bids", visit.time_ms, response, *seen)
    if visit.click_ms:
        slot = rng.choice(bids)["impid"]
        click = Event(True, "", None, f"{visit.page}/{slot}", visit.click_ms)
        sent.add("ad-clicks", visit.click_ms, {"auction_id": visit.page, "imp_id": slot}, click)


TRACKERS = {
    "Segment": _segment,
    "RudderStack": _rudderstack,
    "Snowplow": _snowplow,
    "GA4": _ga4,
    "OpenRTB": _openrtb,
}
