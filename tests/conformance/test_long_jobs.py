"""Checkpoints, fences, and handlers that hand their job back at a stop."""

import pytest
from ackgate.v1 import gateway_pb2 as pb

from conformance.driver_process import MODES, checkpoint_of, encoded, ids
from conformance.recording_gateway import THIRTY_DAYS, delivery
from harness.checks import left_in
from harness.proxy import Proxy

MAX_CHECKPOINT = 64 << 10


def test_a_job_is_handed_back_at_a_stop_and_resumes(worker, vhost, queue):
    vhost.fill(queue, 1)
    worker.consume(queue, max_attempts=1)
    first = worker.take_one()
    worker.save(first, b"part 1")
    assert worker.events("stopping") == []

    worker.call("stop")
    worker.await_event("stopping", lease_id=first["lease_id"])
    worker.save(first, b"part 2")
    worker.finish(first, "requeue")
    assert not worker.await_end()

    worker.consume(queue)
    second = worker.take_one()
    assert (checkpoint_of(first), checkpoint_of(second)) == (b"", b"part 2")
    assert second["attempt"] == 1
    assert 0 < first["fence"] < second["fence"] < 2**53
    assert worker.events("revoked") == []


@pytest.mark.full
@pytest.mark.parametrize("mode", MODES)
def test_the_largest_checkpoint_is_saved_in_every_mode(worker, gateway, vhost, queue, mode):
    largest = bytes(range(256)) * (MAX_CHECKPOINT // 256)
    vhost.fill(queue, 1)
    message = worker.take_in(mode, queue)

    worker.save(message, b"older")
    worker.save(message, largest)
    worker.end_in(mode, message, "retry", reason="again")

    again = worker.take_in(mode, queue) if mode == "lease" else worker.take_one()
    assert checkpoint_of(again) == largest
    assert again["fence"] > message["fence"]


@pytest.mark.full
def test_a_nack_carries_a_checkpoint(worker, vhost, queue):
    vhost.fill(queue, 1)
    worker.consume(queue)
    message = worker.take_one()

    for action, details in ("requeue", {}), ("snooze", {"delay": 0.1}), ("retry", {}):
        worker.finish(message, action, checkpoint=encoded(action.encode()), **details)
        assert worker.settlement(message) == (action, "ok")
        message = worker.take_one()
        assert checkpoint_of(message) == action.encode()

    assert message["attempt"] == 2


@pytest.mark.full
def test_a_checkpoint_is_kept_when_the_stop_timeout_has_passed(worker, gateway, vhost, queue):
    vhost.fill(queue, 1)
    worker.consume(queue, stop_timeout=0.1)
    message = worker.take_one()
    worker.call("stop")
    worker.await_revoked(message)

    worker.finish(message, "retry", reason="interrupted", checkpoint=encoded(b"last"))

    assert not worker.await_end()
    again = gateway.client.lease_one(queue)
    assert (again.checkpoint, again.attempt) == (b"last", 1)


@pytest.mark.full
@pytest.mark.parametrize("fault", ["kill", "stop"])
def test_saves_continue_at_another_gateway(driver, start_gateway, vhost, queue, fault):
    first, second = start_gateway(drain_timeout="1s"), start_gateway()
    vhost.fill(queue, 1)
    driver.connect(first, second).consume(queue, lease_duration=6)
    message = driver.take_one()
    driver.save(message, b"at the first")

    getattr(first, fault)()
    driver.save(message, b"at the second")
    driver.finish(message, "requeue")

    again = driver.take_one()
    assert (checkpoint_of(again), again["attempt"]) == (b"at the second", 1)
    assert driver.events("revoked") == []


@pytest.mark.full
def test_a_save_that_a_cut_connection_lost_is_sent_again(driver, gateway, own, vhost, queue):
    proxy = own(Proxy(gateway.port))
    vhost.fill(queue, 1)
    driver.connect(proxy).consume(queue)
    message = driver.take_one()

    proxy.freeze()
    saving = driver.start_saving(message, b"in flight")
    driver.assert_no_more_start(seconds=0.2)
    assert driver.events("reply", id=saving) == []
    proxy.cut()
    proxy.restore()

    driver.reply_to(saving)
    driver.finish(message, "requeue")
    assert checkpoint_of(driver.take_one()) == b"in flight"


@pytest.mark.full
def test_a_detached_job_saves_and_acks_like_any_other(driver, start_gateway, vhost, queue):
    settings = {"timers": {"detach": "1s"}, "defaults": {"max_hold": "720h"}}
    first, second = start_gateway(**settings), start_gateway(**settings)
    vhost.fill(queue, 1)
    driver.connect(first, second).consume(queue, lease_duration=6)
    message = driver.take_one()

    driver.assert_no_more_start(seconds=2.5)
    driver.save(message, b"detached")
    first.kill()
    driver.save(message, b"moved")
    driver.complete(message)

    driver.assert_no_more_start(seconds=2.5)
    driver.stop_consuming()
    assert driver.events("revoked") == []
    assert left_in(vhost, second, queue) == []


@pytest.mark.full
def test_a_worker_that_was_replaced_cannot_save(worker, gateway, vhost, queue):
    vhost.fill(queue, 1)
    [old] = worker.call("lease", queue=queue, wait=20, lease_duration=1)["messages"]
    new = worker.take_in("lease", queue)
    worker.save(new, b"new")

    assert worker.error_of_save(old, b"old")["code"] == "OTHER"

    assert worker.settle(new, "requeue") == "ok"
    assert gateway.client.lease_one(queue).checkpoint == b"new"


@pytest.mark.full
def test_a_save_that_finds_its_lease_gone_fails(driver, recorder):
    recorder.answer = lambda kind, _: pb.OUTCOME_GONE if kind == "save" else pb.OUTCOME_OK
    driver.consume("orders")

    assert driver.error_of_save(driver.take_one(), b"1")["code"] == "OTHER"

    assert len(recorder.received("save")) == 1
    assert driver.consuming


@pytest.mark.full
def test_a_checkpoint_that_the_gateway_would_refuse_is_not_sent(driver, recorder):
    recorder.deliveries = [delivery(0), delivery(1, keyed=False)]
    driver.consume("orders")
    keyed, unkeyed = driver.take(2)

    assert driver.error_of_save(keyed, b"")["code"] == "OTHER"
    assert driver.error_of_save(keyed, bytes(MAX_CHECKPOINT + 1))["code"] == "OTHER"
    assert driver.error_of_save(unkeyed, b"1")["code"] == "OTHER"
    driver.complete(keyed)
    assert driver.error_of_save(keyed, b"1")["code"] == "OTHER"

    assert recorder.received("save") == []


@pytest.mark.full
@pytest.mark.parametrize("case", ["batch", "no key"])
def test_a_nack_leaves_out_a_checkpoint_that_has_no_single_key(driver, recorder, case):
    recorder.deliveries = [delivery(0), delivery(1)] if case == "batch" else [delivery(0, False)]
    driver.consume("orders", mode="batch" if case == "batch" else "handler")
    messages = driver.take_batch()
    assert len(messages) == len(recorder.deliveries)

    driver.finish(messages[0], "requeue", checkpoint=encoded(b"1"))

    assert {driver.settlement(message) for message in messages} == {("requeue", "ok")}
    assert {nack.checkpoint for nack in recorder.received("nack")} == {b""}
    driver.await_log("checkpoint")


@pytest.mark.full
def test_a_nack_leaves_out_a_checkpoint_that_is_too_large(driver, recorder):
    driver.consume("orders")

    driver.finish(driver.take_one(), "retry", checkpoint=encoded(bytes(MAX_CHECKPOINT + 1)))

    assert [nack.checkpoint for nack in recorder.await_received("nack")] == [b""]


@pytest.mark.full
def test_equal_checkpoints_of_two_messages_are_sent_apart(driver, recorder):
    recorder.deliveries = [delivery(number) for number in range(8)]
    driver.consume("orders")
    messages = driver.take(8)

    for message in messages:
        lease_id = message["lease_id"]
        driver.send("finish", lease_id=lease_id, action="requeue", checkpoint=encoded(b"same"))

    assert {driver.settlement(message) for message in messages} == {("requeue", "ok")}
    nacks = recorder.received("nack")
    assert [(len(nack.lease_ids), nack.checkpoint) for nack in nacks] == [(1, b"same")] * 8


def start_slow_save(driver, recorder):
    """Starts to save b"older", which is answered UNAVAILABLE until `let_saves_through`."""
    recorder.answer = lambda kind, request: (
        pb.OUTCOME_UNAVAILABLE
        if kind == "save" and request.checkpoint == b"older"
        else pb.OUTCOME_OK
    )
    driver.consume("orders")
    message = driver.take_one()
    saving = driver.start_saving(message, b"older")
    recorder.await_received("save")
    return message, saving


def let_saves_through(driver, recorder):
    # A library that does not keep the order has time to show it.
    driver.assert_no_more_start()
    recorder.answer = lambda kind, request: pb.OUTCOME_OK


@pytest.mark.full
def test_an_older_save_is_never_sent_after_a_newer_one(driver, recorder):
    message, older = start_slow_save(driver, recorder)

    newer = driver.start_saving(message, b"newer")
    let_saves_through(driver, recorder)
    driver.reply_to(older)
    driver.reply_to(newer)

    sent = [save.checkpoint for save in recorder.received("save")]
    assert set(sent[sent.index(b"newer") :]) == {b"newer"}


@pytest.mark.full
@pytest.mark.parametrize("action", ["ack", "requeue"])
def test_a_save_is_never_sent_after_the_settlement(driver, recorder, action):
    message, saving = start_slow_save(driver, recorder)

    driver.finish(message, action)
    let_saves_through(driver, recorder)
    driver.await_event("reply", id=saving)

    assert driver.settlement(message) == (action, "ok")
    kinds = [kind for kind, _ in recorder.requests if kind != "extend"]
    assert set(kinds[:-1]) == {"save"}
    assert kinds[-1] == ("ack" if action == "ack" else "nack")


@pytest.mark.full
def test_a_save_with_no_answer_does_not_hold_up_the_stop(driver, recorder):
    recorder.answer = lambda kind, _: pb.OUTCOME_UNAVAILABLE if kind == "save" else pb.OUTCOME_OK
    driver.consume("orders", stop_timeout=0.1)
    saving = driver.start_saving(driver.take_one(), b"1")
    recorder.await_received("save")

    driver.stop_consuming()

    assert driver.await_event("reply", id=saving).get("error")


@pytest.mark.full
def test_a_lease_with_thirty_days_left_overflows_no_timer(driver, recorder, own):
    proxy = own(Proxy(recorder.port))
    driver.connect(proxy).consume("orders", lease_duration=THIRTY_DAYS)
    message = driver.take_one()

    proxy.cut()
    recorder.await_received("extend")
    driver.assert_no_more_start(seconds=1)

    driver.complete(message)
    assert ids(driver.started) == ["m0"]
    assert driver.events("revoked") == []
    assert len(recorder.received("extend")) <= 3
    assert "overflow" not in driver.stderr.lower()
