"""JSON calls, and an endpoint for push."""

import base64
import json
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from harness import web
from harness.process import LOOPBACK, free_port
from harness.waiting import eventually

SERVICE = "/ackgate.v1.GatewayService"
JSON = {"Content-Type": "application/json"}
SECRET = "whsec_" + base64.b64encode(b"a secret of thirty-two bytes ...").decode()


def b64(data):
    return base64.b64encode(data).decode()


def post(gateway, method, body, **headers):
    """Returns the status and the decoded answer."""
    text = body if isinstance(body, str | bytes) else json.dumps(body)
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    reply = web.request(gateway.address, f"{SERVICE}/{method}", "POST", text, JSON | named)
    assert reply.headers["Content-Type"] == "application/json"
    return reply.status, json.loads(reply.text)


def call(gateway, method, **fields):
    status, answer = post(gateway, method, fields)
    assert status == 200, answer
    return answer


def dead_letter(vhost, queue):
    """The next dead letter's ID, why it is one, and its last failure."""
    dead = vhost.take_one(f"{queue}.dlq")
    reason, failure = dead.headers["x-ackgate-reason"], dead.headers.get("x-ackgate-dead-failure")
    return dead.properties.message_id, reason, failure


@dataclass
class Request:
    path: str
    headers: HTTPMessage
    body: bytes
    at: float
    # The requests that the endpoint had, this one included.
    at_once: int

    def field(self, name):
        return unquote(self.headers.get(f"Ackgate-{name}", ""))

    @property
    def id(self):
        return self.field("Message-Id")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        endpoint, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        with endpoint.lock:
            endpoint.running += 1
            request = Request(self.path, self.headers, body, time.monotonic(), endpoint.running)
            endpoint.requests.append(request)
        try:
            status, headers, body = (*endpoint.reply(request), {}, b"")[:3]
        finally:
            with endpoint.lock:
                endpoint.running -= 1
        body = body or b""
        with suppress(OSError):
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Endpoint(ThreadingHTTPServer):
    """`reply` takes a request, and returns a tuple: a status, and perhaps headers and a body."""

    request_queue_size = 256

    def __init__(self, reply=lambda _: (200,), certificates=None):
        super().__init__((LOOPBACK, free_port()), _Handler)
        self.reply, self.requests, self.running, self.lock = reply, [], 0, threading.Lock()
        self.url = f"http{'s' * bool(certificates)}://{LOOPBACK}:{self.server_port}/hook"
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates.cert_file, certificates.key_file)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def take(self, count):
        eventually(lambda: len(self.requests) >= count, f"{count} requests")
        return self.requests[:count]

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)
