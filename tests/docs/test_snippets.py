"""The Python in the pages on serving and experiments runs as written, but for its address."""

import re

from consumer import Choice
from tests.support.publishing import Publisher, serving


def run(root, page, address, name):
    code = re.search(r"```python\n(.*?)```", (root / "docs" / page).read_text(), re.S)[1]
    namespace = {}
    exec(code.replace('"localhost:9092"', f"{address!r}, name={name!r}"), namespace)
    return namespace


def test_the_client_snippet(pytestconfig, broker, name):
    Publisher(broker.address, name).create().publish(serving("banner", "b", version=3))
    namespace = run(pytestconfig.rootpath, "serving.md", broker.address, name)
    namespace["client"].close()
    assert namespace["choice"] == Choice("b", 1.0, 3, False)


def test_the_admin_snippet(pytestconfig, broker, name):
    admin = run(pytestconfig.rootpath, "experiments.md", broker.address, name)["admin"]
    assert len(admin.reset()) == 5
