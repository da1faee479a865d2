"""No stale, repeated or forged lease ID reaches the broker, or harms another client."""

import pytest

from harness.api import DISCARD, GONE, INVALID, OK, ids, lease_ids, outcomes, pb
from harness.checks import assert_nothing_ahead, left_in
from harness.proxy import Proxy

JUNK = ["", "1", "2", "0", "-1", "junk", "A" * 96, "A" * 5000, "é/ \n\0", "=" * 8]


@pytest.fixture
def bystander(gateway, vhost, queue):
    """A stream with a lease that a closed channel or connection would revoke."""
    vhost.publish(queue, "bystander's")
    stream = gateway.connect().subscribe(queue, prefetch=1)
    held = stream.take_one()
    stream.flow(paused=True)
    yield held
    assert stream.ack(held) == [OK]
    assert {response.WhichOneof("kind") for response in stream.responses} <= {
        "subscribed",
        "answer",
        "heartbeat",
    }


def test_junk_is_invalid_and_ends_no_stream(client, vhost, queue, bystander):
    stream = client.subscribe(queue)
    invalid = [INVALID] * len(JUNK)

    for settle in (stream.ack, stream.nack, stream.extend):
        assert settle(*JUNK) == invalid
    for settle in (client.ack, client.nack, client.extend):
        assert settle(queue, *JUNK) == invalid

    assert_nothing_ahead(vhost, stream, queue)


def test_an_id_with_any_character_changed_or_cut_off_is_invalid(client, queue, bystander):
    real = bystander.lease_id
    changed = [
        real[:at] + ("A" if character != "A" else "z") + real[at + 1 :]
        for at, character in enumerate(real)
    ]
    forged = [*changed, *(real[:length] for length in range(len(real))), real + "A"]

    assert set(client.nack(queue, *forged, action=DISCARD)) == {INVALID}
    assert set(client.ack(queue, *forged)) == {INVALID}


def test_another_queues_id_is_invalid(client, vhost, queue, bystander):
    other = vhost.declare("invoices")

    assert client.ack(other, bystander) == [INVALID]
    assert client.subscribe(other).nack(bystander) == [INVALID]


@pytest.mark.parametrize(("message_id", "repeated"), [("keyed", OK), (None, GONE)])
def test_a_double_ack(client, vhost, queue, bystander, message_id, repeated):
    stream = client.subscribe(queue)
    vhost.publish(queue, message_id=message_id)
    held = stream.take_one()

    assert stream.ack(held, held) == [OK, repeated]
    assert stream.ack(held) == [repeated]
    assert client.ack(queue, held) == [repeated]
    assert stream.nack(held) == [GONE]
    assert stream.extend(held) == [GONE]

    assert_nothing_ahead(vhost, stream, queue)


def test_ten_thousand_ids_get_their_results_in_order(client, vhost, classic_queue):
    vhost.fill(classic_queue, 10)
    held = lease_ids(client.subscribe(classic_queue).take(10))
    request = [held[n // 1000] if n % 1000 == 7 else f"junk-{n}" for n in range(10_000)][::-1]

    results = client.settle("Ack", classic_queue, *request)

    assert [result.lease_id for result in results] == request
    assert outcomes(results) == [OK if id_ in held else INVALID for id_ in request]


def test_ids_from_before_a_lost_connection_touch_no_new_delivery(start_gateway, own, vhost, queue):
    proxy = own(Proxy(vhost.broker.port))
    gateway = start_gateway(amqp_url=vhost.url(port=proxy.port), defaults={"dedup_key": "none"})
    sent = vhost.fill(queue, 10)
    stream = gateway.client.subscribe(queue)
    stale = stream.take(10)

    proxy.cut()
    assert stream.revoked(10) == dict.fromkeys(lease_ids(stale), pb.REVOKE_REASON_BROKER_LOST)
    fresh = stream.take(10)

    assert stream.ack(*stale, stale[0]) == [GONE] * 11
    assert stream.ack(fresh[0]) == [OK]
    stream.flow(paused=True)
    assert stream.extend(*fresh[1:]) == [OK] * 9
    gateway.kill()
    assert sorted(ids(start_gateway().client.subscribe(queue).take(9) + fresh[:1])) == sent


def test_ids_of_an_earlier_process_touch_no_new_delivery(start_gateway, vhost, queue):
    gateway = start_gateway(redis_url=None, drain_timeout="1s", defaults={"dedup_key": "none"})
    sent = vhost.fill(queue, 3)
    stale = gateway.connect().subscribe(queue).take(3)
    gateway.kill()
    client = gateway.start().await_ready().connect()
    fresh = client.subscribe(queue).take(3)

    assert not set(lease_ids(stale)) & set(lease_ids(fresh))
    assert client.ack(queue, *stale) == [GONE] * 3
    assert sorted(left_in(vhost, gateway, queue)) == sent
