"""At the broker's quotas, running work continues and new work is refused with the cause."""

import itertools
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from grpc import StatusCode

from harness.api import OK, REJECT, ids, outcomes, pb, publication
from harness.client import fails_with
from harness.doctor import broker_findings
from harness.gateway import binary
from harness.stream import StreamEnded
from harness.waiting import WAIT_TIMEOUT, eventually

SETTINGS = {"retry_delays": ["100ms"], "dedup_key": "none"}
NUMBERS = itertools.count()


@pytest.fixture
def user(vhost):
    return vhost.create_user()


@pytest.fixture
def limit(vhost, user):
    def set_limit(name, value, of="user"):
        owner = user if of == "user" else vhost.name
        vhost.broker.api("PUT", f"{of}-limits", owner, name, body={"value": value})

    return set_limit


@pytest.fixture
def start(start_gateway, vhost, user):
    return lambda **more: start_gateway(
        amqp_url=vhost.url(user, "secret"), defaults=SETTINGS, **more
    )


def holding(client, queue):
    """A stream with a lease that a closed connection would revoke, or the error that refused it."""
    try:
        stream = client.subscribe(queue, prefetch=1)
        return stream, stream.take_one()
    except StreamEnded as ended:
        refusal = ended
    assert refusal.code == StatusCode.RESOURCE_EXHAUSTED, refusal
    assert "quota" in refusal.details
    assert "limit" in refusal.details
    return None


def new_queues(vhost, count, messages=1):
    queues = [vhost.declare(f"queue-{next(NUMBERS)}") for _ in range(count)]
    for queue in queues:
        vhost.fill(queue, messages)
    return queues


def assert_undisturbed(running):
    for stream, held in running:
        assert stream.ack(held) == [OK]
        assert not [it for it in stream.responses if it.WhichOneof("kind") in ("notice", "revoked")]


def assert_publishes(client, vhost):
    queue = vhost.declare(f"queue-{next(NUMBERS)}")

    def publish(_):
        return client.publish(*[publication(queue)] * 5).all_confirmed

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(publish, range(64)))
    vhost.await_ready(queue, 5 * 64)


def assert_retries_and_dead_letters(vhost, queue, stream, held):
    """The stream's queue must hold nothing else."""
    assert stream.nack(held) == [OK]
    assert stream.nack(stream.take_one(), action=REJECT) == [OK]
    vhost.await_ready(f"{queue}.dlq", 1)


def assert_everything_works(gateway, vhost, queue, first):
    client = gateway.client
    assert_publishes(client, vhost)
    assert_retries_and_dead_letters(vhost, queue, *first)
    mixed = client.publish(publication(queue, exchange="missing"), publication("nowhere"))
    assert outcomes(mixed.results) == [pb.PUBLISH_OUTCOME_REFUSED, pb.PUBLISH_OUTCOME_UNROUTABLE]
    assert client.call("GetQueue", queue=queue).dead_lettered == 1

    def declare(number):
        return client.call("DeclareQueue", queue=f"new-{number}", bindings=[{"exchange": "shop"}])

    with ThreadPoolExecutor(4) as pool:
        assert all(answer.created for answer in pool.map(declare, range(4)))
    for command in ("list", "redrive"):
        arguments = [binary(), "dlq", command, queue, "--gateway", gateway.address]
        subprocess.run(arguments, env={}, check=True, timeout=WAIT_TIMEOUT)
    assert ids(first[0].drain(1)) == ["m0"]


@pytest.mark.full
@pytest.mark.parametrize("queues", [1, 16], ids=["one queue", "many queues"])
@pytest.mark.parametrize("at_once", [1, 16], ids=["in turn", "at once"])
def test_more_streams_than_the_user_has_channels(start, vhost, limit, queues, at_once):
    limit("max-channels", 12)
    gateway = start()
    [queue] = new_queues(vhost, 1)
    first = holding(gateway.client, queue)
    names = new_queues(vhost, queues, 16 // queues) * (16 // queues)

    with ThreadPoolExecutor(at_once) as pool:
        running = list(filter(None, pool.map(lambda name: holding(gateway.client, name), names)))

    assert 5 <= len(running) <= 8
    assert_everything_works(gateway, vhost, queue, first)
    assert_undisturbed(running)
    for stream, _ in running:
        stream.cancel()
    [queue] = new_queues(vhost, 1)
    eventually(lambda: holding(gateway.client, queue), "room for a stream")


@pytest.mark.full
def test_replicas_that_race_for_one_users_channels(start, vhost, limit):
    limit("max-channels", 30)
    gateways = [start() for _ in range(3)]
    [busy] = new_queues(vhost, 1, 100)
    running = [holding(gateway.client, busy) for gateway in gateways]

    with ThreadPoolExecutor(60) as pool:
        running += filter(None, pool.map(lambda it: holding(it.client, busy), gateways * 20))

    assert 6 <= len(running) <= 21
    for gateway in gateways:
        assert_publishes(gateway.client, vhost)
    assert_undisturbed(running)


def test_a_quota_that_is_lowered_below_what_is_in_use(start, vhost, limit):
    client = start().client
    queues = new_queues(vhost, 7)
    first, *running = [holding(client, queue) for queue in queues[:6]]

    limit("max-channels", 2)
    limit("max-connections", 2)

    assert holding(client, queues[6]) is None
    # The broker closes a channel to say that a queue is missing, and there is no room for another.
    with fails_with(StatusCode.NOT_FOUND):
        client.call("GetQueue", queue="missing")
    assert_publishes(client, vhost)
    vhost.bind(queues[6], "shop")
    assert client.publish(publication(queues[6]), publication("k", exchange="shop")).all_confirmed
    assert_retries_and_dead_letters(vhost, queues[0], *first)
    assert_undisturbed(running)
    limit("max-channels", 100)
    limit("max-connections", 100)
    assert holding(client, queues[6])


@pytest.mark.matrix
@pytest.mark.parametrize("of", ["user", "vhost"])
def test_queues_share_connections_under_a_connection_quota(start, vhost, limit, of):
    queue, *others = new_queues(vhost, 13)
    # The vhost's quota also counts the test's own connection.
    limit("max-connections", 5 + (of == "vhost"), of)
    gateway = start()

    first, *running = [holding(gateway.client, name) for name in (queue, *others)]

    assert_everything_works(gateway, vhost, queue, first)
    assert_undisturbed(running)
    assert gateway.is_ready()


@pytest.mark.full
def test_quotas_on_both_connections_and_channels(start, vhost, limit):
    limit("max-connections", 6)
    limit("max-channels", 12)
    gateway = start()
    queues = new_queues(vhost, 10)

    first, *running = filter(None, [holding(gateway.client, queue) for queue in queues])

    assert 5 <= len(running) <= 8
    assert_everything_works(gateway, vhost, queues[0], first)
    assert_undisturbed(running)


@pytest.mark.full
def test_streams_come_and_go_on_one_connection_with_few_channel_numbers(
    start_gateway, vhost, user, limit
):
    limit("max-connections", 5)
    url = f"{vhost.url(user, 'secret')}?channel_max=8"
    client = start_gateway(amqp_url=url, defaults=SETTINGS).client
    first = holding(client, *new_queues(vhost, 1))

    for queue in new_queues(vhost, 12):
        stream, held = holding(client, queue)
        assert stream.ack(held) == [OK]
        stream.cancel()
        with fails_with(StatusCode.NOT_FOUND):
            client.call("GetQueue", queue="missing")

    assert_undisturbed([first])


def test_a_vhost_with_no_room_for_another_queue(start, vhost, limit):
    queue, other = new_queues(vhost, 2)
    limit("max-queues", 2, "vhost")
    client = start().client
    (stream, held), bystander = holding(client, queue), holding(client, other)

    with fails_with(StatusCode.RESOURCE_EXHAUSTED, "queue limit"):
        client.call("DeclareQueue", queue="more")
    stream.send(nack={"lease_ids": [held.lease_id]})

    assert "queue limit" in stream.notice(pb.STREAM_STATE_BLOCKED).detail
    assert_undisturbed([bystander])
    limit("max-queues", 10, "vhost")
    assert stream.take_one().attempt == 2


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "of", "least"),
    [("max-channels", "user", 6), ("max-connections", "user", 5), ("max-queues", "vhost", 3)],
)
def test_doctor_passes_the_least_quota_that_serves(
    start, vhost, user, limit, tmp_path, name, of, least
):
    [queue] = new_queues(vhost, 1)

    def findings():
        url = vhost.url(user, "secret")
        return broker_findings(tmp_path, queue, amqp_url=url, defaults=SETTINGS)

    limit(name, least - 1, of)
    [fault] = findings()
    assert fault.startswith("fault")
    assert f"({least - 1})" in fault
    assert "raise" in fault

    limit(name, least, of)
    assert findings() == []
    assert_retries_and_dead_letters(vhost, queue, *holding(start().client, queue))


def test_doctor_counts_the_aside_queues(vhost, limit, tmp_path):
    [queue] = new_queues(vhost, 1)
    settings = {"amqp_url": vhost.url(), "defaults": SETTINGS | {"fair_key": "routing_key"}}

    limit("max-queues", 10, "vhost")
    [fault] = broker_findings(tmp_path, queue, **settings)
    assert "raise the limit on queues" in fault

    limit("max-queues", 11, "vhost")
    assert broker_findings(tmp_path, queue, **settings) == []


@pytest.mark.full
def test_a_nodes_own_limits(start_rabbitmq, start_gateway, tmp_path):
    """The channels and connections of Amazon MQ's smallest broker, and one consumer a channel."""
    limits = {"channel_max_per_node": 500, "connection_max": 100, "consumer_max_per_channel": 1}
    with start_rabbitmq(limits).broker.create_vhost() as vhost:
        queue, *others = new_queues(vhost, 1) + new_queues(vhost, 30, 20)
        [warning] = broker_findings(tmp_path, queue, amqp_url=vhost.url())
        assert "consumer_max_per_channel" in warning
        gateway = start_gateway(amqp_url=vhost.url(), defaults=SETTINGS)
        first = holding(gateway.client, queue)
        clients = itertools.cycle([gateway.connect() for _ in range(10)])

        with ThreadPoolExecutor(20) as pool:
            running = list(filter(None, pool.map(holding, clients, others * 20)))

        assert 450 <= len(running) < 500
        assert_undisturbed(running)
        for stream, _ in running[:10]:
            stream.cancel()
        assert_everything_works(gateway, vhost, queue, first)
