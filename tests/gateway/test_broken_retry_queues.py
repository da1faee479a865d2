"""When a retry queue accepts no message, a spare queue is used and the operator is told."""

import contextlib
import json
import struct
import subprocess

import grpc
import pytest

from harness.api import OK, REJECT, ids, pb
from harness.checks import assert_nothing_ahead
from harness.gateway import binary
from harness.proxy import Proxy
from harness.waiting import eventually

METHOD = 1
PUBLISH_TO_DEFAULT_EXCHANGE = struct.pack(">HHHB", 60, 40, 0, 0)


class SilentQueue(Proxy):
    """Stops answering a channel once it publishes to `queue`, as a queue with no leader does."""

    def __init__(self, port, queue):
        self._publish = PUBLISH_TO_DEFAULT_EXCHANGE + bytes([len(queue)]) + queue.encode()
        super().__init__(port)

    def _pump(self, source, sink):
        if source.getsockname()[1] != self.port:
            return super()._pump(source, sink)
        stuck = set()
        with contextlib.suppress(OSError, struct.error), source.makefile("rb") as frames:
            sink.sendall(frames.read(8))
            while head := frames.read(7):
                kind, channel, size = struct.unpack(">BHI", head)
                payload = frames.read(size + 1)
                if kind == METHOD and payload.startswith(self._publish):
                    stuck.add(channel)
                if channel not in stuck:
                    sink.sendall(head + payload)
        return super()._pump(source, sink)


def stall(gateway):
    command = [binary(), "status", "orders", "--json", "--gateway", gateway.address]
    [queue] = json.loads(subprocess.check_output(command, timeout=90))["queues"]
    return queue["stall"]


def fail_all(vhost, stream, count):
    sent = vhost.fill("orders", count)
    assert set(stream.nack(*stream.take(count))) == {OK}
    return sent


def test_retries_bypass_a_queue_that_confirms_nothing(start_gateway, own, vhost, classic_queue):
    vhost.declare("orders.retry.1s", "quorum")
    proxy = own(SilentQueue(vhost.broker.port, "orders.retry.1s"))
    gateway = start_gateway(amqp_url=vhost.url(port=proxy.port))
    stream = gateway.client.subscribe(classic_queue, prefetch=500)

    sent = fail_all(vhost, stream, 500)

    again = stream.drain(500)
    assert (sorted(ids(again)), {one.attempt for one in again}) == (sorted(sent), {2})
    assert "confirms nothing" in gateway.await_log(r"another queue.*orders\.retry\.1s\b")
    assert stall(gateway) == (
        "queue 'orders.retry.1s' exists but confirms nothing; "
        "retries go through 'orders.retry.1s.spare'"
    )


def test_retries_bypass_a_full_queue_and_both_are_counted(start_gateway, vhost, classic_queue):
    full = {"x-max-length": 1, "x-overflow": "reject-publish"}
    vhost.fill(vhost.declare("orders.retry.1h", "classic", full), ["older"])
    gateway = start_gateway(defaults={"retry_delays": ["1h"]})
    assert gateway.client.call("GetQueue", queue=classic_queue).retrying == 1

    fail_all(vhost, gateway.client.subscribe(classic_queue), 3)

    eventually(lambda: gateway.client.call("GetQueue", queue=classic_queue).retrying == 4)
    eventually(lambda: "'orders.retry.1h' declines messages" in stall(gateway))
    assert (vhost.ready("orders.retry.1h"), vhost.ready("orders.retry.1h.spare")) == (1, 3)


def test_retries_bypass_a_queue_that_cannot_be_declared(start_gateway, vhost, classic_queue):
    user = vhost.create_user(configure=r"\.spare$")
    gateway = start_gateway(amqp_url=vhost.url(user, "secret"))
    stream = gateway.client.subscribe(classic_queue)

    sent = fail_all(vhost, stream, 1)

    assert ids(stream.drain(1)) == sent
    eventually(lambda: "'orders.retry.1s' cannot be declared" in stall(gateway))


@pytest.mark.full
def test_a_silent_dead_letter_queue_is_named_and_retries_go_on(
    start_gateway, own, vhost, classic_queue
):
    vhost.declare("orders.dlq", "quorum")
    proxy = own(SilentQueue(vhost.broker.port, "orders.dlq"))
    gateway = start_gateway(amqp_url=vhost.url(port=proxy.port))
    stream = gateway.client.subscribe(classic_queue)
    vhost.fill(classic_queue, ["dead"])
    stream.nack(stream.take_one(), action=REJECT)

    sent = fail_all(vhost, stream, 1)

    assert ids(stream.drain(1)) == sent
    assert "'orders.dlq' exists but confirms nothing" in stall(gateway)
    gateway.kill()
    assert "dead" in [one.body.decode() for one in vhost.take(classic_queue, 1)]


# What the broker does at its start with a queue that it was killed while declaring. The queue
# then waits for ever for an election.
LOSE_LEADER = """
    {ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"orders.retry.1s">>)),
    ra:force_delete_server(quorum_queues, amqqueue:get_pid(Q)),
    rabbit_quorum_queue:recover(<<"/">>, [Q]).
"""


@pytest.fixture
def node(start_rabbitmq):
    return start_rabbitmq()


@pytest.fixture
def private(node, own):
    vhost = own(node.broker.create_vhost())
    vhost.declare("orders")
    return vhost


@pytest.mark.full
def test_a_queue_with_no_leader_is_passed_over_until_it_is_deleted(start_gateway, node, private):
    private.declare("orders.retry.1s", "quorum")
    node.ctl("eval", LOSE_LEADER.replace('"/"', f'"{private.name}"'))
    gateway = start_gateway(amqp_url=private.url())
    stream = gateway.client.subscribe("orders", prefetch=1000)

    sent = fail_all(private, stream, 1000)

    assert sorted(ids(stream.drain(1000))) == sorted(sent)
    assert "'orders.retry.1s' exists but confirms nothing" in stall(gateway)
    private.channel.queue_delete("orders.retry.1s")
    eventually(lambda: stall(gateway) == "", "the fault to be forgotten")
    private.fill("orders", ["later"])
    stream.nack(stream.take_one())
    assert ids(stream.drain(1)) == ["later"]
    assert private.exists("orders.retry.1s")


@pytest.mark.full
@pytest.mark.parametrize("trouble", ["alarm", "freeze"])
def test_a_broker_that_confirms_nothing_blames_no_queue(start_gateway, node, private, trouble):
    gateway = start_gateway(amqp_url=private.url())
    stream = gateway.client.subscribe("orders")
    private.fill("orders", ["first", "second"])
    first, second = stream.take(2)
    stream.nack(first)
    stream.drain(1)
    node.set_memory_alarm(True) if trouble == "alarm" else node.freeze()

    stream.nack(second)
    stream.notice(pb.STREAM_STATE_BLOCKED)
    # Longer than the gateway waits for a queue's confirm.
    with pytest.raises(TimeoutError):
        stream.take_one(timeout=10)
    node.set_memory_alarm(False) if trouble == "alarm" else node.thaw()

    assert ids(stream.drain(1)) == ["second"]
    assert_nothing_ahead(private, stream, "orders")
    assert not private.exists("orders.retry.1s.spare")


@pytest.mark.full
def test_a_dead_letter_survives_a_broker_killed_just_after_its_queue_was_declared(
    start_rabbitmq, start_gateway
):
    rabbitmq = start_rabbitmq()
    vhost = rabbitmq.broker.create_vhost()
    vhost.fill(vhost.declare("orders", "quorum"), ["order"])
    gateway = start_gateway(amqp_url=vhost.url())
    stream = gateway.client.subscribe("orders")
    assert stream.nack(stream.take_one(), action=REJECT) == [OK]
    gateway.await_log("dead-lettered")

    rabbitmq.kill()
    rabbitmq.start()

    def dead_letters():
        with contextlib.suppress(grpc.RpcError):
            return gateway.client.call("GetQueue", queue="orders").dead_lettered

    assert eventually(dead_letters) == 1
