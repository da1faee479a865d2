import pytest

from transports.support import SECRET


@pytest.fixture
def start_push(start_gateway):
    """Starts a replica that pushes `orders`. `push` changes that table."""

    def start(url, push=None, **settings):
        table = {"queue": "orders", "url": url, "secret": SECRET} | (push or {})
        return start_gateway(push=[table], **settings)

    return start
