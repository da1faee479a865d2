import pytest

from harness.certificates import Certificates
from harness.proxy import Proxy


@pytest.fixture
def issuer(start_gateway):
    """The replica that hands messages out."""
    return start_gateway()


@pytest.fixture
def other(start_gateway):
    """A second replica, which shares only RabbitMQ and Redis with the first."""
    return start_gateway()


@pytest.fixture(params=[True, False], ids=["keyed", "unkeyed"])
def publish(request, vhost):
    """Publishes a body, once with it as the key and once with no key."""
    return lambda queue, body: vhost.publish(
        queue, body, message_id=body if request.param else None
    )


@pytest.fixture
def broker_proxy(own, vhost):
    """A proxy in front of the shared RabbitMQ, so that one test alone can lose it."""
    return own(Proxy(vhost.broker.port))


@pytest.fixture
def certificates(new_directory):
    return Certificates(new_directory("certificates"))
