"""What push sends, and what each reply does."""

import base64
import hashlib
import hmac
import json
import random
import threading
import time
from email.utils import formatdate

import pytest
from standardwebhooks import Webhook

from harness.certificates import Certificates
from harness.checks import left_in
from harness.waiting import eventually
from operating.support import UNSAFE_TEXT, Commands, await_metrics
from production.support import MIB, assert_within_bound, startup_error
from transports.support import SECRET, Endpoint, b64, dead_letter

ACKED = 'ackgate_acked_total{queue="orders"}'
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def test_the_request(own, start_push, vhost, queue):
    endpoint, second = own(Endpoint()), "whsec_" + b64(bytes(24))
    url = endpoint.url.replace("//", "//shop:p%40ss@") + "?code=1"
    gateway = start_push(url, {"secret": f"{SECRET} {second}"})
    vhost.bind(queue, "shop")
    rude = f"a.b +%\r\nInjected: 1{UNSAFE_TEXT}"
    headers = {rude: rude, "tenant_id": 7, "traceparent": TRACE, "tracestate": rude}
    properties = {"message_id": rude, "correlation_id": rude, "content_type": "application/json"}
    long = {"stack": "x" * 50_000}

    vhost.publish(rude, '{"é": 1}', exchange="shop", headers=headers | long, **properties)
    [first] = endpoint.take(1)
    vhost.publish(queue, content_type=rude, content_encoding="utf-8")
    _, bare = endpoint.take(2)

    for secret in (SECRET, second):
        assert Webhook(secret).verify(first.body, dict(first.headers)) == {"é": 1}
    names = ("Message-Id", "Dedup-Key", "Routing-Key", "Correlation-Id")
    assert {first.field(name) for name in names} == {rude}
    assert [first.field(name) for name in ("Queue", "Exchange", "Attempt")] == [queue, "shop", "1"]
    assert (json.loads(first.field("Headers")), first.field("Headers-Omitted")) == (headers, "1")
    assert int(first.field("Fence")) > 0
    assert "." not in first.headers["Webhook-Id"]
    assert (first.path, first.headers["Traceparent"]) == ("/hook?code=1", TRACE)
    assert first.headers["Authorization"] == f"Basic {b64(b'shop:p@ss')}"
    assert first.headers["Content-Type"] == "application/json"
    assert (bare.body, bare.headers["Content-Type"]) == (b"", "application/octet-stream")
    assert not {"Injected", "Tracestate", "Content-Encoding"} & {*first.headers, *bare.headers}
    await_metrics(gateway, {ACKED: 2})
    assert left_in(vhost, gateway, queue) == []


def test_each_reply(own, start_push, vhost, queue):
    finished, elsewhere = threading.Event(), own(Endpoint())
    first_replies = {
        "seconds": lambda: (429, {"Retry-After": 2}),
        "date": lambda: (503, {"Retry-After": formatdate(time.time() + 3, usegmt=True)}),
    }
    replies = {
        "rejected": (200, {"Ackgate-Reject": "no such order"}),
        "failed": (500, {}, b"\xffsecret trace" + b"x" * 10 * MIB),
        "redirected": (307, {"Location": elsewhere.url}),
        "busy": (429,),
        "unfinished": (200, {"Content-Length": 99}),
    }

    def reply(request):
        if request.id == "silent":
            finished.wait()
        return first_replies.pop(request.id, lambda: replies.get(request.id, (204,)))()

    endpoint = own(Endpoint(reply))
    vhost.fill(queue, [*first_replies, *replies, "silent"])
    gateway = start_push(f"{endpoint.url}?secret", {"timeout": "3s"}, defaults={"max_attempts": 1})

    dead = {name: rest for name, *rest in (dead_letter(vhost, queue) for _ in range(5))}
    finished.set()
    assert dead == {
        "rejected": ["rejected", "HTTP 200: no such order"],
        "failed": ["attempts_exhausted", "HTTP 500: \ufffdsecret trace" + "x" * 487],
        "redirected": ["attempts_exhausted", "HTTP 307"],
        "busy": ["attempts_exhausted", "HTTP 429"],
        "silent": ["attempts_exhausted", "no reply within 3s"],
    }
    await_metrics(gateway, {ACKED: 3})
    for name in ("seconds", "date"):
        first, second = (request for request in endpoint.requests if request.id == name)
        assert (second.at - first.at >= 2, second.field("Attempt")) == (True, "1")
        assert first.headers["Webhook-Id"] == second.headers["Webhook-Id"] == name
    assert elsewhere.requests == []
    assert "a push failed" in gateway.stderr
    assert "secret" not in gateway.stderr


def test_tls_is_verified(own, start_push, vhost, quorum_queue, tmp_path):
    ours, other = (Certificates(tmp_path / name) for name in ("ours", "other"))
    endpoint = own(Endpoint(certificates=ours))
    vhost.fill(quorum_queue, 1)
    gateway = start_push(endpoint.url, {"ca_file": other.ca_file}, defaults={"max_attempts": 1})
    assert "certificate" in dead_letter(vhost, quorum_queue)[2]
    gateway.stop()

    start_push(endpoint.url, {"ca_file": ours.ca_file})
    vhost.fill(quorum_queue, ["trusted"])

    assert endpoint.take(1)[0].id == "trusted"


def test_it_waits_for_a_queue_that_is_missing_or_deleted(own, start_push, vhost):
    endpoint = own(Endpoint())
    gateway = start_push(endpoint.url)
    assert "orders" in gateway.await_log("push cannot read its queue")

    for count, name in enumerate(["first", "second"], 1):
        vhost.fill(vhost.declare("orders"), [name])
        assert endpoint.take(count)[-1].id == name
        [client] = Commands("--gateway", gateway.address).queue("orders")["consumers"]
        assert (client["client"][:5], client["prefetch"]) == ("push-", 16)
        vhost.channel.queue_delete("orders")


@pytest.mark.xdist_group("memory")
@pytest.mark.parametrize("order_key", ["none", "correlation_id"])
def test_large_bodies_arrive_whole_from_the_file(own, start_push, vhost, classic_queue, order_key):
    rng, key = random.Random(1), base64.b64decode(SECRET.removeprefix("whsec_"))
    sizes = [0, 16 << 10, (16 << 10) + 1, 65 << 10, *[4 * MIB] * 6]
    bodies = {f"m{number}": rng.randbytes(size) for number, size in enumerate(sizes)}
    endpoint = own(Endpoint(lambda request: (200 if request.field("Attempt") == "2" else 500,)))
    settings = {"order_key": order_key, "retry_delays": ["10ms"]}
    replicas = [start_push(endpoint.url, memory_limit=8 * MIB, defaults=settings) for _ in range(2)]

    for name, body in bodies.items():
        vhost.publish(classic_queue, body, message_id=name, correlation_id=name, headers={"a": 1})

    eventually(lambda: len(endpoint.requests) == 2 * len(bodies), "every request", timeout=120)
    for request in endpoint.requests:
        assert (request.body == bodies[request.id], request.field("Headers")) == (True, '{"a":1}')
        signed = f"{request.id}.{request.headers['Webhook-Timestamp']}.".encode() + request.body
        signature = b64(hmac.digest(key, signed, hashlib.sha256))
        assert request.headers["Webhook-Signature"] == f"v1,{signature}"
    assert_within_bound(replicas[0], 8 * MIB, 4 * MIB)


def test_a_bad_table_is_refused_and_no_secret_is_quoted(tmp_path):
    good = {"queue": "orders", "url": "http://127.0.0.1/hunter2"}
    capped = {"orders": {"limit_group": "shop", "max_in_flight": 17}}
    for config, words in [
        ({"push": good}, "[[push]]"),
        ({"push": [{"queue": "orders"}]}, "push[0].url is missing"),
        ({"push": [good | {"url": "localhost:8000/hunter2"}]}, "push[0].url must start with"),
        ({"push": [good | {"secret": "hunter2"}]}, "push[0].secret must hold"),
        ({"push": [good | {"secret_file": "whsec_hunter2"}]}, "push[0].secret_file names a file"),
        ({"push": [good | {"concurency": 2}]}, "unknown key push[0].concurency"),
        ({"push": [good | {"timeout": 30}]}, "push[0].timeout must be a duration"),
        ({"push": [good | {"timeout": "1h"}]}, "max_hold"),
        ({"push": [good | {"ca_file": "ca.pem"}]}, "https://"),
        ({"push": [good, good]}, "push[1].queue is also"),
        ({"push": [good], "queues": capped}, "limit_group"),
    ]:
        error = startup_error(tmp_path, config)
        assert words in error
        assert "hunter2" not in error
