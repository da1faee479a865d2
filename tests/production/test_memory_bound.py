"""`memory_limit` holds whatever the sizes of the messages, and every queue keeps moving."""

import hashlib
import queue as queues
import random

import grpc
import pytest

from harness.api import OK, REJECT, ids, pb
from harness.client import fails_with
from harness.waiting import eventually
from production.support import LONG, MIB, assert_within_bound

LARGE_RESPONSES = {"grpc.max_receive_message_length": 32 * MIB}

pytestmark = pytest.mark.xdist_group("memory")


def subscribe_without_reading(gateway, queue, **options):
    requests = queues.SimpleQueue()
    subscribe = {"queue": queue, "max_response_bytes": 32 * MIB, **options}
    requests.put(pb.ConsumeRequest(subscribe=subscribe))
    client = gateway.connect(options={"grpc.http2.bdp_probe": 0, **LARGE_RESPONSES})
    return client.stub.Consume(iter(requests.get, None))


def subscribe(gateway, queue, **options):
    client = gateway.connect(options=LARGE_RESPONSES)
    return client.subscribe(queue, max_response_bytes=32 * MIB, **options)


def assert_another_queue_moves(gateway, vhost):
    other = vhost.declare("invoices")
    vhost.fill(other, ["by stream"], b"1")
    with gateway.client.subscribe(other) as stream:
        assert ids(stream.drain(1)) == ["by stream"]
    eventually(lambda: vhost.consumers(other) == 0)
    vhost.fill(other, ["by call"], b"1")
    assert ids([gateway.client.lease_one(other)]) == ["by call"]


def publish_distinct(vhost, queue, sizes):
    """Returns each message's digest by its ID."""
    chance, digests = random.Random(1), {}
    for number, size in enumerate(sizes):
        body = chance.randbytes(size)
        vhost.publish(queue, body, message_id=f"m{number}", headers={"number": number})
        digests[f"m{number}"] = hashlib.sha256(body).digest()
    return digests


def digests_of(deliveries):
    for delivery in deliveries:
        assert f"m{delivery.message.headers['number'].int_value}" == delivery.dedup_key
    return {one.message.message_id: hashlib.sha256(one.message.body).digest() for one in deliveries}


@pytest.mark.matrix
@pytest.mark.parametrize("spill_limit", ["4GiB", 0])
def test_slow_workers_on_one_queue_stop_no_other(start_gateway, vhost, classic_queue, spill_limit):
    gateway = start_gateway(memory_limit="64MiB", spill_limit=spill_limit)
    vhost.fill(classic_queue, 100, bytes(MIB))

    for _ in range(9):
        gateway.connect().subscribe(classic_queue, lease_duration=LONG)
    eventually(lambda: vhost.ready(classic_queue) <= 10)

    assert_another_queue_moves(gateway, vhost)
    assert_within_bound(gateway, 64 * MIB, MIB)


@pytest.mark.full
@pytest.mark.parametrize(
    ("limit", "size", "count"),
    [(16, 2, 120), pytest.param(512, 8, 170, marks=pytest.mark.full)],
)
def test_workers_that_connect_at_once_and_do_not_read(
    start_gateway, vhost, classic_queue, limit, size, count
):
    gateway = start_gateway(memory_limit=limit * MIB)
    for number in range(count):
        vhost.publish(classic_queue, bytes(size * MIB), message_id=f"m{number}")

    calls = [subscribe_without_reading(gateway, classic_queue) for _ in range(17)]
    eventually(lambda: vhost.ready(classic_queue) < count // 2)

    assert_another_queue_moves(gateway, vhost)
    for call in calls:
        call.cancel()
    stream = subscribe(gateway, classic_queue)
    assert len({stream.drain(1)[0].message.message_id for _ in range(count)}) == count
    assert_within_bound(gateway, limit * MIB, size * MIB)


@pytest.mark.full
def test_a_jump_in_size(start_gateway, vhost, classic_queue):
    gateway = start_gateway(memory_limit="16MiB")
    stream = subscribe(gateway, classic_queue, prefetch=1000)
    stream.drain(len(vhost.fill(classic_queue, [f"small{n}" for n in range(2000)])))

    vhost.fill(classic_queue, 200, bytes(MIB))

    assert len(stream.drain(200)) == 200
    assert_within_bound(gateway, 16 * MIB, MIB)


@pytest.mark.full
def test_headers_count_as_what_they_decode_to(start_gateway, vhost, classic_queue):
    gateway = start_gateway(memory_limit="16MiB")
    stream = subscribe(gateway, classic_queue, prefetch=64)

    for number in range(64):
        vhost.publish(classic_queue, message_id=f"m{number}", headers={"list": [None] * 30_000})

    held = stream.take_some()
    assert len(held[0].message.headers["list"].list_value.values) == 30_000
    eventually(lambda: vhost.ready(classic_queue) < 60)
    assert_within_bound(gateway, 16 * MIB, 0)


@pytest.mark.matrix
@pytest.mark.parametrize("place", ["file", "small file", "no file", "unwritable folder"])
@pytest.mark.parametrize("reader", ["stream", "calls"])
def test_messages_past_the_limit_come_whole(start_gateway, vhost, queue, place, reader):
    gateway = start_gateway(
        memory_limit="1MiB",
        spill_limit={"small file": "2MiB", "no file": 0}.get(place),
        env={"TMPDIR": "/nonexistent"} if place == "unwritable folder" else None,
        defaults={"retry_delays": ["100ms"]},
    )
    sizes = [3 * MIB, 0, 700_000, 1, 16 << 10, (16 << 10) + 1, 65_536, 400_000]
    sent = publish_distinct(vhost, queue, sizes)
    client = gateway.connect(options=LARGE_RESPONSES)
    stream = subscribe(gateway, queue) if reader == "stream" else None
    seen = {1: {}, 2: {}}

    while len(seen[2]) < len(sent):
        options = {"max_messages": 10, "wait": 20, "max_response_bytes": 32 * MIB}
        for delivery in (
            stream.take_some() if stream else lease_when_it_fits(client, queue, options)
        ):
            seen[delivery.attempt] |= digests_of([delivery])
            action = {"action": REJECT} if delivery.attempt == 2 else {}
            assert client.nack(queue, delivery, **action) == [OK]

    assert seen == {1: sent, 2: sent}
    dead_letters = vhost.take(f"{queue}.dlq", len(sent))
    assert {
        one.properties.message_id: hashlib.sha256(one.body).digest() for one in dead_letters
    } == sent
    assert ("temporary file" in gateway.stderr) == (place == "unwritable folder")


def lease_when_it_fits(client, queue, options):
    try:
        return client.lease(queue, **options)
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
            raise
        return []


@pytest.mark.full
def test_streams_that_do_not_fit_are_refused(start_gateway, vhost, classic_queue):
    gateway = start_gateway(memory_limit="1MiB")
    streams = []

    def subscribe_until_refused():
        for _ in range(1000):
            streams.append(gateway.client.subscribe(classic_queue, prefetch=1))

    with fails_with(grpc.StatusCode.RESOURCE_EXHAUSTED, "memory_limit"):
        subscribe_until_refused()

    vhost.fill(classic_queue, len(streams))
    for stream in streams:
        assert stream.ack(stream.take_one()) == [OK]
    assert_within_bound(gateway, MIB, 0)
