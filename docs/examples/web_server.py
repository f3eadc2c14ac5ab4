"""A web server that chooses a banner for each visitor, and emits both events.

    python docs/examples/web_server.py [PORT]
    gunicorn --preload --workers 4 --pythonpath docs/examples web_server:app

It finds Kafka by the same UCB_ variables as the worker.
"""

import json
import logging
import sys
import uuid
from functools import cache
from html import escape
from http.cookies import SimpleCookie
from urllib.parse import parse_qs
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


def app(request, respond):
    html = ("Content-Type", "text/html; charset=utf-8")
    if request["PATH_INFO"] == "/":
        cookie = SimpleCookie(request.get("HTTP_COOKIE", "")).get("visitor")
        visitor = cookie.value if cookie and cookie.value.isalnum() else uuid.uuid4().hex
        choice = client.choose(EXPERIMENT, unit=visitor, arms=BANNERS)
        impression = uuid.uuid4().hex
        emit(
            settings.impression_topics[0],
            type="impression",
            arm=choice.arm,
            impression_id=impression,
            holdout=choice.holdout,
        )
        respond("200 OK", [html, ("Set-Cookie", f"visitor={visitor}; HttpOnly")])
        return [f'<a href="/click?id={impression}">{escape(BANNERS[choice.arm])}</a>'.encode()]
    query = parse_qs(request.get("QUERY_STRING", ""))
    if request["PATH_INFO"] == "/click" and "id" in query:
        emit(settings.click_topics[0], type="click", impression_id=query["id"][0])
        respond("200 OK", [html])
        return [b'Thank you. <a href="/">Back</a>']
    respond("404 Not Found", [html])
    return [b"Not found"]


if __name__ == "__main__":
    with make_server("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000, app) as server:
        print(f"Open http://127.0.0.1:{server.server_port}/", flush=True)
        server.serve_forever()
