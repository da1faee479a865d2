"""Batches that wait to fill, and batches that are split when they fail."""

import time

import pytest

from conformance.driver_process import ids
from conformance.recording_gateway import delivery
from harness.checks import left_in

# A test would time out before this has passed.
FOR_EVER = 600


def consume_full_batches(worker, queue, size, **options):
    worker.consume(queue, mode="batch", batch_size=size, batch_wait=FOR_EVER, **options)


def fail_batches_with(worker, bad, calls, action="fail", **details):
    """Ends that many handler calls, failing those with a bad message. Returns the calls' IDs."""
    batches = []
    for _ in range(calls):
        batch = worker.take_batch()
        batches.append(ids(batch))
        if bad & set(ids(batch)):
            worker.finish(batch[0], action, reason="bad row", **details)
        else:
            worker.finish(batch[0])
    return batches


def actions(worker, count):
    return {e["message_id"]: e["action"] for e in worker.await_events(count, "settled")}


def test_a_batch_waits_until_it_is_full(worker, vhost, queue):
    consume_full_batches(worker, queue, 3)
    vhost.fill(queue, 2)
    worker.assert_no_more_start()

    vhost.fill(queue, ["last"])

    assert ids(worker.take_batch()) == ["m0", "m1", "last"]


@pytest.mark.full
def test_a_batch_that_does_not_fill_starts_in_time_with_its_leases_alive(worker, vhost, queue):
    worker.consume(queue, mode="batch", batch_size=10, batch_wait=5, lease_duration=3)
    worker.await_state("flowing")
    began = time.monotonic()
    vhost.fill(queue, 1)

    message = worker.take_one()

    assert time.monotonic() - began >= 4.9
    assert (message["attempt"], message.get("redelivered", False)) == (1, False)
    worker.complete(message)


@pytest.mark.full
def test_later_messages_do_not_make_a_batch_wait_longer(worker, vhost, queue):
    worker.consume(queue, mode="batch", batch_size=1000, batch_wait=1, auto=True)
    sent = []

    def send_until_one_starts():
        sent.extend(vhost.fill(queue, [f"m{len(sent)}"]))
        return worker.started

    worker.wait_for(send_until_one_starts, "a batch")

    batch = worker.take_batch()
    assert ids(batch) == sent[: len(batch)]
    assert len(batch) < 1000


@pytest.mark.full
def test_the_prefetch_lets_large_batches_fill(worker, vhost, queue):
    consume_full_batches(worker, queue, 500, auto=True)

    vhost.fill(queue, 1000)

    assert [len(worker.take_batch()), len(worker.take_batch())] == [500, 500]


@pytest.mark.full
def test_a_batch_is_full_at_the_prefetch_that_the_gateway_allows(
    driver, start_gateway, vhost, queue
):
    driver.connect(start_gateway(defaults={"prefetch": 3, "max_prefetch": 3}))
    vhost.fill(queue, 5)

    consume_full_batches(driver, queue, 10)

    assert ids(driver.take_batch()) == ["m0", "m1", "m2"]


@pytest.mark.parametrize("op", ["stop", "pause"])
def test_a_stop_or_a_pause_does_not_wait_for_a_batch_to_fill(driver, recorder, op):
    consume_full_batches(driver, "orders", 3, lease_duration=0.6)
    # A renewal shows that the library has the message.
    recorder.await_received("extend")

    driver.call(op)

    assert driver.settlement({"lease_id": "lease-0"}) == ("requeue", "ok")
    driver.stop_consuming()
    assert driver.started == []


def test_a_negative_wait_is_refused(driver, recorder):
    error = driver.error_of("consume", queue="orders", mode="batch", batch_wait=-1)

    assert error["code"] == "OTHER"
    assert "wait" in error["text"].lower()


def test_only_the_bad_message_of_a_split_batch_spends_an_attempt(worker, gateway, vhost, queue):
    vhost.fill(queue, 5)
    consume_full_batches(worker, queue, 5, split_failed_batch=True, max_attempts=1)

    batches = fail_batches_with(worker, {"m3"}, calls=7)

    assert batches == [
        ["m0", "m1", "m2", "m3", "m4"],
        ["m0", "m1"],
        ["m2", "m3", "m4"],
        ["m2"],
        ["m3", "m4"],
        ["m3"],
        ["m4"],
    ]
    assert actions(worker, 5) == {"m0": "ack", "m1": "ack", "m2": "ack", "m3": "retry", "m4": "ack"}
    worker.stop_consuming()
    assert left_in(vhost, gateway, f"{queue}.dlq") == ["m3"]


@pytest.fixture
def four(recorder):
    recorder.deliveries = [delivery(number) for number in range(4)]
    return recorder


@pytest.mark.matrix
@pytest.mark.parametrize("action", ["reject", "retry"])
def test_halves_run_one_at_a_time_and_end_as_their_handler_chose(driver, four, action):
    consume_full_batches(driver, "orders", 4, split_failed_batch=True, concurrency=3)
    driver.finish(driver.take_batch()[0], action, reason="bad row")
    half = driver.take_batch()
    driver.assert_no_more_start()
    driver.finish(half[0], action, reason="bad row")

    batches = fail_batches_with(driver, {"m0", "m3"}, calls=5, action=action)

    assert batches == [["m0"], ["m1"], ["m2", "m3"], ["m2"], ["m3"]]
    assert actions(driver, 4) == {"m0": action, "m1": "ack", "m2": "ack", "m3": action}
    assert {nack.reason for nack in four.received("nack")} == {"bad row"}


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("action", "details"), [("snooze", {"delay": 60}), ("requeue", {}), ("discard", {})]
)
def test_other_endings_settle_the_whole_batch(driver, four, action, details):
    consume_full_batches(driver, "orders", 4, split_failed_batch=True)

    driver.finish(driver.take_batch()[0], action, **details)

    assert set(actions(driver, 4).values()) == {action}
    assert len(driver.events("started")) == 1


def test_a_batch_is_split_only_if_asked(driver, four):
    consume_full_batches(driver, "orders", 4)

    fail_batches_with(driver, {"m0"}, calls=1)

    assert set(actions(driver, 4).values()) == {"retry"}


def test_a_message_that_the_handler_settled_is_not_run_again(driver, four):
    consume_full_batches(driver, "orders", 4, split_failed_batch=True)
    batch = driver.take_batch()
    for message, action in zip(batch, ["ack", "reject", "discard"], strict=False):
        assert driver.settle(message, action) == "ok"

    driver.finish(batch[0], "fail", reason="bad row")

    # The failure may have been another message's, so the last one gets a run of its own.
    assert fail_batches_with(driver, set(), calls=1) == [["m3"]]
    assert actions(driver, 4) == {"m0": "ack", "m1": "reject", "m2": "discard", "m3": "ack"}


def test_the_follow_ups_of_a_failed_run_are_dropped(worker, gateway, vhost, queue):
    ship = vhost.declare("ship")
    vhost.fill(queue, 2)
    consume_full_batches(worker, queue, 2, split_failed_batch=True)
    batch = worker.take_batch()
    for message in batch:
        worker.publish_on_ack(message, {"routing_key": ship, "message_id": "dropped"})
    worker.finish(batch[0], "fail", reason="bad row")

    first = worker.take_one()
    worker.publish_on_ack(first, {"routing_key": ship, "message_id": "kept"})
    worker.complete(first)
    worker.complete(worker.take_one())

    worker.stop_consuming()
    assert left_in(vhost, gateway, ship) == ["kept"]


@pytest.mark.parametrize("op", ["stop", "pause"])
def test_a_stop_or_a_pause_requeues_the_halves_that_have_not_started(driver, four, op):
    consume_full_batches(driver, "orders", 4, split_failed_batch=True)
    fail_batches_with(driver, {"m0"}, calls=1)
    half = driver.take_batch()

    driver.call(op)
    driver.finish(half[0], "fail", reason="bad row")

    assert set(actions(driver, 4).values()) == {"requeue"}
    driver.stop_consuming()
    assert len(driver.events("started")) == 2
