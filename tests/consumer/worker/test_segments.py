"""From the worker's settings to a decision by segment, and on to a client."""

import random

from consumer import Admin, DecisionClient
from tests.support.producing import Writer, as_json, create_inputs
from tests.support.publishing import eventually
from tests.support.workers import Worker

FAVOURITES = {"phone": "short", "desktop": "long"}
SETTINGS = {"segment_by": "device,country", "fields_context": '{device = "client.kind"}'}


def test_each_device_is_served_its_own_arm_across_a_restart(broker, name):
    shown, clicked = create_inputs(broker.address, name)
    rng, arms = random.Random(0), sorted(FAVOURITES.values())

    def visit(numbers):
        with Writer(broker.address, as_json) as writer:
            for number in numbers:
                device, arm = rng.choice(sorted(FAVOURITES)), rng.choice(arms)
                attributes = {"client": {"kind": device}, "context": {"country": number % 3}}
                for experiment in "banner", "plain":
                    event = {"experiment": experiment, "impression_id": number}
                    writer.send(shown, event | attributes | {"arm": arm})
                if rng.random() < (0.3 if arm == FAVOURITES[device] else 0.1):
                    writer.send(clicked, {"impression_id": number})

    def counted(total):
        return lambda decision: sum(arm["impressions"] for arm in decision["arms"]) == total

    Admin(broker.address, name=name).apply({"plain": {"arms": arms, "segment_by": []}})
    with Worker(broker.address, name, snapshot_interval="1s", **SETTINGS) as worker:
        visit(range(3000))
        worker.wait_decision("banner", counted(3000))
        assert worker.stop() == 0
        visit(range(3000, 6000))
        worker.start()
        segments = worker.wait_decision("banner", counted(6000))["segments"]
        for country in "012":
            own = [each for each in segments if each["context"].get("country") == country]
            assert sum(sum(each["impressions"]) for each in own) == 2000
        assert "segments" not in worker.wait_decision("plain", counted(6000))

        with DecisionClient(broker.address, name=name) as client:
            for device, favourite in FAVOURITES.items():
                for context in {"device": device, "country": 1}, {"device": device, "country": "?"}:

                    def is_favoured(context=context, favourite=favourite):
                        chosen = [client.choose("banner", n, context=context) for n in range(100)]
                        return sum(choice.arm == favourite for choice in chosen) > 90

                    eventually(is_favoured)
