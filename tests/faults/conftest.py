from contextlib import ExitStack

import pytest

from tests.faults.harness.world import at_small_scale


@pytest.fixture(autouse=True)
def small_scale():
    with at_small_scale(), ExitStack() as changes:
        yield changes
