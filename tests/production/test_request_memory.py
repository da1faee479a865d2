"""Connections and requests stay within 3/8 of `memory_limit`, whatever they hold."""

import contextlib
import gzip
import re
import resource
from pathlib import Path

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from harness.api import INVALID, OK, pb, publication
from harness.client import fails_with
from harness.http2 import Http2, framed
from harness.waiting import WAIT_TIMEOUT, eventually
from operating.support import metrics
from production.support import LONG, Status, assert_new_message_is_next

MIB = 1 << 20
LIMIT = 64
SHARE = LIMIT * 3 // 8
# In MiB: code that is paged in, and freed memory that the allocators keep.
BASE = 24
SERVICE = "/ackgate.v1.GatewayService"


@pytest.fixture
def gateway(start_gateway):
    return start_gateway(memory_limit=f"{LIMIT}MiB", timers={"publish": "2m"})


def peak(gateway):
    status = Path(f"/proc/{gateway.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) / 1024


@contextlib.contextmanager
def grows_by_less_than(gateway, mib):
    before = peak(gateway)
    yield
    print(f"peak resident memory grew by {peak(gateway) - before:.1f} MiB")
    assert peak(gateway) - before < mib + BASE


def held(gateway):
    return metrics(gateway)["ackgate_request_memory_bytes"] / MIB


def field(number, value):
    """A length-delimited field. Building millions of them as messages would be slow."""
    length, size = b"", len(value)
    while size >= 0x80:
        length, size = length + bytes([size & 0x7F | 0x80]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + value


def empties(number):
    return field(number, b"") * (3 * MIB)


def in_message(fields):
    return field(1, field(3, fields))


def in_header(value):
    return in_message(field(10, field(1, b"name") + field(2, value)))


def send(client, method, request):
    if method == "Consume":
        return list(
            client.channel.stream_stream(f"{SERVICE}/Consume")(iter([request]), WAIT_TIMEOUT)
        )
    return client.channel.unary_unary(f"{SERVICE}/{method}")(request, WAIT_TIMEOUT)


TOO_MANY = (Status.INVALID_ARGUMENT, f"has {3 * MIB} entries")
TOO_LARGE = (Status.RESOURCE_EXHAUSTED, "memory_limit", "fewer")
LONG_LISTS = {
    "publications": ("Publish", lambda: empties(1), TOO_MANY),
    "headers": ("Publish", lambda: in_message(empties(10)), TOO_LARGE),
    "list": ("Publish", lambda: in_header(field(8, empties(1))), TOO_LARGE),
    "table": ("Publish", lambda: in_header(field(9, empties(1))), TOO_LARGE),
    "ack": ("Ack", lambda: empties(2), TOO_MANY),
    "nack": ("Nack", lambda: empties(2), TOO_MANY),
    "extend": ("Extend", lambda: empties(2), TOO_MANY),
    "delays": ("Lease", lambda: field(8, empties(2)), TOO_MANY),
    "arguments": ("DeclareQueue", lambda: empties(2), TOO_LARGE),
    "bindings": ("DeclareQueue", lambda: empties(3), TOO_MANY),
    "binding arguments": ("DeclareQueue", lambda: field(3, empties(4)), TOO_LARGE),
    "stream delays": ("Consume", lambda: field(1, field(9, empties(2))), TOO_MANY),
    "stream ack": ("Consume", lambda: field(2, empties(2)), TOO_MANY),
    # Protobuf merges the parts of a field that is sent several times.
    "merged": ("Consume", lambda: field(2, field(2, b"") * 10_000) * 300, TOO_LARGE),
    # A decoder reads the inner field before it notices that the outer one was shorter.
    "overrun": (
        "Publish",
        lambda: b"\x0a\x01" + field(3, empties(10)),
        (Status.INTERNAL, "decode"),
    ),
}


QUICK = ["publications", "list", "stream ack", "overrun"]


@pytest.mark.matrix
@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=[] if case in QUICK else pytest.mark.full) for case in LONG_LISTS],
)
def test_a_long_list_is_refused_before_it_is_decoded(gateway, client, case):
    method, request, refusal = LONG_LISTS[case]

    with grows_by_less_than(gateway, 6), fails_with(*refusal):
        send(client, method, request())

    eventually(lambda: held(gateway) < 0.2, "the memory to be given back")


def test_calls_that_need_no_token_take_only_small_requests(gateway, own):
    connection = own(Http2(gateway.port))
    request = framed(field(1, bytes(3 * MIB)))

    with grows_by_less_than(gateway, 0):
        for method in ("Check", "Watch"):
            code, text = connection.status(
                connection.call(f"/grpc.health.v1.Health/{method}", request)
            )
            assert (code, "4096" in text) == (Status.OUT_OF_RANGE, True)
        reflection = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
        for _ in range(20):
            connection.status(connection.call(reflection, request))


@pytest.mark.full
@pytest.mark.parametrize("method", ["Check", "Watch"])
def test_calls_that_need_no_token_leave_room_for_workers(gateway, own, classic_queue, method):
    connection = own(Http2(gateway.port))

    calls = [connection.start(f"/grpc.health.v1.Health/{method}") for _ in range(2500)]

    assert connection.status(calls[-1])[0] == Status.RESOURCE_EXHAUSTED
    assert gateway.client.publish(publication(classic_queue)).all_confirmed


@pytest.mark.full
@pytest.mark.parametrize("count", [1, 1000])
@pytest.mark.parametrize("queue_name", ["orders", pytest.param("missing", marks=pytest.mark.full)])
def test_the_largest_publish_of_a_library_runs_when_alone(
    gateway, client, classic_queue, count, queue_name
):
    size = 16 * MIB // count - 100
    batch = [publication(queue_name, bytes(size)) for _ in range(count)]

    # A message that is returned is held once more.
    with grows_by_less_than(gateway, 16 * (2 if queue_name == classic_queue else 4)):
        assert client.publish(*batch).all_confirmed == (queue_name == classic_queue)


@pytest.mark.full
def test_many_large_publishes_at_once(vhost, gateway, classic_queue):
    request = pb.PublishRequest(publications=[publication(classic_queue, bytes(MIB // 2))] * 8)
    clients = [gateway.connect() for _ in range(10)]
    stream = clients[0].subscribe(vhost.declare("payments"))

    with grows_by_less_than(gateway, SHARE):
        calls = [client.stub.Publish.future(request) for client in clients for _ in range(10)]
        refused = [call for call in calls if call.exception(2 * WAIT_TIMEOUT)]

    assert 0 < len(refused) < len(calls)
    for call in refused:
        with fails_with(Status.RESOURCE_EXHAUSTED, "memory_limit", "try again"):
            call.result()
    vhost.await_ready(classic_queue, 8 * (len(calls) - len(refused)))
    assert metrics(gateway)["ackgate_request_memory_refusals_total"] == len(refused)
    assert_new_message_is_next(vhost, "payments", stream)


@pytest.mark.full
def test_thousands_of_refusals_do_not_cost_a_client_its_connection(
    vhost, start_gateway, classic_queue
):
    client = start_gateway(max_request_size="1KiB").client
    stream = client.subscribe(classic_queue)
    request = pb.PublishRequest(publications=[publication(classic_queue, bytes(100_000))])

    for _ in range(10):
        calls = [client.stub.Publish.future(request) for _ in range(300)]
        assert {call.code() for call in calls} == {Status.OUT_OF_RANGE}

    assert_new_message_is_next(vhost, classic_queue, stream)


def test_workers_and_probes_go_on_while_unfinished_uploads_fill_the_share(
    vhost, gateway, client, own, classic_queue
):
    vhost.fill(classic_queue, 3)
    stream = client.subscribe(classic_queue, prefetch=1, lease_duration=LONG)
    streamed = stream.take_one()

    with grows_by_less_than(gateway, SHARE), Http2(gateway.port) as connection:
        for size in [4 * MIB] * 8 + [MIB // 2] * 20 + [20_000] * 200:
            call = connection.start("Publish")
            connection.send(call, framed(bytes(size))[:-1])
        assert connection.status(call)[0] == Status.RESOURCE_EXHAUSTED
        with fails_with(Status.RESOURCE_EXHAUSTED, "memory_limit"):
            client.publish(publication(classic_queue, bytes(100_000)))

        newcomer = gateway.connect()
        assert HealthStub(newcomer.channel).Check(HealthCheckRequest(), timeout=WAIT_TIMEOUT).status
        assert gateway.is_ready()
        assert stream.extend(streamed) == stream.ack(streamed) == [OK]
        vhost.fill(vhost.declare("payments"), 1)
        leased = newcomer.lease_one("payments")
        assert newcomer.extend("payments", leased) == newcomer.ack("payments", leased) == [OK]

    eventually(lambda: held(gateway) < 1, "the memory to be given back")
    assert client.publish(publication(classic_queue, bytes(8 * MIB))).all_confirmed


@pytest.mark.full
def test_an_unfinished_request_is_ended_and_a_quiet_stream_is_not(
    vhost, gateway, client, own, classic_queue
):
    stream, connection = client.subscribe(classic_queue), own(Http2(gateway.port))
    subscribe = pb.ConsumeRequest(subscribe={"queue": vhost.declare("payments")})
    silent, half, unended, streamed = map(connection.start, ["Ack", "Publish", "Lease", "Consume"])
    connection.send(half, framed(bytes(4 * MIB))[: 2 * MIB])
    connection.send(unended, framed(b""))
    connection.send(streamed, framed(subscribe.SerializeToString()) + framed(bytes(100))[:50])

    for call in (silent, half, unended, streamed):
        code, text = connection.status(call, timeout=2 * WAIT_TIMEOUT)
        assert (code, "unfinished" in text) == (Status.DEADLINE_EXCEEDED, True)

    eventually(lambda: held(gateway) < 1, "the memory to be given back")
    assert_new_message_is_next(vhost, classic_queue, stream)


@pytest.mark.full
def test_answers_that_nobody_reads_stay_counted(gateway, client, classic_queue):
    request = pb.AckRequest(queue=classic_queue, lease_ids=["x" * 1000] * 500).SerializeToString()

    with grows_by_less_than(gateway, SHARE), Http2(gateway.port, reads=False) as connection:
        calls = [connection.call("Ack", framed(request)) for _ in range(200)]

        assert connection.status(calls[-1])[0] == Status.RESOURCE_EXHAUSTED
        assert client.ack(classic_queue, "no lease") == [INVALID]

    eventually(lambda: held(gateway) < 1, "the memory to be given back")


@pytest.mark.full
def test_streams_that_each_send_one_large_request(gateway, client, classic_queue):
    """A stream's decoding buffer keeps its size."""
    padded = pb.ConsumeRequest(flow={}, request_id=99).SerializeToString() + field(14, bytes(MIB))
    subscribe = pb.ConsumeRequest(subscribe={"queue": classic_queue}).SerializeToString()

    with grows_by_less_than(gateway, SHARE), Http2(gateway.port) as connection:
        for _ in range(80):
            call = connection.start("Consume")
            connection.send(call, framed(subscribe) + framed(padded))

        assert connection.status(call)[0] == Status.RESOURCE_EXHAUSTED


def test_requests_that_wait_behind_unread_answers_are_counted(gateway, own):
    reflection = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
    requests = framed(field(1, bytes(4000)) + field(7, b"")) * 400
    connection = own(Http2(gateway.port, reads=False))

    with pytest.raises(TimeoutError):
        connection.send(connection.start(reflection), requests, timeout=1)

    eventually(lambda: held(gateway) > 1.5, "the unread megabyte to be counted")


def test_a_cancelled_publish_is_counted_until_the_broker_has_it(
    vhost, broker_proxy, start_gateway, classic_queue
):
    gateway = start_gateway(
        amqp_url=f"{vhost.url(port=broker_proxy.port)}?heartbeat={LONG}",
        memory_limit=f"{LIMIT}MiB",
        timers={"publish": "2m"},
    )
    request = pb.PublishRequest(publications=[publication(classic_queue, bytes(8 * MIB))])
    assert gateway.client.publish(publication(classic_queue)).all_confirmed
    broker_proxy.freeze()
    call = gateway.client.stub.Publish.future(request)
    eventually(lambda: held(gateway) > 16, "the request to be taken")

    call.cancel()

    with fails_with(Status.RESOURCE_EXHAUSTED, "memory_limit"):
        gateway.client.stub.Publish(request, timeout=WAIT_TIMEOUT)
    broker_proxy.restore()
    eventually(lambda: held(gateway) < 1, "the memory to be given back")


@pytest.mark.full
def test_compressed_requests_are_measured_by_their_contents(gateway, own):
    connection, headers = own(Http2(gateway.port)), {"grpc-encoding": "gzip"}
    long_list = framed(gzip.compress(empties(1)), compressed=True)
    huge = gzip.compress(bytes(200 * MIB), 1)
    understated = huge[:-4] + (100).to_bytes(4, "little")

    with grows_by_less_than(gateway, 6):
        for request, code, word in [
            (long_list, Status.INVALID_ARGUMENT, "publications has"),
            (framed(huge, compressed=True), Status.OUT_OF_RANGE, str(32 * MIB)),
            (framed(understated, compressed=True), Status.INTERNAL, "gzip"),
        ]:
            status = connection.status(connection.call("Publish", request, headers))
            assert (status[0], word in status[1]) == (code, True), status


@pytest.mark.full
def test_connections_past_the_share_are_closed_and_the_others_go_on(
    vhost, gateway, client, own, classic_queue
):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    stream = client.subscribe(classic_queue)

    def connect_many():
        for _ in range(2000):
            connection = own(Http2(gateway.port))
            connection.status(connection.call("GetQueue", framed(b"")))

    with grows_by_less_than(gateway, SHARE), pytest.raises(ConnectionError):
        connect_many()

    gateway.await_log("turning connections away.*memory_limit")
    assert_new_message_is_next(vhost, classic_queue, stream)
    assert gateway.is_ready()


@pytest.mark.full
def test_the_longest_lists_fit_even_a_small_limit(gateway, client, classic_queue):
    ids = ["x" * 96] * 10_000

    with grows_by_less_than(gateway, SHARE + 10):
        assert client.ack(classic_queue, *ids) == [INVALID] * len(ids)
        with client.subscribe(classic_queue) as stream:
            assert stream.ack(*ids) == [INVALID] * len(ids)
        assert client.publish(*[publication(classic_queue, transient=True)] * 10_000).all_confirmed


@pytest.mark.full
def test_the_default_limit_holds_every_waiting_lease_call(vhost, start_gateway, classic_queue):
    gateway = start_gateway()
    request = pb.LeaseRequest(queue=classic_queue, wait={"seconds": 60})
    # Opens the channel first. Its many round trips would each queue behind thousands of new calls.
    assert gateway.client.lease(classic_queue) == []

    with grows_by_less_than(gateway, 512 * 3 // 8):
        calls = [gateway.client.stub.Lease.future(request) for _ in range(10_001)]
        done = eventually(lambda: [call for call in calls if call.done()], "one refusal")
        assert len(done) == 1, (len(done), {call.details() for call in done})
        [refused] = done
        print(f"counted: {held(gateway):.1f} MiB")

    with fails_with(Status.RESOURCE_EXHAUSTED, "limits.polls"):
        refused.result()
    large = publication(vhost.declare("payments"), bytes(16 * MIB - 100))
    assert gateway.client.publish(large).all_confirmed


@pytest.mark.full
def test_waiting_lease_calls_past_the_share_are_refused(gateway, client, classic_queue):
    request = pb.LeaseRequest(queue=classic_queue, wait={"seconds": 60})

    with grows_by_less_than(gateway, SHARE):
        calls = [client.stub.Lease.future(request) for _ in range(2500)]
        refused = eventually(lambda: [call for call in calls if call.done()])

    with fails_with(Status.RESOURCE_EXHAUSTED, "memory_limit"):
        refused[0].result()
    assert client.ack(classic_queue, "no lease") == [INVALID]
