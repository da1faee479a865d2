"""The examples that use nothing but generated stubs."""

import json

import pytest

from conformance.steering import program
from harness.checks import left_in
from harness.process import Process


@pytest.mark.parametrize("name", ["raw-stream", "raw-lease"])
def test_a_raw_example_consumes_and_acks(language, name, gateway, vhost, queue, own, tmp_path):
    orders = [f"order-{number}" for number in range(3)]
    for order in orders:
        vhost.publish(queue, json.dumps({"id": order}), message_id=order)
    command = program(language, name, gateway.address, queue)
    example = own(Process(name, command, tmp_path / "example"))

    example.wait_for(lambda: all(order in example.stdout for order in orders), "all the orders")

    # A draining gateway waits for the acks.
    assert left_in(vhost, gateway, queue) == []
