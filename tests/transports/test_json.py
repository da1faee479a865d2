"""The unary calls as JSON, on the gRPC port."""

import gzip
import importlib
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from connectrpc.code import Code
from connectrpc.errors import ConnectError

from harness import web
from harness.api import pb
from harness.certificates import Certificates
from harness.checks import left_in
from harness.process import LOOPBACK, ROOT, tool
from harness.waiting import WAIT_TIMEOUT, eventually
from operating.support import UNSAFE_TEXT, metrics
from production.support import client_entry
from transports.support import JSON, SERVICE, b64, call, dead_letter, post


def outcomes(answer):
    return [result["outcome"] for result in answer["results"]]


def test_every_call(gateway, vhost):
    assert call(gateway, "DeclareQueue", queue="orders") == {"created": True}
    headers = {"tenant": {"stringValue": UNSAFE_TEXT}, "n": {"intValue": "-7"}}
    message = {"body": b64(bytes(range(256))), "messageId": "a", "headers": headers}
    later = {"routing_key": "orders", "message": {"message_id": "b"}, "delay": "3600s"}
    publications = [{"routingKey": "orders", "message": message}, later]
    assert call(gateway, "Publish", publications=publications)["allConfirmed"]
    cancelled = call(gateway, "CancelScheduled", routingKey="orders", messageIds=["b"])
    assert outcomes(cancelled) == ["CANCEL_OUTCOME_CANCELLED"]
    assert call(gateway, "GetQueue", queue="orders") == {"ready": "1"}

    [first] = call(gateway, "Lease", queue="orders", wait="30s")["deliveries"]
    assert first["message"] == message
    lease = {"queue": "orders", "leaseIds": [first["leaseId"]]}
    assert outcomes(call(gateway, "Extend", **lease, checkpoint=b64(b"half"))) == ["OUTCOME_OK"]
    assert outcomes(call(gateway, "Nack", **lease, delay="0.1s", reason="no")) == ["OUTCOME_OK"]
    [second] = call(gateway, "Lease", queue="orders", wait="30s")["deliveries"]
    assert (second["attempt"], second["lastFailure"]) == (2, "no")
    assert second["checkpoint"] == b64(b"half")
    assert int(second["fence"]) > int(first["fence"])
    acked = call(gateway, "Ack", queue="orders", leaseIds=[second["leaseId"], "x"])
    assert outcomes(acked) == ["OUTCOME_OK", "OUTCOME_INVALID"]
    empty = call(gateway, "Lease", queue="orders")
    assert empty == {"leaseDuration": "30s", "maxHold": "1500s", "maxAttempts": 5}
    assert left_in(vhost, gateway, "orders") == []


def test_an_error_names_its_cause(start_gateway, quorum_queue):
    gateway = start_gateway(max_request_size="1MiB")
    nested = '{"listValue": {"values": [' * 200 + "]}}" * 200
    for method, body, status, code, word in [
        ("Lease", {"queue": "orders", "wiat": "1s"}, 400, "invalid_argument", "'wiat'"),
        ("Lease", {"queue": "orders", "wait": 20}, 400, "invalid_argument", "at wait"),
        ("Lease", {"queue": "orders", "wait": "2m"}, 400, "invalid_argument", "at wait"),
        ("Lease", {"queue": "orders", "wait": "61s"}, 400, "invalid_argument", "wait"),
        ("Lease", '{"queue": "orders",}', 400, "invalid_argument", "column 20"),
        ("Lease", '{"queue": "orders"} x', 400, "invalid_argument", "trailing"),
        ("Lease", "", 400, "invalid_argument", "EOF"),
        ("Lease", {"queue": "odrers"}, 404, "not_found", "odrers"),
        ("Lease", {"queue": "q", "maxResponseBytes": 1 << 30}, 400, "invalid_argument", "allows"),
        ("Nack", {"action": "REJECT"}, 400, "invalid_argument", "REJECT"),
        ("Ack", {"leaseIds": [""] * 10_001}, 400, "invalid_argument", "10001"),
        ("Publish", {"publications": [{"message": {"body": "{}"}}]}, 400, None, "[0].message.body"),
        ("DeclareQueue", f'{{"arguments": {{"x": {nested}}}}}', 400, None, "recursion"),
        ("Publish", " " * (8 << 20), 400, "out_of_range", "max_request_size"),
        ("Consume", {}, 404, "unimplemented", "Lease"),
    ]:
        found, answer = post(gateway, method, body)
        assert (found, answer["code"]) == (status, code or "invalid_argument"), answer
        assert word in answer["message"]

    assert web.request(gateway.address, f"{SERVICE}/Lease").headers["Allow"] == "POST"
    assert post(gateway, "Lease", {}, Content_Encoding="br")[0] == 501
    for body, word in [
        (b'{"queue": "orders"}', "gzip"),
        (gzip.compress(bytes(50 << 20)), "too large"),
    ]:
        status, answer = post(gateway, "Lease", body, Content_Encoding="gzip")
        assert (status, word in answer["message"]) == (400, True)
    waiting = {"queue": "orders", "wait": "60s"}
    assert post(gateway, "Lease", waiting, Connect_Timeout_Ms="50")[0] == 504


def test_tokens_and_rights_are_those_of_grpc(start_gateway, quorum_queue):
    gateway = start_gateway(clients=[client_entry("shop", "token", consume=["orders"])])

    def status(queue, **headers):
        return post(gateway, "Lease", {"queue": queue}, **headers)[0]

    assert status("orders") == status("orders", Authorization="Bearer other") == 401
    assert status("payments", Authorization="Bearer token") == 403
    assert status("orders", Authorization="Bearer token", Host="ackgate:50051") == 200


@pytest.mark.parametrize("allow_anonymous", [False, True])
def test_a_web_page_cannot_call_it(start_gateway, vhost, quorum_queue, allow_anonymous):
    gateway = start_gateway(allow_anonymous=allow_anonymous)

    def status(path=f"{SERVICE}/GetQueue", method="POST", **headers):
        reply = web.request(gateway.address, path, method, '{"queue": "orders"}', JSON | headers)
        assert "Access-Control-Allow-Origin" not in reply.headers
        return reply.status

    assert status() == status(Host="localhost:50051") == status(Host="[::1]:1") == 200
    assert status(Host="ackgate:50051") == (200 if allow_anonymous else 403)
    assert status(Origin="https://shop.example") == status(Origin="null") == 403
    assert status(Host="rebound.example:50051", Origin="http://rebound.example:50051") == 403
    assert status(method="OPTIONS", Origin="https://shop.example") == 405
    for kind in ("text/plain", "application/x-www-form-urlencoded", "application/grpc", ""):
        assert status(**{"Content-Type": kind}) == 415
    admin = "/ackgate.v1.AdminService/GetStatus"
    assert status(admin) == status(admin, **{"Content-Type": "application/grpc"}) == 404


@pytest.mark.parametrize("has_tls", [False, True])
def test_curl_and_buf_over_both_versions(start_gateway, vhost, quorum_queue, tmp_path, has_tls):
    certificates = Certificates(tmp_path / "tls")
    gateway = start_gateway(tls=certificates.for_gateway() if has_tls else None)
    url = f"http{'s' * has_tls}://{gateway.address}{SERVICE}/Lease"
    trust, request = ["--cacert", certificates.ca_file] * has_tls, '{"queue": "orders"}'
    curl = [tool("curl"), "-sS", "--json", request, "-w", "%{stderr}%{http_version}", *trust]
    buf = [tool("buf"), "curl", "--data", request, *trust]
    http2 = ["--http2-prior-knowledge"]

    for number, (command, version) in enumerate(
        [
            ([*curl, "--http1.1", "-H", "Transfer-Encoding: chunked"], "1.1"),
            ([*curl, *http2], "2"),
            ([*buf, "--schema", ROOT / "proto"], ""),
            ([*buf, "--reflect-protocol=grpc-v1", "--protocol=grpc", *http2 * (not has_tls)], ""),
        ]
    ):
        vhost.fill(quorum_queue, [f"m{number}"])
        done = subprocess.run([*command, url], capture_output=True, text=True, timeout=WAIT_TIMEOUT)

        assert done.stderr == version
        assert json.loads(done.stdout)["deliveries"][0]["message"]["messageId"] == f"m{number}"


@pytest.mark.parametrize("proto_json", [True, False])
def test_a_generated_connect_client(
    gateway, vhost, quorum_queue, tmp_path, monkeypatch, proto_json
):
    plugin = f"--plugin=protoc-gen-connect={tool('protoc-gen-connect-python')}"
    arguments = ["-Iproto", plugin, f"--connect_out={tmp_path}", "ackgate/v1/gateway.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *arguments], cwd=ROOT, check=True)
    monkeypatch.syspath_prepend(tmp_path / "ackgate/v1")
    generated = importlib.import_module("gateway_connect").GatewayServiceClientSync
    client = generated(f"http://{gateway.address}", proto_json=proto_json, timeout_ms=30_000)
    vhost.fill(quorum_queue, 1)

    [delivery] = client.lease(pb.LeaseRequest(queue="orders", wait={"seconds": 20})).deliveries
    acked = client.ack(pb.AckRequest(queue="orders", lease_ids=[delivery.lease_id]))

    assert (delivery.message.body, acked.results[0].outcome) == (b"m0", pb.OUTCOME_OK)
    with pytest.raises(ConnectError) as refusal:
        client.get_queue(pb.GetQueueRequest(queue="odrers"))
    assert refusal.value.code == Code.NOT_FOUND


def test_large_bodies(start_gateway, vhost, classic_queue):
    gateway, body = start_gateway(defaults={"max_attempts": 1}), b64(bytes(range(256)) * (6 << 12))
    messages = [{"messageId": name, "body": body} for name in ("fits", "too-large")]
    publications = [{"routingKey": "orders", "message": message} for message in messages]
    assert call(gateway, "Publish", publications=publications)["allConfirmed"]

    leased = call(gateway, "Lease", queue="orders", maxResponseBytes=7 << 20)

    assert [one["message"] for one in leased["deliveries"]] == messages[:1]
    assert "deliveries" not in call(gateway, "Lease", queue="orders")
    assert dead_letter(vhost, "orders")[:2] == ("too-large", "too_large")


def test_a_caller_that_hangs_up_is_given_nothing(gateway, vhost, quorum_queue):
    body = '{"queue": "orders", "wait": "60s", "leaseDuration": "600s"}'
    head = f"POST {SERVICE}/Lease HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    with socket.create_connection((LOOPBACK, gateway.port)) as caller:
        caller.sendall(f"{head}\r\nContent-Type: application/json\r\n\r\n{body}".encode())
        eventually(lambda: vhost.consumers(quorum_queue), "the call to wait")
    eventually(lambda: metrics(gateway)["ackgate_request_memory_bytes"] == 0, "the call to end")

    vhost.fill(quorum_queue, 1)

    assert call(gateway, "Lease", queue="orders", wait="30s")["deliveries"][0]["attempt"] == 1


def test_a_draining_gateway_ends_waits_and_takes_acks(gateway, vhost, quorum_queue):
    vhost.fill(quorum_queue, 1)
    [held] = call(gateway, "Lease", queue="orders", wait="30s")["deliveries"]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(post, gateway, "Lease", {"queue": "orders", "wait": "60s"})
        stopping = pool.submit(gateway.stop)
        gateway.await_log("draining")

        assert "deliveries" not in waiting.result()[1]
        assert post(gateway, "Lease", {"queue": "orders"})[0] == 503
        acked = call(gateway, "Ack", queue="orders", leaseIds=[held["leaseId"]])
        assert (outcomes(acked), stopping.result()) == (["OUTCOME_OK"], 0)
