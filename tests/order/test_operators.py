"""Blocked keys in `status` and the metrics, and `unblock`."""

import pytest

from harness.api import OK
from harness.waiting import eventually
from operating.support import UNSAFE_TEXT, assert_escaped, await_metrics
from order.support import finish, publish, take


@pytest.fixture
def blocked(vhost, classic_queue, replica, commands):
    """A stream whose key `a` waits an hour for its retry, and the commands."""
    gateway = replica(classic_queue, retry_delays=["1h"])
    stream, cli = gateway.client.subscribe(classic_queue), commands(gateway)
    publish(vhost, classic_queue, "a0 a1 a2")
    assert stream.nack(take(stream, "a0"), reason=UNSAFE_TEXT) == [OK]
    eventually(lambda: cli.queue(classic_queue)["order"]["waiting"] == 3, "the retry")
    return stream, cli


def test_status_shows_each_blocked_key(blocked):
    _, cli = blocked

    status = cli.queue("orders")

    [line] = status["order"]["blocked_keys"]
    assert (line["order_key"], line["waiting"], line["message_id"]) == ("a", 2, "a0")
    assert (line["attempt"], line["last_failure"]) == (2, UNSAFE_TEXT)
    assert (status["ready"], status["order"]["blocked_key_count"]) == (3, 1)
    assert "it goes out again in" in cli("status")
    assert_escaped(cli("status"))


def test_an_operator_retries_a_key_now(blocked):
    stream, cli = blocked

    assert cli.json("unblock", "orders", "a") == [{"message_id": "a0"}]

    assert take(stream, "a0").attempt == 2
    assert "a worker has" in cli.error_of("unblock", "orders", "a", "--dead-letter")
    assert "no message with the order key" in cli.error_of("unblock", "orders", "z")


def test_an_operator_dead_letters_a_keys_first_message_and_redrives_it(blocked):
    stream, cli = blocked

    cli("unblock", "orders", "a", "--dead-letter")

    finish(stream, "a1 a2")
    [dead] = cli.json("dlq", "list", "orders")
    assert (dead["id"], dead["reason"], dead["last_failure"]) == ("a0", "operator", UNSAFE_TEXT)
    cli("dlq", "redrive", "orders")
    assert take(stream, "a0").attempt == 1


def test_the_readers_metrics(vhost, classic_queue, start):
    gateway = start(retry_delays=["1h"])
    stream = gateway.client.subscribe(classic_queue)
    publish(vhost, classic_queue, "a0 a1")

    assert stream.nack(take(stream, "a0")) == [OK]

    expected = {"order_waiting": 2, "order_blocked_keys": 1, "order_warning": 0, "queue_depth": 2}
    await_metrics(gateway, {f'ackgate_{name}{{queue="orders"}}': n for name, n in expected.items()})


def test_unblock_needs_an_ordered_queue(classic_queue, gateway, commands):
    assert "has no order_key" in commands(gateway).error_of("unblock", classic_queue, "a")


def test_unblock_works_with_no_worker(vhost, queue, start, commands):
    gateway = start(retry_delays=["1h"])
    stream = gateway.client.subscribe(queue)
    publish(vhost, queue, "a0 a1")
    assert stream.nack(take(stream, "a0")) == [OK]
    gateway.kill()
    gateway = start()

    assert commands(gateway).json("unblock", queue, "a", "--dead-letter") == [{"message_id": "a0"}]

    take(gateway.client.subscribe(queue), "a1")


def test_status_counts_the_messages_with_no_order_key(vhost, classic_queue, start, commands):
    gateway = start(order_key="header:acount")
    publish(vhost, classic_queue, "a0 a1")

    stream = gateway.client.subscribe(classic_queue)
    take(stream, "a0 a1")

    assert "had 2 messages with no order key" in commands(gateway)("status")


def test_a_repeated_dead_letter_spares_the_next_message(blocked):
    stream, cli = blocked
    stream.flow(paused=True)
    command = ["unblock", "orders", "a", "--dead-letter", "--message-id", "a0"]
    cli(*command)

    eventually(lambda: 'is now "a1"' in cli.error_of(*command), "the first to leave")


def test_a_message_that_is_leased_from_an_earlier_reader_is_not_dead_lettered(
    vhost, classic_queue, start, commands
):
    publish(vhost, classic_queue, "a0")
    first = start()
    stream = first.client.subscribe(classic_queue)
    held = take(stream, "a0")
    first.kill()
    second = start()

    assert "a worker has" in commands(second).error_of("unblock", "orders", "a", "--dead-letter")
    assert second.client.ack(classic_queue, held) == [OK]
