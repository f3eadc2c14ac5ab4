"""Looking schemas up in a Confluent-compatible Schema Registry."""

import base64
import re
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from http.client import HTTPException
from importlib.util import find_spec
from ssl import SSLCertVerificationError
from typing import Any
from urllib.parse import quote

import msgspec

from consumer.errors import InputError
from consumer.kafka.port import RefusedError, UnavailableError
from consumer.settings.kafka import tls_context

TIMEOUT_S = 5
MAX_ANSWER_BYTES = 4 << 20
MAX_REFERENCES = 200

Schema = tuple[str, list[str]]  # its type, and its text after those that it refers to

_NOT_FOUND = re.compile(rb'"error_code"\s*:\s*4040[123]\b')  # the subject, version or schema


class _Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _Answer(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str = "AVRO"
    references: list[_Reference] | None = None


def schema_lookup(options: Mapping[str, Any]) -> Callable[[int], Schema | None] | None:
    """From the `[schema_registry]` table, if there is one."""
    if not options:
        return None
    if not find_spec("fastavro"):
        raise InputError("[schema_registry] is for Avro: pip install 'ucb-stream[avro]'")
    return _Registry(options).lookup


class _Registry:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._url = options["url"].rstrip("/")
        self._opener = urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=tls_context(options))
        )
        self._credentials = None
        if "username" in options:
            pair = f"{options['username']}:{options.get('password', '')}"
            self._credentials = f"Basic {base64.b64encode(pair.encode()).decode()}"

    def lookup(self, schema_id: int) -> Schema | None:
        root = self._get(f"/schemas/ids/{schema_id}")
        if root is None:
            return None
        texts: list[str] = []
        seen: set[_Reference] = set()

        def add(answer: _Answer) -> None:
            for reference in answer.references or ():
                if reference not in seen and len(seen) < MAX_REFERENCES:
                    seen.add(reference)
                    subject = quote(reference.subject, safe="")
                    path = f"/subjects/{subject}/versions/{reference.version}?deleted=true"
                    if referred := self._get(path):
                        add(referred)
            texts.append(answer.schema)

        if root.schema_type == "AVRO":  # no other format needs its text
            add(root)
        return root.schema_type, texts

    def _get(self, path: str) -> _Answer | None:
        registry = f"the schema registry at {self._url}"
        request = urllib.request.Request(self._url + path)
        if self._credentials:
            request.add_unredirected_header("Authorization", self._credentials)
        try:
            status, body = self._exchange(request)
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, SSLCertVerificationError):
                raise RefusedError(
                    f"{registry} is not trusted; see its ssl_cafile ({cause.verify_message})"
                ) from None
            raise UnavailableError(f"cannot reach {registry} ({cause})") from None
        if status in (401, 403):
            raise RefusedError(f"{registry} refused the username or password (HTTP {status})")
        # Any other 404 comes from a proxy or a wrong address, and says nothing about the event.
        if status == 404 and _NOT_FOUND.search(body):
            return None
        try:
            return msgspec.json.decode(body, type=_Answer)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise UnavailableError(f"{registry} gave no schema (HTTP {status})") from None

    def _exchange(self, request: urllib.request.Request) -> tuple[int, bytes]:
        try:
            response = self._opener.open(request, timeout=TIMEOUT_S)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read(MAX_ANSWER_BYTES)
