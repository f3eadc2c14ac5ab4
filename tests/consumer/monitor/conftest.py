from contextlib import ExitStack

import pytest

from consumer.monitor.http import serve


@pytest.fixture
def served():
    """served(worker) starts a monitor and returns its host:port."""
    with ExitStack() as servers:
        yield lambda worker: "{}:{}".format(*servers.enter_context(serve(("127.0.0.1", 0), worker)))
