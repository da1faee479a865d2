"""The retry delays, a client's own delay and policy, and the retry queues."""

import time
from datetime import timedelta

import pytest
from grpc import StatusCode

from harness.api import OK, REJECT, ids
from harness.checks import assert_nothing_ahead, assert_quiet, left_in
from harness.client import fails_with
from harness.waiting import eventually


def retry(stream, held, **options):
    """Returns the next delivery, and how long it took to come."""
    started = time.monotonic()
    assert stream.nack(held, **options) == [OK]
    return stream.take_one(), time.monotonic() - started


def test_the_default_retry_delays(client, vhost, classic_queue):
    stream = client.subscribe(classic_queue)
    vhost.fill(classic_queue, 1)

    second, waited = retry(stream, stream.take_one())
    assert waited >= 1
    third, waited = retry(stream, second)
    assert waited >= 5
    stream.nack(third)

    vhost.await_ready("orders.retry.30s", 1)
    assert all(vhost.exists(f"orders.retry.{delay}") for delay in ("1s", "5s"))


def test_a_message_that_always_fails_has_exactly_max_attempts(start_gateway, vhost, queue):
    gateway = start_gateway(defaults={"retry_delays": ["100ms", "400ms"]})
    vhost.bind(queue, "shop")
    vhost.publish("order.created", "body", exchange="shop", message_id="order")
    stream = gateway.client.subscribe(queue)
    held = stream.take_one()

    for attempt, delay in enumerate([0.1, 0.4, 0.4, 0.4], start=1):
        held, waited = retry(stream, held, reason=f"failure {attempt}")
        assert waited >= delay
        assert (held.attempt, held.last_failure) == (attempt + 1, f"failure {attempt}")
        assert (held.exchange, held.routing_key) == ("shop", "order.created")
    stream.nack(held, reason="failure 5")

    headers = vhost.take_one("orders.dlq").headers
    assert headers["x-ackgate-reason"] == "attempts_exhausted"
    assert headers["x-ackgate-dead-attempts"] == 5
    assert headers["x-ackgate-dead-failure"] == "failure 5"
    assert headers["x-ackgate-exchange"] == "shop"
    assert headers["x-ackgate-routing-key"] == "order.created"
    assert left_in(vhost, gateway, queue) == []


def test_more_attempts_than_the_brokers_delivery_limit(start_gateway, vhost, quorum_queue):
    gateway = start_gateway(defaults={"retry_delays": ["100ms"], "max_attempts": 25})
    stream = gateway.client.subscribe(quorum_queue)
    vhost.fill(quorum_queue, 1)

    for attempt in range(1, 26):
        held = stream.take_one()
        assert held.attempt == attempt
        stream.nack(held)

    assert vhost.take_one("orders.dlq").headers["x-ackgate-dead-attempts"] == 25


def test_a_retry_returns_to_its_own_queue_only(client, vhost, queue):
    vhost.declare("audit")
    for name in (queue, "audit"):
        vhost.bind(name, "shop")
    vhost.publish("order.created", exchange="shop", message_id="order", headers={"CC": ["audit"]})
    stream = client.subscribe(queue)

    again, _ = retry(stream, stream.take_one())

    assert again.attempt == 2
    assert vhost.ready("audit") == 1


def test_a_clients_delay_uses_a_retry_queue_that_fits(start_gateway, vhost, classic_queue):
    stream = start_gateway(defaults={"retry_delays": ["1s", "90s"]}).client.subscribe(classic_queue)
    steps = {60: "1m", 89.8: "90s", 120: "2m", 6 * 3600: "6h", 30 * 24 * 3600: "720h"}
    vhost.fill(classic_queue, len(steps))

    for delay, held in zip(steps, stream.take(len(steps)), strict=True):
        stream.nack(held, delay=delay)

    for step in steps.values():
        vhost.await_ready(f"orders.retry.{step}", 1)


def test_a_long_delay_does_not_hold_up_a_short_one(client, vhost, queue):
    stream = client.subscribe(queue)
    vhost.fill(queue, ["slow", "quick"])
    slow, quick = stream.take(2)

    stream.nack(slow, delay=3600)
    again, waited = retry(stream, quick, delay=1.5)

    assert (again.message.message_id, again.attempt) == ("quick", 2)
    assert waited >= 2
    assert_quiet(stream)


def test_a_delay_does_not_save_a_message_from_its_last_attempt(client, vhost, classic_queue):
    vhost.fill(classic_queue, 1)
    stream = client.subscribe(classic_queue, retry={"max_attempts": 1})

    stream.nack(stream.take_one(), delay=3600)

    assert vhost.take_one("orders.dlq").headers["x-ackgate-reason"] == "attempts_exhausted"


@pytest.mark.parametrize("by", ["stream", "call"])
def test_a_consumers_own_policy(start_gateway, vhost, queue, by):
    settings = {"max_attempts": 1, "retry_delays": ["1h", "200ms"]}
    client = start_gateway(defaults=settings).client
    policy = {"max_attempts": 3, "delays": [timedelta(milliseconds=150)]}
    vhost.fill(queue, 1)
    stream = client.subscribe(queue, retry=policy) if by == "stream" else None

    for attempt in (1, 2, 3):
        held = stream.take_one() if stream else client.lease_one(queue, retry=policy)
        assert held.attempt == attempt
        client.nack(queue, held)

    assert vhost.take_one("orders.dlq").headers["x-ackgate-dead-attempts"] == 3
    assert vhost.exists("orders.retry.200ms")


def test_a_retried_message_rejoins_at_the_back(start_gateway, vhost, queue):
    stream = start_gateway(defaults={"retry_delays": ["100ms"]}).client.subscribe(queue, prefetch=1)
    vhost.fill(queue, 3)

    stream.nack(stream.take_one())

    assert ids(stream.drain(3)) == ["m1", "m2", "m0"]


def test_the_queues_that_the_gateway_declares(client, vhost, classic_queue):
    """Their arguments are a stored format: the broker refuses a declaration that differs."""
    vhost.fill(classic_queue, 2)
    stream = client.subscribe(classic_queue)
    retried, rejected = stream.take(2)
    assert [queue["name"] for queue in vhost.broker.api("GET", "queues", vhost.name)] == ["orders"]

    stream.nack(retried, delay=60)
    stream.nack(rejected, action=REJECT)
    vhost.await_ready("orders.retry.1m", 1)
    vhost.await_ready("orders.dlq", 1)

    waiting, dead = vhost.describe("orders.retry.1m"), vhost.describe("orders.dlq")
    assert all(queue["durable"] and queue["type"] == "quorum" for queue in (waiting, dead))
    assert waiting["arguments"].items() >= {
        ("x-message-ttl", 60_000),
        ("x-dead-letter-exchange", ""),
        ("x-dead-letter-routing-key", "orders"),
        ("x-dead-letter-strategy", "at-least-once"),
        ("x-overflow", "reject-publish"),
    }
    assert "x-expires" not in waiting["arguments"]
    assert dead["arguments"]["x-delivery-limit"] >= 1_000_000


@pytest.mark.matrix
@pytest.mark.parametrize("stem", ["q" * 254, "é" * 127], ids=["ascii", "two-byte"])
def test_queues_with_the_longest_names_keep_their_copies_apart(start_gateway, vhost, stem):
    client = start_gateway(defaults={"retry_delays": ["100ms"]}).client

    for ending in "ab":
        queue = vhost.declare(stem + ending)
        vhost.fill(queue, [ending])
        stream = client.subscribe(queue)
        again, _ = retry(stream, stream.take_one())
        assert (again.message.message_id, again.attempt) == (ending, 2)
        stream.nack(again, action=REJECT)
        assert_nothing_ahead(vhost, stream, queue)

    def dead_letter_queues():
        names = [queue["name"] for queue in vhost.broker.api("GET", "queues", vhost.name)]
        return [name for name in names if name.endswith(".dlq") and vhost.ready(name) == 1]

    eventually(lambda: len(dead_letter_queues()) == 2)
    assert client.call("GetQueue", queue=stem + "a").dead_lettered == 1
    with fails_with(StatusCode.INVALID_ARGUMENT, "255"):
        client.subscribe(stem + "ab")


def test_counters_count_only_in_their_own_queue(start_gateway, vhost, classic_queue):
    client = start_gateway(defaults={"retry_delays": ["1h"]}).client
    vhost.fill(classic_queue, 1)
    client.nack(classic_queue, client.lease_one(classic_queue), reason="failed in orders")
    copy = vhost.take_one("orders.retry.1h")

    for queue in (vhost.declare("invoices"), classic_queue):
        vhost.publish(queue, copy.body, message_id="m0", headers=copy.headers)

    forwarded, returned = client.lease_one("invoices"), client.lease_one(classic_queue)
    assert (forwarded.attempt, forwarded.last_failure) == (1, "")
    assert (returned.attempt, returned.last_failure) == (2, "failed in orders")
