"""Scheduled messages, and calling them off."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from grpc import StatusCode

from harness.api import pb, publication
from harness.client import fails_with
from harness.waiting import eventually
from operating.support import UNSAFE_TEXT, assert_escaped, await_metrics
from production.support import client_entry
from timers.support import (
    CANCELLED,
    NOT_FOUND,
    TIMERS,
    TOO_LATE,
    WITHOUT_TIMERS,
    await_empty_timers,
    cancel,
    commands,
    ids_until_marker,
    schedule,
)

YEAR = 366 * 86400


def test_a_native_consumer_gets_what_publish_would_have_given_it(client, vhost, queue):
    for name in (queue, vhost.declare("copies")):
        vhost.bind(name, "shop", name)
    headers = {
        "n": pb.HeaderValue(int_value=7),
        "BCC": pb.HeaderValue(list_value={"values": [{"string_value": "copies"}]}),
    }
    properties = {"exchange": "shop", "message_id": "a", "headers": headers, "ttl": 600}
    properties |= {"user_id": "guest", "priority": 3, "reply_to": "replies", "transient": True}
    started = time.monotonic()

    response = client.publish(
        publication(queue, b"body", delay=4.5, **properties),
        publication(queue, b"body", **properties),
    )

    assert response.all_confirmed
    at_once, later = vhost.take(queue, 2)
    assert time.monotonic() - started >= 4.5
    assert vars(later.properties) == vars(at_once.properties)
    assert (later.body, later.exchange, later.routing_key) == (b"body", "shop", queue)
    vhost.await_ready("copies", 2)


def test_deliver_at_is_never_early_and_may_have_passed(client, vhost, classic_queue):
    now = datetime.now(UTC)
    times = {"later": now + timedelta(seconds=3), "past": datetime(1969, 1, 1, tzinfo=UTC)}

    client.publish(
        *(publication(classic_queue, message_id=k, deliver_at=v) for k, v in times.items())
    )

    assert [one.properties.message_id for one in vhost.take(classic_queue, 2)] == ["past", "later"]
    assert datetime.now(UTC) >= times["later"]


def test_the_answers_to_a_cancel(client, vhost, classic_queue, store):
    queue = classic_queue
    schedule(client, queue, "fired", 0)
    schedule(client, queue, "cancelled", 5)
    vhost.take_one(queue)

    outcomes = cancel(client, queue, "cancelled", "fired", "unknown", "cancelled")

    assert outcomes == [CANCELLED, TOO_LATE, NOT_FOUND, CANCELLED]
    assert cancel(client, "another queue", "fired") == [NOT_FOUND]
    await_empty_timers(vhost)
    assert ids_until_marker(vhost, queue) == []


def test_scheduling_again_replaces_and_undoes_a_cancel(client, vhost, classic_queue, store):
    queue = classic_queue
    schedule(client, queue, "sooner", YEAR, b"old")
    schedule(client, queue, "later", 4, b"old")
    schedule(client, queue, "again", YEAR, b"old")
    assert cancel(client, queue, "again") == [CANCELLED]

    client.publish(
        publication(queue, b"old", message_id="twice", delay=4),
        *(
            publication(queue, b"new", message_id=name, delay=delay)
            for name, delay in {"sooner": 0, "again": 0, "twice": 1, "later": 6}.items()
        ),
    )

    taken = {one.properties.message_id: one.body for one in vhost.take(queue, 4)}
    assert taken == dict.fromkeys(["sooner", "again", "twice", "later"], b"new")
    assert ids_until_marker(vhost, queue) == []


def test_cancels_that_race_with_firing_are_answered_truly(start_gateway, vhost, classic_queue):
    first, second, queue = start_gateway().client, start_gateway().client, classic_queue
    schedule(first, queue, "warm-up", 0)
    vhost.take_one(queue)
    names = [f"m{number}" for number in range(3000)]
    assert first.publish(
        *(publication(queue, message_id=n, delay=1.5) for n in names)
    ).all_confirmed
    outcomes = dict(zip(names[-1:], cancel(second, queue, names[-1]), strict=True))
    eventually(lambda: vhost.ready(queue))

    for start in range(0, 2999, 100):
        batch = names[start : min(start + 100, 2999)]
        outcomes |= zip(batch, cancel(second, queue, *batch), strict=True)

    assert NOT_FOUND not in outcomes.values()
    published = sorted(name for name, outcome in outcomes.items() if outcome == TOO_LATE)
    vhost.await_ready(queue, len(published))
    await_empty_timers(vhost)
    assert sorted(ids_until_marker(vhost, queue)) == published


def test_it_outlasts_every_gateway_and_the_store(start_gateway, start_redis, vhost, classic_queue):
    gateway = start_gateway()
    schedule(gateway.client, classic_queue, "order", 4.5)
    gateway.kill()
    vhost.await_ready(TIMERS, 1)

    start_gateway(redis_url=start_redis().url)

    assert vhost.take_one(classic_queue).properties.message_id == "order"


def test_a_replica_that_never_used_timers_takes_over(start_gateway, vhost, classic_queue):
    start_gateway()
    gateway = start_gateway()
    schedule(gateway.client, classic_queue, "order", 4)

    gateway.kill()

    assert vhost.take_one(classic_queue).properties.message_id == "order"


def test_nothing_fires_while_the_store_is_down(start_gateway, start_redis, vhost, classic_queue):
    redis, queue = start_redis(), classic_queue
    gateway = start_gateway(redis_url=redis.url, timers={"store": "300ms"})
    client = gateway.client
    client.publish(*(publication(queue, message_id=n, delay=3.9) for n in ("cancelled", "kept")))
    assert cancel(client, queue, "cancelled") == [CANCELLED]

    redis.freeze()
    with fails_with(StatusCode.UNAVAILABLE, "store"):
        schedule(client, queue, "refused", 0)
    with fails_with(StatusCode.UNAVAILABLE, "store"):
        cancel(client, queue, "unknown")
    # Only a message that was due, and could not be checked, takes a further step after its first.
    eventually(lambda: vhost.describe(TIMERS).get("message_stats", {}).get("ack", 0) >= 4)
    assert vhost.ready(queue) == 0
    redis.thaw()

    await_empty_timers(vhost)
    vhost.await_ready(queue, 1)
    assert ids_until_marker(vhost, queue) == ["kept"]


def test_an_undeliverable_message_can_be_seen_and_redriven(gateway, vhost, classic_queue):
    client, cli = gateway.client, commands(gateway)
    schedule(client, "missing", "no queue", 0, b"body")
    schedule(client, "order.new", "no exchange", 0, b"body", exchange="shop")
    schedule(client, classic_queue, "fine", 0)
    assert client.publish(publication("missing", delay=0), allow_unroutable=True).all_confirmed
    vhost.await_ready(f"{TIMERS}.dlq", 2)

    letters = {one["id"]: one for one in cli.json("dlq", "list", TIMERS)}
    assert {one["reason"] for one in letters.values()} == {"undeliverable"}
    assert letters["no queue"]["last_failure"] == "there is no queue 'missing'"
    assert letters["no exchange"]["exchange"] == "shop"
    assert cli.queue(TIMERS)["dead_lettered"] == 2
    vhost.bind(vhost.declare("missing"), "shop")
    cli("dlq", "redrive", TIMERS)

    redriven = {(one.exchange, one.body, str(one.headers)) for one in vhost.take("missing", 2)}
    assert redriven == {("", b"body", "{}"), ("shop", b"body", "{}")}
    assert ids_until_marker(vhost, classic_queue) == ["fine"]


def test_a_message_sent_to_the_timer_queue_itself_does_not_loop(client, vhost):
    schedule(client, TIMERS, "own", 0)

    assert "straight to" in vhost.take_one(f"{TIMERS}.dlq").headers["x-ackgate-dead-failure"]


@pytest.mark.full
def test_large_bodies_fire_within_a_small_memory_limit(start_gateway, vhost, classic_queue):
    client = start_gateway(memory_limit="16MiB", spill_limit=0).client
    at = datetime.now(UTC) + timedelta(seconds=8)
    for number in range(30):
        body = bytes(2 << 20 if number % 3 else 10)
        assert client.publish(publication(classic_queue, body, deliver_at=at)).all_confirmed

    vhost.await_ready(classic_queue, 30)


@pytest.mark.full
def test_a_body_over_the_brokers_limit_is_refused(client, classic_queue):
    large = publication(classic_queue, bytes(17 << 20), delay=60)
    fits = client.publish(publication(classic_queue, large.message.body)).all_confirmed

    [result] = client.publish(large).results

    assert result.outcome == (pb.PUBLISH_OUTCOME_CONFIRMED if fits else pb.PUBLISH_OUTCOME_REFUSED)


def test_status_says_when_a_dead_letter_cannot_be_written(gateway, vhost):
    vhost.declare(f"{TIMERS}.dlq", "classic", {"x-max-length": 0, "x-overflow": "reject-publish"})

    schedule(gateway.client, "nowhere", "lost", 0)

    eventually(lambda: "wait for another try" in commands(gateway)("status", TIMERS))


def test_the_commands_and_the_metrics(gateway, vhost, classic_queue):
    cli, queue = commands(gateway), classic_queue
    assert cli("scheduled") == "No scheduled messages.\n"
    assert not vhost.exists(TIMERS)
    assert cli("publish", queue, "x", "--id", "b", "--delay", "2h") == "Scheduled b\n"
    at = (datetime.now(UTC) + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
    cli("publish", "key", "x", "--exchange", "shop", "--id", UNSAFE_TEXT, "--at", at)
    cli("publish", queue, "--lines", "--delay", "3h", stdin="x\n" * 150)

    listed = cli.json("scheduled", "list", "--limit", 2)
    assert [(one["exchange"], one["message_id"]) for one in listed] == [
        ("shop", UNSAFE_TEXT),
        ("", "b"),
    ]
    assert at in cli("scheduled", "list", "--exchange", "shop")
    assert_escaped(cli("scheduled"))
    assert [cli("scheduled", "count", *only) for only in ([], [queue])] == ["152\n", "151\n"]
    assert cli("scheduled", "cancel", queue, "b") == "Cancelled b\n"
    assert "1 of 1 not cancelled" in cli.error_of("scheduled", "cancel", queue, "typo")
    await_metrics(
        gateway,
        {
            "ackgate_scheduled_total": 152,
            "ackgate_scheduled_cancelled_total": 1,
            "ackgate_scheduled_pending": 151,
        },
    )


def test_scheduling_and_cancelling_need_the_right_to_publish(start_gateway, classic_queue):
    gateway = start_gateway(clients=[client_entry("shop", "token", publish=["/orders"])])
    client = gateway.connect(token="token")

    schedule(client, classic_queue, "a", 600)
    assert cancel(client, classic_queue, "a") == [CANCELLED]
    with fails_with(StatusCode.PERMISSION_DENIED, "publish to '/mail'"):
        schedule(client, "mail", "a", 600)
    with fails_with(StatusCode.PERMISSION_DENIED, "publish to 'shop/orders'"):
        cancel(client, classic_queue, "a", exchange="shop")


def test_without_the_brokers_permissions_nothing_of_the_call_is_sent(
    start_gateway, vhost, classic_queue
):
    client = start_gateway(amqp_url=vhost.url(vhost.create_user(**WITHOUT_TIMERS), "secret")).client

    with fails_with(StatusCode.PERMISSION_DENIED, "configure and read", TIMERS):
        client.publish(publication(classic_queue), publication(classic_queue, delay=1))

    assert ids_until_marker(vhost, classic_queue) == []


def test_bad_times_and_names_are_refused(client):
    now = datetime.now(UTC)
    for options, words in [
        ({"delay": YEAR + 1}, "publications[0].delay is over the limit of 366 days"),
        ({"delay": -1}, "must not be negative"),
        ({"deliver_at": now + timedelta(days=367)}, "366 days ahead"),
        ({"delay": 1, "deliver_at": now}, "both delay and deliver_at"),
    ]:
        with fails_with(StatusCode.INVALID_ARGUMENT, words):
            client.publish(publication("orders", **options))
    with fails_with(StatusCode.INVALID_ARGUMENT, "cannot be ordered"):
        client.publish(publication("orders", delay=1), ordered=True)
    for names in ([], ["a\0b"], ["x" * 256]):
        with fails_with(StatusCode.INVALID_ARGUMENT, "message_ids"):
            cancel(client, "orders", *names)


@pytest.mark.full
def test_a_busy_gateway_declares_every_step_before_it_is_needed(vhost, quorum_queue, client):
    client.publish(*(publication(quorum_queue, delay=3600) for _ in range(600)))

    eventually(lambda: vhost.exists("ackgate.timers.retry.2s"), "the shortest step")
    eventually(lambda: vhost.exists("ackgate.timers.retry.6h"), "the longest step")
