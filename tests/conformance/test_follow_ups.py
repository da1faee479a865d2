"""Messages that are published with an ack."""

import hashlib
import time

import grpc
import pytest
from ackgate.v1 import gateway_pb2 as pb

from conformance.driver_process import MODES, encoded
from conformance.recording_gateway import delivery
from harness.checks import left_in

MAX_BYTES = 1 << 20


@pytest.fixture
def ship(vhost):
    return vhost.declare("ship")


def to(routing_key, message_id, **fields):
    return {"routing_key": routing_key, "message_id": message_id, **fields}


def test_only_the_follow_ups_of_the_run_that_acks_are_published(
    worker, gateway, vhost, queue, ship
):
    vhost.fill(queue, 1)
    worker.consume(queue)
    failed = worker.take_one()
    worker.publish_on_ack(failed, to(ship, "dropped"))
    worker.finish(failed, "fail", reason="no stock")

    done = worker.take_one()
    worker.publish_on_ack(done, {"routing_key": ship, "json": 7, "type": "parcel"})
    assert vhost.ready(ship) == 0
    worker.complete(done)

    parcel = vhost.take_one(ship)
    assert (parcel.body, parcel.properties.type) == (b"7", "parcel")
    assert parcel.properties.content_type == "application/json"
    assert parcel.properties.message_id
    assert left_in(vhost, gateway, ship) == []


@pytest.mark.full
@pytest.mark.parametrize("mode", MODES)
def test_follow_ups_work_in_every_mode(worker, gateway, vhost, queue, ship, mode):
    vhost.fill(queue, 1)
    message = worker.take_in(mode, queue)

    worker.publish_on_ack(message, to(ship, "a"), to(ship, "b"))
    worker.end_in(mode, message)

    assert worker.error_of_follow_up(message, to(ship, "after the ack"))["code"] == "OTHER"
    assert sorted(left_in(vhost, gateway, ship)) == ["a", "b"]


@pytest.mark.full
def test_a_follow_up_can_be_scheduled(worker, vhost, queue, ship):
    vhost.fill(queue, 1)
    message = worker.take_in("handler", queue)
    due = time.time() + 1.5

    worker.publish_on_ack(message, to(ship, "soon", deliver_at=due), to(ship, "later", delay=3600))
    worker.complete(message)

    assert vhost.take_one(ship).properties.message_id == "soon"
    assert time.time() >= due
    reply = worker.call("cancel_scheduled", routing_key=ship, message_ids=["later"])
    assert reply["outcomes"] == ["cancelled"]


@pytest.mark.full
def test_follow_ups_go_with_the_ack_to_another_gateway(
    driver, gateway, start_gateway, vhost, queue, ship
):
    other = start_gateway()
    vhost.fill(queue, 1)
    message = driver.connect(gateway, other).take_in("handler", queue)
    driver.publish_on_ack(message, to(ship, "parcel"))

    gateway.kill()
    driver.complete(message)

    driver.stop_consuming()
    assert left_in(vhost, other, ship) == ["parcel"]


@pytest.mark.full
def test_a_replaced_workers_follow_ups_are_not_published(worker, gateway, vhost, queue, ship):
    vhost.fill(queue, 1)
    [old] = worker.call("lease", queue=queue, wait=20, lease_duration=1)["messages"]
    new = worker.take_in("lease", queue)
    worker.publish_on_ack(old, to(ship, "old"))
    worker.publish_on_ack(new, to(ship, "new"))

    assert (worker.settle(new), worker.settle(old)) == ("ok", "late")

    assert left_in(vhost, gateway, ship) == ["new"]


@pytest.fixture
def restricted(start_gateway, driver, queue, ship):
    """The driver is connected to it, and may publish only to `ship`."""
    digest = hashlib.sha256(b"shop-token").hexdigest()
    shop = {"name": "shop", "token_sha256": digest, "consume": [queue], "publish": [f"/{ship}"]}
    gateway = start_gateway(clients=[shop], defaults={"retry_delays": ["100ms"]})
    driver.connect(gateway, token="shop-token")
    return gateway


@pytest.mark.full
def test_a_refused_route_fails_the_attempt_and_nothing_else(driver, restricted, vhost, queue, ship):
    vhost.fill(queue, 2)
    driver.consume(queue)
    refused, bystander = driver.take(2)

    driver.publish_on_ack(refused, to(ship, "half"), to("payroll", "raise"))
    driver.finish(refused)

    assert driver.settlement(refused) == ("retry", "ok")
    driver.await_log("payroll")
    again = driver.take_one()
    assert (again["message_id"], again["attempt"]) == ("m0", 2)
    assert "payroll" in again["last_failure"]
    driver.publish_on_ack(again, to(ship, "whole"))
    driver.complete(again, bystander)
    driver.stop_consuming()
    assert driver.events("revoked") == []
    assert left_in(vhost, restricted, ship) == ["whole"]


@pytest.mark.full
@pytest.mark.parametrize("mode", ["manual", "lease"])
def test_an_ack_whose_route_is_refused_returns_gone(driver, restricted, vhost, queue, mode):
    vhost.fill(queue, 1)
    message = driver.take_in(mode, queue)
    driver.publish_on_ack(message, to("payroll", "raise"))

    assert driver.settle(message) == "gone"

    again = driver.take_in(mode, queue) if mode == "lease" else driver.take_one()
    assert again["attempt"] == 2
    assert "payroll" in again["last_failure"]


@pytest.mark.full
@pytest.mark.parametrize("code", ["PERMISSION_DENIED", "INVALID_ARGUMENT"])
def test_a_refusal_on_a_route_that_has_worked_does_not_end_the_consumer(driver, recorder, code):
    """A library may know the route by now, and so send the ack on the stream."""
    recorder.deliveries = [delivery(number) for number in range(3)]
    driver.consume("orders")
    accepted, refused, bystander = driver.take(3)
    for message in accepted, refused:
        driver.publish_on_ack(message, to("ship", message["message_id"]))
    driver.complete(accepted)
    recorder.answer = lambda kind, request: (
        grpc.StatusCode[code] if kind == "ack" and request.publications else pb.OUTCOME_OK
    )

    driver.finish(refused)

    assert driver.settlement(refused) == ("retry", "ok")
    [nack] = recorder.received("nack")
    assert nack.action == pb.NACK_ACTION_RETRY
    assert "the script refuses this" in nack.reason
    tries = [ack for ack in recorder.received("ack") if refused["lease_id"] in ack.lease_ids]
    assert [len(ack.publications) for ack in tries] in ([1], [1, 1])
    driver.complete(bystander)
    driver.assert_no_more_start()
    assert driver.consuming
    driver.stop_consuming()


@pytest.mark.full
def test_each_ack_with_follow_ups_goes_alone_and_is_repeated_unchanged(driver, recorder):
    recorder.deliveries = [delivery(number) for number in range(4)]
    tried = set()

    def unavailable_at_first(kind, request):
        if kind != "ack" or not request.publications or request.lease_ids[0] in tried:
            return pb.OUTCOME_OK
        tried.add(request.lease_ids[0])
        return pb.OUTCOME_UNAVAILABLE

    recorder.answer = unavailable_at_first
    driver.consume("orders", mode="batch")
    batch = driver.take_batch()
    for message in batch[:2]:
        driver.publish_on_ack(message, {"routing_key": "ship", "json": message["message_id"]})

    driver.finish(batch[0])

    assert [driver.settlement(message) for message in batch] == [("ack", "ok")] * 4
    for number in range(2):
        acks = [ack for ack in recorder.received("ack") if f"lease-{number}" in ack.lease_ids]
        assert [len(ack.lease_ids) for ack in acks] == [1, 1]
        assert acks[0].publications == acks[1].publications
        [follow_up] = acks[0].publications
        # The gateway derives the ID from the message's key.
        assert (follow_up.message.body, follow_up.message.message_id) == (b'"m%d"' % number, "")


@pytest.mark.full
def test_a_hundred_follow_ups_fit_and_one_more_does_not(worker, gateway, vhost, queue, ship):
    vhost.fill(queue, 1)
    message = worker.take_in("handler", queue)
    worker.publish_on_ack(message, *[{"routing_key": ship}] * 100)

    assert worker.error_of_follow_up(message, to(ship, "one more"))["code"] == "OTHER"

    worker.complete(message)
    assert len(set(left_in(vhost, gateway, ship)) - {"one more"}) == 100


@pytest.mark.full
def test_a_mebibyte_of_follow_ups_fits_and_one_byte_more_does_not(worker, vhost, queue, ship):
    def of_size(message_id, size):
        sample = pb.Publication(
            routing_key=ship, message={"message_id": message_id, "body": bytes(size)}
        )
        return to(ship, message_id, body=encoded(bytes(2 * size - sample.ByteSize())))

    vhost.fill(queue, 1)
    message = worker.take_in("handler", queue)
    worker.publish_on_ack(message, of_size("a", MAX_BYTES // 2))

    assert worker.error_of_follow_up(message, of_size("b", MAX_BYTES // 2 + 1))["code"] == "OTHER"
    worker.publish_on_ack(message, of_size("c", MAX_BYTES // 2))

    worker.complete(message)
    assert sorted(each.properties.message_id for each in vhost.take(ship, 2)) == ["a", "c"]


@pytest.mark.full
def test_a_bad_follow_up_fails_at_the_call(driver, recorder):
    driver.consume("orders")
    message = driver.take_one()

    for bad in [
        {"routing_key": "é" * 128},
        {"exchange": "x" * 256},
        {"message_id": "x" * 256},
        {"ttl": -1},
        {"delay": -1},
        {"delay": 367 * 24 * 3600},
        {"delay": 1, "deliver_at": time.time() + 1},
    ]:
        assert driver.error_of_follow_up(message, to("ship", "m") | bad)["code"] == "OTHER", bad

    driver.complete(message)
    assert [len(ack.publications) for ack in recorder.received("ack")] == [0]
