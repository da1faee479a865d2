"""Runs the code of the guides that need no framework."""

import json
import sqlite3
import threading
import tomllib
from collections import Counter
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.api import OK, ids
from harness.checks import assert_nothing_ahead
from harness.process import LOOPBACK
from harness.waiting import eventually
from manual.pages import DOCS, GUIDES, blocks, shown_files
from operating.support import Commands

MIGRATING = DOCS / "migrating.md"


def await_metric(gateway, line):
    eventually(lambda: line in gateway.http("/metrics").text.splitlines(), line)


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_opens_with_the_exact_code_of_an_example(page):
    assert shown_files(page)[0] == blocks(page)[0].source


@pytest.fixture
def webhook():
    """Answers a body such as `503 200` with those statuses in turn, and counts its requests."""
    requests = Counter()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            requests[body] += 1
            self.send_response(int(body.split()[requests[body] - 1]))
            self.send_header("Retry-After", "3")
            self.end_headers()

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://{LOOPBACK}:{server.server_port}", requests
        server.shutdown()


def test_retries(start_python, vhost, webhook):
    url, requests = webhook
    [program] = shown_files(DOCS / "guides/retries.md")
    worker = start_python(program, WEBHOOK_URL=url, no_proxy=LOOPBACK)
    worker.wait_for(lambda: vhost.consumers("webhooks"), "it to subscribe")
    expected = {"200": 1, "503 200": 2, "429 200": 2, "400": 1, "503 503 503": 3}

    vhost.fill("webhooks", expected)

    reasons = {
        dead.body: dead.headers["x-ackgate-reason"] for dead in vhost.take("webhooks.dlq", 2)
    }
    assert reasons == {b"400": "rejected", b"503 503 503": "attempts_exhausted"}
    worker.wait_for(lambda: requests == expected, "every attempt")
    # Only the Retry-After of 3 s has no retry queue of its own.
    assert vhost.exists("ackgate.timers")


def test_deduplication_by_id(start_python, vhost, client):
    program, _ = shown_files(DOCS / "guides/deduplication.md")

    assert start_python(program).wait() == 0

    vhost.await_ready("invoices", 4)
    stream = client.subscribe("invoices", prefetch=1)
    assert ids(stream.drain(3)) == ["invoice-1", "invoice-2", "invoice-3"]
    assert_nothing_ahead(vhost, stream, "invoices")


def test_deduplication_by_a_field(start_gateway, vhost):
    _, settings = shown_files(DOCS / "guides/deduplication.md")
    gateway = start_gateway(**tomllib.loads(settings.read_text()))
    vhost.declare("payments")
    for number, note in [(1, ""), (1, ""), (1, "another body"), (2, "")]:
        vhost.publish("payments", json.dumps({"payment": {"id": number}, "note": note}))

    deliveries = gateway.client.subscribe("payments", prefetch=1).drain(2)

    assert [delivery.dedup_key for delivery in deliveries] == ["1", "2"]
    assert vhost.take_one("payments.dlq").headers["x-ackgate-reason"] == "id_conflict"


def test_order(start_gateway, start_python, vhost):
    settings, program = shown_files(DOCS / "guides/order.md")
    gateway = start_gateway(**tomllib.loads(settings.read_text()))
    worker = start_python(program, ACKGATE_GATEWAY=gateway.address)
    worker.wait_for(lambda: vhost.consumers("account-events"), "it to subscribe")

    for change in range(20):
        vhost.publish("account-events", json.dumps({"account": 42, "change": change}))

    expected = "".join(f"42 {change}\n" for change in range(20))
    worker.wait_for(lambda: worker.stdout == expected, "every event")


@pytest.mark.parametrize("page", ["guides/order.md", "order.md"])
def test_the_settings_of_ordered_queues(start_gateway, vhost, page):
    *_, settings = [block.text for block in blocks(DOCS / page) if block.language == "toml"]
    client = start_gateway(**tomllib.loads(settings)).client
    vhost.publish(vhost.declare("account-events"), '{"account": 42}')

    assert client.lease_one("account-events").order_key == "42"


# The guide's program, but it dies between its first commit and the ack.
DIE_BEFORE_THE_ACK = """
import os, sys
sys.path.append(sys.argv.pop(1))
import exactly_once as example
credit = example.credit
example.credit = lambda *arguments: (credit(*arguments), os._exit(9))
example.main(*sys.argv[1:])
"""


def test_work_that_must_happen_once(start_python, gateway, vhost, tmp_path):
    [program] = shown_files(DOCS / "guides/once.md")
    database = tmp_path / "bank.db"
    arguments = gateway.address, vhost.declare("payments"), database
    vhost.publish("payments", '{"account": "shop", "cents": 1250}', message_id="payment-1")
    assert start_python("-c", DIE_BEFORE_THE_ACK, program.parent, *arguments).wait() == 9

    start_python(program, *arguments)

    await_metric(gateway, 'ackgate_acked_total{queue="payments"} 1')
    await_metric(gateway, 'ackgate_delivered_total{queue="payments"} 2')
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("SELECT * FROM balances").fetchall() == [("shop", 1250)]


@pytest.mark.parametrize("position", [0, 1], ids=["before", "after"])
def test_a_native_worker_and_its_replacement_do_the_same_work(start_python, vhost, position):
    vhost.declare("orders")
    for body in ("not JSON", '{"item": "lamp"}'):
        vhost.publish("orders", body)

    worker = start_python(shown_files(MIGRATING)[position], AMQP_URL=vhost.url())

    worker.wait_for(lambda: worker.stdout == "shipped lamp\n", "the order")


def test_a_message_that_is_republished_and_acked_is_lost(start_python, gateway, vhost):
    *_, program = shown_files(MIGRATING)
    vhost.publish(vhost.declare("orders"), "{}", message_id="order-1")

    assert start_python(program).wait() == 0

    stream = gateway.client.subscribe("orders")
    await_metric(gateway, 'ackgate_duplicates_total{queue="orders"} 1')
    assert_nothing_ahead(vhost, stream, "orders")
    assert not vhost.exists("orders.dlq")


def test_the_settings_that_replace_container_factories(start_gateway, vhost):
    [settings] = [block.text for block in blocks(MIGRATING) if block.language == "toml"]
    client = start_gateway(**tomllib.loads(settings)).client

    assert client.call("Lease", queue=vhost.declare("payments.eu")).max_attempts == 10


@pytest.mark.parametrize("guide", ["rate-limit", "in-flight", "breaker", "fairness"])
def test_the_settings_of_limits(start_gateway, vhost, guide):
    for block in blocks(DOCS / f"guides/{guide}.md"):
        if block.language == "toml":
            settings = tomllib.loads(block.text)
            [(pattern, own)] = settings["queues"].items()
            gateway, queue = start_gateway(**settings), vhost.declare(pattern.replace("*", "x"))
            vhost.fill(queue, ["+".join(own)])
            assert gateway.client.ack(queue, gateway.client.lease_one(queue)) == [OK]

            status = Commands("--gateway", gateway.address).queue(queue)
            assert status["fair" if "fair_key" in own else "limits"]
            gateway.stop()
            vhost.channel.queue_delete(queue)
