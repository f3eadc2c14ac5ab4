import pytest

from consumer.input import schemas
from tests.support.registry import MockRegistry


@pytest.fixture
def registry():
    schemas._schemas.cache_clear()  # a port may be given to one registry after another
    with MockRegistry() as registry:
        yield registry
