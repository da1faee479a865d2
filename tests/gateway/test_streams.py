"""What a Consume stream hands out, and how its requests are answered."""

import re
from datetime import timedelta

import pytest

from harness.api import DISCARD, GONE, OK, ids, lease_ids, outcomes, pb
from harness.checks import assert_nothing_ahead, assert_quiet, left_in
from harness.waiting import eventually


def test_subscribed_reports_the_defaults(client, classic_queue):
    settings = client.subscribe(classic_queue).subscribed

    assert (settings.prefetch, settings.paused, settings.max_attempts) == (10, False, 5)
    assert settings.lease_duration.ToTimedelta() == timedelta(0)
    assert settings.max_hold.ToTimedelta() == timedelta(minutes=25)
    assert settings.heartbeat_interval.ToTimedelta() == timedelta(seconds=15)
    assert settings.grace.ToTimedelta() == timedelta(seconds=20)


def test_subscribed_reports_the_consumers_own_settings(client, classic_queue):
    stream = client.subscribe(
        classic_queue, prefetch=3, lease_duration=7, retry={"max_attempts": 2}
    )

    assert (stream.subscribed.prefetch, stream.subscribed.max_attempts) == (3, 2)
    assert stream.subscribed.lease_duration.seconds == 7


def test_a_first_delivery(client, vhost, queue):
    vhost.bind(queue, "shop")
    stream = client.subscribe(queue)
    vhost.publish("order.created", b"\x00\xff", exchange="shop", message_id="order-1")

    delivery = stream.take_one()

    assert delivery.message.body == b"\x00\xff"
    assert (delivery.exchange, delivery.routing_key) == ("shop", "order.created")
    assert (delivery.attempt, delivery.redelivered, delivery.last_failure) == (1, False, "")
    assert delivery.dedup_key == "order-1"


def test_a_backlog_is_handed_out_in_order_and_acks_empty_the_queue(gateway, vhost, queue):
    sent = vhost.fill(queue, 1000)

    deliveries = gateway.client.subscribe(queue, prefetch=100).drain(len(sent))

    assert ids(deliveries) == sent
    assert len(set(lease_ids(deliveries))) == len(sent)
    assert all(re.fullmatch(r"[\w.~-]{1,96}", id_, re.ASCII) for id_ in lease_ids(deliveries))
    assert left_in(vhost, gateway, queue) == []


def test_deliveries_come_in_batches(client, vhost, classic_queue):
    vhost.fill(classic_queue, 500)
    stream = client.subscribe(classic_queue, prefetch=250)

    stream.drain(500)

    assert stream.largest_batch > 1


def test_streams_share_a_queue(gateway, vhost, queue):
    first, second = (gateway.connect().subscribe(queue, prefetch=5) for _ in range(2))
    vhost.fill(queue, 50)

    held = first.take(5) + second.take(5)

    assert len(set(ids(held))) == 10
    assert_quiet(first, second)


def test_acks_out_of_order_remove_only_their_own_messages(gateway, vhost, queue):
    vhost.fill(queue, 6)
    stream = gateway.client.subscribe(queue)
    held = stream.take(6)

    assert stream.ack(held[4]) == [OK]
    results = stream.settle("ack", held[2], held[0])
    stream.cancel()

    assert [result.lease_id for result in results] == lease_ids([held[2], held[0]])
    assert outcomes(results) == [OK, OK]
    assert sorted(left_in(vhost, gateway, queue)) == ["m1", "m3", "m5"]


def test_multiple_acks_every_earlier_lease_that_is_held(gateway, vhost, queue):
    vhost.fill(queue, 6)
    stream = gateway.client.subscribe(queue)
    held = stream.take(6)
    stream.ack(held[1])

    results = stream.settle("ack", held[3], multiple=True)
    stream.cancel()

    assert [result.lease_id for result in results] == lease_ids([held[0], held[2], held[3]])
    assert outcomes(results) == [OK] * 3
    assert sorted(left_in(vhost, gateway, queue)) == ["m4", "m5"]


def test_multiple_leaves_other_streams_leases_alone(gateway, vhost, queue):
    other = gateway.connect().subscribe(queue, prefetch=1)
    vhost.fill(queue, ["theirs"])
    other.take_one()
    other.flow(paused=True)
    stream = gateway.client.subscribe(queue)
    vhost.fill(queue, 2)

    assert stream.ack(stream.take(2)[-1], multiple=True) == [OK, OK]

    other.cancel()
    assert left_in(vhost, gateway, queue) == ["theirs"]


def test_requests_take_effect_in_the_order_sent(client, vhost, queue):
    vhost.fill(queue, 2)
    stream = client.subscribe(queue)
    first, second = ({"lease_ids": [held.lease_id]} for held in stream.take(2))

    requests = [
        stream.send(nack={**first, "action": DISCARD}),
        stream.send(ack=first),
        stream.send(ack=second),
        stream.send(nack=second),
    ]

    answers = [stream.answer(request).answer.results[0].outcome for request in requests]
    assert answers == [OK, GONE, OK, GONE]


def test_each_request_but_a_heartbeat_gets_one_answer(client, vhost, classic_queue):
    vhost.fill(classic_queue, 1)
    stream = client.subscribe(classic_queue)
    held = stream.take_one()

    heartbeat = stream.send(heartbeat=pb.Heartbeat())
    stream.extend(held)
    stream.ack(held)
    stream.flow()

    answered = [response.request_id for response in stream.responses if response.request_id]
    assert answered == [number for number in range(1, 6) if number != heartbeat]


def test_a_silent_gateway_sends_heartbeats(start_gateway, classic_queue):
    stream = start_gateway(timers={"heartbeat": "100ms"}).client.subscribe(classic_queue)

    assert stream.subscribed.heartbeat_interval.ToMilliseconds() == 100
    stream.wait_for(
        lambda: sum(response.HasField("heartbeat") for response in stream.responses) >= 3,
        "three heartbeats",
    )


def test_auto_ack_needs_no_acks_and_gives_no_leases(gateway, vhost, queue):
    sent = vhost.fill(queue, 100)
    stream = gateway.client.subscribe(queue, auto_ack=True, prefetch=2)

    deliveries = stream.take(100)
    stream.cancel()

    assert ids(deliveries) == sent
    assert set(lease_ids(deliveries)) == {""}
    assert left_in(vhost, gateway, queue) == []


def test_auto_ack_can_be_paused(client, vhost, classic_queue):
    stream = client.subscribe(classic_queue, auto_ack=True)
    stream.flow(paused=True)
    vhost.fill(classic_queue, 1)
    assert_quiet(stream)

    stream.flow(paused=False)

    assert ids(stream.take(1)) == ["m0"]


@pytest.mark.parametrize("limit", [0, 1 << 20])
def test_no_response_passes_the_clients_size_limit(gateway, vhost, classic_queue, limit):
    sent = vhost.fill(classic_queue, 20, body=bytes(400_000))
    client = gateway.connect(options={"grpc.max_receive_message_length": limit or 4 << 20})
    stream = client.subscribe(classic_queue, prefetch=20, max_response_bytes=limit)

    assert ids(stream.drain(20)) == sent
    assert_nothing_ahead(vhost, stream, classic_queue)


def test_a_closed_stream_leaves_no_consumer(client, vhost, queue):
    stream = client.subscribe(queue)
    eventually(lambda: vhost.consumers(queue) == 1)

    stream.cancel()

    eventually(lambda: vhost.consumers(queue) == 0)
