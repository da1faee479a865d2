"""Where settings come from, and what is said about a bad one."""

import socket
import subprocess
import tomllib

import pytest
import tomli_w

from harness.certificates import Certificates
from harness.gateway import binary
from harness.process import LOOPBACK, ROOT, Process, free_port
from harness.proxy import Proxy
from harness.waiting import WAIT_TIMEOUT

NOWHERE = f"{LOOPBACK}:{free_port()}"
BAD_SETTINGS = [
    ({"lisen": "x"}, ["unknown key lisen", "listen"]),
    ({"defaults": {"prefech": 1}}, ["unknown key defaults.prefech", "prefetch"]),
    ({"queues": {"a.*": {"retries": 1}}}, ["a.*", "retries"]),
    ({"queues": {"orders": {"eu": {"prefetch": 1}}}}, ["orders", "quotes"]),
    ({"defaults": 5}, ["[defaults]"]),
    ({"listen": "50051"}, ["listen", "port"]),
    ({"http_listen": f"{LOOPBACK}:65536"}, ["http_listen", "port"]),
    ({"namespace": "{a}"}, ["namespace", "64"]),
    ({"drain_timeout": 25}, ["drain_timeout", "unit"]),
    ({"memory_limit": "1KiB"}, ["memory_limit", "MiB"]),
    ({"max_request_size": "large"}, ["max_request_size", "GiB"]),
    ({"log_format": "xml"}, ["log_format", "json"]),
    ({"amqp_url": NOWHERE}, ["amqp_url", "scheme"]),
    ({"amqp_url": [f"amqp://{NOWHERE}/a", f"amqp://{NOWHERE}/b"]}, ["amqp_url", "vhost"]),
    ({"redis_url": f"http://{NOWHERE}"}, ["redis_url", "scheme"]),
    ({"redis_url": f"redis+sentinel://{NOWHERE}/m?sentinel_password=a#b"}, ["redis_url", "ends"]),
    ({"amqp_url": f"amqp://{NOWHERE};pyamqp://a:b@{NOWHERE}"}, ["amqp_url", "scheme"]),
    ({"redis_url": f"redis://:a@{NOWHERE};redis://:a@{NOWHERE}"}, ["redis_url", "a list"]),
    ({"spill_limit": "-1"}, ["spill_limit", "size"]),
    ({"lease_secret": "short"}, ["lease_secret", "32 characters"]),
    ({"lease_secret": []}, ["lease_secret", "1 to 4"]),
    ({"lease_secret": ["s" * 32] * 5}, ["lease_secret", "1 to 4"]),
    ({"lease_secret_file": "missing"}, ["lease_secret_file", "cannot be read"]),
    ({"amqp_ca_file": "-----BEGIN CERTIFICATE-----"}, ["amqp_ca_file", "must name a file"]),
    ({"defaults": {"prefetch": 0}}, ["defaults.prefetch", "1 to 65535"]),
    ({"defaults": {"max_prefetch": 65_536}}, ["max_prefetch", "65535"]),
    ({"defaults": {"max_attempts": -1}}, ["max_attempts", "from 1"]),
    ({"defaults": {"lease_duration": "-1s"}}, ["lease_duration", "1ms"]),
    ({"defaults": {"retry_delays": []}}, ["retry_delays", "1 to 32"]),
    ({"defaults": {"retry_delays": ["31days"]}}, ["retry_delays", "30days"]),
    ({"defaults": {"dead_letter": "exchange:"}}, ["dead_letter", "exchange:NAME"]),
    ({"defaults": {"dedup_key": "json:id"}}, ["dedup_key", "json:/pointer"]),
    ({"queues": {"a.*": {"on_outage": "stop"}}}, ["a.*", "on_outage", "pause"]),
    ({"limits": {"streams": 0}}, ["limits.streams", "from 1"]),
    ({"timers": {"grace": "0s"}}, ["timers.grace", "50ms"]),
]


def ackgate(*arguments, env=None):
    return subprocess.run(
        [binary(), *arguments], env=env or {}, capture_output=True, text=True, timeout=WAIT_TIMEOUT
    )


def assert_refused(done, *words):
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    for word in words:
        assert word in done.stderr


@pytest.fixture
def serve(tmp_path, vhost):
    """Runs a gateway that is expected to end. If it starts, it is on the test's own addresses."""

    def run(*arguments, env=None, **settings):
        ports = dict.fromkeys(["listen", "http_listen"], f"{LOOPBACK}:0")
        file = tmp_path / "ackgate.toml"
        file.write_text(tomli_w.dumps({"amqp_url": vhost.url(), **ports, **settings}))
        return ackgate("serve", "--config", file, *arguments, env=env)

    return run


def test_help_and_version():
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
    assert ackgate("--version").stdout == f"ackgate {version}\n"

    text = ackgate("serve", "--help").stdout

    for flag in ("--config", "--listen", "--http-listen", "--amqp-url", "--redis-url"):
        assert flag in text


def test_a_bad_setting_is_named_with_its_limit(serve, subtests):
    for settings, words in BAD_SETTINGS:
        with subtests.test(str(settings)):
            assert_refused(serve(**settings), *words)


def test_settings_that_contradict_each_other(serve, tmp_path):
    files = Certificates(tmp_path)
    identity = {"redis_cert_file": files.cert_file, "redis_key_file": files.key_file}
    (tmp_path / "secret").write_text("s" * 32)

    assert_refused(serve(redis_cert_file=files.cert_file), "redis_key_file")
    assert_refused(serve(redis_url=f"redis://{NOWHERE}", **identity), "rediss")
    assert_refused(serve(lease_secret="s" * 32, lease_secret_file="secret"), "not both")


def test_a_bad_flag_or_variable_is_named_as_it_was_given(serve):
    assert_refused(serve("--lisen", "x"), "--lisen")
    assert_refused(serve("--listen", "50051"), "--listen", "port")
    assert_refused(serve(env={"ACKGATE_DEFAULTS_PREFETCH": "ten"}), "ACKGATE_DEFAULTS_PREFETCH")


def test_a_file_that_is_missing_or_not_toml(tmp_path):
    file = tmp_path / "settings.toml"
    serve = ["serve", "--amqp-url", f"amqp://{NOWHERE}"]
    assert_refused(ackgate(*serve, "--config", file), str(file))

    file.write_text("[defaults]\nprefetch = = 5\n")
    assert_refused(ackgate(*serve, env={"ACKGATE_CONFIG": str(file)}), str(file), "line 2")

    file.write_text("[defaults]", encoding="utf-16")
    assert_refused(ackgate(*serve, "--config", file), str(file), "UTF-8")


def test_a_file_as_windows_saves_it_and_people_type_it(gateway, classic_queue):
    gateway.stop()
    text = f'{gateway.config_file.read_text()}[Defaults]\nPrefetch = 7\nON_OUTAGE = "Deliver"'
    gateway.config_file.write_text(text, encoding="utf-8-sig", newline="\r\n")

    gateway.start().await_ready()

    assert gateway.client.subscribe(classic_queue).subscribed.prefetch == 7


@pytest.mark.parametrize("key", ["listen", "http_listen"])
def test_a_port_that_is_taken_is_named(serve, key):
    port = free_port()

    with socket.create_server((LOOPBACK, port)):
        done = serve(**{key: f"{LOOPBACK}:{port}"})

    assert (done.returncode, done.stdout) == (1, "")
    assert f"{LOOPBACK}:{port}" in done.stderr
    assert "in use" in done.stderr


def test_flags_beat_variables_which_beat_the_file(start_gateway, classic_queue):
    by_flag, by_variable, unused = (f"{LOOPBACK}:{free_port()}" for _ in range(3))

    gateway = start_gateway(
        args=["--listen", by_flag],
        env={
            "ACKGATE_LISTEN": unused,
            "ACKGATE_HTTP_LISTEN": by_variable,
            "ACKGATE_DEFAULTS_PREFETCH": "7",
        },
        defaults={"prefetch": 3, "max_attempts": 2},
    )

    assert (gateway.address, gateway.http_address) == (by_flag, by_variable)
    settings = gateway.client.subscribe(classic_queue).subscribed
    assert (settings.prefetch, settings.max_attempts) == (7, 2)


def test_port_zero_prints_the_ports_that_were_chosen(start_gateway, classic_queue):
    gateway = start_gateway(listen=f"{LOOPBACK}:0", http_listen=f"{LOOPBACK}:0")

    assert gateway.client.lease(classic_queue) == []


def test_the_most_specific_queue_table_wins_setting_by_setting(start_gateway, vhost):
    tables = {
        "payments.eu": {"prefetch": 1},
        "payments.e*": {"prefetch": 2},
        "payments.*": {"prefetch": 3, "max_attempts": 7},
        "*.eu": {"max_attempts": 8},
    }
    client = start_gateway(defaults={"prefetch": 4, "max_attempts": 9}, queues=tables).client
    expected = {
        "payments.eu": (1, 7),
        "payments.es": (2, 7),
        "payments.us": (3, 7),
        "orders.eu": (4, 8),
        "payments": (4, 9),
    }

    found = {name: client.subscribe(vhost.declare(name)).subscribed for name in expected}

    assert {name: (it.prefetch, it.max_attempts) for name, it in found.items()} == expected


@pytest.mark.full
@pytest.mark.xdist_group("default-ports")
def test_with_no_settings_it_uses_the_local_broker(own, broker, tmp_path):
    """It needs ports 5672, 8051 and 50051 to itself."""
    own(Proxy(broker.port, port=5672))

    gateway = own(Process("ackgate", [binary(), "serve"], tmp_path))

    gateway.wait_for(lambda: gateway.stdout and ackgate("health").returncode == 0, "readiness")
    assert gateway.stdout == f"ackgate listening: grpc={LOOPBACK}:50051 http={LOOPBACK}:8051\n"
    assert "in-process" in gateway.stderr
