"""A stand-in for a Schema Registry, on loopback."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO

import fastavro


def framed(schema_id, payload):
    return b"\0" + schema_id.to_bytes(4) + payload


def avro(schema, record, named=None):
    stream = BytesIO()
    fastavro.schemaless_writer(stream, fastavro.parse_schema(schema, named), record)
    return stream.getvalue()


class MockRegistry(HTTPServer):
    """Answers from `paths`; while `failure` is set, with that status and an HTML page."""

    def __init__(self, login=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.authorization = login and f"Basic {base64.b64encode(login.encode()).decode()}"
        self.paths, self.requests, self.failure = {}, [], None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def register(self, schema_id, schema, **fields):
        self.paths[f"/schemas/ids/{schema_id}"] = {"schema": json.dumps(schema), **fields}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, path = self.server, self.path.partition("?")[0]
        registry.requests.append(path)
        if registry.failure:
            status, body = registry.failure, "<html>no</html>"
        elif self.headers["Authorization"] != registry.authorization:
            status, body = 401, '{"error_code": 401, "message": "Unauthorized"}'
        elif path.startswith("/schemas/ids/") and int(path.rpartition("/")[2]) >= 2**31:
            status, body = 404, '{"error_code": 404, "message": "HTTP 404 Not Found"}'
        elif path in registry.paths:
            status, body = 200, json.dumps(registry.paths[path])
        else:
            status, body = 404, '{"error_code": 40403, "message": "Schema not found"}'
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
