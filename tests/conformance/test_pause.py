"""A consumer that is paused and resumed."""

import pytest

from conformance.driver_process import ids
from conformance.recording_gateway import delivery
from harness.checks import left_in


@pytest.mark.parametrize(
    "mode", ["handler", *(pytest.param(m, marks=pytest.mark.full) for m in ("batch", "manual"))]
)
def test_a_pause_lets_running_work_finish_and_starts_no_more(worker, vhost, queue, mode):
    vhost.fill(queue, 1)
    running = worker.take_in(mode, queue)

    worker.call("pause")
    worker.call("pause")
    vhost.fill(queue, ["later"])
    worker.end_in(mode, running)
    worker.assert_no_more_start()
    assert worker.state() == ("paused", "", "")

    worker.call("resume")
    worker.call("resume")
    later = worker.take_one()
    assert (later["message_id"], later["attempt"]) == ("later", 1)
    assert worker.state() == ("flowing", "", "")


def test_a_pause_requeues_what_has_not_started(driver, recorder):
    recorder.deliveries = [delivery(0), delivery(1)]
    driver.consume("orders", concurrency=1)
    running = driver.take_one()

    driver.call("pause")

    assert driver.settlement({"lease_id": "lease-1"}) == ("requeue", "ok")
    driver.complete(running)
    driver.assert_no_more_start()


@pytest.mark.full
def test_another_worker_gets_a_paused_consumers_messages(worker, gateway, vhost, queue):
    vhost.fill(queue, 2)
    worker.consume(queue, concurrency=1)
    running = worker.take_one()

    worker.call("pause")
    worker.call("set_concurrency", concurrency=5)
    worker.complete(running)

    other = gateway.client.lease_one(queue)
    assert (other.message.message_id, other.attempt) == ("m1", 1)
    assert ids(worker.started) == ["m0"]


@pytest.mark.full
@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_a_pause_outlasts_its_gateway(worker, gateway, vhost, queue, ending):
    worker.consume(queue)
    worker.await_state("flowing")
    worker.call("pause")

    getattr(gateway, ending)()
    vhost.fill(queue, 1)
    gateway.start().await_ready()
    worker.assert_no_more_start(seconds=2)
    assert worker.state() == ("paused", "", "")

    worker.call("resume")
    assert worker.take_one()["attempt"] == 1


def test_a_paused_consumer_can_stop(worker, gateway, vhost, queue):
    vhost.fill(queue, 2)
    worker.consume(queue, concurrency=1)
    running = worker.take_one()
    worker.call("pause")

    worker.call("stop")
    worker.call("resume")
    worker.complete(running)

    assert not worker.await_end()
    assert worker.state() == ("stopped", "", "")
    assert ids(worker.started) == ["m0"]
    assert left_in(vhost, gateway, queue) == ["m1"]


@pytest.mark.full
def test_a_paused_consumer_with_no_gateway_can_stop(worker, gateway, queue):
    worker.consume(queue)
    worker.await_state("flowing")
    gateway.kill()
    worker.await_state("connecting")
    worker.call("pause")

    worker.stop_consuming()

    assert worker.state() == ("stopped", "", "")


@pytest.mark.full
def test_many_pauses_cost_no_attempt_and_run_nothing_twice(worker, vhost, queue):
    worker.consume(queue, auto=True, max_attempts=1)
    worker.await_state("flowing")

    sent = []
    for turn in range(10):
        sent += vhost.fill(queue, [f"m{turn}-{n}" for n in range(30)])
        worker.call("pause")
        worker.call("resume")

    worker.await_events(len(sent), "settled", action="ack", outcome="ok")
    assert sorted(ids(worker.started)) == sorted(sent)
    assert {message["attempt"] for message in worker.started} == {1}
