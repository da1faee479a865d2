"""Snoozes, and delays that have no retry queue of their own."""

import time
from datetime import timedelta

import pytest
from grpc import StatusCode

from harness.api import OK, SNOOZE, ids, pb
from harness.client import fails_with
from harness.waiting import eventually
from timers.support import TIMERS, WITHOUT_TIMERS, commands

DAY = 86400


def test_a_snooze_spends_no_attempt(start_gateway, vhost, queue, store):
    stream = start_gateway(defaults={"max_attempts": 2}).client.subscribe(queue)
    vhost.fill(queue, 1)
    assert stream.nack(stream.take_one(), delay=0, reason="failed") == [OK]

    for _ in range(5):
        held, started = stream.take_one(), time.monotonic()
        assert (held.attempt, held.last_failure) == (2, "failed")
        assert stream.nack(held, action=SNOOZE, delay=0.3) == [OK]
        eventually(lambda: stream.untaken)
        assert time.monotonic() - started >= 0.3


def test_a_delay_is_not_rounded_up_to_a_retry_queue(client, vhost, quorum_queue):
    vhost.bind(quorum_queue, "shop")
    properties = {
        "message_id": "a",
        "headers": {"n": 1},
        "expiration": "600000",
        "user_id": "guest",
    }
    vhost.publish("order.new", "body", exchange="shop", **properties)
    stream = client.subscribe(quorum_queue)
    first, started = stream.take_one(), time.monotonic()

    assert stream.nack(first, delay=2.6, reason="busy") == [OK]

    second = stream.take_one()
    assert time.monotonic() - started >= 2.6
    assert (second.message, second.exchange, second.routing_key) == (
        first.message,
        "shop",
        "order.new",
    )
    assert (second.attempt, second.last_failure) == (2, "busy")
    assert not vhost.exists("orders.retry.5s")


def test_any_number_of_delays_needs_few_queues_and_is_counted(client, vhost, quorum_queue):
    vhost.fill(quorum_queue, 200)
    stream = client.subscribe(quorum_queue, prefetch=200)

    for number, held in enumerate(stream.take(200)):
        assert stream.nack(held, action=SNOOZE, delay=3 * DAY + 61 * number) == [OK]

    eventually(lambda: client.call("GetQueue", queue=quorum_queue).retrying == 200)
    names = {one["name"] for one in vhost.broker.api("GET", "queues", vhost.name)}
    assert names == {quorum_queue, TIMERS, f"{TIMERS}.retry.6h"}


def test_a_consumers_own_delays_are_exact_too(client, vhost, quorum_queue):
    vhost.fill(quorum_queue, 1)
    retry = pb.RetryPolicy(delays=[timedelta(seconds=61)])

    assert client.nack(quorum_queue, client.lease_one(quorum_queue, retry=retry)) == [OK]

    vhost.await_ready(f"{TIMERS}.retry.1m", 1)


def test_without_the_permissions_a_delay_is_rounded_up_with_a_warning(
    start_gateway, vhost, quorum_queue
):
    gateway = start_gateway(amqp_url=vhost.url(vhost.create_user(**WITHOUT_TIMERS), "secret"))
    vhost.fill(quorum_queue, 2)
    stream = gateway.client.subscribe(quorum_queue)

    for held, delay in zip(stream.take(2), (61, 20 * DAY), strict=True):
        assert stream.nack(held, action=SNOOZE, delay=delay) == [OK]

    vhost.await_ready("orders.retry.2m", 1)
    vhost.await_ready("orders.retry.720h", 1)
    gateway.await_log("rounded up.*permissions on 'ackgate.timers'")


def test_a_wait_outlasts_every_gateway(start_gateway, vhost, quorum_queue):
    gateway = start_gateway()
    vhost.fill(quorum_queue, ["order"])
    held = gateway.client.lease_one(quorum_queue)
    assert gateway.client.nack(quorum_queue, held, action=SNOOZE, delay=3) == [OK]
    assert gateway.stop() == 0
    vhost.await_ready(TIMERS, 1)

    start_gateway(redis_url=None)

    assert vhost.take_one(quorum_queue).properties.message_id == "order"


def test_a_snooze_holds_its_order_key_through_a_change_of_reader(
    start_gateway, vhost, quorum_queue
):
    def start():
        return start_gateway(defaults={"order_key": "queue"})

    gateway = start()
    vhost.fill(quorum_queue, 2)
    stream = gateway.client.subscribe(quorum_queue)
    held, started = stream.take_one(), time.monotonic()

    assert stream.nack(held, action=SNOOZE, delay=3.3) == [OK]
    gateway.kill()

    again = start().client.subscribe(quorum_queue).drain(2)
    assert time.monotonic() - started >= 3.3
    assert (ids(again), again[0].attempt) == (["m0", "m1"], 1)


def test_a_retry_whose_queue_is_gone_is_kept_for_that_queue_alone(gateway, vhost, classic_queue):
    client, queue = gateway.client, classic_queue
    for name in (queue, vhost.declare("audit")):
        vhost.bind(name, "shop")
    vhost.publish("order.new", exchange="shop", message_id="order")
    assert client.nack(queue, client.lease_one(queue), delay=2.5) == [OK]
    vhost.await_ready(f"{TIMERS}.retry.2s", 1)
    vhost.channel.queue_delete(queue)
    vhost.await_ready(f"{TIMERS}.dlq", 1)

    vhost.declare(queue)
    commands(gateway)("dlq", "redrive", TIMERS)

    assert vhost.take_one(queue).properties.message_id == "order"
    assert vhost.ready("audit") == 1


@pytest.mark.full
def test_a_retry_waits_for_room_in_a_full_queue(client, vhost):
    queue = vhost.declare("orders", "classic", {"x-max-length": 1, "x-overflow": "reject-publish"})
    vhost.fill(queue, ["retried"])
    held = client.lease_one(queue)
    vhost.fill(queue, ["filler"])

    assert client.nack(queue, held, delay=0.4) == [OK]
    vhost.await_ready(f"{TIMERS}.retry.2s", 1)

    assert [one.properties.message_id for one in vhost.take(queue, 2)] == ["filler", "retried"]


def test_a_bad_delay_is_refused(client, vhost, classic_queue):
    vhost.fill(classic_queue, 1)
    held = client.lease_one(classic_queue)

    with fails_with(StatusCode.INVALID_ARGUMENT, "SNOOZE needs a delay"):
        client.nack(classic_queue, held, action=SNOOZE)
    with fails_with(StatusCode.INVALID_ARGUMENT, "delay", "30 days"):
        client.nack(classic_queue, held, action=SNOOZE, delay=30 * DAY + 1)

    assert client.nack(classic_queue, held, action=SNOOZE, delay=30 * DAY) == [OK]
