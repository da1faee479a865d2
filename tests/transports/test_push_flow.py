"""Push under limits, overload, stops and kills."""

import sys
import threading
import time
from collections import Counter, defaultdict

import pytest

from harness.checks import left_in
from harness.process import LOOPBACK, Process, free_port, is_listening
from harness.waiting import eventually
from limits.support import assert_within, publish
from operating.support import await_metrics, metrics
from transports.support import SECRET, Endpoint

PREFETCH = 'ackgate_prefetch{queue="orders"}'
ACKED = 'ackgate_acked_total{queue="orders"}'


def test_concurrency_is_a_ceiling_over_all_replicas(own, start_push, vhost, quorum_queue):
    release = threading.Event()
    endpoint = own(Endpoint(lambda _: (release.wait(), time.sleep(0.02), (200,))[-1]))
    replicas = [start_push(endpoint.url, {"concurrency": 6}) for _ in range(3)]

    names = vhost.fill(quorum_queue, 300)
    endpoint.take(6)
    release.set()

    assert sorted(request.id for request in endpoint.take(300)) == sorted(names)
    assert max(request.at_once for request in endpoint.requests) == 6
    assert all(metrics(replica)[ACKED] > 0 for replica in replicas)


def test_queues_share_a_groups_rate_and_keep_their_own_ceilings(own, start_gateway, vhost):
    release = threading.Event()
    endpoint = own(Endpoint(lambda _: (release.wait(), (200,))[-1]))
    ceilings = {vhost.declare("one"): 1, vhost.declare("three"): 3}
    push = [{"queue": name, "url": endpoint.url, "concurrency": n} for name, n in ceilings.items()]
    for _ in range(2):
        start_gateway(push=push, defaults={"limit_group": "shop", "rate_limit": "20/s"})

    for queue in ceilings:
        vhost.fill(queue, 20)

    assert Counter(request.field("Queue") for request in endpoint.take(4)) == ceilings
    release.set()
    assert_within(20, [request.at for request in endpoint.take(40)[4:]], burst=4)


def test_it_backs_off_and_grows_again(own, start_push, vhost, quorum_queue):
    is_well = threading.Event()
    endpoint = own(Endpoint(lambda _: (200,) if is_well.is_set() else (429, {"Retry-After": 1})))
    gateway = start_push(endpoint.url, defaults={"max_attempts": 1, "rate_limit": "200/s"})
    vhost.fill(quorum_queue, 600)

    await_metrics(gateway, {PREFETCH: 1})
    assert len(endpoint.requests) < 300
    is_well.set()

    await_metrics(gateway, {ACKED: 600})

    def has_grown():
        # It grows only on replies, and may have been avoiding a size until the last one came.
        vhost.fill(quorum_queue, [f"{time.monotonic_ns()}-{number}" for number in range(20)])
        return metrics(gateway)[PREFETCH] == 16

    eventually(has_grown, "the whole concurrency")


def test_messages_that_keep_snoozing_do_not_hold_up_others(own, start_push, vhost, quorum_queue):
    endpoint = own(Endpoint(lambda it: (200,) if "new" in it.id else (429, {"Retry-After": 1})))
    gateway = start_push(endpoint.url)
    vhost.fill(quorum_queue, 60)
    endpoint.take(120)

    vhost.fill(quorum_queue, [f"new{number}" for number in range(20)])

    await_metrics(gateway, {ACKED: 20})


def test_order_duplicates_and_the_breaker(own, start_push, vhost, quorum_queue):
    is_up, done = threading.Event(), defaultdict(list)

    def reply(request):
        if not is_up.is_set():
            return (500,)
        done[request.field("Order-Key")].append(request.id)
        return (200,)

    endpoint = own(Endpoint(reply))
    settings = {"order_key": "header:tenant", "retry_delays": ["200ms"]}
    settings |= {"breaker_failures": 3, "breaker_pause": "200ms"}
    sent = {tenant: publish(vhost, quorum_queue, tenant, 10) for tenant in "abcdef"}
    publish(vhost, quorum_queue, "a", 5)
    sent["a"] += publish(vhost, quorum_queue, "a", 1, first=10)
    replicas = [start_push(endpoint.url, defaults=settings) for _ in range(2)]

    await_metrics(replicas[0], {'ackgate_breaker_open{queue="orders"}': 1})
    is_up.set()

    eventually(lambda: sum(map(len, done.values())) >= 61, "every message")
    assert done == sent


def test_a_stopping_gateway_lets_its_requests_finish(own, start_push, vhost, quorum_queue):
    release = threading.Event()
    endpoint = own(Endpoint(lambda _: (release.wait(), (200,))[-1]))
    gateway = start_push(endpoint.url, {"concurrency": 2})
    names = vhost.fill(quorum_queue, 5)
    started = {request.id for request in endpoint.take(2)}

    stopping = threading.Thread(target=gateway.stop)
    stopping.start()
    eventually(lambda: not gateway.is_ready(), "it to drain")
    release.set()
    stopping.join()

    assert set(left_in(vhost, gateway, quorum_queue)) == set(names) - started
    assert len(endpoint.requests) == 2


# It writes each ID before it replies.
ENDPOINT = """
import os, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        os.write(log, body + b"\\n")
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: 0\\r\\n\\r\\n")
log = os.open("received", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
ThreadingHTTPServer.request_queue_size = 256
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@pytest.mark.parametrize("count", [1500, pytest.param(10_000, marks=pytest.mark.full)])
def test_a_gateway_and_the_endpoint_are_killed(own, start_push, vhost, queue, tmp_path, count):
    port, log = free_port(), tmp_path / "endpoint/received"
    endpoint = own(Process("endpoint", [sys.executable, "-c", ENDPOINT, str(port)], log.parent))
    endpoint.wait_for(lambda: is_listening(port), "its port")
    url, push = f"http://{LOOPBACK}:{port}", {"timeout": "3s", "secret": SECRET}
    settings = {"max_attempts": 100, "retry_delays": ["200ms"], "rate_limit": f"{count // 5}/s"}
    names = vhost.fill(queue, count)
    killed, survivor = (start_push(url, push, defaults=settings, log_level="debug") for _ in "ab")

    def received():
        return log.read_text().split()

    eventually(lambda: len(received()) > count / 4, "a quarter", timeout=120)
    killed.kill()
    eventually(lambda: len(received()) > count / 2, "half", timeout=120)
    endpoint.kill()
    survivor.await_log("a push failed")
    lines = (killed.stderr + survivor.stderr).splitlines()
    acked = {line.split('message_id="')[1].split('"')[0] for line in lines if " acked " in line}
    before = len(received())
    vhost.fill(queue, sorted(acked)[:100])
    endpoint.start()

    eventually(lambda: set(received()) == set(names), "every message", timeout=180)
    assert len(acked) > count / 4
    assert acked.isdisjoint(received()[before:])
    # Only the requests that were under way at a kill can have been sent twice.
    assert len(received()) <= count + 2 * 16
    assert vhost.ready(f"{queue}.dlq") == 0
