"""How far the project reaches into kafka-python, and from where."""

import ast
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path

import kafka
import pytest

from tests.support.publishing import Publisher, serving

ROOT = Path(__file__).parents[3]
INTERNALS = ROOT / "consumer/kafka/internals"


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_on_self(node):
    return isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"


def defined(tree):
    """The private functions and attributes that this code gives itself."""
    nodes = list(ast.walk(tree))
    names = {n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)}
    stores = (n for n in nodes if isinstance(getattr(n, "ctx", None), ast.Store))
    return set(filter(is_private, names | {n.attr for n in stores if is_on_self(n)}))


@cache
def names_in_library():
    files = Path(kafka.__file__).parent.rglob("*.py")
    return set().union(*(defined(ast.parse(file.read_text())) for file in files))


def private_names(source):
    """Those of the library's that are imported, taken from another object, or met in a subclass."""
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    imports = [n for n in nodes if isinstance(n, ast.ImportFrom)]
    imports = [n for n in imports if n.module.split(".")[0] == "kafka"]
    imported = {alias.asname or alias.name for n in imports for alias in n.names}
    used = {n.attr for n in nodes if isinstance(n, ast.Attribute) and not is_on_self(n)}
    if not imports:
        used -= defined(tree)
    for subclass in (n for n in nodes if isinstance(n, ast.ClassDef)):
        if any(ast.unparse(base).split(".")[0] in imported for base in subclass.bases):
            used |= {n.attr for n in ast.walk(subclass) if is_on_self(n)} | defined(subclass)
    paths = {part for n in imports for part in [*n.module.split("."), *(a.name for a in n.names)]}
    return used & names_in_library() | set(filter(is_private, paths))


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("cluster.admin._manager.run(work)", "_manager"),
        ("from kafka.admin._topics import NewTopic", "_topics"),
        (
            "from kafka import KafkaProducer as P\nclass A(P):\n  def f(self): self._sender",
            "_sender",
        ),
    ],
)
def test_a_private_name_is_noticed(source, name):
    assert private_names(source) == {name}


def test_private_names_are_used_in_one_package_only():
    files = [*ROOT.glob("consumer/**/*.py"), *ROOT.glob("producer_sim/**/*.py")]
    uses = {file: names for file in files if (names := private_names(file.read_text()))}
    assert INTERNALS / "fetching.py" in uses
    assert {file: names for file, names in uses.items() if file.parent != INTERNALS} == {}


def test_the_release_that_is_tested_is_the_one_that_is_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    [pin] = [each for each in project["dependencies"] if each.startswith("kafka-python")]
    assert pin.endswith(f"=={kafka.__version__}")


IN_A_USERS_SERVER = """
import gc, sys
import kafka
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

def library():
    modules = [m for name, m in sys.modules.items() if name.partition(".")[0] == "kafka"]
    classes = [c for m in modules for c in vars(m).values() if isinstance(c, type)]
    classes = [c for c in classes if c.__module__.startswith("kafka")]
    return {(owner, k): v for owner in modules + classes for k, v in vars(owner).items()}

before, interval = library(), sys.getswitchinterval()
networks, construct = [], KafkaNetClient.__init__
def watched(self, *args, **kwargs):
    construct(self, *args, **kwargs)
    networks.append((type(self._net), type(self._manager)))
KafkaNetClient.__init__ = watched

from consumer import Admin, DecisionClient, client_options
address, name = sys.argv[1:]
with DecisionClient(address, name=name) as client:
    assert client.wait_ready(60) and client.choose("banner").arm == "b"
    Admin(address, name=name, shards=1).apply({"offer": {"arms": ["a"]}})
kafka.KafkaConsumer(**client_options("consumer", address, None)).close()
gc.collect()

KafkaNetClient.__init__ = construct
assert len(networks) >= 5 and set(networks) == {(NetworkSelector, KafkaConnectionManager)}
after, counters = library(), (int, type(None))
assert [k for k, v in before.items() if after[k] is not v and not isinstance(v, counters)] == []
assert sys.getswitchinterval() == interval
internals = {m.rpartition(".")[2] for m in sys.modules if m.startswith("consumer.kafka.internals.")}
assert internals == {"probe", "sockets"}
"""


def test_what_runs_in_users_servers_has_stock_clients_and_patches_nothing(broker, name):
    Publisher(broker.address, name).create().publish(serving("banner", "b"))
    subprocess.run([sys.executable, "-c", IN_A_USERS_SERVER, broker.address, name], check=True)
