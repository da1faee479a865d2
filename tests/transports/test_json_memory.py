"""Bad and large JSON calls, under a small `memory_limit`."""

import json
import random
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from harness.process import LOOPBACK
from harness.waiting import WAIT_TIMEOUT, eventually
from operating.support import metrics
from production.support import MIB, assert_within_bound
from transports.support import SERVICE, b64, call, post

pytestmark = pytest.mark.xdist_group("memory")

LIMIT = 32 * MIB
HEADERS = {"h": {"listValue": {"values": [{"doubleValue": 1.5}, {"tableValue": {}}]}}}
MESSAGE = {"body": "e30=", "ttl": "1s", "priority": 1, "timestamp": "5", "headers": HEADERS}
PUBLICATION = {"routingKey": "other", "message": MESSAGE, "deliverAt": "2000-01-01T00:00:00Z"}
REQUESTS = {
    "Lease": {"queue": "orders", "maxMessages": 2, "retry": {"delays": ["1s"]}},
    "Ack": {"queue": "orders", "leaseIds": ["a"], "publications": [PUBLICATION]},
    "Nack": {"queue": "orders", "leaseIds": ["a"], "action": "NACK_ACTION_SNOOZE", "delay": "1s"},
    "Extend": {"queue": "orders", "leaseIds": ["a"], "leaseDuration": "1s", "checkpoint": "AA=="},
    "Publish": {"publications": [PUBLICATION], "allowUnroutable": True},
    "CancelScheduled": {"routingKey": "orders", "messageIds": ["a"]},
    "GetQueue": {"queue": "orders"},
}
VALUES = [
    *(None, True, -1, 2**31, 2**64, 1e308, "", "\0", "NaN", "é" * 300, [], {}, [None], [[]]),
    *("-1s", "315576000000s", "-315576000000.999999999s", "9999-12-31T23:59:59Z", {"": {}}),
]


def with_a_wrong_value(value, rng):
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.1:
        return rng.choice(VALUES)
    changed = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    changed[key] = with_a_wrong_value(value[key], rng)
    return changed


def with_wrong_bytes(data, rng):
    at = rng.randrange(len(data))
    wrong = rng.choice([b"", b'"', b"{", b"]", b"\\ud800", b"\xff", b"\r\n", rng.randbytes(3)])
    return data[:at] + wrong + data[at + rng.randrange(3) :]


@pytest.fixture
def gateway(start_gateway, vhost, classic_queue):
    gateway = start_gateway(memory_limit=LIMIT)
    yield gateway
    eventually(lambda: metrics(gateway)["ackgate_request_memory_bytes"] == 0, "no call to be left")
    assert_within_bound(gateway, LIMIT, 3 * MIB)
    assert call(gateway, "DeclareQueue", queue="afterwards") == {"created": True}


@pytest.mark.parametrize("count", [600, pytest.param(20_000, marks=pytest.mark.full)])
def test_changed_requests_get_an_answer_or_a_clear_error(gateway, count):
    rng, statuses = random.Random(count), Counter()
    for _ in range(count):
        method, request = rng.choice(list(REQUESTS.items()))
        body = json.dumps(with_a_wrong_value(request, rng)).encode()
        status, answer = post(gateway, method, rng.choice([body, with_wrong_bytes(body, rng)]))
        assert status == 200 or (status in (400, 404) and answer["message"]), (body, answer)
        statuses[status] += 1

    assert min(statuses[200], statuses[400]) > count / 50


def test_changed_http(gateway):
    rng, answered = random.Random(1), 0
    head = f"POST {SERVICE}/GetQueue HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
    ends = ["Content-Length: 2\r\n\r\n{}", "Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"]
    ends += [f"Content-Length: {2**63}\r\n\r\n{{", f"Long: {'x' * 99_999}\r\n\r\n"]
    for _ in range(200):
        with socket.create_connection((LOOPBACK, gateway.port), 0.05) as caller, suppress(OSError):
            caller.sendall(with_wrong_bytes(f"{head}\r\n{rng.choice(ends)}".encode(), rng))
            answered += caller.recv(10).startswith(b"HTTP/1.1 4")

    assert answered


def test_requests_that_decode_to_many_times_their_size(gateway):
    def many(entry, count):
        return ",".join([entry] * count)

    arguments = many('{"tableValue":{"fields":{"":{}}}}', 60_000)
    bodies = [
        ("Publish", f'{{"publications":[{many("{}", 1_000_000)}]}}'),
        ("Ack", f'{{"leaseIds":[{many(chr(34) * 2, 1_000_000)}]}}'),
        ("DeclareQueue", f'{{"arguments":{{"x":{{"listValue":{{"values":[{arguments}]}}}}}}}}'),
        ("Nack", json.dumps({"reason": "x" * 30 * MIB})),
        ("Lease", "[" * 3 * MIB),
    ]
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda request: post(gateway, *request), bodies * 4))

    assert {status for status, _ in answers} <= {400, 429}


def test_large_answers_that_are_not_read(gateway, vhost):
    body = bytes(3 * MIB)
    names = vhost.fill("orders", 24, body)
    request = '{"queue": "orders", "wait": "10s", "leaseDuration": "5s"}'
    head = f"POST {SERVICE}/Lease HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
    callers = [socket.create_connection((LOOPBACK, gateway.port), WAIT_TIMEOUT) for _ in names]
    for caller in callers:
        caller.sendall(f"{head}\r\nContent-Length: {len(request)}\r\n\r\n{request}".encode())

    assert {caller.recv(12)[-3:] for caller in callers} == {b"200", b"429"}

    for caller in callers:
        caller.close()
    left = set(names)
    while left:
        status, answer = post(gateway, "Lease", {"queue": "orders", "wait": "30s"})
        for delivery in answer["deliveries"] if status == 200 else []:
            assert delivery["message"]["body"] == b64(body)
            left.remove(delivery["message"]["messageId"])
            post(gateway, "Ack", {"queue": "orders", "leaseIds": [delivery["leaseId"]]})
