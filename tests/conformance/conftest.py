import pytest

pytest.register_assert_rewrite("conformance.driver_process")

from conformance.driver_process import LANGUAGES, Driver  # noqa: E402
from conformance.recording_gateway import RecordingGateway  # noqa: E402


@pytest.fixture(params=LANGUAGES)
def language(request):
    return request.param


@pytest.fixture
def start_driver(own, new_directory):
    return lambda language: own(Driver(language, new_directory("driver")))


@pytest.fixture
def driver(start_driver, language):
    """A library that is not yet connected."""
    return start_driver(language)


@pytest.fixture
def gateway(start_gateway):
    return start_gateway(defaults={"retry_delays": ["100ms"]})


@pytest.fixture
def worker(driver, gateway):
    return driver.connect(gateway)


@pytest.fixture
def queue(classic_queue):
    """A library cannot tell the types of queue apart, so one is enough."""
    return classic_queue


@pytest.fixture
def recorder(driver, own):
    """The driver is connected to it."""
    gateway = own(RecordingGateway())
    driver.connect(gateway)
    return gateway
