"""Order by key: consuming an ordered queue, and publishing with `ordered`."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import pytest
from ackgate.v1 import gateway_pb2 as pb
from ackgate.v1 import gateway_pb2_grpc as rpc

from conformance.driver_process import Driver, ids
from harness.broker import Vhost
from harness.gateway import Gateway
from harness.process import LOOPBACK

CONFIRMED, UNKNOWN = pb.PUBLISH_OUTCOME_CONFIRMED, pb.PUBLISH_OUTCOME_UNKNOWN
REFUSED, UNROUTABLE = pb.PUBLISH_OUTCOME_REFUSED, pb.PUBLISH_OUTCOME_UNROUTABLE
UNAVAILABLE = grpc.StatusCode.UNAVAILABLE

# A call's status, or the outcomes of its first messages. The other messages are NOT_SENT.
Answer = grpc.StatusCode | list[int]


def events(queue: str, accounts: int, each: int) -> list[dict[str, Any]]:
    """An account's events are next to each other, so an unordered queue runs them together."""
    return [
        {"routing_key": queue, "json": {"account": f"a{account}", "number": number}}
        for account in range(accounts)
        for number in range(each)
    ]


def numbered(count: int, queue: str = "orders") -> list[dict[str, Any]]:
    return [{"routing_key": queue, "message_id": f"m{n}"} for n in range(count)]


@pytest.fixture
def ordered_worker(driver: Driver, start_gateway: Callable[..., Gateway], queue: str) -> Driver:
    settings = {"order_key": "json:/account", "retry_delays": ["100ms"]}
    driver.connect(start_gateway(queues={queue: settings}))
    return driver


def test_each_account_runs_in_order_through_failures(ordered_worker: Driver, queue: str) -> None:
    worker = ordered_worker
    worker.call("publish", messages=events(queue, accounts=40, each=10), ordered=True)
    worker.consume(queue, concurrency=16)
    done = {f"a{account}": 0 for account in range(40)}
    seen = failures = 0

    # In each round, as many handlers start as can. They all wait until the round's end.
    while unfinished := sum(count < 10 for count in done.values()):
        worker.await_events(seen + min(16, unfinished), "started")
        running = worker.started[seen:]
        seen += len(running)
        assert len({message["order_key"] for message in running}) == len(running)
        for message in running:
            account, number = message["json"]["account"], message["json"]["number"]
            assert (message["order_key"], number) == (account, done[account])
            if message["attempt"] == 1 and (int(account[1:]) + number) % 7 == 0:
                failures += 1
                worker.send("finish", lease_id=message["lease_id"], action="fail", reason="busy")
            else:
                done[account] += 1
                worker.send("finish", lease_id=message["lease_id"], action="ack")

    worker.await_events(400, "settled", action="ack", outcome="ok")
    assert failures > 0
    assert len(worker.started) == 400 + failures


def test_a_batch_does_not_wait_for_more_of_its_key(ordered_worker: Driver, queue: str) -> None:
    worker = ordered_worker
    sent = worker.call("publish", messages=events(queue, accounts=1, each=50), ordered=True)

    worker.consume(queue, mode="batch", concurrency=4, auto=True)
    worker.await_events(50, "settled", action="ack", outcome="ok")

    batches = [ids(event["messages"]) for event in worker.events("started")]
    assert batches == [[message_id] for message_id in sent["message_ids"]]


def test_publishing_stops_at_a_full_queue(worker: Driver, vhost: Vhost) -> None:
    limit = {"x-max-length": 3, "x-overflow": "reject-publish"}
    full, other = vhost.declare("full", arguments=limit), vhost.declare("other")
    messages = [*numbered(5, full), {"routing_key": other}]

    error = worker.error_of("publish", messages=messages, ordered=True)

    assert error["outcomes"] == ["confirmed"] * 3 + ["refused"] + ["not_sent"] * 2
    assert [taken.properties.message_id for taken in vhost.take(full, 3)] == ["m0", "m1", "m2"]
    assert vhost.ready(full) == vhost.ready(other) == 0


class ScriptedGateway(rpc.GatewayServiceServicer):
    """Gives its answers in turn, and repeats the last."""

    def __init__(self) -> None:
        self.address = ""
        self.answers: list[Answer] = []
        self.seconds_per_call = 0.0
        self.calls: list[list[str]] = []
        self._in_flight = threading.Lock()

    def Publish(self, request: Any, context: grpc.ServicerContext) -> Any:
        if not (request.ordered and self._in_flight.acquire(blocking=False)):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "not ordered, or two calls at once")
        answer = self.answers[min(len(self.calls), len(self.answers) - 1)]
        self.calls.append([each.message.message_id for each in request.publications])
        cancelled = threading.Event()
        context.add_callback(cancelled.set)
        cancelled.wait(self.seconds_per_call)
        self._in_flight.release()
        if isinstance(answer, grpc.StatusCode):
            context.abort(answer, "as scripted")
        count = len(request.publications)
        outcomes = [*answer, *[pb.PUBLISH_OUTCOME_NOT_SENT] * count][:count]
        return pb.PublishResponse(results=[{"outcome": outcome} for outcome in outcomes])

    def play(self, *answers: Answer) -> None:
        self.answers, self.calls = list(answers), []


@pytest.fixture
def scripted() -> Iterator[ScriptedGateway]:
    gateway = ScriptedGateway()
    server = grpc.server(ThreadPoolExecutor(4))
    rpc.add_GatewayServiceServicer_to_server(gateway, server)
    gateway.address = f"{LOOPBACK}:{server.add_insecure_port(f'{LOOPBACK}:0')}"
    server.start()
    yield gateway
    server.stop(None).wait()


def test_publishing_resumes_at_the_first_unconfirmed_message(
    driver: Driver, scripted: ScriptedGateway
) -> None:
    scripted.play([CONFIRMED, UNKNOWN], [UNKNOWN], [CONFIRMED], UNAVAILABLE, [], [CONFIRMED] * 1000)
    driver.connect(scripted)

    reply = driver.call("publish", messages=[{"routing_key": "orders"}] * 1002, ordered=True)

    sent = reply["message_ids"]
    first_part = [sent[start:1000] for start in (0, 1, 1, 2, 2, 2)]
    assert scripted.calls == [*first_part, sent[1000:]]


def test_publishing_sends_nothing_after_a_failure(
    driver: Driver, scripted: ScriptedGateway
) -> None:
    driver.connect(scripted)

    def outcomes(count: int, *answers: Answer) -> list[str]:
        scripted.play(*answers)
        error = driver.error_of("publish", messages=numbered(count), ordered=True)
        assert len(scripted.calls) == len(answers)
        return list(error["outcomes"])

    assert outcomes(1002, [CONFIRMED, REFUSED]) == ["confirmed", "refused"] + ["not_sent"] * 1000
    assert outcomes(1001, [CONFIRMED] * 999 + [REFUSED])[-2:] == ["refused", "not_sent"]
    assert outcomes(2, [UNROUTABLE]) == ["unroutable", "not_sent"]
    assert outcomes(2, [CONFIRMED], grpc.StatusCode.PERMISSION_DENIED) == ["confirmed", "not_sent"]
    # The failed call may have published the second message.
    assert outcomes(2, UNAVAILABLE, [REFUSED]) == ["refused", "unknown"]
    # An older gateway ignores `ordered`. To send the first again would put it after the second.
    assert outcomes(2, [UNKNOWN, CONFIRMED]) == ["unknown", "confirmed"]


def test_the_timeout_ends_only_a_publish_that_makes_no_progress(
    driver: Driver, scripted: ScriptedGateway
) -> None:
    driver.connect(scripted, timeout=0.2)
    scripted.seconds_per_call = 0.3

    scripted.play([CONFIRMED])
    driver.call("publish", messages=numbered(3), ordered=True)
    assert scripted.calls == [["m0", "m1", "m2"], ["m1", "m2"], ["m2"]]

    scripted.play([CONFIRMED], [UNKNOWN])
    error = driver.error_of("publish", messages=numbered(3), ordered=True)
    assert error["outcomes"] == ["confirmed", "unknown", "not_sent"]

    scripted.play(UNAVAILABLE)
    error = driver.error_of("publish", messages=numbered(1001), ordered=True)
    assert error["outcomes"] == ["unknown"] * 1000 + ["not_sent"]
