"""With `lease_secret`, only the gateways can make a lease ID. It changes with no lease lost."""

import base64
import itertools
import subprocess

import pytest

from harness.api import DISCARD, INVALID, LATE, OK, ids
from harness.gateway import binary
from harness.waiting import WAIT_TIMEOUT
from production.support import LONG, assert_new_message_is_next

OLD, NEW = "0" * 31 + "a", "0" * 31 + "b"
# Where docs/formats.md puts the key's digest.
KEY_DIGEST = slice(27, 39)


def with_key_of(lease_id, other_id):
    edited, other = (
        bytearray(base64.urlsafe_b64decode(f"{id_}==")) for id_ in (lease_id, other_id)
    )
    edited[KEY_DIGEST] = other[KEY_DIGEST]
    return base64.urlsafe_b64encode(edited).decode().rstrip("=")


def test_a_forged_id_is_invalid_at_every_replica(vhost, classic_queue, start_gateway, start_redis):
    queue, redis = classic_queue, start_redis()

    def forge(secret):
        """Anyone can run a gateway of their own, and so have any ID that needs no secret."""
        forger = start_gateway(redis_url=None, lease_secret=secret)
        vhost.fill(queue, ["victim"])
        with forger.client.subscribe(queue) as stream:
            return stream.drain(1)[0].lease_id

    unsigned, wrongly_signed = forge(None), forge(OLD)
    issuer, other = (start_gateway(redis_url=redis.url, lease_secret=NEW) for _ in range(2))
    stream = issuer.client.subscribe(queue, lease_duration=LONG)
    vhost.fill(queue, ["own"])
    own = stream.take_one()
    forged = [unsigned, wrongly_signed, with_key_of(own.lease_id, unsigned)]

    for settle in (stream.ack, stream.nack, stream.extend):
        assert settle(*forged) == [INVALID] * 3
    for client in (issuer.client, other.client):
        for settle in (client.ack, client.nack, client.extend):
            assert settle(queue, *forged) == [INVALID] * 3

    assert len(redis.client.keys("ackgate:{??}[^:]*")) == 1
    assert other.client.ack(queue, own) == [OK]
    vhost.fill(queue, ["victim"])
    assert ids(stream.drain(1)) == ["victim"]
    # The forged ID is well formed: a gateway with no secret accepts it.
    assert start_gateway().client.ack(queue, unsigned) == [LATE]


@pytest.mark.matrix
@pytest.mark.parametrize(
    "steps",
    [
        [None, ["unsigned", NEW], [NEW, "unsigned"], NEW],
        [OLD, [OLD, NEW], [NEW, OLD], NEW],
    ],
    ids=["turning it on", "changing it"],
)
def test_replicas_at_neighbouring_steps_settle_each_others_leases(vhost, start_gateway, steps):
    gateways = [start_gateway(lease_secret=step) for step in steps]
    neighbours = list(itertools.pairwise(gateways))

    for number, (issuer, other) in enumerate(neighbours + [pair[::-1] for pair in neighbours]):
        queue = vhost.declare(f"queue-{number}")
        vhost.fill(queue, ["keyed"])
        vhost.publish(queue, "not keyed")
        with issuer.client.subscribe(queue, lease_duration=LONG) as stream:
            keyed, unkeyed = stream.take(2)
            assert other.client.extend(queue, keyed, unkeyed) == [OK, OK]
            assert other.client.ack(queue, keyed) == [OK]
            assert other.client.nack(queue, unkeyed, action=DISCARD) == [OK]

    # What was done before the first step is still done after the last.
    vhost.fill("queue-0", ["keyed"])
    assert_new_message_is_next(vhost, "queue-0", gateways[-1].client.subscribe("queue-0"))


def test_each_way_to_give_it_means_the_same(vhost, classic_queue, start_gateway, tmp_path):
    file = tmp_path / "secrets"
    file.write_text(f"{NEW}\n{OLD}\n\n", encoding="utf-8-sig", newline="\r\n")
    issuer = start_gateway(lease_secret_file=str(file))
    others = [
        start_gateway(lease_secret=NEW),
        start_gateway(env={"ACKGATE_LEASE_SECRET": f"{OLD}, {NEW}"}),
    ]
    vhost.fill(classic_queue, 1)
    held = issuer.client.lease_one(classic_queue, lease_duration=LONG)

    for other in others:
        assert other.client.extend(classic_queue, held) == [OK]


@pytest.mark.parametrize(("secret", "warns"), [(f"{NEW},unsigned", True), (NEW, False)])
def test_doctor_warns_until_the_last_step(vhost, secret, warns):
    done = subprocess.run(
        [binary(), "doctor", "--amqp-url", vhost.url()],
        env={"ACKGATE_LEASE_SECRET": secret},
        capture_output=True,
        text=True,
        timeout=WAIT_TIMEOUT,
    )

    assert done.returncode == 0, done
    assert ("unsigned lease IDs are accepted" in done.stdout) == warns
