"""Answers that a real gateway gives only rarely, here from a scripted one."""

import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
from ackgate.v1 import gateway_pb2 as pb
from ackgate.v1 import gateway_pb2_grpc as rpc

from harness.process import LOOPBACK


class ScriptedGateway(rpc.GatewayServiceServicer):
    def __init__(self):
        self.publishes = 0
        self.client_ids = []

    def Publish(self, request, context):
        self.publishes += 1
        unknown = pb.PublishResult(outcome=pb.PUBLISH_OUTCOME_UNKNOWN, detail="no answer")
        return pb.PublishResponse(results=[unknown] * len(request.publications))

    def DeclareQueue(self, request, context):
        return pb.DeclareQueueResponse(differences=["its type is classic", "shop is a fanout"])

    def Lease(self, request, context):
        self.client_ids.append(request.client_id)
        return pb.LeaseResponse()

    def Consume(self, requests, context):
        self.client_ids.append(next(requests).subscribe.client_id)
        subscribed = pb.Subscribed(prefetch=10, heartbeat_interval={"seconds": 60})
        yield pb.ConsumeResponse(subscribed=subscribed)
        yield pb.ConsumeResponse(notice={"state": pb.STREAM_STATE_ISOLATING, "detail": "alone"})
        yield pb.ConsumeResponse(notice={"state": pb.STREAM_STATE_ORDER_BLOCKED, "detail": "a key"})
        yield pb.ConsumeResponse(notice={"state": pb.STREAM_STATE_BLOCKED, "detail": "an alarm"})
        for _ in requests:
            pass


@pytest.fixture
def scripted(driver):
    """The driver is connected to it, at three addresses."""
    gateway = ScriptedGateway()
    server = grpc.server(ThreadPoolExecutor(4))
    rpc.add_GatewayServiceServicer_to_server(gateway, server)
    ports = [server.add_insecure_port(f"{LOOPBACK}:0") for _ in range(3)]
    server.start()
    driver.connect(*(SimpleNamespace(address=f"{LOOPBACK}:{port}") for port in ports), timeout=5)
    yield gateway
    server.stop(None).wait()


def is_warning(driver, text):
    [line] = [line for line in driver.stderr.splitlines() if text in line]
    return "warn" in line.lower()


def test_unknown_publications_are_sent_again_ever_more_slowly(driver, scripted):
    error = driver.error_of("publish", messages=[{"routing_key": "orders"}] * 2)

    assert error["outcomes"] == ["unknown"] * 2
    # The shortest pauses are 50, 100, 200, 400, 800, 1,600 and 2,500 ms.
    assert 2 <= scripted.publishes <= 7


def test_each_difference_in_a_declaration_is_a_warning(driver, scripted):
    assert not driver.call("declare_queue", queue="orders")["created"]

    assert is_warning(driver, "its type is classic")
    assert is_warning(driver, "shop is a fanout")


def test_running_a_suspect_alone_is_no_warning(driver, scripted):
    driver.consume("orders")
    driver.await_log("an alarm")

    assert not is_warning(driver, "ISOLATING")
    assert is_warning(driver, "an alarm")


def test_a_blocked_order_is_a_warning(driver, scripted):
    driver.consume("orders")
    driver.await_log("an alarm")

    assert is_warning(driver, "ORDER_BLOCKED")


def test_a_process_has_one_id_that_its_host_and_number_do_not_decide(driver, scripted):
    driver.call("lease", queue="orders")
    driver.consume("orders")
    driver.await_log("an alarm")

    [client_id] = set(scripted.client_ids)
    assert re.fullmatch(rf".+-{driver.pid}-[0-9a-f]{{8}}", client_id)
