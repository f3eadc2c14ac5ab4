"""docs/shop.md, followed on a real worker and checked against a recount of the raw events."""

import json
import random
import re
import subprocess
from collections import defaultdict
from datetime import UTC, datetime, timedelta, timezone
from itertools import chain
from typing import NamedTuple

import pytest

from tests.support.producing import Writer, as_json, create_topics
from tests.support.workers import UCB, Worker, counts

WINDOW, GRACE = timedelta(days=14), timedelta(minutes=5)
BUYING = {"classic": 0.1, "one-page": 0.25}


class Deed(NamedTuple):
    kind: str
    user: str | int | None
    time: datetime
    what: str  # an experiment or an order
    value: str | int | float  # its arm or its amount


def shop(seed, days):
    """With another test, guests, people in no test, and returns and refunds after the window."""
    draw, now, deeds = random.Random(seed), datetime.now(UTC).replace(microsecond=0), []

    def after(time, days):
        return time + timedelta(seconds=1 + int(86_400 * days * draw.random() ** 2))

    for number in range(4_000):
        user = draw.choice([f"{number}@example.com", 90_000 + number])
        arm, first = (
            draw.choice(list(BUYING)),
            now - timedelta(seconds=draw.randrange(days * 86_400)),
        )
        deeds.append(Deed("other", user, first, f"B-{number}", 5.0))
        if draw.random() < 0.3:
            deeds.append(Deed("view", user, first, "menu", number % 3))
        if draw.random() < 0.9:
            deeds.append(Deed("view", user, first, "checkout", arm))
            while draw.random() < 0.5:
                again = arm if draw.random() < 0.95 else draw.choice(list(BUYING))
                deeds.append(Deed("view", user, after(first, days / 2), "checkout", again))
        buyer = user if draw.random() < 0.95 else None
        chance, time = BUYING[arm], first - timedelta(days=draw.random() < 0.05)
        while draw.random() < chance:
            chance, time = 0.4, after(time, 9)
            order, total = f"A-{len(deeds)}", round(draw.lognormvariate(3.7, 0.5), 2)
            deeds.append(Deed("order", buyer, time, order, total))
            if draw.random() < 0.15:
                back = round(total * draw.choice([1, 0.5]), 2)
                deeds.append(Deed("refund", buyer, after(time, 12), order, back))
    return sorted((deed for deed in deeds if deed.time < now), key=lambda deed: deed.time)


def recount(deeds, experiment, scale=1):
    """{arm: (users, buyers, revenue)}. A user who returns after their window counts again."""
    stays = defaultdict(list)
    for deed in deeds:
        own = stays[deed.user]
        if deed.what == experiment and (not own or deed.time - own[-1][0].time > WINDOW):
            own.append((deed, []))
    for deed in deeds:
        for seen, amounts in stays[deed.user]:
            if deed.kind in ("order", "refund") and -GRACE <= deed.time - seen.time <= WINDOW:
                amounts.append(scale * (deed.value if deed.kind == "order" else -deed.value))
    by_arm = defaultdict(list)
    for seen, amounts in chain(*stays.values()):
        by_arm[str(seen.value)].append(amounts)
    return {
        arm: (len(users), sum(map(bool, users)), pytest.approx(sum(map(sum, users)), rel=1e-6))
        for arm, users in by_arm.items()
    }


def as_segment(deed, draw):
    if deed.kind == "view":
        properties = {"experiment_id": deed.what, "variation_id": deed.value}
    else:
        properties = {"order_id": deed.what, "total": draw.choice([deed.value, str(deed.value)])}
    names = {"view": "Experiment Viewed", "order": "Order Completed", "refund": "Order Refunded"}
    return "orders" if deed.kind in ("order", "refund") else "tracking", {
        "type": "track",
        "event": names.get(deed.kind, "Checkout Started"),
        "userId": deed.user,
        "timestamp": deed.time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "properties": properties,
    }


def as_payments(deed, draw):
    """Two services, which spell users and times each in its own way."""
    if deed.kind == "view":
        at = deed.time.astimezone(timezone(timedelta(hours=draw.choice([-8, 1, 5.5])))).isoformat()
        flag = {"key": deed.what, "variant": deed.value}
        return "exposures", {"customer": deed.user, "at": at, "flag": flag}
    types = {"order": "charge.succeeded", "refund": "refund.created", "other": "charge.failed"}
    metadata = {} if deed.user is None else {"customer_id": str(deed.user)}
    paid = {
        "id": deed.kind[:2] + deed.what,
        "amount": round(100 * deed.value),
        "metadata": metadata,
    }
    created = int(deed.time.timestamp())
    return "payments", {"type": types[deed.kind], "created": created, "data": {"object": paid}}


def send(broker, name, deeds, shape):
    """With retries, and spread over the partitions. Gives the events."""
    draw = random.Random(0)
    sent = [shape(deed, draw) for deed in deeds]
    create_topics(broker.address, {f"{name}-{topic}": 3 for topic, _ in sent})
    with Writer(broker.address, as_json) as writer:
        for topic, event in sent:
            for _ in range(draw.choices([1, 2], [20, 1])[0]):
                writer.send(f"{name}-{topic}", event, key=draw.randbytes(8).hex())
    return [event for _, event in sent]


def paths(event):
    if not isinstance(event, dict):
        return {()}
    return {(key, *rest) for key, value in event.items() for rest in paths(value)}


def require_like(samples, events):
    """The page shows events of the shape that is sent."""
    for sample in map(json.loads, samples.splitlines()):
        assert any(paths(sample) <= paths(event) for event in events), sample


@pytest.fixture
def page(pytestconfig, broker, name):
    """Its code blocks by language, with this test's broker and topics."""
    text = (pytestconfig.rootpath / "docs" / "shop.md").read_text()
    text = re.sub(r'topics = \["', rf"\g<0>{name}-", text)
    text = text.replace('Client("localhost:9092"', f'Client("localhost:9092", name="{name}"')
    text = text.replace("localhost:9092", broker.address)
    kinds = "json", "toml", "python", "sh"
    return {kind: re.findall(rf"```{kind}\n(.*?)```", text, re.S) for kind in kinds}


def worker_of(broker, name, settings):
    arguments = ["--config", str(settings)]
    return Worker(
        broker.address, name, arguments=arguments, impression_topics=None, click_topics=None
    )


def totals(decision):
    return {a["arm"]: (*counts(decision)[a["arm"]], a["reward"]) for a in decision["arms"]}


def test_the_page_takes_a_shop_to_a_result(page, broker, name, tmp_path):
    check, apply, run, status, end = (line.split()[1:] for line in "".join(page["sh"]).splitlines())
    (tmp_path / "ucb.toml").write_text(page["toml"][0])
    (tmp_path / "experiments.toml").write_text(page["toml"][1])
    deeds = shop(seed=7, days=20)
    require_like(page["json"][0], send(broker, name, deeds, as_segment))
    assert run[:2] == ["run", "--config"]
    worker = worker_of(broker, name, tmp_path / run[2])

    def ucb(words):
        done = subprocess.run(
            [*UCB, *words], cwd=tmp_path, env=worker.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    ucb(check)
    ucb(apply)
    with worker:
        for experiment in ("menu", "checkout"):
            expected = recount(deeds, experiment)
            decision = worker.wait_decision(experiment, lambda d, e=expected: totals(d) == e)
        assert decision["winner"] == "one-page"
        assert decision["dropped"]["switched_arm"] > 0
        assert "one-page" in ucb(status)

        exec(page["python"][0], server := {})
        with server["client"] as client:
            assert client.wait_ready(60)
            served = [server["checkout_for"](f"new-{number}", {}) for number in range(100)]
            assert served.count("one-page") > 80
            assert server["checkout_for"]("u-831", {"checkout": "classic"}) == "classic"
        ucb(end)
        assert worker.wait_decision("checkout", lambda d: d.get("ended"))["best_arm"] == "one-page"


def test_events_of_another_shape(page, broker, name, tmp_path):
    first, _, own = page["toml"]
    (settings := tmp_path / "ucb.toml").write_text(
        first.partition("[fields]")[0].replace("-tracking", "-exposures") + own
    )
    deeds = shop(seed=8, days=45)
    require_like(page["json"][1], send(broker, name, deeds, as_payments))
    with worker_of(broker, name, settings) as worker:
        for experiment in ("menu", "checkout"):
            expected = recount(deeds, experiment, scale=100)
            worker.wait_decision(experiment, lambda d, e=expected: totals(d) == e)
