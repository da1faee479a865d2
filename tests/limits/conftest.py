import pytest


@pytest.fixture
def start(start_gateway):
    """Starts a replica. Keywords are a queue's."""
    return lambda settings=None, **queue: start_gateway(defaults=queue, **(settings or {}))
