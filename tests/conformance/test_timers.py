"""Snoozes, long delays, and scheduled messages."""

import time
from types import SimpleNamespace

import pytest
from ackgate.v1 import gateway_pb2 as pb

from conformance.driver_process import ids
from conformance.recording_gateway import THIRTY_DAYS
from harness.process import LOOPBACK, free_port

HOUR = 3600


def cancel(driver, routing_key, *message_ids, **route):
    fields = {"routing_key": routing_key, "message_ids": message_ids, **route}
    return driver.call("cancel_scheduled", **fields)["outcomes"]


def test_a_scheduled_message_comes_when_it_is_due_unless_cancelled(worker, queue):
    worker.consume(queue, auto=True)
    for message_id, delay in ("paid", HOUR), ("unpaid", 1):
        asked_at = time.monotonic()
        message = {"routing_key": queue, "message_id": message_id, "delay": delay}
        worker.call("publish", messages=[message])

    assert worker.take_one()["message_id"] == "unpaid"
    assert time.monotonic() - asked_at >= 0.99
    assert cancel(worker, queue, "paid") == ["cancelled"]
    outcomes = cancel(worker, queue, "unpaid", "unknown", "paid")
    assert outcomes == ["too_late", "not_found", "cancelled"]


@pytest.mark.full
def test_each_message_of_a_list_has_its_own_time(worker, vhost, queue):
    vhost.bind(queue, "shop")
    worker.consume(queue, auto=True)
    route, due = {"exchange": "shop", "routing_key": "order.due"}, time.time() + 1.75
    times = {
        "at a time": {"deliver_at": due},
        "in a year": {"delay": 365 * 24 * HOUR},
        "overdue": {"deliver_at": due - HOUR},
        "now": {},
    }

    messages = [route | {"message_id": name} | when for name, when in times.items()]
    worker.call("publish", messages=messages)

    worker.await_event("settled", message_id="at a time")
    assert time.time() >= due
    worker.await_events(3, "settled")
    assert sorted(ids(worker.started)) == ["at a time", "now", "overdue"]
    assert cancel(worker, "order.due", "in a year") == ["not_found"]
    assert cancel(worker, "order.due", "in a year", exchange="shop") == ["cancelled"]


@pytest.mark.full
def test_a_list_with_a_bad_schedule_publishes_nothing(worker, vhost, queue):
    plain = {"routing_key": queue}
    for bad, options in [
        ({"delay": 1}, {"ordered": True}),
        ({"deliver_at": time.time() + 1}, {"ordered": True}),
        ({"delay": 1, "deliver_at": time.time() + 1}, {}),
    ]:
        # The bad one would go in the second call.
        error = worker.error_of("publish", messages=[plain] * 1000 + [plain | bad], **options)
        assert error["code"] in ("OTHER", "INVALID_ARGUMENT")

    assert vhost.ready(queue) == 0


@pytest.mark.full
def test_cancelling_passes_over_an_address_that_is_down(driver, gateway, queue):
    scheduled = pb.Publication(
        routing_key=queue, message={"message_id": "m0"}, delay={"seconds": HOUR}
    )
    assert gateway.client.publish(scheduled).all_confirmed
    driver.connect(SimpleNamespace(address=f"{LOOPBACK}:{free_port()}"), gateway)

    assert cancel(driver, queue, "m0") == ["cancelled"]


@pytest.mark.full
def test_more_ids_than_one_call_takes_can_be_cancelled(worker, queue):
    worker.call("publish", messages=[{"routing_key": queue, "message_id": "last", "delay": HOUR}])

    outcomes = cancel(worker, queue, *(f"m{number}" for number in range(10_000)), "last")

    assert outcomes == ["not_found"] * 10_000 + ["cancelled"]


@pytest.mark.full
@pytest.mark.parametrize("mode", ["handler", "manual"])
def test_a_snooze_waits_and_costs_no_attempt(driver, start_gateway, vhost, queue, mode):
    vhost.fill(queue, 1)
    message = driver.connect(start_gateway(defaults={"max_attempts": 1})).take_in(mode, queue)

    asked_at = time.monotonic()
    driver.end_in(mode, message, "snooze", delay=1)

    again = driver.take_one()
    assert time.monotonic() - asked_at >= 0.99
    assert (again["message_id"], again["attempt"]) == ("m0", 1)
    assert driver.settlement(message) == ("snooze", "ok")


@pytest.mark.full
@pytest.mark.parametrize("action", ["retry", "snooze"])
def test_a_delay_may_be_thirty_days(driver, recorder, action):
    driver.consume("orders", retry_delays=[THIRTY_DAYS])

    driver.finish(driver.take_one(), action, delay=THIRTY_DAYS)

    [nack] = recorder.await_received("nack")
    assert pb.NackAction.Name(nack.action) == f"NACK_ACTION_{action.upper()}"
    assert nack.delay.seconds == THIRTY_DAYS
    assert recorder.subscriptions[0].retry.delays[0].seconds == THIRTY_DAYS


@pytest.mark.full
@pytest.mark.parametrize("delay", [-1, 0, THIRTY_DAYS + 1])
def test_a_snooze_is_never_sent_with_a_delay_that_would_end_the_stream(driver, recorder, delay):
    driver.consume("orders")

    driver.finish(driver.take_one(), "snooze", delay=delay)

    [nack] = recorder.await_received("nack")
    assert 0 <= nack.delay.ToNanoseconds() <= THIRTY_DAYS * 10**9
    assert nack.HasField("delay") or nack.action != pb.NACK_ACTION_SNOOZE
