"""Runs the examples of the three guides."""

import gzip
import json
import sys
import tomllib

import pytest

from harness.checks import left_in
from harness.gateway import binary
from harness.process import LOOPBACK, ROOT, Process, free_port, is_listening, tool
from harness.waiting import eventually
from manual.pages import DOCS, shell_blocks, shown_files
from operating.support import await_metrics
from production.support import client_entry
from transports.support import SECRET, dead_letter

FULL = pytest.mark.full


@pytest.mark.parametrize(
    ("program", "suffix"),
    [("sh", "sh"), pytest.param("php", "php", marks=FULL), pytest.param("ruby", "rb", marks=FULL)],
)
def test_a_worker_with_no_library(own, start_gateway, vhost, tmp_path, program, suffix):
    source, queue = ROOT / f"examples/http/worker.{suffix}", vhost.declare("orders")
    clients = [client_entry("shop", "token", consume=["orders"])]
    gateway = start_gateway(clients=clients, defaults={"max_attempts": 1})
    env = {"ACKGATE_URL": f"http://{gateway.address}", "ACKGATE_TOKEN": "token"}
    command = [tool(program), source]
    worker = own(Process("worker", command, tmp_path / "worker", env))
    headers = {"body": "e30=", "leaseId": '","leaseId":"x', "outcome": "OUTCOME_UNAVAILABLE"}

    vhost.publish(queue, b"\xff not JSON", message_id="bad")
    vhost.publish(queue, '{"id": 1}', message_id="a", headers=headers)
    assert dead_letter(vhost, queue)[:2] == ("bad", "attempts_exhausted")
    await_metrics(gateway, {'ackgate_acked_total{queue="orders"}': 1})
    gateway.stop()
    vhost.publish(queue, json.dumps({"id": 2, "note": "x" * 500_000}), message_id="b")
    gateway.start()

    worker.wait_for(lambda: worker.stdout == "fulfilled 1\nfulfilled 2\n", "both orders")
    assert left_in(vhost, gateway, queue) == []
    gateway.start()
    refused = own(Process("refused", command, tmp_path / "refused", env | {"ACKGATE_TOKEN": "x"}))
    assert refused.wait() != 0
    assert "token" in refused.stdout + refused.stderr
    assert len(source.read_text().splitlines()) < 40


def test_push(own, start_gateway, vhost, quorum_queue, tmp_path):
    settings, program = shown_files(DOCS / "guides/push.md")
    port, secret_file = free_port(), tmp_path / "webhook.secret"
    secret_file.write_text(f"{SECRET}\r\n")
    env = {"PORT": str(port), "WEBHOOK_SECRET": SECRET}
    endpoint = own(Process("endpoint", [sys.executable, program], tmp_path / "endpoint", env))
    endpoint.wait_for(lambda: is_listening(port), "its port")
    [table] = tomllib.loads(settings.read_text())["push"]
    ours = {"url": f"http://{LOOPBACK}:{port}/", "secret_file": str(secret_file)}
    start_gateway(push=[table | ours])

    vhost.publish(quorum_queue, '{"id": 1}')
    vhost.publish(quorum_queue, '{"id": 2, "cancelled": true}', message_id="b")

    assert dead_letter(vhost, quorum_queue) == ("b", "rejected", "HTTP 200: order was cancelled")
    endpoint.wait_for(lambda: endpoint.stdout == "fulfilled 1\n", "the order")


def test_shell(own, gateway, vhost, tmp_path):
    [script], queue = shell_blocks(DOCS / "guides/shell.md"), vhost.declare("invoices")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    command = ["sh", "-ec", script.replace("ackgate consume", f"{binary()} consume")]
    own(Process("consume", command, tmp_path, {"ACKGATE_GATEWAY": gateway.address}))

    vhost.fill(queue, ["invoice-1", "../outside"])

    assert dead_letter(vhost, queue)[:2] == ("../outside", "rejected")
    await_metrics(gateway, {'ackgate_acked_total{queue="invoices"}': 1})
    archived = eventually(lambda: list((tmp_path / "archive").iterdir()), "the file")
    assert [gzip.decompress(file.read_bytes()) for file in archived] == [b"invoice-1"]
