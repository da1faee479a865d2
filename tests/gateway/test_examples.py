"""The raw-stub workers, run as a newcomer would."""

import json
import sys

import pytest

from harness.checks import left_in
from harness.process import ROOT, Process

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
