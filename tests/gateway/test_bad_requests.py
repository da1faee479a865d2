"""A bad request is refused before anything is done, naming the field and the limit."""

import grpc
import pytest
from grpc import StatusCode

from harness.api import OK, pb, publication
from harness.client import fails_with

LONG = "é" * 128
NEGATIVE = {"seconds": -1}
DAY = 24 * 3600

CONSUMER_OPTIONS = [
    ({"queue": ""}, ["queue"]),
    ({"queue": LONG}, ["queue", "255"]),
    ({"queue": "a\0b"}, ["queue"]),
    # The broker drops line breaks from a name, so this would be a second name for "orders".
    ({"queue": "orders\n"}, ["queue", "line break"]),
    ({"queue": "amq.rabbitmq.reply-to"}, ["queue", "reply-to"]),
    ({"client_id": "c" * 100_000}, ["client_id"]),
    ({"lease_duration": NEGATIVE}, ["lease_duration"]),
    ({"lease_duration": {"seconds": 1, "nanos": -1}}, ["lease_duration"]),
    ({"max_response_bytes": (1 << 20) - 1}, ["max_response_bytes"]),
    ({"retry": {"delays": [NEGATIVE]}}, ["delays"]),
    ({"retry": {"delays": [{"seconds": 30 * DAY + 1}]}}, ["delays", "30"]),
]
SETTLEMENTS = [
    ({"lease_ids": []}, ["lease_ids"]),
    ({"lease_ids": ["id"] * 10_001}, ["lease_ids", "10"]),
]
BY_KIND = {
    "Ack": [*SETTLEMENTS, ({"lease_ids": ["a", "b"], "multiple": True}, ["multiple"])],
    "Nack": [
        *SETTLEMENTS,
        ({"lease_ids": ["a", "b"], "multiple": True}, ["multiple"]),
        ({"action": 99}, ["action"]),
        ({"delay": NEGATIVE}, ["delay"]),
        ({"delay": {"seconds": 30 * DAY + 1}}, ["delay", "30"]),
        ({"delay": {"seconds": 2**63 - 1}}, ["delay"]),
    ],
    "Extend": [*SETTLEMENTS, ({"lease_duration": NEGATIVE}, ["lease_duration"])],
}
SHORT_TEXTS = ["message_id", "correlation_id", "content_type", "content_encoding", "type", "app_id"]
PUBLICATIONS = [
    *(({name: LONG}, [name, "255"]) for name in [*SHORT_TEXTS, "reply_to", "user_id", "exchange"]),
    ({"routing_key": LONG}, ["routing_key", "255"]),
    ({"message_id": "a\0b"}, ["message_id"]),
    ({"priority": 256}, ["priority", "255"]),
    ({"ttl": NEGATIVE}, ["ttl"]),
    ({"ttl": {"seconds": 2**40}}, ["ttl"]),
    ({"reply_to": "amq.rabbitmq.reply-to"}, ["reply_to"]),
    ({"headers": {LONG: {}}}, ["headers", "255"]),
    ({"headers": {"a": {"table_value": {"fields": {LONG: {}}}}}}, ["headers", "255"]),
    ({"headers": {"big": {"string_value": "x" * 131_072}}}, ["frame"]),
    ({"headers": {"CC": {"string_value": "orders"}}}, ["CC"]),
    ({"headers": {"BCC": {"int_value": 1}}}, ["BCC"]),
    ({"headers": {"price": {"decimal_value": "twelve"}}}, ["decimal"]),
    ({"headers": {"price": {"decimal_value": "1" * 20}}}, ["decimal"]),
    ({"headers": {"ratio": {"double_value": float("nan")}}}, ["headers"]),
]


def invalid(words):
    return fails_with(StatusCode.INVALID_ARGUMENT, *words)


@pytest.fixture
def held(gateway, vhost, classic_queue):
    """Another client's lease, which no bad request may touch."""
    vhost.publish(classic_queue, "not keyed")
    stream = gateway.connect().subscribe(classic_queue, prefetch=1)
    delivery = stream.take_one()
    stream.flow(paused=True)
    yield delivery
    assert stream.ack(delivery) == [OK]


pytestmark = pytest.mark.usefixtures("held")


def test_subscribe(client, subtests):
    for options, words in [*CONSUMER_OPTIONS, ({"linger": NEGATIVE}, ["linger"])]:
        with subtests.test(str(words)), invalid(words):
            client.subscribe(**{"queue": "orders", **options})


def test_lease(client, subtests):
    waits = [({"wait": 60.001}, ["wait", "60"]), ({"wait": NEGATIVE}, ["wait"])]
    for options, words in CONSUMER_OPTIONS + waits:
        with subtests.test(str(words)), invalid(words):
            client.lease(**{"queue": "orders", **options})


@pytest.mark.parametrize("kind", BY_KIND)
def test_settling_calls(client, held, kind, subtests):
    cases = [*BY_KIND[kind], ({"queue": ""}, ["queue"]), ({"queue": LONG}, ["queue", "255"])]
    if kind != "Extend":
        cases.append(({"multiple": True}, ["multiple", "stream"]))
    for options, words in cases:
        with subtests.test(str(words)), invalid(words):
            client.call(kind, **{"queue": "orders", "lease_ids": [held.lease_id], **options})


@pytest.mark.matrix
@pytest.mark.parametrize("kind", BY_KIND)
def test_a_malformed_request_ends_its_stream(client, held, kind, subtests):
    for options, words in BY_KIND[kind]:
        stream = client.subscribe("orders")
        with subtests.test(str(words)), invalid(words):
            stream.answer(stream.send(**{kind.lower(): {"lease_ids": [held.lease_id], **options}}))


def test_subscribe_comes_first_and_once(client):
    with invalid(["subscribe"]):
        client.open_stream().flow(prefetch=1)
    with invalid(["subscribe"]):
        client.subscribe("orders").subscribe("orders")


def test_a_request_of_no_kind(client):
    stream = client.subscribe("orders")

    with invalid(["kind"]):
        stream.answer(stream.send())


def test_a_stream_that_ends_on_a_bad_request_gives_back_its_messages(client, vhost):
    vhost.fill(vhost.declare("invoices"), 3)
    stream = client.subscribe("invoices")
    stream.take(3)

    with invalid(["lease_ids"]):
        stream.ack()

    vhost.await_ready("invoices", 3)


def test_publish_sends_none_of_a_bad_batch(client, vhost, subtests):
    queue = vhost.declare("invoices")

    for options, words in PUBLICATIONS:
        with subtests.test(str(words)), invalid(["publications[1]", *words]):
            client.publish(publication(queue), publication(**{"routing_key": queue, **options}))
    for count in (0, 10_001):
        with invalid(["publications", "10"]):
            client.publish(*[publication(queue)] * count)

    assert vhost.ready(queue) == 0


def test_publish_refuses_headers_that_no_worker_could_be_given(client):
    deep = pb.HeaderValue()
    for _ in range(31):
        deep = pb.HeaderValue(list_value={"values": [deep]})

    with invalid(["headers", "30"]):
        client.publish(publication("orders", headers={"deep": deep}))


def test_declare_queue_and_get_queue(client, vhost, subtests):
    cases = [
        ({"queue": ""}, ["queue"]),
        ({"queue": LONG}, ["queue", "255"]),
        ({"arguments": {LONG: {}}}, ["arguments", "255"]),
        ({"bindings": [{"exchange": LONG}]}, ["exchange", "255"]),
        ({"bindings": [{"exchange": "shop", "routing_key": LONG}]}, ["routing_key", "255"]),
    ]
    for options, words in cases:
        with subtests.test(str(words)), invalid(words):
            client.call("DeclareQueue", **{"queue": "invoices", **options})
    for options, words in cases[:2]:
        with invalid(words):
            client.call("GetQueue", **options)

    assert not vhost.exists("invoices")


def test_the_largest_numbers_are_lowered_to_the_queues_limits(client, vhost):
    queue = vhost.declare("invoices")
    vhost.fill(queue, 1)
    ages = {"seconds": 315_576_000_000}
    most = dict.fromkeys(["prefetch", "max_response_bytes"], 2**32 - 1)

    response = client.call(
        "Lease", queue=queue, max_messages=2**32 - 1, lease_duration=ages, **most
    )
    assert response.lease_duration == response.max_hold
    assert client.extend(queue, *response.deliveries, lease_duration=ages) == [OK]

    stream = client.subscribe(queue, prefetch_bytes=2**64 - 1, linger=ages, **most)
    assert stream.subscribed.prefetch == 1000


def test_bytes_that_are_no_request(client):
    call = client.channel.unary_unary("/ackgate.v1.GatewayService/Lease")

    with pytest.raises(grpc.RpcError, match="decode"):
        call(b"\xff\xff\xff", timeout=30)


def test_max_request_size(start_gateway, client, vhost):
    queue = vhost.declare("invoices")
    large = publication(queue, bytes(5 << 20))
    assert client.publish(large).all_confirmed

    with pytest.raises(grpc.RpcError, match=str(2 << 20)):
        start_gateway(max_request_size="2MiB").client.publish(large)
