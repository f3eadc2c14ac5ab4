"""docs/shop.md, followed on a real worker and checked against a recount of the raw events."""

import json
import random
import re
import subprocess
import uuid
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.producing import Writer, as_json, create_topics
from tests.support.workers import UCB, Worker, counts

WINDOW = timedelta(days=14)
BUYING = {"classic": 0.1, "one-page": 0.25}


def shop_events(seed):
    """Twenty days of a shop, with other tests, people in no test, retries and late refunds."""
    draw, now, events = random.Random(seed), datetime.now(UTC), []

    def track(event, user, time, **properties):
        stamp = time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        message = {"type": "track", "event": event, "userId": user, "timestamp": stamp}
        message |= {
            "messageId": str(uuid.UUID(int=draw.getrandbits(128))),
            "properties": properties,
        }
        if time < now:
            events.extend([message] * draw.choices([1, 2], [20, 1])[0])

    def after(time, days):
        return time + timedelta(days=days * draw.random() ** 2, seconds=1)

    for number in range(4_000):
        user = draw.choice([f"{number}@example.com", 90_000 + number])
        arm, first = draw.choice(list(BUYING)), now - timedelta(days=draw.uniform(0, 20))
        track("Product Viewed", user, first, total=5)
        if draw.random() < 0.3:
            track("Experiment Viewed", user, first, experiment_id="menu", variation_id=number % 3)
        if draw.random() < 0.9:
            track("Experiment Viewed", user, first, experiment_id="checkout", variation_id=arm)
            while draw.random() < 0.5:
                again = arm if draw.random() < 0.95 else draw.choice(list(BUYING))
                when = after(first, 10)
                track("Experiment Viewed", user, when, experiment_id="checkout", variation_id=again)
        chance, time = BUYING[arm], first - timedelta(days=draw.random() < 0.05)
        while draw.random() < chance:
            chance, time = 0.4, after(time, 9)
            order, total = f"A-{len(events)}", round(draw.lognormvariate(3.7, 0.5), 2)
            track(
                "Order Completed",
                user,
                time,
                order_id=order,
                total=draw.choice([total, str(total)]),
            )
            if draw.random() < 0.15:
                back = round(total * draw.choice([1, 0.5]), 2)
                track("Order Refunded", user, after(time, 12), order_id=order, total=back)
    return sorted(events, key=lambda event: event["timestamp"])


def recount(events, experiment):
    """{arm: (users, buyers, revenue)}"""
    first, amounts = {}, defaultdict(dict)
    for event in events:
        if event["properties"].get("experiment_id") == experiment:
            first.setdefault(event["userId"], event)
    for event in events:
        if event["event"].startswith("Order") and (seen := first.get(event["userId"])):
            time, start = (datetime.fromisoformat(each["timestamp"]) for each in (event, seen))
            if -timedelta(minutes=5) <= time - start <= WINDOW:
                sign, order = -1 if "Refunded" in event["event"] else 1, event["properties"]
                amounts[event["userId"]][sign, order["order_id"]] = sign * float(order["total"])
    by_arm = defaultdict(list)
    for user, seen in first.items():
        by_arm[str(seen["properties"]["variation_id"])].append(amounts[user].values())
    return {
        arm: (len(users), sum(map(bool, users)), pytest.approx(sum(map(sum, users)), rel=1e-6))
        for arm, users in by_arm.items()
    }


def totals(decision):
    return {a["arm"]: (*counts(decision)[a["arm"]], a["reward"]) for a in decision["arms"]}


def test_the_page_takes_a_shop_to_a_result(pytestconfig, broker, name, tmp_path):
    page = (pytestconfig.rootpath / "docs" / "shop.md").read_text()
    page = re.sub(r'\["(tracking|orders)"\]', rf'["{name}-\1"]', page)
    page = page.replace('Client("localhost:9092"', f'Client("localhost:9092", name="{name}"')
    page = page.replace("localhost:9092", broker.address)
    [samples], (settings, experiments), [snippet], commands = (
        re.findall(rf"```{kind}\n(.*?)```", page, re.S) for kind in ("json", "toml", "python", "sh")
    )
    check, apply, run, status, end = (line.split()[1:] for line in "".join(commands).splitlines())
    (tmp_path / "ucb.toml").write_text(settings)
    (tmp_path / "experiments.toml").write_text(experiments)

    events = shop_events(seed=7)
    for sample in map(json.loads, samples.splitlines()):  # the page shows events of this shape
        like = next(event for event in events if event["event"] == sample["event"])
        assert sample.keys() <= like.keys()
        assert sample["properties"].keys() == like["properties"].keys()
    create_topics(broker.address, {f"{name}-tracking": 3, f"{name}-orders": 2})
    with Writer(broker.address, as_json) as writer:
        for event in events:
            topic = "orders" if event["event"].startswith("Order") else "tracking"
            writer.send(f"{name}-{topic}", event, key=event["messageId"])

    arguments = [run[1], str(tmp_path / run[2])]
    worker = Worker(
        broker.address, name, arguments=arguments, impression_topics=None, click_topics=None
    )

    def ucb(words):
        done = subprocess.run(
            [*UCB, *words], cwd=tmp_path, env=worker.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        print(done.stdout)
        return done.stdout

    ucb(check)
    ucb(apply)
    with worker:
        for experiment in ("menu", "checkout"):
            expected = recount(events, experiment)
            decision = worker.wait_decision(experiment, lambda d, e=expected: totals(d) == e)
        assert decision["winner"] == "one-page"
        assert decision["dropped"]["switched_arm"] > 0
        assert "one-page" in ucb(status)

        exec(snippet, server := {})
        with server["client"] as client:
            assert client.wait_ready(60)
            served = [server["checkout_for"](f"new-{number}", {}) for number in range(100)]
            assert served.count("one-page") > 80
            assert server["checkout_for"]("u-831", {"checkout": "classic"}) == "classic"
        ucb(end)
        assert worker.wait_decision("checkout", lambda d: d.get("ended"))["best_arm"] == "one-page"
