"""A web server that chooses a banner for each visitor, keeps showing it, and emits both events.

    python docs/examples/web_server.py [PORT]
    gunicorn --preload --workers 4 --pythonpath docs/examples web_server:app

It finds Kafka by the same UCB_ variables as the worker.
"""

import json
import logging
import re
import sys
import uuid
from functools import cache
from html import escape
from urllib.parse import parse_qs, quote, unquote
from wsgiref.simple_server import make_server

from kafka import KafkaProducer
from kafka.errors import KafkaError

from consumer import DecisionClient, UcbError, client_options, load_settings

EXPERIMENT = "banner"
BANNERS = {"a": "Try it free", "b": "Start today", "c": "See the plans"}

settings = load_settings()
client = DecisionClient(settings.bootstrap_servers, name=settings.name, kafka=settings.kafka)


@cache  # made on first use, because a producer, unlike the client, does not survive a fork
def producer():
    options = client_options("producer", settings.bootstrap_servers, settings.kafka)
    return KafkaProducer(**options | {"bootstrap_timeout_ms": 500, "max_block_ms": 500})


def emit(topic, **event):
    try:
        sent = producer().send(topic, json.dumps({"experiment": EXPERIMENT, **event}).encode())
        sent.add_errback(logging.warning)
    except (KafkaError, UcbError) as error:  # the page matters more than the event
        logging.warning("event not sent: %s", error)


def cookie(request, name):
    found = re.search(rf"(?:^|; ){name}=([^;]+)", request.get("HTTP_COOKIE", ""))
    return unquote(found[1]) if found else None


def keep(name, value):
    return "Set-Cookie", f"{name}={quote(value)}; Max-Age={30 * 86_400}; HttpOnly; SameSite=Lax"


def app(request, respond):
    html = ("Content-Type", "text/html; charset=utf-8")
    if request["PATH_INFO"] == "/":
        visitor = cookie(request, "visitor") or uuid.uuid4().hex
        previous = cookie(request, EXPERIMENT)
        choice = client.choose(EXPERIMENT, unit=visitor, arms=BANNERS, previous=previous)
        impression = uuid.uuid4().hex
        emit(
            settings.impression_topics[0],
            type="impression",
            arm=choice.arm,
            impression_id=impression,
            unit=visitor,
            holdout=choice.holdout,
        )
        respond("200 OK", [html, keep("visitor", visitor), keep(EXPERIMENT, choice.arm)])
        return [f'<a href="/click?id={impression}">{escape(BANNERS[choice.arm])}</a>'.encode()]
    query = parse_qs(request.get("QUERY_STRING", ""))
    if request["PATH_INFO"] == "/click" and "id" in query:
        visitor = cookie(request, "visitor")
        emit(settings.click_topics[0], type="click", impression_id=query["id"][0], unit=visitor)
        respond("200 OK", [html])
        return [b'Thank you. <a href="/">Back</a>']
    respond("404 Not Found", [html])
    return [b"Not found"]


if __name__ == "__main__":
    with make_server("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000, app) as server:
        print(f"Open http://127.0.0.1:{server.server_port}/", flush=True)
        server.serve_forever()
