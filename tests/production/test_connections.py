"""What proxies and gRPC libraries do to a quiet stream, and how people spell a broker's URL."""

import time
from urllib.parse import quote

import pytest

from harness.broker import Vhost
from harness.client import fails_with
from harness.process import LOOPBACK
from harness.proxy import Proxy
from harness.stream import Stream
from harness.waiting import PATIENCE
from production.support import Status, assert_flows, await_unready, sleep_until

IDLE_LIMIT = 4
PASSWORD = "p#$@/"


def test_heartbeats_keep_a_proxy_from_cutting_an_idle_stream(
    vhost, classic_queue, own, start_gateway
):
    gateway = start_gateway(timers={"heartbeat": "200ms"})
    proxy = own(Proxy(gateway.port, IDLE_LIMIT))
    stream = gateway.connect(proxy.address).subscribe(classic_queue)

    stream.wait_for(
        lambda: sum(r.HasField("heartbeat") for r in stream.responses) > 6 * IDLE_LIMIT,
        "heartbeats beyond the idle limit",
    )

    assert_flows(vhost, classic_queue, stream)


def test_a_client_may_ping_as_often_as_it_likes(vhost, classic_queue, own, start_gateway):
    gateway = start_gateway(timers={"heartbeat": "1h"})
    # Only the answers to the pings keep this proxy open.
    proxy = own(Proxy(gateway.port, IDLE_LIMIT))
    eager = {"grpc.keepalive_time_ms": 200, "grpc.http2.max_pings_without_data": 0}
    stream = gateway.connect(proxy.address, options=eager).subscribe(classic_queue)

    sleep_until(time.monotonic() + IDLE_LIMIT + 1)

    assert_flows(vhost, classic_queue, stream)


def test_a_client_may_await_the_headers_before_it_subscribes(vhost, classic_queue, client):
    stream = Stream(lambda requests: client.stub.Consume(requests, timeout=PATIENCE))

    stream.call.initial_metadata()

    assert_flows(vhost, classic_queue, stream.subscribe(classic_queue))


@pytest.mark.parametrize("password", [PASSWORD, quote(PASSWORD, safe="")], ids=["raw", "escaped"])
@pytest.mark.parametrize("ending", ["", "/", "/%2f"])
def test_spellings_of_a_url(broker, start_gateway, password, ending):
    user = Vhost(broker, "/").create_user(PASSWORD)

    gateway = start_gateway(amqp_url=f"amqp://{user}:{password}@{LOOPBACK}:{broker.port}{ending}")

    with fails_with(Status.NOT_FOUND, "'/'"):
        gateway.client.call("GetQueue", queue=user)
    assert password not in gateway.stderr


def test_a_missing_vhost_is_named(broker, start_gateway):
    gateway = start_gateway(amqp_url=Vhost(broker, "no-such-vhost").url(), ready=False)

    gateway.await_log("WARN.*no-such-vhost")
    await_unready(gateway)
    with fails_with(Status.UNAVAILABLE, "no-such-vhost"):
        gateway.client.lease("orders")


def test_the_least_rights_at_the_broker(vhost, queue, start_gateway):
    """The rule that docs/deployment.md gives."""
    user = vhost.create_user(
        configure=r"^orders\.(retry\..+|dlq)$",
        write=r"^amq\.default$",
        read=r"^orders(\.retry\..+|\.dlq)?$",
    )
    gateway = start_gateway(
        amqp_url=vhost.url(user, "secret"), defaults={"max_attempts": 2, "retry_delays": ["100ms"]}
    )
    vhost.fill(queue, 1)
    stream = gateway.client.subscribe(queue)

    for _ in range(2):
        stream.nack(stream.take_one())

    assert vhost.take_one(f"{queue}.dlq").headers["x-ackgate-reason"] == "attempts_exhausted"
