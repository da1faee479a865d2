"""rate_limit, and limit_group. The simulator shows how closely a rate is reached."""

import time

import pytest
from grpc import StatusCode

from harness.api import OK, pb
from harness.checks import assert_quiet
from harness.client import fails_with
from harness.waiting import eventually
from limits.support import (
    Worker,
    acked,
    assert_nothing_cycled,
    assert_within,
    await_held_by,
    commands,
    times,
)
from operating.support import await_metrics


@pytest.mark.parametrize("order_key", ["none", pytest.param("header:no", marks=pytest.mark.full)])
def test_two_replicas_share_it_and_one_is_killed(start, vhost, queue, order_key):
    replicas = [start(rate_limit="40/s", order_key=order_key) for _ in range(2)]
    options = {"lease_duration": 2}
    workers = [Worker(replicas[0], queue, prefetch=100, **options) for _ in range(3)]
    workers += [Worker(replicas[1], queue, polls=True, max_messages=10, **options)]
    started, names = time.monotonic(), vhost.fill(queue, 200)

    eventually(lambda: all(len(worker.acked) >= 5 for worker in workers), "every worker's turn")
    await_held_by(replicas[1], queue, "rate_limit")
    assert_nothing_cycled(queue, *replicas)
    replicas[0].kill()

    # An ack may have been answered by nobody.
    eventually(lambda: len(acked(*workers)) >= len(names) - 3, "the rest")
    assert_within(40, [started, *times(*workers)], burst=2)
    assert {one.attempt for worker in workers for _, one in worker.calls} == {1}


def test_a_burst_goes_at_once_and_duplicates_use_none_of_it(start, vhost, quorum_queue, store):
    gateway = start(rate_limit="1/h", rate_burst=5)
    stream = gateway.client.subscribe(quorum_queue, prefetch=1)
    vhost.fill(quorum_queue, ["same"] * 10 + ["a", "b", "c", "d", "e", "f"])

    assert len(stream.drain(5)) == 5

    await_held_by(gateway, quorum_queue, "rate_limit")
    assert_quiet(stream)
    assert gateway.client.lease(quorum_queue) == []
    assert "orders is held back by its rate_limit (rate_limit 1/h)" in commands(gateway)("status")
    await_metrics(gateway, {'ackgate_limited{queue="orders",limit="rate_limit"}': 1})


def test_calls_that_do_not_wait_get_their_turn_and_cycle_nothing(start, vhost, quorum_queue):
    gateway = start(rate_limit="10/s")
    started, names = time.monotonic(), vhost.fill(quorum_queue, 30)

    worker = Worker(gateway, quorum_queue, polls=True, wait=0, max_messages=10)

    eventually(lambda: acked(worker) == set(names), "every message")
    assert_within(10, [started, *times(worker)])
    assert_nothing_cycled(quorum_queue, gateway)


def test_a_group_shares_one_rate_among_its_queues(start_gateway, vhost):
    shared = {"limit_group": "partner", "rate_limit": "30/s"}
    gateway = start_gateway(queues={"partner.*": shared})
    queues = [vhost.declare(name) for name in ("partner.a", "partner.b", "other")]
    *limited, other = [Worker(gateway, queue) for queue in queues]
    started = time.monotonic()
    for queue in queues:
        vhost.fill(queue, 30)

    eventually(lambda: all(len(worker.acked) == 30 for worker in [*limited, other]))

    assert_within(30, [started, *times(*limited)])
    assert max(times(limited[0])) > min(times(limited[1]))


def test_hand_outs_wait_for_the_store_even_with_no_key(start, start_redis, vhost, quorum_queue):
    redis = start_redis()
    gateway = start({"redis_url": redis.url}, rate_limit="100/s", dedup_key="none")
    stream = gateway.client.subscribe(quorum_queue)

    redis.kill()
    stream.notice(pb.STREAM_STATE_STORE_DOWN)
    vhost.fill(quorum_queue, 3)
    assert_quiet(stream)
    with fails_with(StatusCode.UNAVAILABLE, "store"):
        vhost.fill(quorum_queue, 100)
        gateway.client.lease(quorum_queue)

    redis.start()
    assert stream.ack(*stream.take(3)) == [OK] * 3


def test_with_deliver_each_replica_keeps_it_alone(start, start_redis, vhost, quorum_queue):
    redis = start_redis()
    gateway = start({"redis_url": redis.url}, rate_limit="30/s", on_outage="deliver")
    worker = Worker(gateway, quorum_queue)
    redis.kill()

    started, names = time.monotonic(), vhost.fill(quorum_queue, 45)

    eventually(lambda: acked(worker) == set(names), "every message")
    assert_within(30, [started, *times(worker)], burst=2)
