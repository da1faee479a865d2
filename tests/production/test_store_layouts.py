"""Redis and Valkey alone, under Sentinel and as a Cluster, and the warnings about their set-up."""

import re

import pytest

from harness.api import DISCARD, OK, ids
from harness.certificates import Certificates
from harness.redis_layouts import Cluster, Sentinel, Single
from harness.waiting import eventually
from production.support import LONG, answered, assert_finished, assert_flows, await_unready

PASSWORD = "p#$@/,:?word"


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.fixture
def start_store(own, new_directory):
    return lambda layout, **options: own(layout(new_directory("store"), **options))


def assert_replicas_cooperate(vhost, queue, issuer, other):
    sent = vhost.fill(queue, [f"shared-{number}" for number in range(50)])
    vhost.publish(queue, "unkeyed")
    stream = issuer.client.subscribe(queue, prefetch=100, lease_duration=LONG)
    *held, unkeyed = stream.take(51)

    assert ids(held) == sent
    eventually(lambda: other.client.extend(queue, *held, unkeyed) == [OK] * 51, "the issuer")
    assert other.client.nack(queue, unkeyed, action=DISCARD) == [OK]
    assert other.client.ack(queue, *held) == [OK] * 50
    vhost.fill(queue, sent)
    assert_finished(vhost, queue, issuer.client, stream)


@pytest.mark.parametrize(
    ("layout", "flavor", "secured"),
    [
        (Single, "redis", True),
        full(Single, "redis-6.2", False),
        full(Single, "valkey", False),
        full(Sentinel, "redis", True),
        full(Sentinel, "valkey", False),
        full(Cluster, "redis", True),
        full(Cluster, "valkey", True),
    ],
)
def test_replicas_share_the_store(
    vhost, classic_queue, start_store, start_gateway, certificates, layout, flavor, secured
):
    security = {"password": PASSWORD, "certificates": certificates} if secured else {}
    store = start_store(layout, flavor=flavor, **security)
    settings = {"redis_url": store.url, "redis_ca_file": certificates.ca_file if secured else None}

    issuer, other = start_gateway(**settings), start_gateway(**settings)

    assert_replicas_cooperate(vhost, classic_queue, issuer, other)
    assert all(primary.client.dbsize() for primary in store.primaries())


@pytest.mark.parametrize("allowed", [True, False])
def test_records_are_written_together_where_the_acl_allows(
    vhost, classic_queue, start_redis, start_gateway, allowed
):
    redis = start_redis({"user": f"default on nopass ~* &* +@all {'' if allowed else '-msetex'}"})

    issuer, other = start_gateway(redis_url=redis.url), start_gateway(redis_url=redis.url)

    assert_replicas_cooperate(vhost, classic_queue, issuer, other)
    assert ("cmdstat_msetex" in redis.client.info("commandstats")) == allowed
    assert redis.client.acl_log() == []


@pytest.mark.full
@pytest.mark.parametrize(
    ("layout", "fault", "on_outage"),
    [
        (Sentinel, "kill", "pause"),
        (Sentinel, "kill", "deliver"),
        (Sentinel, "freeze", "pause"),
        (Sentinel, "switch over", "pause"),
        (Cluster, "kill", "pause"),
        (Cluster, "kill", "deliver"),
        (Cluster, "freeze", "pause"),
    ],
)
def test_failover(vhost, classic_queue, start_store, start_gateway, layout, fault, on_outage):
    queue, store = classic_queue, start_store(layout)
    settings = {"redis_url": store.url, "defaults": {"on_outage": on_outage}}
    issuer, other = start_gateway(**settings), start_gateway(**settings)
    before = vhost.fill(queue, 60)
    stream = issuer.client.subscribe(queue, prefetch=60, lease_duration=LONG)
    stream.drain(30)
    held = stream.take(30)
    store.await_replication()
    primary_count = len(store.primaries())

    if fault == "switch over":
        store.switch_over()
    else:
        getattr(store.primaries()[0], fault)()

    during = vhost.fill(queue, [f"during-{number}" for number in range(30)])
    assert sorted(ids(stream.drain(30))) == sorted(during)
    assert answered(lambda: other.client.ack(queue, *held)) == [OK] * 30
    # The issuer must have found the new primaries too, or `deliver` would hand the copies out.
    if on_outage == "deliver":
        eventually(lambda: len(store.primaries()) == primary_count, "a promotion")
        eventually(lambda: "ackgate_store_up 1" in issuer.http("/metrics").text, "the issuer")
    vhost.fill(queue, before)
    assert_finished(vhost, queue, issuer.client, stream)
    assert_replicas_cooperate(vhost, queue, issuer, other)


@pytest.mark.full
def test_a_planned_failover_is_followed_before_the_old_master_steps_down(
    start_store, start_gateway
):
    store = start_store(Sentinel, flavor="valkey")
    gateway = start_gateway(redis_url=store.url)

    store.switch_over()

    # Stepping down closes the connection, which would be the cause otherwise.
    assert "another master" in gateway.await_log("waiting for Redis")


@pytest.mark.full
@pytest.mark.parametrize("layout", [Sentinel, Cluster])
def test_the_first_address_may_be_down(vhost, classic_queue, start_store, start_gateway, layout):
    store = start_store(layout)
    (store.sentinels if layout is Sentinel else store.servers)[0].kill()

    client = start_gateway(redis_url=store.url).client

    assert_flows(vhost, classic_queue, client.subscribe(classic_queue))


def test_a_user_confined_to_the_namespace_is_enough(
    vhost, classic_queue, start_redis, start_gateway
):
    """The rule that docs/deployment.md gives."""
    rule = "on >secret ~ackgate:* &ackgate:* +@all -@dangerous +info"
    redis = start_redis({"user gateway": rule, "requirepass": "another"})
    url = f"redis://gateway:secret@127.0.0.1:{redis.port}/3"

    issuer, other = start_gateway(redis_url=url), start_gateway(redis_url=url)

    assert_replicas_cooperate(vhost, classic_queue, issuer, other)
    assert list(redis.client.info("keyspace")) == ["db3"]


def test_a_certificate_of_another_authority_is_refused(
    start_store, start_gateway, certificates, new_directory
):
    store = start_store(Single, certificates=certificates)
    stranger = Certificates(new_directory("stranger"))

    gateway = start_gateway(redis_url=store.url, redis_ca_file=stranger.ca_file, ready=False)

    gateway.await_log("(?i)certificate")
    await_unready(gateway)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"appendonly": "yes"}, []),
        ({"appendonly": "no"}, ["appendonly"]),
        ({"appendonly": "yes", "maxmemory-policy": "volatile-lru"}, ["maxmemory-policy"]),
        ({"maxmemory-policy": "allkeys-lru"}, ["appendonly", "maxmemory-policy"]),
        # Hosted services hide CONFIG.
        ({"rename-command": 'CONFIG ""'}, ["appendonly"]),
    ],
)
def test_start_up_warns_of_a_store_that_can_forget(
    vhost, classic_queue, start_redis, start_gateway, config, expected
):
    gateway = start_gateway(redis_url=start_redis({"maxmemory": "1gb", **config}).url)
    for setting in expected:
        gateway.await_log(f"WARN.*{setting}")
    assert_flows(vhost, classic_queue, gateway.client.subscribe(classic_queue))

    named = re.findall("appendonly|maxmemory-policy", gateway.stderr)
    assert sorted(set(named)) == expected
