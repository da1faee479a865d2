"""Checks that several of these tests share."""

import hashlib
import re
import socket
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import grpc

from harness.api import OK, UNAVAILABLE, ids
from harness.gateway import Gateway
from harness.process import LOOPBACK, free_port
from harness.waiting import eventually

# Seconds. No test lasts this long, so a lease of this length never ends by itself.
LONG = 600

Status = grpc.StatusCode


def bodies(deliveries):
    return [delivery.message.body.decode() for delivery in deliveries]


MIB = 1 << 20
# What docs/deployment.md states.
BASE = 64 * MIB


def client_entry(name, token, **rights):
    return {"name": name, "token_sha256": hashlib.sha256(token.encode()).hexdigest(), **rights}


def answered(request):
    """Sends a request again, as a client should, until none of its outcomes is UNAVAILABLE."""
    return eventually(lambda: UNAVAILABLE not in (seen := request()) and seen, "an answer")


def sleep_until(moment):
    """For tests which assert that nothing happens when a deadline passes."""
    time.sleep(max(0, moment - time.monotonic()))


def assert_new_message_is_next(vhost, queue, stream):
    """A new message is the next one handed out, so whatever was queued before it was withheld."""
    marker = f"marker-{uuid.uuid4().hex}"
    vhost.publish(queue, marker, message_id=marker)
    delivery = stream.take_one()
    assert ids([delivery]) == [marker]
    assert answered(lambda: stream.ack(delivery)) == [OK]


def assert_finished(vhost, queue, client, stream=None):
    """Every copy leaves the queue and its retry queues, and none is handed out on the way."""

    def is_empty(stream):
        assert_new_message_is_next(vhost, queue, stream)
        counts = client.call("GetQueue", queue=queue)
        assert counts.dead_lettered == 0
        # Only the management API counts the copies that the gateway still has unacked.
        unacked = vhost.describe(queue).get("messages_unacknowledged", 0)
        return counts.ready == counts.retrying == 0 and unacked <= 1

    def read_to_the_end(stream):
        with stream:
            eventually(lambda: is_empty(stream), f"{queue} to empty")
            assert_new_message_is_next(vhost, queue, stream)
        eventually(lambda: vhost.consumers(queue) == 0, "the consumer to go")
        return vhost.ready(queue)

    # No count has a copy that is on its way back from a retry queue, so one can come afterwards.
    if read_to_the_end(stream or client.subscribe(queue)):
        assert read_to_the_end(client.subscribe(queue)) == 0


def await_unready(gateway):
    gateway.wait_for(lambda: gateway.http("/readyz").status == 503, "/readyz to be 503")
    assert gateway.http("/healthz").status == 200


def startup_error(directory, settings, **options):
    """Starts a gateway that must reject its settings, and returns its error text."""
    # No default address, in case the gateway does start.
    config = {"amqp_url": f"amqp://{LOOPBACK}:{free_port()}", **settings}
    with closing(Gateway(directory / uuid.uuid4().hex, config, **options)) as gateway:
        assert gateway.spawn().wait() == 2, gateway.tail()
        return gateway.stdout + gateway.stderr


@contextmanager
def taken_port():
    """A port on which nothing else can listen.

    A gateway that fails to bind it has accepted the address, without opening a public port.
    """
    with socket.create_server((LOOPBACK, free_port())) as holder:
        yield holder.getsockname()[1]


def assert_accepted_up_to_binding(gateway):
    with closing(gateway):
        gateway.spawn().wait()
        assert "in use" in gateway.stderr
        assert "allow-anonymous" not in gateway.stderr.splitlines()[-1]


def assert_within_bound(gateway, limit, body):
    status = Path(f"/proc/{gateway.pid}/status").read_text()
    peak, code = (int(re.search(rf"{key}:\s*(\d+)", status)[1]) << 10 for key in ("HWM", "RssFile"))
    # A debug build's code is several times the size of a release's.
    peak -= max(0, code - 16 * MIB)
    print(f"peak resident memory: {peak // MIB} MiB")
    assert peak < 1.5 * limit + BASE + body
