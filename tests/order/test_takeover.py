"""The order, the attempts and what is settled all outlast a change of reader."""

import pytest

from harness.api import DISCARD, LATE, OK, REJECT, ids, pb
from harness.checks import assert_quiet
from harness.proxy import Proxy
from harness.waiting import eventually
from order.support import (
    ORDER_BLOCKED,
    by_account,
    events,
    finish,
    lose_after_reading,
    publish,
    take,
)


def become_reader(gateway, queue):
    stream = gateway.client.subscribe(queue)
    stream.flow(paused=True)
    return stream


def await_read(vhost, queue):
    eventually(lambda: vhost.consumers(queue) == 1 and vhost.ready(queue) == 0, "a reader")


def test_messages_that_returned_twice_are_put_back_in_order(vhost, quorum_queue, start):
    names = publish(vhost, quorum_queue, events("a", 60))
    for count in (50, 5, 20):
        lose_after_reading(vhost, quorum_queue, count)

    done = start().client.subscribe(quorum_queue).drain(60)

    assert ids(done) == names


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_attempts_and_the_order_outlast_each_reader(vhost, queue, start, ending, commands):
    options = {"retry_delays": ["1h"], "max_attempts": 9}
    names = publish(vhost, queue, events("a", 20))
    gateway = start(**options)
    for attempt in (1, 2, 3):
        stream = gateway.client.subscribe(queue)
        if attempt > 1:
            [line] = eventually(
                lambda: (commands(gateway).queue(queue)["order"] or {}).get("blocked_keys")  # noqa: B023
            )
            assert "it goes out again in" in line["reason"]
            commands(gateway)("unblock", queue, "a")
        held = take(stream, "a0")
        assert held.attempt == attempt
        assert held.last_failure == ("" if attempt == 1 else f"failure {attempt - 1}")
        assert stream.nack(held, reason=f"failure {attempt}") == [OK]
        # A key moves on only once the store has all that came before.
        publish(vhost, queue, events([f"marker {attempt}:"], 2))
        assert stream.nack(stream.take_one(), action=DISCARD) == [OK]
        assert stream.ack(stream.take_one()) == [OK]
        getattr(gateway, ending)()
        gateway = start(**options)

    stream = gateway.client.subscribe(queue)
    eventually(lambda: commands(gateway).run("unblock", queue, "a").returncode == 0)
    assert ids(stream.drain(20)) == names


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_a_relay_becomes_the_reader_and_keeps_its_leases(vhost, queue, start, ending):
    reader = start()
    become_reader(reader, queue)
    stream = start().client.subscribe(queue)
    publish(vhost, queue, "a0 a1")
    held = take(stream, "a0")

    getattr(reader, ending)()
    publish(vhost, queue, "b0")

    finish(stream, "b0")
    assert_quiet(stream)
    assert stream.ack(held) == [OK]
    finish(stream, "a1")


def test_a_dead_relays_keys_wait_for_its_leases(vhost, quorum_queue, start):
    reader, relay = start(), start()
    stream = become_reader(reader, quorum_queue)
    publish(vhost, quorum_queue, "a0 a1")
    held = relay.client.lease_one(quorum_queue, lease_duration=60)

    relay.kill()
    stream.flow(paused=False)

    assert_quiet(stream)
    assert reader.client.ack(quorum_queue, held) == [OK]
    finish(stream, "a1")


@pytest.mark.parametrize("action", [DISCARD, REJECT])
def test_a_settled_message_does_not_come_back_after_its_successor(
    vhost, quorum_queue, start, own, commands, action
):
    publish(vhost, quorum_queue, "a0 a1 a2")
    reader = start({"amqp_url": vhost.url(port=(proxy := own(Proxy(vhost.broker.port))).port)})
    stream = reader.client.subscribe(quorum_queue)
    first = take(stream, "a0")
    await_read(vhost, quorum_queue)

    # The broker never gets the reader's acks.
    proxy.freeze()
    assert stream.nack(first, action=action) == [OK]
    if action == DISCARD:
        finish(stream, "a1")
    else:
        eventually(lambda: "yet to confirm" in commands(reader)("status"), "the copy to start")
    reader.kill()
    proxy.cut()

    stream = start().client.subscribe(quorum_queue)
    finish(stream, "a2" if action == DISCARD else "a1 a2")
    if action == REJECT:
        assert vhost.take_one(f"{quorum_queue}.dlq").body == b"a0"


def test_a_late_ack_frees_no_key_after_a_change_of_reader(vhost, quorum_queue, start):
    reader, other = start(), start()
    publish(vhost, quorum_queue, "a0 a1")
    expired = reader.client.lease_one(quorum_queue, lease_duration=0.2)
    second = reader.client.lease_one(quorum_queue, lease_duration=60)
    assert other.client.ack(quorum_queue, expired) == [LATE]

    reader.kill()
    stream = other.client.subscribe(quorum_queue)
    publish(vhost, quorum_queue, "b0")

    finish(stream, "b0")
    assert_quiet(stream)
    assert other.client.ack(quorum_queue, second) == [LATE]
    finish(stream, "a1")


def test_lost_connections_one_after_another(vhost, quorum_queue, start, own):
    proxy = own(Proxy(vhost.broker.port))
    names = publish(vhost, quorum_queue, events("abcde", 200))
    stream = start({"amqp_url": vhost.url(port=proxy.port)}).client.subscribe(quorum_queue)
    done = []

    for _ in range(5):
        done += stream.drain(20)
        proxy.cut()
    done += stream.drain(900)

    assert by_account(ids(done)) == by_account(names)


def test_a_stopping_reader_waits_for_a_lease_that_has_no_claim(vhost, quorum_queue, start):
    reader = start()
    become_reader(reader, quorum_queue)
    stream = start().client.subscribe(quorum_queue)
    publish(vhost, quorum_queue, "a0 a1", keyed=False)
    held = stream.take_one()

    reader.send_signal(15)
    assert "reader is stopping" in stream.notice(ORDER_BLOCKED).detail
    assert_quiet(stream)

    assert stream.nack(held, action=DISCARD) == [OK]
    assert stream.take_one().message.body == b"a1"
    assert reader.wait() == 0


def test_the_broker_keeps_a_second_reader_out(vhost, quorum_queue, start):
    first = start().client.subscribe(quorum_queue)
    publish(vhost, quorum_queue, "a0")
    finish(first, "a0")

    second = start({"namespace": "another"}).client.subscribe(quorum_queue)

    notice = second.notice(pb.STREAM_STATE_BROKER_DOWN)
    assert "another replica reads this ordered queue" in notice.detail
    assert vhost.consumers(quorum_queue) == 1


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_reader_starts_only_once_other_consumers_have_gone(
    vhost, quorum_queue, start, is_cancelled
):
    publish(vhost, quorum_queue, "a0 a1")
    with vhost.connect() as connection:
        channel, received = connection.channel(), []
        channel.basic_qos(prefetch_count=1)
        tag = channel.basic_consume(quorum_queue, lambda *delivery: received.append(delivery))
        eventually(lambda: connection.process_data_events(0.05) or received, "a0")
        if is_cancelled:
            channel.basic_cancel(tag)
        stream = start().client.subscribe(quorum_queue)

        assert "no other consumer" in stream.notice(ORDER_BLOCKED).detail
        assert stream.untaken == []

    finish(stream, "a0 a1")


def test_a_consumer_that_comes_later_is_reported(vhost, classic_queue, start, commands):
    gateway = start()
    publish(vhost, classic_queue, "a0")
    finish(gateway.client.subscribe(classic_queue), "a0")

    vhost.channel.basic_consume(classic_queue, lambda *_: None)

    assert "another consumer" in gateway.await_log("may be out of order")
    assert "orders may be out of order" in commands(gateway)("status")


def test_a_lowered_look_ahead_still_sees_every_returned_message(vhost, quorum_queue, start):
    names = publish(vhost, quorum_queue, events("a", 30))
    wide = start(look_ahead=30)
    become_reader(wide, quorum_queue)
    await_read(vhost, quorum_queue)
    wide.stop()
    lose_after_reading(vhost, quorum_queue, 5)

    done = start(look_ahead=3).client.subscribe(quorum_queue).drain(30)

    assert ids(done) == names


def test_a_store_that_forgets_everything_leaves_the_order(vhost, quorum_queue, start, start_redis):
    redis = start_redis()
    reader, relay = (start({"redis_url": redis.url}) for _ in range(2))
    become_reader(reader, quorum_queue)
    publish(vhost, quorum_queue, "a0 a1")
    await_read(vhost, quorum_queue)

    redis.client.flushall()

    finish(relay.client.subscribe(quorum_queue), "a0 a1")


@pytest.mark.matrix
@pytest.mark.parametrize("action", [DISCARD, REJECT, pb.NACK_ACTION_RETRY])
def test_a_nack_that_a_dead_reader_never_got_is_not_ok(vhost, quorum_queue, start, action):
    reader, relay = start(), start()
    become_reader(reader, quorum_queue)
    publish(vhost, quorum_queue, "a0")
    stream = relay.client.subscribe(quorum_queue)
    first = take(stream, "a0")

    reader.kill()

    assert stream.nack(first, action=action) in ([pb.OUTCOME_UNAVAILABLE], [pb.OUTCOME_GONE])
    assert take(stream, "a0").attempt == 1


def test_a_nack_that_is_answered_outlasts_the_reader(vhost, quorum_queue, start):
    reader, relay = start(), start()
    become_reader(reader, quorum_queue)
    publish(vhost, quorum_queue, "a0 a1")
    stream = relay.client.subscribe(quorum_queue)

    assert stream.nack(take(stream, "a0"), action=DISCARD) == [OK]
    reader.kill()

    take(stream, "a1")
