"""`ucb serve`."""

import gc
import logging
import sys
from argparse import Namespace

from consumer.errors import UcbError
from consumer.serving.client import DecisionClient
from consumer.serving.ofrep.app import App
from consumer.settings import Settings, values

log = logging.getLogger(__name__)


def serve(settings: Settings, arguments: Namespace) -> None:
    try:
        from consumer.serving.ofrep.server import listen, server
    except ModuleNotFoundError as missing:
        advice = "install the package with its extra, as in pip install '.[serve]'"
        raise UcbError(f"serve needs {missing.name}: {advice}") from None
    with values.about("--http"):
        host, port = values.address(arguments.http) if arguments.http else settings.serve.http
    listener = listen(host, port)
    sys.setswitchinterval(0.001)  # requests share the GIL with the thread that reads decisions
    client = DecisionClient(settings.bootstrap_servers, name=settings.name, kafka=settings.kafka)
    with listener, client:
        shown = f"[{host}]" if ":" in host else host
        log.info("serving OFREP at http://%s:%d", shown, listener.getsockname()[1])
        gc.freeze()
        server(App(client, settings.serve)).run([listener])
