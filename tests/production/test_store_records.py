"""A record that cannot be read, or a request that Redis refuses, holds up nothing else."""

import subprocess

import pytest

from harness.api import OK, REJECT, ids, pb
from harness.gateway import binary
from harness.waiting import WAIT_TIMEOUT, eventually
from production.support import assert_new_message_is_next

RECORDS = "ackgate:{??}[^:]*"
WRITES = {
    "a later version": lambda redis, name: redis.set(name, "\x02D-later"),
    "another type": lambda redis, name: redis.hset(name, "state", "done"),
}


@pytest.fixture
def redis(start_redis):
    return start_redis()


@pytest.fixture
def redis_url(redis):
    return redis.url


@pytest.fixture(params=WRITES)
def corrupt_records(request, redis):
    """Replaces every record, and returns their names."""

    def run():
        names = redis.client.keys(RECORDS)
        for name in names:
            redis.client.delete(name)
            WRITES[request.param](redis.client, name)
        return names

    return run


def command(gateway, *arguments):
    command = [binary(), *arguments, "--gateway", gateway.address]
    return subprocess.run(command, env={}, capture_output=True, text=True, timeout=WAIT_TIMEOUT)


def states(stream):
    return {response.notice.state for response in stream.responses if response.HasField("notice")}


def log_lines(gateway, text):
    return [line for line in gateway.stderr.splitlines() if text in line]


@pytest.mark.matrix
def test_only_the_message_of_an_unknown_record_waits(
    vhost, classic_queue, gateway, redis, corrupt_records
):
    queue, other = classic_queue, vhost.declare("invoices")
    stream, bystander = (gateway.client.subscribe(name, prefetch=200) for name in (queue, other))
    vhost.fill(queue, ["odd"])
    stream.drain(1)
    (name,) = corrupt_records()
    before = redis.client.dump(name)

    good = [f"good-{number}" for number in range(500)]
    vhost.fill(queue, [*good[:250], *["odd"] * 20, *good[250:]])

    assert ids(stream.drain(500)) == good
    assert_new_message_is_next(vhost, other, bystander)
    assert "does not know" in gateway.await_log(name.replace("{", r"\{"))
    assert redis.client.dump(name) == before

    redis.client.delete(name)

    (delivery,) = stream.drain(1)
    assert (delivery.message.message_id, delivery.attempt) == ("odd", 1)
    assert pb.STREAM_STATE_STORE_DOWN not in states(stream) | states(bystander)
    assert len(log_lines(gateway, name)) == 1
    assert not log_lines(gateway, "waiting for Redis")


@pytest.mark.full
def test_many_unknown_records_make_few_log_lines(vhost, classic_queue, gateway, corrupt_records):
    stream = gateway.client.subscribe(classic_queue, prefetch=200)
    sent = vhost.fill(classic_queue, 500)
    stream.drain(500)
    assert len(corrupt_records()) == 500

    vhost.fill(classic_queue, sent)

    assert_new_message_is_next(vhost, classic_queue, stream)
    gateway.wait_for(lambda: len(log_lines(gateway, "does not know")) >= 20, "the warnings")
    gateway.kill()
    assert len(log_lines(gateway, "does not know")) == 20


@pytest.mark.matrix
def test_the_commands_name_an_unknown_record_and_keep_it(
    vhost, classic_queue, gateway, redis, corrupt_records
):
    queue = classic_queue
    stream = gateway.client.subscribe(queue)
    vhost.fill(queue, ["odd"])
    assert stream.nack(stream.take_one(), action=REJECT) == [OK]
    vhost.await_ready(f"{queue}.dlq", 1)
    (name,) = corrupt_records()

    for verb in ("show", "forget"):
        done = command(gateway, "key", verb, queue, "odd")
        assert done.returncode == 1
        assert f"{name} has a format" in done.stderr
    done = command(gateway, "dlq", "redrive", queue)
    assert done.returncode == 0, done.stderr
    assert_new_message_is_next(vhost, queue, stream)

    assert redis.client.delete(name) == 1
    assert ids(stream.drain(1)) == ["odd"]


def test_a_refused_script_stalls_only_its_own_queue(vhost, classic_queue, gateway, redis):
    queue, other = classic_queue, vhost.declare("invoices")
    stream, bystander = (gateway.client.subscribe(name) for name in (queue, other))
    vhost.fill(other, 100)
    bystander.drain(100)
    # The probes, the list of replicas, and the other queue's records, whatever their slots.
    keys = ["~ackgate:replica:*", "~ackgate:*:v1:*"]
    vhost.fill(other, ["late"])
    held = bystander.take_one()
    keys += [f"~{name}" for name in redis.client.keys(RECORDS)]
    redis.client.execute_command("ACL", "SETUSER", "default", "resetkeys", *keys)

    vhost.fill(queue, ["refused"])

    assert "refused a request" in stream.notice(pb.STREAM_STATE_STORE_DOWN).detail
    assert bystander.ack(held) == [OK]
    assert gateway.is_ready()
    redis.client.execute_command("ACL", "SETUSER", "default", "allkeys")
    assert ids(stream.drain(1)) == ["refused"]
    assert pb.STREAM_STATE_STORE_DOWN not in states(bystander)
    assert not log_lines(gateway, "waiting for Redis")


def test_a_corrupt_list_of_replicas_stops_no_queue(vhost, classic_queue, gateway, redis):
    stream = gateway.client.subscribe(classic_queue)
    (name,) = eventually(lambda: redis.client.keys("ackgate:*:replicas"), "the list")

    redis.client.set(name, "no sorted set")

    gateway.await_log("refused a request.*WRONGTYPE")
    assert_new_message_is_next(vhost, classic_queue, stream)
    assert pb.STREAM_STATE_STORE_DOWN not in states(stream)
    assert not log_lines(gateway, "waiting for Redis")
