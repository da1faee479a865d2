"""Checkpoints and fences."""

import pytest
from grpc import StatusCode

from harness.api import DISCARD, GONE, OK, REJECT, REQUEUE, SNOOZE, UNAVAILABLE, pb
from harness.client import fails_with
from harness.waiting import eventually
from timers.support import commands

LIMIT = 64 << 10


def test_each_hand_out_has_the_last_checkpoint_and_a_higher_fence(
    start_gateway, vhost, queue, store
):
    client = start_gateway(defaults={"retry_delays": ["100ms"], "dedup_window": "100ms"}).client
    vhost.fill(queue, ["job"])
    stream = client.subscribe(queue)
    seen = [stream.take_one()]

    assert stream.extend(seen[-1], checkpoint=b"x" * LIMIT) == [OK]
    assert stream.nack(seen[-1]) == [OK]
    seen.append(stream.take_one())
    assert stream.nack(seen[-1], action=SNOOZE, delay=0.1, checkpoint=b"\x00two") == [OK]
    seen.append(stream.take_one())
    assert stream.extend(seen[-1]) == [OK]
    assert client.nack(queue, seen[-1], action=REQUEUE) == [OK]
    seen.append(stream.take_one())
    assert stream.ack(seen[-1]) == [OK]
    seen += eventually(lambda: vhost.fill(queue, ["job"]) and stream.untaken[:1])

    assert [one.checkpoint for one in seen] == [b"", b"x" * LIMIT, b"\x00two", b"\x00two", b""]
    fences = [one.fence for one in seen]
    assert fences == sorted(set(fences))
    assert 0 < fences[0] < 2**53


def test_only_the_holder_saves_and_it_can_at_any_replica(start_gateway, vhost, quorum_queue):
    first, second, queue = start_gateway().client, start_gateway().client, quorum_queue
    vhost.fill(queue, ["job"])
    replaced = first.lease_one(queue, lease_duration=0.2)
    holder = first.lease_one(queue, lease_duration=600)

    assert second.extend(queue, holder, checkpoint=b"holder") == [OK]
    for client in (first, second):
        assert client.extend(queue, replaced, checkpoint=b"replaced") == [GONE]
        assert client.nack(queue, replaced, checkpoint=b"replaced") == [GONE]
    assert second.nack(queue, holder, action=REQUEUE) == [OK]

    again = second.lease_one(queue)
    assert again.checkpoint == b"holder"
    assert replaced.fence < holder.fence < again.fence


def test_a_checkpoint_outlasts_a_dead_letter_but_not_a_discard(gateway, vhost, quorum_queue):
    client, queue = gateway.client, quorum_queue
    vhost.fill(queue, ["job"])
    assert client.nack(queue, client.lease_one(queue), action=REJECT, checkpoint=b"half") == [OK]
    vhost.await_ready("orders.dlq", 1)

    vhost.publish(queue, "another body", message_id="job")
    other = client.lease_one(queue)
    assert client.nack(queue, other, action=REJECT) == [OK]
    commands(gateway)("dlq", "redrive", queue, "--limit", 1)
    redriven = client.lease_one(queue)
    assert client.nack(queue, redriven, action=DISCARD) == [OK]
    vhost.fill(queue, ["job"])

    assert (other.checkpoint, redriven.checkpoint) == (b"", b"half")
    assert client.lease_one(queue).checkpoint == b""


@pytest.mark.parametrize("progresses", [True, False])
def test_deaths_count_only_against_a_job_that_makes_no_progress(
    start_gateway, vhost, quorum_queue, progresses
):
    client = start_gateway(defaults={"max_attempts": 1}).client
    vhost.fill(quorum_queue, ["job"])
    # The first checkpoint is progress, and three more deaths isolate the job.
    for death in range(5):
        with client.subscribe(quorum_queue) as stream:
            job = stream.take_one()
            assert stream.extend(job, checkpoint=b"started") == [OK]
            assert stream.extend(job, checkpoint=b"%d" % (death * progresses)) == [OK]
        if not progresses and death == 3:
            break

    if progresses:
        job = client.subscribe(quorum_queue).take_one()
        assert (job.attempt, job.checkpoint) == (1, b"4")
    else:
        assert vhost.take_one("orders.dlq").headers["x-ackgate-reason"] == "attempts_exhausted"


def test_checkpoints_count_towards_the_size_of_a_response(gateway, vhost, quorum_queue):
    client, queue = (
        gateway.connect(options={"grpc.max_receive_message_length": 1 << 20}),
        quorum_queue,
    )
    names = vhost.fill(queue, 40)
    with client.subscribe(queue, prefetch=40) as stream:
        held = stream.take(40)
        stream.flow(paused=True)
        for job in held:
            assert stream.nack(job, action=REQUEUE, checkpoint=b"x" * LIMIT) == [OK]

    again = []
    while len(again) < 40:
        again += client.lease(queue, max_messages=40, wait=30, max_response_bytes=1 << 20)

    assert sorted(job.message.message_id for job in again) == sorted(names)
    assert {(len(job.checkpoint), job.attempt) for job in again} == {(LIMIT, 1)}


def test_an_ordered_queue_has_checkpoints_and_never_detaches(start_detaching, vhost, quorum_queue):
    client = start_detaching(order_key="queue").client
    vhost.fill(quorum_queue, ["first", "second"])
    stream = client.subscribe(quorum_queue, lease_duration=1.5)
    assert stream.extend(stream.take_one(), checkpoint=b"half") == [OK]

    stream.revoked()

    again = stream.take_one()
    assert (again.message.message_id, again.checkpoint) == ("first", b"half")
    assert not vhost.exists("ackgate.timers")


def test_a_checkpoint_that_cannot_be_saved_is_refused(client, vhost, quorum_queue):
    queue = quorum_queue
    vhost.fill(queue, 2)
    vhost.publish(queue, "no ID")
    one, two, unkeyed = (client.lease_one(queue) for _ in range(3))

    for send in (client.extend, client.nack):
        with fails_with(StatusCode.INVALID_ARGUMENT, "checkpoint", "64 KiB"):
            send(queue, one, checkpoint=b"x" * (LIMIT + 1))
        with fails_with(StatusCode.INVALID_ARGUMENT, "checkpoint", "exactly one"):
            send(queue, one, two, checkpoint=b"x")
        with fails_with(StatusCode.INVALID_ARGUMENT, "checkpoint", "dedup_key"):
            send(queue, unkeyed, checkpoint=b"x")

    assert unkeyed.fence == 0
    assert client.ack(queue, one, two, unkeyed) == [OK] * 3


def test_a_checkpoint_is_not_called_saved_while_the_store_is_down(
    start_gateway, start_redis, vhost, quorum_queue
):
    redis = start_redis()
    gateway = start_gateway(redis_url=redis.url, defaults={"on_outage": "deliver"})
    vhost.fill(quorum_queue, 1)
    stream = gateway.client.subscribe(quorum_queue)
    job = stream.take_one()

    redis.kill()

    assert stream.extend(job, checkpoint=b"half") == [UNAVAILABLE]
    assert stream.extend(job) == [pb.OUTCOME_OK]


def test_a_discard_that_is_answered_gone_keeps_the_checkpoint(start_gateway, vhost, quorum_queue):
    dying, other = start_gateway(), start_gateway().client
    vhost.publish(quorum_queue, message_id="job")
    job = dying.client.lease_one(quorum_queue, lease_duration=600)
    assert other.extend(quorum_queue, job, checkpoint=b"half") == [OK]
    dying.kill()

    assert other.nack(quorum_queue, job, action=DISCARD) == [GONE]

    assert other.lease_one(quorum_queue).checkpoint == b"half"
