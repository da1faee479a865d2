import pytest


@pytest.fixture
def start_detaching(start_gateway):
    """Starts a replica that detaches leases after a moment. Keywords are a queue's."""

    def start(settings=None, **queue):
        defaults = {"max_hold": "30d", "retry_delays": ["100ms"], **queue}
        timers = {"detach": "400ms", "grace": "4s"}
        return start_gateway(defaults=defaults, timers=timers, **(settings or {}))

    return start
