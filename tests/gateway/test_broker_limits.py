"""The broker's delivery limit, consumer timeout and size limit never lose a message."""

import pytest

from harness.api import OK, REJECT, REQUEUE, ids, pb, publication
from harness.proxy import Proxy
from harness.rabbitmq import VERSION
from harness.waiting import eventually

DROPS = 25


@pytest.fixture
def limited_queue(vhost):
    """RabbitMQ 4's default limit, stated so that 3.13 has it too."""
    return vhost.declare("orders", "quorum", {"x-delivery-limit": 20})


def drop_natively(vhost, queue, times):
    for _ in range(times):
        with vhost.connect() as connection:
            channel = connection.channel()
            channel.basic_qos(prefetch_count=10)
            deliveries = channel.consume(queue)
            for _ in range(10):
                next(deliveries)
        eventually(lambda: vhost.consumers(queue) == 0)


def collect(client, queue, sent):
    assert sorted(ids(client.subscribe(queue, prefetch=30).drain(len(sent)))) == sorted(sent)


def test_the_broker_is_the_version_asked_for(vhost):
    server = vhost.channel.connection._impl.server_properties

    assert server["version"].startswith(f"{VERSION}.")


@pytest.mark.full
def test_a_native_client_loses_messages_to_the_delivery_limit(vhost, limited_queue):
    vhost.fill(limited_queue, 30)

    drop_natively(vhost, limited_queue, 21)

    vhost.await_ready(limited_queue, 20)


@pytest.mark.full
def test_dropped_streams_lose_nothing(start_gateway, vhost, limited_queue):
    client = start_gateway(defaults={"max_attempts": 1000, "retry_delays": ["100ms"]}).client
    sent = vhost.fill(limited_queue, 30)

    for _ in range(2 * DROPS):
        with client.subscribe(limited_queue, prefetch=10) as stream:
            stream.take_some()

    collect(client, limited_queue, sent)


def test_read_ahead_that_keeps_going_back_is_not_lost(client, vhost, limited_queue):
    sent = vhost.fill(limited_queue, 30)
    done = []

    for _ in range(DROPS):
        with client.subscribe(limited_queue, prefetch=10, prefetch_bytes=1) as stream:
            held = stream.take_one()
            stream.flow(paused=True)
            stream.ack(held)
            done.append(held.message.message_id)

    collect(client, limited_queue, set(sent) - set(done))


@pytest.mark.full
def test_killed_gateways_lose_nothing_and_blame_nobody(start_gateway, vhost, limited_queue):
    gateway = start_gateway(redis_url=None, defaults={"max_attempts": 1})
    sent = vhost.fill(limited_queue, 30)

    for _ in range(DROPS):
        gateway.connect().subscribe(limited_queue, prefetch=10).take(10)
        gateway.kill()
        gateway.start().await_ready()

    # A kill between a deferral's confirm and its ack leaves a second copy.
    collect(gateway.connect(), limited_queue, sent)


@pytest.mark.full
def test_cut_connections_lose_nothing_and_blame_nobody(start_gateway, own, vhost, limited_queue):
    proxy = own(Proxy(vhost.broker.port))
    settings = {"max_attempts": 1, "dedup_key": "none"}
    gateway = start_gateway(amqp_url=vhost.url(port=proxy.port), defaults=settings)
    sent = vhost.fill(limited_queue, 30)
    stream = gateway.client.subscribe(limited_queue, prefetch=10)

    for _ in range(DROPS):
        stream.take(10)
        proxy.cut()
        stream.revoked(10)

    done = set()
    while done != set(sent):
        done.update(ids(stream.drain(1)))


def test_a_message_near_the_limit_is_deferred_to_reset_its_count(client, vhost, limited_queue):
    sent = vhost.fill(limited_queue, 10)
    drop_natively(vhost, limited_queue, 19)
    stream = client.subscribe(limited_queue)

    for _ in range(3):
        held = stream.take(10)
        assert sorted(ids(held)) == sent
        assert {(delivery.attempt, delivery.redelivered) for delivery in held} == {(1, True)}
        stream.nack(*held, action=REQUEUE)


@pytest.mark.full
def test_max_hold_comes_before_the_consumer_timeout(start_gateway, start_rabbitmq):
    node = start_rabbitmq({"consumer_timeout": 5000})
    # The broker looks for timeouts once a minute, unless told otherwise.
    node.ctl("eval", "application:set_env(rabbit, channel_tick_interval, 200).")
    settings = {"max_hold": "1s", "dedup_key": "none", "max_attempts": 100}
    with node.broker.create_vhost() as vhost:
        gateway = start_gateway(
            amqp_url=vhost.url(), defaults=settings, timers={"read_ahead": "1s"}
        )
        for kind in ("classic", "quorum"):
            vhost.fill(vhost.declare(kind, kind), 10)
    streams = [gateway.client.subscribe(kind, prefetch=1) for kind in ("classic", "quorum")]

    for stream in streams * 8:
        assert stream.revoked() == {stream.take_one().lease_id: pb.REVOKE_REASON_EXPIRED}
        stream.flow()


@pytest.mark.full
def test_a_body_that_can_no_longer_be_copied_holds_up_no_other(start_gateway, start_rabbitmq):
    node = start_rabbitmq()
    with node.broker.create_vhost() as vhost:
        queue = vhost.declare("orders", "classic")
        for name, size in ("before", 1), ("large", 3 << 20), ("after", 1):
            vhost.fill(queue, [name], bytes(size))
        # RabbitMQ 3.13 reads the first, and 4 the second.
        limit = f"max_message_size, {2 << 20}"
        node.ctl("eval", f"application:set_env(rabbit, {limit}), persistent_term:put({limit}).")
        stream = start_gateway(amqp_url=vhost.url()).client.subscribe(queue)

        stream.nack(*stream.take(3), action=REJECT)

        vhost.await_ready("orders.dlq", 2)
        assert "larger than" in stream.notice(pb.STREAM_STATE_BLOCKED).detail
        stream.cancel()
        vhost.await_ready(queue, 1)


@pytest.mark.full
def test_returns_are_matched_though_an_interceptor_adds_headers(start_rabbitmq, start_gateway):
    interceptors = ("set_header_timestamp", "set_header_routing_node")
    config = {f"message_interceptors.incoming.{name}.overwrite": "true" for name in interceptors}
    vhost = start_rabbitmq(config).broker.create_vhost()
    client, queue = start_gateway(amqp_url=vhost.url()).client, vhost.declare("orders")

    [result] = client.publish(publication("nowhere", message_id="lost")).results
    assert result.outcome == pb.PUBLISH_OUTCOME_UNROUTABLE

    vhost.fill(queue, 1)
    stream = client.subscribe(queue)
    assert stream.nack(stream.take_one()) == [OK]
    assert stream.take_one().attempt == 2
