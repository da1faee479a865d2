"""Messages that wait in a reader are exposed to the broker's limits, and none is lost to them."""

import pytest

from harness.amqp_1_0 import publish_with_uuid_property
from harness.api import OK, REJECT, ids, pb
from harness.checks import assert_quiet
from harness.doctor import broker_findings
from harness.waiting import eventually
from order.support import by_account, events, finish, lose_after_reading, publish, take


def test_declare_queue_lifts_both_limits(vhost, start):
    client = start().client

    assert client.call("DeclareQueue", queue="orders").created
    again = client.call("DeclareQueue", queue="orders")

    assert (again.created, list(again.differences)) == (False, [])
    arguments = vhost.describe("orders")["arguments"]
    assert arguments["x-delivery-limit"] == 2**31 - 1
    assert arguments["x-consumer-timeout"] == 365 * 24 * 3600 * 1000


def test_a_queue_that_exists_is_left_as_it_is(quorum_queue, start):
    declared = start().client.call("DeclareQueue", queue=quorum_queue)

    assert (declared.created, list(declared.differences)) == (False, [])


def test_a_declared_queue_outlasts_any_number_of_readers(vhost, start):
    client = start().client
    client.call("DeclareQueue", queue="orders")
    names = publish(vhost, "orders", events("a", 3))
    for _ in range(25):
        lose_after_reading(vhost, "orders", 3)

    assert ids(client.subscribe("orders").drain(3)) == names


@pytest.mark.parametrize(
    ("arguments", "settings", "returns"),
    [({}, {}, 18), ({"x-delivery-limit": 5}, {}, 3), ({}, {"delivery_limit": 4}, 2)],
)
def test_a_message_is_dead_lettered_before_the_broker_would_drop_it(
    vhost, start, arguments, settings, returns
):
    queue = vhost.declare("orders", "quorum", arguments)
    publish(vhost, queue, "a0 a1")
    lose_after_reading(vhost, queue, 1)
    for _ in range(returns - 1):
        lose_after_reading(vhost, queue, 2)

    finish(start(**settings).client.subscribe(queue), "a1")

    dead = vhost.take_one(f"{queue}.dlq")
    assert (dead.body, dead.properties.headers["x-ackgate-reason"]) == (
        b"a0",
        "near_delivery_limit",
    )


def test_a_publishers_own_delivery_count_changes_nothing(vhost, queue, start):
    for name, count in [("a0", 1), ("a1", 99)]:
        vhost.publish(queue, message_id=name, headers={"account": "a", "x-delivery-count": count})

    finish(start().client.subscribe(queue), "a0 a1")


def test_a_reader_starts_again_before_the_consumer_timeout(vhost, queue, start):
    gateway = start(consumer_timeout="2s", delivery_limit="none")
    stream = gateway.client.subscribe(queue)
    publish(vhost, queue, "a0 a1")
    held = take(stream, "a0")

    eventually(lambda: gateway.stderr.count("now reads an ordered queue") >= 2, "a new reader")

    assert_quiet(stream)
    assert stream.ack(held) == [OK]
    finish(stream, "a1")
    assert not [one for one in stream.responses if one.HasField("notice")]


def test_operators_are_warned_at_half_of_the_delivery_limit(vhost, start, commands):
    queue = vhost.declare("orders", "quorum", {"x-delivery-limit": 8})
    publish(vhost, queue, "a0")
    for _ in range(4):
        lose_after_reading(vhost, queue, 1)

    gateway = start()
    stream = gateway.client.subscribe(queue)
    take(stream, "a0")

    eventually(lambda: "At 6, they are dead-lettered" in commands(gateway)("status"), "a warning")


def test_doctor_warns_of_a_delivery_limit_and_of_one_key_for_both(vhost, quorum_queue, tmp_path):
    def findings(**settings):
        defaults = {"order_key": "header:account", **settings}
        return broker_findings(tmp_path, quorum_queue, amqp_url=vhost.url(), defaults=defaults)

    [limit] = findings()
    [same_key] = findings(delivery_limit="none", dedup_key="header:account")

    assert "its delivery limit of 20" in limit
    assert "order_key and dedup_key are the same" in same_key


@pytest.mark.full
def test_a_message_that_the_broker_cannot_send_takes_no_other_with_it(vhost, start):
    queue = vhost.declare("orders", "quorum", {"x-delivery-limit": 6})
    publish_with_uuid_property(vhost, queue)
    names = publish(vhost, queue, events("ab", 5))

    done = start().client.subscribe(queue).drain(len(names))

    assert by_account(ids(done)) == by_account(names)


def test_a_refused_dead_letter_is_reported(vhost, classic_queue, start):
    publish(vhost, classic_queue, "a0 a1")
    vhost.channel.exchange_declare("dead", "fanout")
    stream = start(dead_letter="exchange:dead").client.subscribe(classic_queue)

    assert stream.nack(take(stream, "a0"), action=REJECT) == [OK]

    assert "dead" in stream.notice(pb.STREAM_STATE_BLOCKED).detail
    vhost.channel.queue_bind(vhost.declare("letters", "classic"), "dead")
    finish(stream, "a1")
