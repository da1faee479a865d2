import pytest

from operating.support import Commands


@pytest.fixture
def orders(vhost):
    """The commands do the same on every type of queue."""
    return vhost.declare("orders", "classic")


@pytest.fixture
def cli(gateway):
    return Commands("--gateway", gateway.address)
