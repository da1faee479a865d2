import pytest

from harness.gateway import merged
from operating.support import Commands


@pytest.fixture
def start(start_gateway):
    """Starts a replica whose queues are ordered by the header `account`. Keywords are a queue's."""

    def start(settings=None, **queue):
        defaults = {"order_key": "header:account", "retry_delays": ["100ms"], **queue}
        return start_gateway(**merged({"defaults": defaults}, settings or {}))

    return start


@pytest.fixture(params=["at the reader", "through a relay"])
def replica(request, start):
    """Starts the replica at which the test's workers connect."""

    def start_replica(queue, settings=None, **options):
        reader = start(settings, **options)
        if request.param == "at the reader":
            return reader
        reader.client.subscribe(queue).flow(paused=True)
        return start(settings, **options)

    return start_replica


@pytest.fixture
def commands():
    return lambda gateway: Commands("--gateway", gateway.address)
