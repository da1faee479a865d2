"""One RabbitMQ and one Redis serve a whole run. Each test has its own vhost and gateways."""

import itertools
import os
from contextlib import ExitStack, suppress

import pytest

# Folders share their support modules, so all are named before any is imported.
SUPPORT = ("limits", "operating", "order", "production", "timers", "transports")
pytest.register_assert_rewrite("harness", *(f"{folder}.support" for folder in SUPPORT))

from harness.gateway import Gateway, merged  # noqa: E402
from harness.plugin import SharedServersPlugin  # noqa: E402
from harness.process import Process, interrupt_on_termination  # noqa: E402
from harness.rabbitmq import RabbitMQ  # noqa: E402
from harness.redis_server import Redis  # noqa: E402
from harness.selection import split_quick_from_slow  # noqa: E402
from harness.shared_servers import REDIS_URL, shared_broker  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests and all cases")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        quick, slow = split_quick_from_slow(items)
        config.hook.pytest_deselected(items=slow)
        items[:] = quick
    # The longest tests go first, so that no worker is still busy with one when the others end.
    items.sort(key=lambda item: "start_rabbitmq" not in item.fixturenames)


def pytest_sessionstart(session):
    interrupt_on_termination()
    config = session.config
    if not (config.option.collectonly or hasattr(config, "workerinput")):
        config.pluginmanager.register(SharedServersPlugin(session))


@pytest.fixture(scope="session")
def broker():
    """The shared RabbitMQ. A test that stops it or raises an alarm uses `start_rabbitmq`."""
    return shared_broker()


@pytest.fixture(scope="session")
def redis_url():
    """The shared Redis. Records are kept apart by their vhost."""
    return os.environ[REDIS_URL]


@pytest.fixture
def vhost(broker):
    vhost = broker.create_vhost()
    yield vhost
    # The run is being stopped if the broker is down, and an error here would hide the cause.
    with suppress(ConnectionError):
        vhost.delete()


@pytest.fixture(params=[pytest.param("classic", marks=pytest.mark.full), "quorum"])
def queue_type(request):
    return request.param


@pytest.fixture
def queue(vhost, queue_type):
    """Runs the test on a quorum queue, and with --full on a classic one too."""
    return vhost.declare("orders", queue_type)


@pytest.fixture
def classic_queue(vhost):
    return vhost.declare("orders", "classic")


@pytest.fixture
def quorum_queue(vhost):
    return vhost.declare("orders", "quorum")


@pytest.fixture
def own(request, vhost, tmp_path):
    """Starts a process, proxy or client, and closes it before the vhost and folder are removed.

    If the test fails, the output of its processes is shown.
    """
    processes = []
    with ExitStack() as stack:

        def enter(resource):
            if isinstance(resource, Process):
                processes.append(resource)
            return stack.enter_context(resource)

        yield enter
    for process in processes:
        request.node.add_report_section("teardown", process.name, process.tail())
    for process in processes:
        if isinstance(process, Gateway):
            assert "panicked at" not in process.stderr


@pytest.fixture
def new_directory(tmp_path):
    numbers = itertools.count(1)
    return lambda name: tmp_path / f"{name}-{next(numbers)}"


@pytest.fixture
def start_rabbitmq(own, new_directory):
    """Starts a private node, which takes several seconds."""
    return lambda config=None, **options: own(
        RabbitMQ(new_directory("rabbitmq"), config, **options)
    )


@pytest.fixture
def start_redis(own, new_directory):
    return lambda config=None, **options: own(Redis(new_directory("redis"), config, **options))


@pytest.fixture(params=["redis", pytest.param("in-process", marks=pytest.mark.full)])
def store(request):
    """Runs the test's gateways with Redis, and with --full on the in-process store too."""
    return request.param


@pytest.fixture
def start_gateway(request, own, new_directory, vhost, redis_url):
    """Starts a gateway on the test's vhost and the shared Redis.

    Keywords are the settings file's, such as `defaults={"prefetch": 5}`. None leaves one out, so
    `redis_url=None` selects the in-process store. `program` names another binary than today's.
    """
    if "store" in request.fixturenames and request.getfixturevalue("store") == "in-process":
        redis_url = None

    def start(*, args=(), env=None, ready=True, program=None, **settings):
        config = merged({"amqp_url": vhost.url(), "redis_url": redis_url}, settings)
        gateway = own(
            Gateway(new_directory("gateway"), config, args=args, env=env, program=program)
        )
        return gateway.await_ready() if ready else gateway

    return start


@pytest.fixture
def gateway(start_gateway):
    return start_gateway()


@pytest.fixture
def client(gateway):
    return gateway.client
