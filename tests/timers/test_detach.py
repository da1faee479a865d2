"""Leases that outlast the broker's consumer timeout."""

import time

import pytest

from harness.api import DISCARD, GONE, OK, REJECT, REQUEUE, RETRY, SNOOZE, ids
from harness.checks import assert_nothing_ahead
from harness.waiting import eventually
from operating.support import metrics
from production.support import LONG, answered
from timers.support import (
    WITHOUT_TIMERS,
    await_detached,
    await_empty_timers,
    commands,
    ids_until_marker,
)


@pytest.fixture(params=["at its own replica", "after its replica was killed"])
def detached(request, start_detaching, vhost, quorum_queue):
    """Gives a detached lease, and a replica at which to settle it."""

    def detach(**queue):
        gateway = start_detaching(**queue)
        vhost.bind(quorum_queue, "shop")
        vhost.publish("job.new", "body", exchange="shop", message_id="job", headers={"a": 1})
        job = gateway.client.lease_one(quorum_queue, lease_duration=LONG)
        await_detached(gateway, quorum_queue)
        if request.param == "after its replica was killed":
            eventually(lambda: vhost.describe(quorum_queue).get("messages") == 0)
            gateway.kill()
            gateway = start_detaching(**queue)
        assert vhost.ready(quorum_queue) == 0
        return job, gateway

    return detach


@pytest.mark.parametrize(
    ("action", "attempt"),
    [(RETRY, 2), pytest.param(SNOOZE, 1, marks=pytest.mark.full), (REQUEUE, 1)],
)
def test_a_nack_brings_it_back_as_it_was_published(detached, vhost, quorum_queue, action, attempt):
    job, gateway = detached()
    client, started = gateway.client, time.monotonic()

    assert client.extend(quorum_queue, job) == [OK]
    nack = {"action": action, "delay": 1.5, "reason": "why", "checkpoint": b"half"}
    assert client.nack(quorum_queue, job, **nack) == [OK]

    again = client.lease_one(quorum_queue)
    assert action == REQUEUE or time.monotonic() - started >= 1.5
    assert (again.attempt, again.checkpoint, again.redelivered) == (attempt, b"half", True)
    assert again.last_failure == ("why" if action == RETRY else "")
    assert (again.message, again.exchange, again.routing_key) == (job.message, "shop", "job.new")
    assert client.ack(quorum_queue, job) == [GONE]
    assert client.ack(quorum_queue, again) == [OK]
    await_empty_timers(vhost)
    assert ids_until_marker(vhost, quorum_queue) == []


@pytest.mark.parametrize(
    ("action", "reason"),
    [(REJECT, "rejected"), pytest.param(RETRY, "attempts_exhausted", marks=pytest.mark.full)],
)
def test_it_is_dead_lettered_once(detached, vhost, quorum_queue, action, reason):
    job, gateway = detached(max_attempts=1)

    assert gateway.client.nack(quorum_queue, job, action=action, reason="why") == [OK]

    headers = vhost.take_one("orders.dlq").headers
    assert (headers["x-ackgate-reason"], headers["x-ackgate-dead-failure"]) == (reason, "why")
    assert "x-ackgate-timer" not in headers
    await_empty_timers(vhost)
    assert ids_until_marker(vhost, quorum_queue) == ids_until_marker(vhost, "orders.dlq") == []


@pytest.mark.parametrize("ending", ["ack", pytest.param("discard", marks=pytest.mark.full)])
def test_finished_work_does_not_run_again_even_with_a_short_dedup_window(
    detached, vhost, quorum_queue, ending
):
    job, gateway = detached(dedup_window="100ms")

    if ending == "ack":
        assert gateway.client.ack(quorum_queue, job) == [OK]
    else:
        assert gateway.client.nack(quorum_queue, job, action=DISCARD) == [OK]

    await_empty_timers(vhost)
    assert ids_until_marker(vhost, quorum_queue) == []


def test_operators_see_and_release_it(detached, quorum_queue):
    job, gateway = detached()

    [lease] = eventually(lambda: commands(gateway).json("leases"))
    assert (lease["lease_id"], lease["message_id"], lease["detached"]) == (
        job.lease_id,
        "job",
        True,
    )
    assert commands(gateway).queue(quorum_queue)["held"] == 1
    assert metrics(gateway)['ackgate_oldest_lease_age_seconds{queue="orders"}'] > 0
    commands(gateway)("release", job.lease_id)

    assert gateway.client.lease_one(quorum_queue).attempt == 1


def test_it_comes_back_when_worker_and_gateway_both_die(start_detaching, vhost, queue):
    gateway = start_detaching()
    names = vhost.fill(queue, 50)
    gateway.client.subscribe(queue, prefetch=50).take(50)
    await_detached(gateway, queue, 50)

    gateway.kill()

    again = start_detaching().client.subscribe(queue, prefetch=50).drain(50)
    assert sorted(ids(again)) == sorted(names)


def test_prefetch_stays_exact(start_detaching, vhost, queue, store):
    gateway = start_detaching()
    vhost.fill(queue, 4)
    stream = gateway.client.subscribe(queue, prefetch=2)
    first, second = stream.take(2)
    await_detached(gateway, queue, 2)

    assert stream.extend(first, second) == [OK, OK]
    assert stream.untaken == []
    assert stream.ack(first, second) == [OK, OK]

    assert ids(stream.drain(2)) == ["m2", "m3"]


def test_losing_the_store_costs_a_duplicate_and_not_the_message(
    start_detaching, start_redis, vhost, quorum_queue
):
    gateway = start_detaching({"redis_url": start_redis().url})
    vhost.fill(quorum_queue, ["job"])
    gateway.client.lease_one(quorum_queue, lease_duration=LONG)
    await_detached(gateway, quorum_queue)
    gateway.kill()

    with_no_records = start_detaching({"redis_url": start_redis().url})

    assert ids([with_no_records.client.lease_one(quorum_queue)]) == ["job"]


def test_a_lease_that_cannot_be_detached_goes_on_and_the_log_says_why(
    start_detaching, vhost, quorum_queue
):
    user = vhost.create_user(**WITHOUT_TIMERS)
    gateway = start_detaching({"amqp_url": vhost.url(user, "secret")})
    vhost.publish(quorum_queue, "no ID")
    vhost.fill(quorum_queue, ["job"])
    stream = gateway.client.subscribe(quorum_queue)
    unkeyed, job = stream.take(2)

    gateway.await_log("no key cannot be detached")
    gateway.await_log("cannot detach a lease.*configure and read permissions on 'ackgate.timers'")

    assert stream.ack(unkeyed) == stream.nack(job) == [OK]
    assert stream.drain(1)[0].attempt == 2
    assert_nothing_ahead(vhost, stream, quorum_queue)


@pytest.mark.full
def test_a_job_outlasts_the_consumer_timeout_three_deploys_and_a_killed_gateway(
    start_detaching, start_rabbitmq
):
    node = start_rabbitmq({"consumer_timeout": 3000})
    # The broker looks for timeouts once a minute, unless told otherwise.
    node.ctl("eval", "application:set_env(rabbit, channel_tick_interval, 200).")
    vhost = node.broker.create_vhost()
    queue = vhost.declare("jobs", "quorum")

    def start():
        return start_detaching({"amqp_url": vhost.url(), "drain_timeout": "2s"}, max_attempts=1)

    gateway, part, fence = start(), 0, 0
    vhost.fill(queue, ["job"])

    def work(client, job):
        """Lasts longer than the consumer timeout."""
        nonlocal part
        until = time.monotonic() + 4
        while time.monotonic() < until:
            part += 1
            saved = b"%d" % part
            assert answered(lambda saved=saved: client.extend(queue, job, checkpoint=saved)) == [OK]
            time.sleep(0.2)

    for event in ("worker stops", "both are replaced", "worker is killed", "gateway is killed"):
        stream = gateway.client.subscribe(queue, lease_duration=5)
        job = stream.take_one()
        assert (int(job.checkpoint or 0), job.attempt) == (part, 1)
        assert job.fence > fence
        fence = job.fence
        work(gateway.client, job)
        assert [one.WhichOneof("kind") for one in stream.responses] == ["subscribed"]
        if event == "worker stops":
            stream.flow(paused=True)
            assert stream.nack(job, action=REQUEUE) == [OK]
        elif event != "worker is killed":
            old, gateway = gateway, start()
            assert gateway.client.extend(queue, job, lease_duration=10) == [OK]
            old.kill() if event == "gateway is killed" else old.stop()
            work(gateway.client, job)
            assert gateway.client.nack(queue, job, action=REQUEUE) == [OK]
        stream.cancel()

    job = gateway.client.lease_one(queue)
    assert (int(job.checkpoint), job.attempt) == (part, 1)
    assert gateway.client.ack(queue, job) == [OK]
    await_empty_timers(vhost)
    assert ids_until_marker(vhost, queue) == []
