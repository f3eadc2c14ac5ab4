"""Java libraries from Maven Central, fetched once and cached per user."""

import os
import sys
import threading
import time
from functools import cache

import jgo

from consumer import UcbError

KAFKA_VERSION = "4.4.0"
LOGGER = "org.slf4j:slf4j-simple:1.7.36"


def kafka_class_path(version: str) -> str:
    return class_path(f"Apache Kafka {version}", f"org.apache.kafka:kafka_2.13:{version}", LOGGER)


@cache
def class_path(title: str, *coordinates: str) -> str:
    """The artifacts and all that they depend on, as Java's -cp takes them."""
    done = threading.Event()
    progress = threading.Thread(target=_show_progress, args=(title, done))
    progress.start()
    try:
        jars = jgo.build("+".join(coordinates)).all_jars
    except (OSError, RuntimeError) as error:
        raise UcbError(f"could not fetch {title} from Maven Central: {error}") from error
    finally:
        done.set()
        progress.join()
    return os.pathsep.join(map(str, jars))


def _show_progress(title: str, done: threading.Event) -> None:
    started = time.monotonic()
    if done.wait(1.5):  # the cache answers sooner than this
        return
    print(f"Fetching {title}, which happens only once ", end="", file=sys.stderr, flush=True)
    while not done.wait(1):
        print(".", end="", file=sys.stderr, flush=True)
    print(f" {time.monotonic() - started:.0f} s", file=sys.stderr)
