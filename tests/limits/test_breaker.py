"""The circuit breaker."""

import threading

import pytest

from harness.api import OK, REJECT, RETRY, ids, pb
from harness.checks import assert_quiet
from harness.waiting import eventually
from limits.support import BREAKER_OPEN, Worker, acked, commands, times
from operating.support import await_metrics

IS_OPEN = 'ackgate_breaker_open{queue="orders"}'


@pytest.mark.parametrize("order_key", ["none", pytest.param("header:no", marks=pytest.mark.full)])
def test_an_outage_costs_few_calls_and_no_dead_letter(start, vhost, queue, order_key):
    settings = {"breaker_failures": 20, "breaker_pause": "1s", "retry_delays": ["100ms"]}
    replicas, is_up = [start(order_key=order_key, **settings) for _ in range(2)], threading.Event()
    options = {"fails": lambda _: not is_up.is_set(), "lease_duration": 3}
    workers = [Worker(replica, queue, prefetch=8, **options) for replica in replicas]
    workers.append(Worker(replicas[1], queue, polls=True, **options))
    names = vhost.fill(queue, 300)

    for worker in workers[:2]:
        assert "circuit breaker" in worker.stream.notice(BREAKER_OPEN).detail
    before = len(times(*workers))
    replicas[0].kill()
    eventually(lambda: len(times(*workers)) >= before + 3, "probes")
    assert before < 57
    is_up.set()

    eventually(lambda: acked(*workers) == set(names), "every message")
    assert replicas[1].client.call("GetQueue", queue=queue).dead_lettered == 0
    await_metrics(replicas[1], {IS_OPEN: 0})


def trip(stream):
    assert stream.nack(*stream.take(8), action=RETRY, delay=3600) == [OK] * 8
    stream.notice(BREAKER_OPEN)


def test_a_probe_costs_no_attempt_and_each_success_doubles(start, vhost, quorum_queue, store):
    gateway = start(breaker_failures=8, breaker_pause="3s", retry_delays=["100ms"])
    stream = gateway.client.subscribe(quorum_queue, prefetch=50)
    vhost.fill(quorum_queue, [f"bad{number}" for number in range(8)])
    trip(stream)
    names = vhost.fill(quorum_queue, 30)

    probe = stream.take_one()
    assert stream.nack(probe, reason="still down") == [OK]
    second = stream.take_one()
    assert ids([second]) != ids([probe])
    assert_quiet(stream)
    assert stream.ack(second) == [OK]
    stream.notice(pb.STREAM_STATE_FLOWING)
    two = stream.take(2)
    assert_quiet(stream)
    assert stream.ack(*two) == [OK, OK]

    rest = {one.message.message_id: one for one in stream.drain(len(names) - 3)}
    again = rest[probe.message.message_id]
    assert (again.attempt, again.last_failure) == (1, "still down")


def test_one_bad_message_and_rejections_do_not_trip_it(start, vhost, quorum_queue):
    gateway = start(breaker_failures=2, breaker_pause="1h", retry_delays=["10ms"], max_attempts=4)
    stream = gateway.client.subscribe(quorum_queue)
    for properties in ({"message_id": "bad"}, {}):
        vhost.publish(quorum_queue, **properties)
        for _ in range(4):
            assert stream.nack(stream.take_one()) == [OK]
        vhost.fill(quorum_queue, [f"{name}{len(properties)}" for name in "abcd"])
        *rejected, good = stream.take(4)
        assert stream.nack(*rejected, action=REJECT) == [OK] * 3
        assert stream.ack(good) == [OK]

    vhost.await_ready("orders.dlq", 8)
    assert "breaker" not in gateway.stderr


def test_after_max_open_a_run_of_bad_messages_is_dead_lettered(start, vhost, quorum_queue):
    breaker = {"breaker_failures": 2, "breaker_pause": "100ms", "breaker_max_open": "1s"}
    gateway = start(max_attempts=2, retry_delays=["10ms"], **breaker)
    Worker(gateway, quorum_queue, prefetch=1, fails=lambda _: True)

    vhost.fill(quorum_queue, 4)

    vhost.await_ready("orders.dlq", 4)
    assert "the circuit breaker is open" in gateway.stderr


def test_an_operator_sees_and_closes_it(start, vhost, quorum_queue):
    one, other = [start(breaker_failures=8, breaker_pause="1h") for _ in range(2)]
    stream = one.client.subscribe(quorum_queue)
    vhost.fill(quorum_queue, 8)
    trip(stream)
    vhost.fill(quorum_queue, ["next"])

    await_metrics(one, {IS_OPEN: 1})
    assert "the breaker has been open for" in commands(other)("status", quorum_queue)
    assert other.client.lease(quorum_queue) == []
    assert commands(other).json("close-breaker", quorum_queue) == [{"was": "open"}]

    assert ids(stream.drain(1)) == ["next"]
    assert "already closed" in commands(other)("close-breaker", quorum_queue)
    assert "no queue 'typo'" in commands(other).error_of("close-breaker", "typo")


@pytest.mark.parametrize("fair_key", ["none", "routing_key"])
def test_what_it_holds_back_counts_as_ready(start, vhost, quorum_queue, fair_key):
    replicas = [start(breaker_failures=8, fair_key=fair_key) for _ in range(2)]
    stream = replicas[0].client.subscribe(quorum_queue, prefetch=50)
    vhost.fill(quorum_queue, [f"bad{number}" for number in range(8)])
    trip(stream)

    vhost.fill(quorum_queue, 30)

    vhost.await_ready(quorum_queue, 0)
    await_metrics(replicas[0], {'ackgate_queue_depth{queue="orders"}': 30})
    assert replicas[1].client.call("GetQueue", queue=quorum_queue).ready == 30
    status = commands(replicas[1]).queue(quorum_queue)
    assert (status["ready"], status["held"]) == (30, 0)
    if fair_key != "none":

        def counts():
            [tenant] = commands(replicas[1]).queue(quorum_queue)["fair"]["tenants"]
            return tenant["waiting"], tenant["in_flight"]

        eventually(lambda: counts() == (30, 0), "the failed ones to leave")
