"""The state that a consumer reports, as to a readiness probe."""

import re
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from types import SimpleNamespace

import grpc
import pytest
from ackgate.v1 import gateway_pb2 as pb
from ackgate.v1 import gateway_pb2_grpc as rpc

from harness.process import LOOPBACK


class SteeredGateway(rpc.GatewayServiceServicer):
    """Its newest stream sends what the test gives it, and nothing else."""

    def __init__(self):
        self.streams = []

    def Consume(self, requests, context):
        next(requests)
        responses = SimpleQueue()
        context.add_callback(lambda: responses.put(None))
        self.streams.append(responses)
        yield from iter(responses.get, None)
        context.abort(grpc.StatusCode.UNAVAILABLE, "the script ends this")

    def subscribed(self):
        settings = {"prefetch": 10, "heartbeat_interval": {"seconds": 60}}
        self.streams[-1].put(pb.ConsumeResponse(subscribed=settings))

    def notice(self, state, detail=""):
        self.streams[-1].put(pb.ConsumeResponse(notice={"state": state, "detail": detail}))

    def end_stream(self):
        self.streams[-1].put(None)


@pytest.fixture
def steered(driver):
    """The driver's consumer has a stream to it, which is not yet answered."""
    gateway = SteeredGateway()
    server = grpc.server(ThreadPoolExecutor(4))
    rpc.add_GatewayServiceServicer_to_server(gateway, server)
    port = server.add_insecure_port(f"{LOOPBACK}:0")
    server.start()
    try:
        driver.connect(SimpleNamespace(address=f"{LOOPBACK}:{port}")).consume("orders")
        driver.wait_for(lambda: gateway.streams, "a stream")
        yield gateway
    finally:
        server.stop(None).wait()


def test_the_state_follows_the_gateways_notices(driver, steered):
    assert driver.await_state("connecting") == ("connecting", "", "")
    steered.subscribed()
    assert driver.await_state("flowing") == ("flowing", "", "")

    for state, reason in [
        (pb.STREAM_STATE_STORE_DOWN, "store_down"),
        (99, "unknown"),
        (pb.STREAM_STATE_PAUSED, "paused"),
    ]:
        steered.notice(state, "the cause")
        assert driver.await_state("stalled", reason) == ("stalled", reason, "the cause")

    steered.notice(pb.STREAM_STATE_FLOWING, "all is well")
    assert driver.await_state("flowing") == ("flowing", "", "")


def test_a_stall_outlasts_a_pause_and_the_answer_to_a_flow(driver, steered):
    steered.subscribed()
    steered.notice(pb.STREAM_STATE_BROKER_DOWN)
    driver.await_state("stalled", "broker_down")

    driver.call("pause")
    assert driver.state() == ("paused", "", "")
    driver.call("resume")
    steered.subscribed()

    driver.assert_no_more_start()
    assert driver.state() == ("stalled", "broker_down", "")


@pytest.mark.matrix
@pytest.mark.parametrize("ending", ["error", "drain"])
def test_a_new_stream_forgets_the_stall_of_the_last(driver, steered, ending):
    steered.subscribed()
    steered.notice(pb.STREAM_STATE_STORE_DOWN)
    driver.await_state("stalled", "store_down")

    if ending == "drain":
        steered.notice(pb.STREAM_STATE_DRAINING, "the script ends this")
    else:
        steered.end_stream()
    driver.wait_for(lambda: len(steered.streams) == 2, "a second stream")
    driver.await_state("connecting", detail="the script ends this")

    steered.subscribed()
    assert driver.await_state("flowing") == ("flowing", "", "")


@pytest.mark.full
def test_the_state_follows_a_gateway_that_dies_and_returns(worker, gateway, queue):
    worker.consume(queue)
    worker.await_state("flowing")

    gateway.kill()
    _, _, why = worker.await_state("connecting")
    assert why
    gateway.start()
    worker.await_state("flowing")

    worker.stop_consuming()
    assert worker.state() == ("stopped", "", "")
    assert "has failed" not in worker.stderr


def test_a_consumer_that_waits_for_its_queue_says_so(worker, vhost):
    worker.consume("not-yet", wait_for_queue=True)
    worker.await_state("connecting", detail="not-yet")

    vhost.declare("not-yet", "classic")

    assert worker.await_state("flowing") == ("flowing", "", "")


def test_a_failed_consumer_gives_its_error_and_logs_it_once(worker):
    worker.consume("missing")
    assert worker.await_end()["code"] == "NOT_FOUND"
    worker.call("pause")

    status, _, detail = worker.state()

    assert status == "failed"
    assert "missing" in detail
    [line] = [line for line in worker.stderr.splitlines() if "has failed" in line]
    assert "missing" in line
    assert re.search("error|severe", line.partition("has failed")[0], re.IGNORECASE)
