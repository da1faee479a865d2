"""max_in_flight and max_in_flight_per_key, over two replicas."""

from collections import Counter

import pytest

from harness.api import OK, ids
from harness.checks import assert_quiet
from harness.waiting import eventually
from limits.support import (
    BY_TENANT,
    Worker,
    acked,
    assert_nothing_cycled,
    await_held_by,
    commands,
    publish,
    tenant,
)
from production.support import LONG


def untaken(*streams):
    return [delivery for stream in streams for delivery in stream.untaken]


def test_it_counts_streams_and_calls_at_every_replica(start, vhost, queue):
    one, other = start(max_in_flight=5), start(max_in_flight=5)
    vhost.fill(queue, 60)
    called = other.client.lease(queue, max_messages=2, wait=30, lease_duration=LONG)
    called += [other.client.lease_one(queue, lease_duration=LONG) for _ in range(2 - len(called))]
    streams = [replica.client.subscribe(queue, prefetch=10) for replica in (one, other)]

    eventually(lambda: len(untaken(*streams)) == 3)
    await_held_by(one, queue, "max_in_flight")
    assert other.client.lease(queue) == []
    assert len(untaken(*streams)) == 3

    assert one.client.ack(queue, *called) == [OK, OK]
    eventually(lambda: len(untaken(*streams)) == 5)
    eventually(lambda: commands(one).queue(queue)["limits"]["in_flight"] == 5)
    assert len(untaken(*streams)) == 5


def test_every_worker_gets_turns_at_a_cap_of_one(start, vhost, quorum_queue):
    replicas = [start(max_in_flight=1) for _ in range(2)]
    workers = [Worker(replica, quorum_queue, work=0.01) for replica in replicas for _ in range(2)]

    names = vhost.fill(quorum_queue, 80)

    eventually(lambda: acked(*workers) == set(names), "every message")
    assert all(worker.acked for worker in workers)
    assert_nothing_cycled(quorum_queue, *replicas)


@pytest.mark.parametrize(
    "limit", [{"max_in_flight": 3}, {"max_in_flight_per_key": 3, "fair_key": BY_TENANT}], ids=str
)
@pytest.mark.parametrize("ending", ["kill", pytest.param("stop", marks=pytest.mark.full)])
def test_a_dead_gateways_share_comes_free_as_its_leases_end(
    start, start_redis, vhost, quorum_queue, limit, ending
):
    redis, queue = start_redis(), quorum_queue
    dying, other = [
        start({"redis_url": redis.url, "drain_timeout": "1s"}, **limit) for _ in range(2)
    ]
    publish(vhost, queue, "a", 3)
    kept, acked, expired = dying.client.subscribe(queue, lease_duration=8).take(3)
    eventually(lambda: listed(redis) == 3, "the leases to be listed")
    getattr(dying, ending)()
    assert other.client.extend(queue, kept, acked, lease_duration=LONG) == [OK, OK]
    publish(vhost, queue, "a", 10, first=3)
    stream = other.client.subscribe(queue, lease_duration=LONG)

    stream.take_one()
    assert other.client.extend(queue, expired) != [OK]
    assert_quiet(stream)

    assert other.client.ack(queue, acked) == [OK]
    stream.take_one()
    assert_quiet(stream, seconds=1)


def listed(redis):
    keys = redis.client.keys("*:in-flight") + redis.client.keys("*:places:" + "?" * 16)
    return sum(map(redis.client.zcard, keys))


def test_it_holds_again_after_the_store_has_lost_it(start, start_redis, vhost, quorum_queue):
    redis = start_redis()
    one, other = [start({"redis_url": redis.url}, max_in_flight=2) for _ in range(2)]
    vhost.fill(quorum_queue, 20)
    one.client.subscribe(quorum_queue, prefetch=2).take(2)
    eventually(lambda: listed(redis) == 2)

    redis.client.flushall()

    eventually(lambda: listed(redis) == 2)
    stream = other.client.subscribe(quorum_queue)
    await_held_by(other, quorum_queue, "max_in_flight")
    assert_quiet(stream)


@pytest.mark.parametrize("order_key", ["none", "header:no"])
def test_a_tenant_at_its_cap_holds_up_no_other(start, vhost, quorum_queue, order_key):
    settings = {"fair_key": BY_TENANT, "max_in_flight_per_key": 2, "order_key": order_key}
    replicas = [start(**settings) for _ in range(2)]
    streams = [replica.client.subscribe(quorum_queue, prefetch=20) for replica in replicas]

    publish(vhost, quorum_queue, "flood", 1000)
    for name in "abc":
        publish(vhost, quorum_queue, name, 5)

    eventually(lambda: len(untaken(*streams)) == 8)
    await_held_by(replicas[0], quorum_queue, "max_in_flight_per_key")
    counts = Counter(map(tenant, ids(untaken(*streams))))
    assert counts == dict.fromkeys(["flood", "a", "b", "c"], 2)


def test_a_capped_tenant_finishes_at_every_replica(start, vhost, quorum_queue):
    replicas = [start(fair_key=BY_TENANT, max_in_flight_per_key=1) for _ in range(2)]
    workers = [Worker(replicas[0], quorum_queue), Worker(replicas[1], quorum_queue, polls=True)]

    names = publish(vhost, quorum_queue, "a", 60) + publish(vhost, quorum_queue, "b", 60)

    eventually(lambda: acked(*workers) == set(names), "every message")
    assert_nothing_cycled(quorum_queue, *replicas)
