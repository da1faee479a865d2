"""The test helper, and mistakes that are refused before anything is sent."""

import asyncio
import pickle
from datetime import datetime, timezone

import ackgate
import pytest
from ackgate import Settlement, testing


def charge(message):
    order = message.json()
    if order.get("cancelled"):
        raise ackgate.Reject("order was cancelled")
    if message.headers.get("busy"):
        raise ackgate.Retry("busy", delay=5 * message.attempt)
    return order["cents"]


async def charge_async(message):
    charge(message)


@pytest.mark.parametrize(
    ("body", "fields", "expected"),
    [
        ('{"cents": 1}', {}, Settlement("ack")),
        ('{"cancelled": true}', {}, Settlement("reject", "order was cancelled")),
        ("{}", {"headers": {"busy": True}, "attempt": 2}, Settlement("retry", "busy", 10)),
        ("{}", {}, Settlement("retry", "'cents'")),
    ],
)
def test_the_helper_says_what_a_handler_decides(body, fields, expected):
    assert testing.run_blocking(charge, testing.message(body, **fields)) == expected
    assert asyncio.run(testing.run(charge_async, testing.message(body, **fields))) == expected


def test_the_helper_sees_each_settlement_in_a_batch():
    def handle(messages):
        messages[0].discard()
        messages[0].ack()
        raise ackgate.Requeue

    async def handle_async(messages):
        assert await messages[1].reject("bad row") == "ok"

    first, second = testing.message(), testing.message()
    assert testing.run_batch_blocking(handle, [first, second]) == [
        Settlement("discard"),
        Settlement("requeue"),
    ]
    assert testing.verdict(first) == ackgate.Verdict("discard")
    settlements = asyncio.run(
        testing.run_batch(handle_async, [testing.message(), testing.message()])
    )
    assert settlements == [Settlement("ack"), Settlement("reject", "bad row")]


@pytest.mark.parametrize("value", [{"item": "thé"}, [], 0, "", None])
def test_any_json_value_can_be_the_body(value):
    message = testing.message(json=value)

    assert (message.json(), message.content_type) == (value, "application/json")


def unused_client():
    """A client dials only when a call is made or a consumer runs, and these tests do neither."""
    return ackgate.connect("gateway.invalid:50051")


def consumer(**options):
    return unused_client().consumer("orders", charge_async, **options)


def batch_consumer(**options):
    return unused_client().batch_consumer("orders", charge_async, **options)


def publication(body=b"", **properties):
    return ackgate.Publication("orders", body, **properties)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: ackgate.connect("a:1,,b:2"), "host:port"),
        (lambda: ackgate.connect("amqp://guest:secret@localhost"), "host:port"),
        (lambda: ackgate.connect("a:1", tokn="x"), "unknown option 'tokn'"),
        (lambda: ackgate.connect("a:1", token="secret\n"), "newline"),
        (lambda: ackgate.Tls(cert_file="client.crt"), "go together"),
        (lambda: consumer(concurrency=0), "concurrency must be"),
        (lambda: consumer(lease_duration=0), "lease_duration must be"),
        (lambda: consumer(max_attempts=-1), "max_attempts must be"),
        (lambda: consumer(prefetch=5), "unknown option 'prefetch'"),
        (lambda: consumer(batch_wait=1), "unknown option 'batch_wait'"),
        (lambda: batch_consumer(batch_wait=float("nan")), "batch_wait must be"),
        (lambda: batch_consumer(batch_wait="1s"), "batch_wait must be"),
        (lambda: batch_consumer(split_failed_batch="no"), "split_failed_batch must be"),
        (lambda: publication({"id": 1}), "bytes or text, not dict"),
        (lambda: publication(b"{}", json={}), "either a body or json"),
        (lambda: ackgate.Publication("orders"), "either a body or json"),
        (lambda: publication(None, json=float("nan")), "not JSON compliant"),
        (lambda: publication(headers={"n": 2**63}), "'n' does not fit"),
        (lambda: publication(headers={"tags": [{1}]}), "'tags' is a set"),
        (lambda: publication(headers={"at": datetime(1969, 1, 1, tzinfo=timezone.utc)}), "1970"),
    ],
)
def test_a_mistake_is_named(mistake, words):
    with pytest.raises((TypeError, ValueError), match=words) as raised:
        mistake()
    assert "secret" not in str(raised.value)


def test_a_publish_error_survives_a_trip_between_processes():
    error = ackgate.PublishError([ackgate.PublishResult("m0", "refused", "the queue is full")])

    copy = pickle.loads(pickle.dumps(error))

    assert str(copy) == "1 of 1 messages not confirmed; 'm0' is refused: the queue is full"


def test_a_test_message_has_an_order_key_only_if_given() -> None:
    assert testing.message().order_key == ""
    assert testing.message(order_key="account-7").order_key == "account-7"
