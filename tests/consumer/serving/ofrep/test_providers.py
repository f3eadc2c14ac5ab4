"""OpenFeature's own providers, unchanged, beside `DecisionClient`."""

import json
import random
import shutil
import subprocess
import uuid
from collections import Counter
from pathlib import Path

import pytest

from consumer import DecisionClient
from consumer.core.decision import Segment
from tests.support.ofrep import Served
from tests.support.publishing import Publisher
from tests.support.watched import arm, decision

pytestmark = pytest.mark.stack

FLAG, TOKEN = "shop/banner", "s3cret"
ARMS = {"Free delivery": 0.5, "10% off": 0.3, "größer": 0.2}
SEGMENTS = [
    ({"device": "phone", "member": "true"}, (0.05, 0.05, 0.9)),
    ({"device": "phone"}, (0.1, 0.8, 0.1)),
    ({"shoe": "9.5"}, (0.0, 0.5, 0.5)),
    ({"shoe": "12"}, (0.9, 0.0, 0.1)),
]


def visitor(rng):
    context = {
        "device": rng.choice(["phone", "desktop", "tv"]),
        "member": rng.random() < 0.5,
        "shoe": rng.choice([9.5, 12, 12.0, 7]),
        "previous": {FLAG: rng.choice([*ARMS, "gone", *[None] * 9])},
    }
    unit = rng.choice([str(uuid.UUID(int=rng.getrandbits(128))), f"zoë+{rng.random()}@example.com"])
    return {"targetingKey": unit} | {k: v for k, v in context.items() if rng.random() < 0.9}


VISITORS = [visitor(random.Random(seed)) for seed in range(1_000)]


@pytest.fixture(scope="module")
def name(broker):
    name = f"providers-{uuid.uuid4().hex[:8]}"
    segments = tuple(Segment(c, "größer", (0,) * 3, (0,) * 3, weights) for c, weights in SEGMENTS)
    arms = [arm(name, weight=weight) for name, weight in ARMS.items()]
    banner = decision(FLAG, arms, holdout=0.2, segments=segments)
    Publisher(broker.address, name).create().publish(banner)
    return name


@pytest.fixture(scope="module")
def url(broker, name, tmp_path_factory):
    served = Served(broker.address, name, tmp_path_factory.mktemp("serve"), serve_token=TOKEN)
    try:
        yield served.wait_ready().url
    finally:
        served.child.kill()


@pytest.fixture(scope="module")
def expected(broker, name):
    with DecisionClient(broker.address, name=name) as client:
        assert client.wait_ready(60)
    choices = [
        client.choose(FLAG, v["targetingKey"], context=v, previous=v.get("previous", {}).get(FLAG))
        for v in VISITORS
    ]
    assert len(Counter((c.arm, c.holdout, c.probability) for c in choices)) > 18  # every path
    return [(c.arm, {"holdout": c.holdout, "probability": c.probability}) for c in choices]


def test_the_python_provider(url, expected):
    from openfeature import api
    from openfeature.contrib.provider.ofrep import OFREPProvider
    from openfeature.evaluation_context import EvaluationContext

    provider = OFREPProvider(url, headers_factory=lambda: {"X-API-Key": TOKEN})
    provider.session.trust_env = False  # no proxy
    api.set_provider_and_wait(provider)

    def evaluate(flag, targetingKey=None, **attributes):  # noqa: N803
        context = EvaluationContext(targetingKey, attributes)
        return api.get_client().get_string_details(flag, "default", context)

    results = [evaluate(FLAG, **each) for each in VISITORS]
    assert [(result.value, result.flag_metadata) for result in results] == expected
    unknown, keyless = evaluate("unknown", "u"), evaluate(FLAG)
    assert (unknown.value, unknown.error_code.value) == ("default", "FLAG_NOT_FOUND")
    assert (keyless.value, keyless.error_code.value) == ("default", "TARGETING_KEY_MISSING")


@pytest.fixture(scope="module")
def javascript(pytestconfig):
    folder = pytestconfig.cache.mkdir("openfeature")
    shutil.copytree(Path(__file__).parent / "javascript", folder, dirs_exist_ok=True)
    quiet = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--prefer-offline"]
    subprocess.run(["npm", "install", *quiet], cwd=folder, check=True)
    return folder / "evaluate.cjs"


@pytest.mark.parametrize("provider", ["server", "web"])
def test_the_javascript_providers(url, expected, javascript, provider):
    command = ["node", javascript, provider, url, TOKEN]
    output = subprocess.check_output(command, input=json.dumps(VISITORS), text=True, timeout=150)
    *results, unknown = json.loads(output)
    assert [(result["value"], result["flagMetadata"]) for result in results] == expected
    assert (unknown["value"], unknown["errorCode"]) == ("default", "FLAG_NOT_FOUND")
