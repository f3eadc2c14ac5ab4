"""A stand-in for a Schema Registry, on loopback."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from urllib.parse import unquote

import fastavro


def framed(schema_id, payload):
    return b"\0" + schema_id.to_bytes(4) + payload


def record(name, /, **fields):
    listed = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def avro(schema, record, named=None):
    stream = BytesIO()
    fastavro.schemaless_writer(stream, fastavro.parse_schema(schema, named), record)
    return stream.getvalue()


class MockRegistry(HTTPServer):
    """Answers from `paths`; while `failure` is set, with that status and an HTML page.

    It also takes the schemas that Confluent's serializers register.
    """

    def __init__(self, login=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.authorization = login and f"Basic {base64.b64encode(login.encode()).decode()}"
        self.paths, self.requests, self.failure = {"/schemas/types": ["AVRO"]}, [], None
        self.forbidden = set()
        self._registered = {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def register(self, schema_id, schema, **fields):
        text = schema if isinstance(schema, str) else json.dumps(schema)
        self.paths[f"/schemas/ids/{schema_id}"] = {"schema": text, **fields}

    def take(self, subject, given):
        if (subject, given["schema"]) not in self._registered:
            number = 1_000 + len(self._registered)
            answer = given | {"id": number, "subject": unquote(subject), "version": number}
            self._registered[subject, given["schema"]] = answer
            self.paths[f"/schemas/ids/{number}"] = answer
            self.paths[f"/subjects/{subject}/versions/{number}"] = answer
        return self._registered[subject, given["schema"]]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, (path, _, query) = self.server, self.path.partition("?")
        registry.requests.append(path)
        if registry.failure:
            self._answer(registry.failure, "<html>no</html>")
        elif self.headers["Authorization"] != registry.authorization:
            self._answer(401, {"error_code": 401, "message": "Unauthorized"})
        elif path in registry.forbidden:
            self._answer(403, {"error_code": 40301, "message": "User is denied operation Read"})
        elif path.startswith("/schemas/ids/") and int(path.rpartition("/")[2]) >= 2**31:
            self._answer(404, {"error_code": 404, "message": "HTTP 404 Not Found"})
        elif path in registry.paths:
            found = registry.paths[path]
            if "PROTOBUF" in str(found) and "format=serialized" not in query:
                found = found | {"schema": 'syntax = "proto3";'}  # a registry gives source text
            self._answer(200, found)
        else:
            self._answer(404, {"error_code": 40403, "message": "Schema not found"})

    def do_POST(self):
        given = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(200, self.server.take(self.path.partition("?")[0].split("/")[2], given))

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass
