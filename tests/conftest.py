import uuid

import pytest

from producer_sim.broker import Broker


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """A real Kafka that all tests share. One that stops its broker starts a `Broker` of its own."""
    broker = Broker(tmp_path_factory.mktemp("kafka")).start()
    yield broker
    broker.kill()


@pytest.fixture
def name():
    """A prefix for topics and groups that no other test uses."""
    return f"t{uuid.uuid4().hex[:10]}"
