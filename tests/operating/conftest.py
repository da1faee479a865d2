import pytest

pytest.register_assert_rewrite("operating.support")

from operating.support import Commands  # noqa: E402


@pytest.fixture
def orders(vhost):
    """The commands do the same on every type of queue."""
    return vhost.declare("orders", "classic")


@pytest.fixture
def cli(gateway):
    return Commands("--gateway", gateway.address)
