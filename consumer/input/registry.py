"""Looking schemas up in a Confluent-compatible Schema Registry."""

import base64
import re
import urllib.error
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from ssl import SSLCertVerificationError
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from consumer.kafka.port import RefusedError, UnavailableError
from consumer.settings.kafka import tls_context

TIMEOUT_S = 5
MAX_ANSWER_BYTES = 4 << 20
MAX_REFERENCES = 200


class Schema(NamedTuple):
    kind: str
    files: list[tuple[str, str]]  # the name and text of each, after those that it refers to


class UnknownSchemaError(Exception):
    """The registry works, but will not give this schema."""


_NOT_FOUND = re.compile(rb'"error_code"\s*:\s*4040[123]\b')  # the subject, version or schema


class _Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int
    name: str = ""


class _Answer(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str = "AVRO"
    references: list[_Reference] | None = None


class Registry:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._url = options["url"].rstrip("/")
        self._opener = urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=tls_context(options))
        )
        self._credentials = None
        if "username" in options:
            pair = f"{options['username']}:{options.get('password', '')}"
            self._credentials = f"Basic {base64.b64encode(pair.encode()).decode()}"

    def schema(self, schema_id: int) -> Schema:
        if schema_id < 0:  # a registry's answer to that looks like an outage
            raise UnknownSchemaError("no schema has a negative id")
        root, form = self._get(f"/schemas/ids/{schema_id}"), ""
        if root.schema_type == "PROTOBUF":  # as a descriptor, or it would take protoc to read it
            form = "format=serialized"
            root = self._get(f"/schemas/ids/{schema_id}?{form}")
        files: list[tuple[str, str]] = []
        seen: set[_Reference] = set()

        def add(name: str, answer: _Answer) -> None:
            for reference in answer.references or ():
                if reference not in seen and len(seen) < MAX_REFERENCES:
                    seen.add(reference)
                    subject = quote(reference.subject, safe="")
                    path = f"/subjects/{subject}/versions/{reference.version}?deleted=true"
                    add(reference.name, self._get(f"{path}&{form}" if form else path))
            files.append((name, answer.schema))

        if root.schema_type != "JSON":  # which is read without its schema
            add(f"schema-{schema_id}", root)
        return Schema(root.schema_type, files)

    def _get(self, path: str) -> _Answer:
        registry = f"the schema registry at {self._url}"
        status, body = self._exchange(path)
        # One producer's schema may be closed to us. That must not hold up every other event.
        if status == 403 and self._exchange("/schemas/types")[0] == 200:
            raise UnknownSchemaError(
                f"the registry forbids reading {path.partition('?')[0]} (HTTP 403); "
                "let this user read the schema's subject"
            )
        if status in (401, 403):
            raise RefusedError(
                f"{registry} refused the username or password (HTTP {status} for {path})"
            )
        # Any other 404 comes from a proxy or a wrong address, and says nothing about the event.
        if status == 404 and _NOT_FOUND.search(body):
            raise UnknownSchemaError("the registry has no such schema, or lacks one that it needs")
        try:
            return msgspec.json.decode(body, type=_Answer)
        except msgspec.DecodeError, UnicodeDecodeError:
            raise UnavailableError(
                f"{registry} gave no schema (HTTP {status} for {path})"
            ) from None

    def _exchange(self, path: str) -> tuple[int, bytes]:
        registry = f"the schema registry at {self._url}"
        request = urllib.request.Request(self._url + path)
        if self._credentials:
            request.add_unredirected_header("Authorization", self._credentials)
        try:
            return self._open(request)
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, SSLCertVerificationError):
                raise RefusedError(
                    f"{registry} is not trusted; see its ssl_cafile ({cause.verify_message})"
                ) from None
            raise UnavailableError(f"cannot reach {registry} ({cause})") from None

    def _open(self, request: urllib.request.Request) -> tuple[int, bytes]:
        try:
            response = self._opener.open(request, timeout=TIMEOUT_S)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read(MAX_ANSWER_BYTES)
