"""Reaching a gateway, and the commands that help to set one up."""

import subprocess
import tomllib

import pytest
import tomli_w

from harness.certificates import Certificates
from harness.process import LOOPBACK, free_port
from operating.support import UNSAFE_TEXT, Commands, assert_escaped

local = Commands()


def test_publish_and_consume(vhost, cli):
    assert "there is no queue 'orders'" in cli.error_of("publish", "orders", "lost")
    cli("publish", "orders", UNSAFE_TEXT, "--declare", "--id", "a", "--header", "tenant=x=y")
    cli("publish", "orders", stdin="whole\ninput")
    assert len(cli.json("publish", "orders", "--lines", stdin="one\ntwo")) == 2

    shown = cli("consume", "orders", "--count", 1, "--then", "reject", "--failure", "bad order")
    rest = cli.json("consume", "orders", "--wait", "0s")

    assert_escaped(shown)
    assert 'tenant = "x=y"' in shown
    assert [one["message"]["body"] for one in rest] == ["whole\ninput", "one", "two"]
    vhost.await_ready("orders.dlq", 1)
    assert cli.dead_ids("orders", "--match", "bad order") == ["a"]
    assert cli.json("leases") == []


def test_publish_names_each_line_that_failed(vhost, cli):
    queue = vhost.declare("orders", "classic", {"x-max-length": 1, "x-overflow": "reject-publish"})

    said = cli.error_of("publish", queue, "--lines", stdin="one\ntwo\nthree\n").splitlines()

    assert [line.split(",")[0] for line in said[:2]] == ["Message 2", "Message 3"]
    assert "none was sent after message 3" in said[2]


def test_tokens_and_the_admin_right(orders, start_gateway, tmp_path):
    made = local.run("token", "night shift", "--admin")
    admin = made.stderr.split()[-1]
    [worker] = local.json("token", "shop", "--publish", "/orders")
    assert admin not in made.stdout
    gateway = start_gateway(clients=[*tomllib.loads(made.stdout)["clients"], worker["client"]])
    cli = Commands("--gateway", gateway.address)
    (tmp_path / "token").write_text(f"{admin}\n")

    cli("publish", orders, "hello", "--token", worker["token"])
    for command in (
        ["status"],
        ["leases"],
        ["pause", orders],
        ["release", "lease"],
        ["dlq", "list", orders],
        ["dlq", "redrive", orders],
        ["dlq", "purge", orders, "--yes"],
        ["key", "show", orders, "a"],
        ["key", "forget", orders, "a"],
    ):
        assert "--token" in cli.error_of(*command)
        assert "admin right" in cli.error_of(*command, "--token", worker["token"])
    cli("status", "--token-file", tmp_path / "token")
    local("pause", orders, env={"ACKGATE_GATEWAY": gateway.address, "ACKGATE_TOKEN": admin})
    assert "night shift" in gateway.await_log("an operator paused")
    assert admin not in local("status", "--help", env={"ACKGATE_TOKEN": admin})


def test_tls(start_gateway, new_directory):
    server, clients = Certificates(new_directory("server")), Certificates(new_directory("clients"))
    gateway = start_gateway(tls={**server.for_gateway(), "client_ca_file": clients.ca_file})
    cli = Commands("--gateway", gateway.address)
    identity = ["--cert-file", clients.cert_file, "--key-file", clients.key_file]

    assert "REPLICA" in cli("status", "--ca-file", server.ca_file, *identity)
    assert "--tls" in cli.error_of("status")
    assert "certificate" in cli.error_of("status", "--ca-file", clients.ca_file, *identity)
    assert "cannot read" in cli.error_of("status", "--ca-file", "missing.pem")


def test_a_gateway_that_is_not_there():
    address = f"{LOOPBACK}:{free_port()}"

    assert f"cannot reach a gateway at {address}" in local.error_of("status", "--gateway", address)
    assert "a host and a port" in local.error_of("status", "--gateway", "not an address")


def test_bash_completes_a_subcommand():
    line = "COMP_WORDS=(ackgate dlq red); COMP_CWORD=2; _ackgate ackgate red dlq; echo $COMPREPLY"

    script = local("completions", "bash") + line
    done = subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True)

    assert done.stdout == "redrive\n"
    assert all("redrive" in local("completions", shell) for shell in ("zsh", "fish"))


@pytest.fixture
def doctor(vhost, redis_url, tmp_path):
    """Returns the faults, each as its check, its detail and its remedy on one line."""

    def run(*arguments, **settings):
        file = tmp_path / "ackgate.toml"
        file.write_text(
            tomli_w.dumps({"amqp_url": vhost.url(), "redis_url": redis_url, **settings})
        )
        done = local.run("doctor", "--config", file, *arguments)
        faults = [
            line
            for line in done.stdout.replace("\n  ", " ").splitlines()
            if line.startswith("fault")
        ]
        assert done.returncode == (1 if faults else 0)
        assert "hunter2" not in done.stdout + done.stderr
        return faults

    return run


def test_doctor_passes_a_sound_system_and_changes_nothing(vhost, orders, gateway, doctor):
    vhost.fill(orders, 1)
    least = {
        "configure": r"^(orders\.(retry\..+|dlq)|ackgate\.timers.*)$",
        "write": r"^amq\.default$",
        "read": r"^(orders|ackgate\.timers)",
    }
    url = vhost.url(vhost.create_user(**least), "secret")

    assert doctor(orders, "--gateway", gateway.address, amqp_url=url) == []

    assert [queue["name"] for queue in vhost.broker.api("GET", "queues", vhost.name)] == [orders]
    assert vhost.ready(orders) == 1


def test_doctor_names_each_fault_and_its_remedy(vhost, orders, doctor, start_redis):
    nowhere = f"{LOOPBACK}:{free_port()}"
    locked = start_redis({"requirepass": "other"})

    def without(right):
        return {"amqp_url": vhost.url(vhost.create_user(**{right: "^$"}), "secret")}

    for arguments, settings, words in [
        ([], {"prefetchh": 1}, ["config", "prefetchh"]),
        ([], {"amqp_url": f"amqp://{nowhere}"}, [nowhere, "start RabbitMQ"]),
        ([], {"amqp_url": vhost.url("guest", "hunter2")}, ["correct the user and password"]),
        ([], {"amqp_url": vhost.url() + "x"}, ["the vhost exists"]),
        ([], without("write"), ["write on amq.default"]),
        ([orders], without("read"), ["grant read on orders"]),
        ([orders], without("configure"), ["grant configure"]),
        (["odrers"], {}, ["no queue 'odrers'", "declare it"]),
        (["x" * 256], {}, ["255"]),
        ([], {"redis_url": f"redis://{nowhere}"}, ["start Redis"]),
        (
            [],
            {"redis_url": f"redis://:hunter2@{LOOPBACK}:{locked.port}"},
            ["password in redis_url"],
        ),
        (["--gateway", nowhere], {}, ["cannot reach a gateway"]),
    ]:
        fault = doctor(*arguments, **settings)[0]
        assert all(word in fault for word in words), fault


def test_doctor_warns_of_a_store_that_forgets(vhost, start_redis):
    redis = start_redis({"maxmemory-policy": "allkeys-lru"})

    findings = local.json("doctor", "--amqp-url", vhost.url(), "--redis-url", redis.url)

    remedies = [finding["remedy"] for finding in findings if finding["result"] == "warning"]
    assert remedies == ["set maxmemory-policy to noeviction", "set appendonly to yes"]
