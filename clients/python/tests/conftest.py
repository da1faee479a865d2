"""What the shared conformance suite cannot see. `./dev test` runs these against a real gateway.

By hand: start `./dev up`, install this package, and set ACKGATE_TEST_ADDRESS=localhost:50051.
"""

import os
import uuid

import ackgate
import ackgate.blocking
import pytest


@pytest.fixture
def address():
    return os.environ["ACKGATE_TEST_ADDRESS"]


@pytest.fixture
def client(address):
    with ackgate.blocking.connect(address) as client:
        yield client


@pytest.fixture
def queue(client):
    name = f"orders-{uuid.uuid4().hex}"
    client.declare_queue(name, arguments={"x-queue-type": "classic"})
    return name


@pytest.fixture
def fill(client, queue):
    return lambda count: client.publish_many(
        ackgate.Publication(queue, b"{}", message_id=f"m{n}") for n in range(count)
    )


@pytest.fixture
def take(client, queue):
    """Leases the next message of the queue, or of one that is named after it."""

    def take(suffix=""):
        client.declare_queue(queue + suffix)
        [message] = client.lease(queue + suffix, wait=45)
        return message

    return take
