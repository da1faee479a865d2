"""What newer RabbitMQ versions and LavinMQ are documented to do, simulated by a proxy."""

import re

import pytest
from grpc import StatusCode
from pika import spec

from harness.amqp_proxy import AmqpProxy
from harness.api import OK, REJECT, ids, publication
from harness.client import fails_with
from harness.doctor import broker_findings
from harness.waiting import eventually

CONFIGURE = r"^orders\.(retry\..+|dlq)$"
SETTINGS = {"retry_delays": ["100ms"]}


@pytest.fixture
def proxy_with(own, vhost):
    return lambda *rule: own(AmqpProxy(vhost.broker.port, *rule))


@pytest.fixture
def strict_url(proxy_with, vhost):
    """RabbitMQ 4.2.6 and 4.3.0, for a user who may configure only what the gateway declares."""

    def rule(connection, channel, method):
        if isinstance(method, spec.Queue.Declare | spec.Exchange.Declare) and method.passive:
            name = getattr(method, "queue", None) or method.exchange
            if not re.match(CONFIGURE, name):
                text = f"ACCESS_REFUSED - configure access to '{name}' refused"
                return connection.refuse(channel, 403, text)
        return method

    return vhost.url(
        vhost.create_user(configure=rf"{CONFIGURE}|^ackgate\.timers"),
        "secret",
        proxy_with(rule).port,
    )


def use_every_feature(client, vhost, queue):
    assert client.publish(*(publication(queue, message_id=name) for name in "ab")).all_confirmed
    assert client.ack(queue, client.lease_one(queue)) == [OK]
    with client.subscribe(queue, prefetch=1) as stream:
        stream.flow(prefetch=50)
        assert stream.nack(stream.take_one()) == [OK]
        assert stream.nack(stream.take_one(), action=REJECT) == [OK]
    vhost.await_ready(f"{queue}.dlq", 1)


def test_serving_needs_no_passive_declare(start_gateway, strict_url, vhost, queue):
    client = start_gateway(amqp_url=strict_url, defaults=SETTINGS).client
    vhost.declare("events", "stream")
    vhost.channel.exchange_declare("shop", "topic", durable=True)

    use_every_feature(client, vhost, queue)

    assert not client.call("DeclareQueue", queue=queue, bindings=[{"exchange": "shop"}]).created
    with fails_with(StatusCode.NOT_FOUND, "missing"):
        client.call("DeclareQueue", queue=queue, bindings=[{"exchange": "missing"}])
    with fails_with(StatusCode.PERMISSION_DENIED, "missing"):
        client.call("DeclareQueue", queue="missing")
    with fails_with(StatusCode.NOT_FOUND, "missing"):
        client.subscribe("missing")
    with fails_with(StatusCode.FAILED_PRECONDITION, "stream"):
        client.subscribe("events")


def test_a_count_that_needs_configure_says_so(start_gateway, strict_url, classic_queue, tmp_path):
    with fails_with(StatusCode.PERMISSION_DENIED, "4.2.6", "configure permission"):
        start_gateway(amqp_url=strict_url).client.call("GetQueue", queue=classic_queue)

    [finding] = broker_findings(tmp_path, classic_queue, amqp_url=strict_url)
    assert finding.startswith("warning")
    assert finding.endswith("grant configure on orders")


def test_nothing_that_is_deprecated_is_used(start_gateway, proxy_with, vhost, queue, tmp_path):
    """Global QoS, and queues that are neither durable nor exclusive."""
    proxy = proxy_with()
    url = vhost.url(port=proxy.port)

    use_every_feature(start_gateway(amqp_url=url, defaults=SETTINGS).client, vhost, queue)
    assert broker_findings(tmp_path, queue, amqp_url=url) == []

    assert {qos.global_qos for qos in proxy.seen(spec.Basic.Qos)} == {False}
    declared = [it for it in proxy.seen(spec.Queue.Declare) if not it.passive]
    assert {it.durable or it.exclusive for it in declared} == {True}


def test_a_consumer_that_the_broker_cancels_at_its_timeout(
    start_gateway, proxy_with, vhost, quorum_queue
):
    consumers, cancelled = [], set()

    def rule(connection, channel, method):
        if isinstance(method, spec.Basic.ConsumeOk):
            consumers.append((connection, channel, method.consumer_tag))
        if isinstance(method, spec.Basic.CancelOk) and method.consumer_tag in cancelled:
            return spec.Basic.Cancel(method.consumer_tag, nowait=True)
        return method

    client = start_gateway(amqp_url=vhost.url(port=proxy_with(rule).port)).client
    vhost.fill(quorum_queue, ["slow"])
    stream = client.subscribe(quorum_queue, prefetch=2)
    held = stream.take_one()
    connection, channel, tag = consumers[-1]
    before = len(consumers)

    cancelled.add(tag)
    connection.to_broker(channel, spec.Basic.Cancel(tag))

    eventually(lambda: len(consumers) > before, "a new consumer")
    assert stream.ack(held) == [OK]
    vhost.fill(quorum_queue, ["next"])
    assert ids(stream.drain(1)) == ["next"]


@pytest.mark.parametrize("product", ["LavinMQ", "RabbitMQ"])
def test_a_broker_that_ignores_stream_offsets(start_gateway, proxy_with, vhost, queue, product):
    def rule(_connection, _channel, method):
        if isinstance(method, spec.Connection.Start):
            method.server_properties["product"] = product
        if isinstance(method, spec.Basic.Consume):
            method.arguments.pop("x-stream-offset", None)
        return method

    client = start_gateway(amqp_url=vhost.url(port=proxy_with(rule).port)).client
    sent = vhost.fill(queue, 3)

    taken = client.subscribe(queue).drain(3)

    assert sorted(ids(taken)) == sent
    # If the broker names its product, the check uses up no delivery.
    assert product == "RabbitMQ" or not any(delivery.redelivered for delivery in taken)
