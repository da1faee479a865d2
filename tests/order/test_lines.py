"""One key's messages go out one at a time and in order, and hold up no other key."""

import json
import time

import pytest
from grpc import StatusCode

from harness.api import DISCARD, GONE, LATE, OK, REJECT, REQUEUE, ids, pb
from harness.checks import assert_quiet
from harness.client import fails_with
from operating.support import await_metrics
from order.support import ORDER_BLOCKED, by_account, events, finish, publish, take


def test_accounts_run_in_parallel_and_each_in_order_through_retries(vhost, queue, replica):
    stream = replica(queue).client.subscribe(queue, prefetch=16)
    names = publish(vhost, queue, events([f"account {n}:" for n in range(40)], 10))
    failing, done, largest = set(names[::7]), [], 0

    while len(done) < len(names):
        held = stream.take_some()
        assert len({one.order_key for one in held}) == len(held)
        largest = max(largest, len(held))
        for one in held:
            if one.attempt == 1 and one.message.message_id in failing:
                assert stream.nack(one) == [OK]
            else:
                assert stream.ack(one) == [OK]
                done.append(one.message.message_id)

    assert by_account(done) == by_account(names)
    assert largest > 8


def test_a_retry_waits_in_its_place_and_then_its_key_moves_on(vhost, queue, replica):
    stream = replica(queue, max_attempts=2, retry_delays=["1s"]).client.subscribe(queue)
    publish(vhost, queue, "a0 a1 b0 b1")
    first, other = take(stream, "a0 b0")

    failed_at = time.monotonic()
    assert stream.nack(first, reason="the bank is down") == [OK]
    assert stream.ack(other) == [OK]
    second = {one.message.message_id: one for one in stream.take(2)}["a0"]

    assert time.monotonic() - failed_at >= 1
    assert (second.attempt, second.last_failure) == (2, "the bank is down")
    assert (second.redelivered, second.order_key, second.message.body) == (True, "a", b"a0")
    assert stream.nack(second, reason="it still is") == [OK]
    take(stream, "a1")
    headers = vhost.take_one(f"{queue}.dlq").properties.headers
    assert headers["x-ackgate-reason"] == "attempts_exhausted"
    assert (headers["x-ackgate-dead-attempts"], headers["x-ackgate-dead-failure"]) == (
        2,
        "it still is",
    )
    assert not vhost.exists(f"{queue}.retry.1s")


def test_each_way_of_ending_a_lease(vhost, queue, replica):
    client = replica(queue).client
    stream = client.subscribe(queue)
    publish(vhost, queue, "a0 a1 a2 a3")

    assert stream.nack(take(stream, "a0"), action=REQUEUE) == [OK]
    assert stream.nack(take(stream, "a0"), action=DISCARD) == [OK]
    assert stream.nack(take(stream, "a1"), action=REJECT) == [OK]
    take(stream, "a2")
    stream.cancel()

    assert ids([client.lease_one(queue, lease_duration=0.2)]) == ["a2"]
    finish(client.subscribe(queue), "a2 a3")
    assert vhost.take_one(f"{queue}.dlq").body == b"a1"


def test_lease_calls_get_one_message_of_each_key(vhost, queue, replica):
    client = replica(queue).client
    publish(vhost, queue, "a0 a1 b0")

    held = client.lease(queue, max_messages=10)
    held += client.lease(queue, max_messages=10)

    assert ids(held) == ["a0", "b0"]
    assert client.call("GetQueue", queue=queue).ready == 1
    assert client.ack(queue, *held) == [OK, OK]
    assert ids(client.lease(queue, max_messages=10, wait=30)) == ["a1"]


def test_workers_at_two_replicas_share_the_keys(vhost, queue, start):
    streams = [start().client.subscribe(queue, prefetch=1) for _ in range(2)]
    publish(vhost, queue, "a0 a1 b0")

    held = [stream.take_one() for stream in streams]

    assert sorted(ids(held)) == ["a0", "b0"]
    assert vhost.consumers(queue) == 1


def test_a_late_ack_does_not_free_a_key_that_another_lease_holds(vhost, queue, start, store):
    client = start().client
    publish(vhost, queue, "a0 a1")
    expired = client.lease_one(queue, lease_duration=0.2)
    stream = client.subscribe(queue)
    second = take(stream, "a0")

    assert client.ack(queue, expired) == [LATE]
    assert stream.extend(second) == [OK]
    assert_quiet(stream)

    assert stream.nack(second) == [GONE]
    take(stream, "a1")


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("order_key", "expected"),
    [
        ("json:/user/id", "7"),
        ("header:account", "a"),
        ("routing_key", "user.changed"),
        ("correlation_id", "saga"),
        ("queue", "orders"),
    ],
)
def test_each_selector(vhost, classic_queue, start, order_key, expected):
    vhost.bind(classic_queue, "events")
    stream = start(order_key=order_key).client.subscribe(classic_queue)
    body, headers = json.dumps({"user": {"id": 7}}), {"account": "a"}
    for _ in range(2):
        vhost.publish(
            "user.changed", body, exchange="events", headers=headers, correlation_id="saga"
        )

    assert stream.take_one().order_key == expected
    assert_quiet(stream)


def test_messages_with_no_order_key_go_out_freely_and_are_counted(vhost, classic_queue, start):
    gateway = start()
    vhost.fill(classic_queue, 3)

    held = gateway.client.subscribe(classic_queue).take(3)

    assert [one.order_key for one in held] == ["", "", ""]
    await_metrics(gateway, {'ackgate_unordered_total{queue="orders"}': 3})


def test_a_paused_stream_keeps_no_key_from_other_workers(vhost, queue, replica):
    client = replica(queue).client
    paused = client.subscribe(queue)
    paused.flow(paused=True)
    publish(vhost, queue, "a0 a1 a2")

    finish(client.subscribe(queue), "a0 a1 a2")

    assert paused.untaken == []


def test_a_long_line_holds_up_no_other_key_within_look_ahead(vhost, quorum_queue, start):
    stream = start().client.subscribe(quorum_queue)

    publish(vhost, quorum_queue, [*events("a", 5000), "b0"])

    take(stream, "a0 b0")


def test_a_full_look_ahead_names_the_worst_key(vhost, queue, replica):
    stream = replica(queue, look_ahead=5).client.subscribe(queue)
    publish(vhost, queue, "b0 a0 a1 a2 a3 c0")
    other, _ = take(stream, "b0 a0")

    assert '"a": 3 wait behind' in stream.notice(ORDER_BLOCKED).detail

    assert stream.ack(other) == [OK]
    stream.notice(pb.STREAM_STATE_FLOWING)
    take(stream, "c0")


@pytest.mark.matrix
@pytest.mark.parametrize("size", [3 << 20, 20_000, 0])
def test_bodies_arrive_whole_also_on_a_retry(vhost, quorum_queue, replica, size):
    stream = replica(quorum_queue).client.subscribe(quorum_queue)
    body = bytes(range(250)) * (size // 250)
    publish(vhost, quorum_queue, "a0", body)

    first = stream.take_one()
    assert stream.nack(first, reason="no") == [OK]
    second = stream.take_one()

    assert (first.message.body == body, second.message == first.message) == (True, True)
    assert (second.attempt, second.last_failure) == (2, "no")


def test_a_missing_queue_is_refused(start):
    with fails_with(StatusCode.NOT_FOUND, "no queue 'nowhere'"):
        start().client.subscribe("nowhere")


def test_a_deleted_queue_ends_the_stream(vhost, classic_queue, replica):
    stream = replica(classic_queue).client.subscribe(classic_queue)
    publish(vhost, classic_queue, "a0")
    finish(stream, "a0")

    vhost.channel.queue_delete(classic_queue)

    assert stream.end().code == StatusCode.NOT_FOUND


@pytest.mark.full
def test_the_longest_name_works_at_two_replicas(vhost, replica):
    queue = vhost.declare("é" * 127, "quorum")
    stream = replica(queue).client.subscribe(queue)

    publish(vhost, queue, "a0 a1")

    finish(stream, "a0 a1")
