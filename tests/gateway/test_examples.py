"""The raw-stub workers and the README's commands, run as a newcomer would."""

import json
import os
import re
import subprocess
import sys

import pytest

from harness.checks import left_in
from harness.process import ROOT, Process, tool
from harness.waiting import WAIT_TIMEOUT

EXAMPLES = ROOT / "clients/python/examples"


@pytest.mark.parametrize("name", ["raw_stream.py", "raw_lease.py"])
def test_a_raw_worker_acks_good_orders_and_nacks_a_bad_one(
    start_gateway, own, tmp_path, vhost, queue, name
):
    gateway = start_gateway(defaults={"max_attempts": 1})
    vhost.publish(queue, "not JSON", message_id="bad")
    for number in (1, 2, 1, 3):
        vhost.publish(queue, json.dumps({"id": number}), message_id=f"order-{number}")
    command = [sys.executable, EXAMPLES / name, gateway.address, queue]

    worker = own(Process("worker", command, tmp_path / "worker"))

    worker.wait_for(lambda: "order-3" in worker.stdout, "the last order")
    assert worker.stdout.splitlines() == [f"done order-{n} {{'id': {n}}}" for n in (1, 2, 3)]
    assert "JSONDecodeError" in vhost.take_one("orders.dlq").headers["x-ackgate-dead-failure"]
    # A draining gateway waits for the acks. The duplicate may still be on its way back.
    assert set(left_in(vhost, gateway, queue)) <= {"order-1"}


def readme_block(language, word):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    [block] = [block for block in blocks if word in block]
    return block


def test_the_readmes_curl_commands_lease_and_ack(gateway, vhost):
    script = readme_block("sh", "curl")
    assert script.count("localhost:50051") == script.count("://") == 1
    command = ["bash", "-eo", "pipefail", "-c", script.replace("localhost:50051", gateway.address)]
    path = f"{tool('curl').parent}{os.pathsep}{os.defpath}"

    output = subprocess.check_output(
        command, env={"PATH": path}, text=True, timeout=2 * WAIT_TIMEOUT
    )

    assert '"PUBLISH_OUTCOME_CONFIRMED"' in output
    assert '"OUTCOME_OK"' in output
    assert left_in(vhost, gateway, "orders") == []


def test_the_readmes_library_worker(gateway, own, tmp_path, vhost):
    program = readme_block("python", "ackgate.connect").replace("localhost:50051", gateway.address)
    library = {"PYTHONPATH": str(ROOT / "clients/python/src")}
    worker = own(Process("worker", [sys.executable, "-c", program], tmp_path, library))
    worker.wait_for(lambda: vhost.exists("orders"), "the queue")

    vhost.publish("orders", '{"id": 1}')

    worker.wait_for(lambda: worker.stdout == "fulfilled 1\n", "the order")


AROUND_THE_READMES_WORKER = """
import sys, grpc
from queue import SimpleQueue
from ackgate.v1 import gateway_pb2 as pb
from ackgate.v1.gateway_pb2_grpc import GatewayServiceStub
channel = grpc.insecure_channel(sys.argv[1])
work = lambda delivery: print(delivery.message.message_id, flush=True)
"""


def test_the_readmes_raw_worker(gateway, own, tmp_path, vhost, queue):
    sent = vhost.fill(queue, 250)
    program = AROUND_THE_READMES_WORKER + readme_block("python", "ConsumeRequest")

    worker = own(Process("worker", [sys.executable, "-c", program, gateway.address], tmp_path))

    worker.wait_for(lambda: worker.stdout.split() == sent, "every message")
    assert left_in(vhost, gateway, queue) == []
