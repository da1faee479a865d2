"""Checkpoints, snoozes and follow-ups: in the test helper, and in blocking code."""

import asyncio
import pickle
import time
from datetime import datetime, timedelta, timezone

import ackgate
import pytest
from ackgate import Settlement, testing


async def transcode(message):
    for part in range(int(message.checkpoint or 0), 3):
        if message.stopping:
            raise ackgate.Requeue(checkpoint=str(part))
        await message.save_checkpoint(str(part + 1))
    message.publish_on_ack("notify", json={"fence": message.fence}, delay=60)


def test_the_helper_shows_checkpoints_and_follow_ups():
    message = testing.message(checkpoint="1", fence=7)

    assert asyncio.run(testing.run(transcode, message)) == Settlement("ack")

    assert (testing.checkpoints(message), message.checkpoint) == ([b"2", b"3"], b"3")
    [notify] = testing.follow_ups(message)
    assert (notify.routing_key, notify.json(), notify.delay) == ("notify", {"fence": 7}, 60)
    assert (notify.message_id, notify.deliver_at) == ("", None)


def test_the_helper_can_stop_a_job():
    at_once, later = testing.message(checkpoint=b"2", stopping=True), testing.message()
    testing.stop(later)

    assert asyncio.run(testing.run(transcode, at_once)) == Settlement("requeue", checkpoint=b"2")
    assert asyncio.run(testing.run(transcode, later)) == Settlement("requeue", checkpoint=b"0")


def test_a_snooze_drops_the_follow_ups():
    def handle(message):
        message.publish_on_ack("ship", b"")
        raise ackgate.Snooze(90)

    message = testing.message()

    assert testing.run_blocking(handle, message) == Settlement("snooze", delay=90)
    assert testing.follow_ups(message) == []


def test_a_snooze_survives_a_trip_between_processes():
    copy = pickle.loads(pickle.dumps(ackgate.Snooze(5, checkpoint="1")))

    assert copy.settlement == Settlement("snooze", delay=5, checkpoint=b"1")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: testing.message().save_checkpoint(7), "bytes or text, not int"),
        (lambda: testing.message().save_checkpoint("é" * 32769), "not 65538"),
        (lambda: testing.message(dedup_key="").save_checkpoint("1"), "no dedup_key"),
        (lambda: ackgate.Requeue(checkpoint=""), "not 0"),
        (lambda: ackgate.Snooze(None), "needs a delay"),
        (lambda: ackgate.Snooze(float("nan")), "delay must be"),
        (lambda: testing.message().publish_on_ack("ship", b"", priority=256), "priority"),
        (lambda: testing.message().publish_on_ack("ship", b"", dely=1), "unknown option"),
        (lambda: testing.message().publish_on_ack("ship", b"", headers={"n": [1e999]}), "finite"),
        (lambda: ackgate.Publication("ship", b"", deliver_at=1e12), "366 days"),
    ],
)
def test_a_mistake_is_named(mistake, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mistake()


def test_a_blocking_job_saves_during_a_stop_and_resumes(client, queue, fill, take):
    fill(1)
    saved = []

    def handle(message):
        consumer.stop()
        while not message.stopping:
            time.sleep(0.01)
        message.save_checkpoint("half")
        saved.append(message.checkpoint)
        raise ackgate.Requeue

    consumer = client.consumer(queue, handle)
    consumer.run()

    again = take()
    assert (saved, again.checkpoint, again.attempt) == ([b"half"], b"half", 1)
    again.publish_on_ack(queue, "next")
    assert again.ack().result() == "ok"
    assert take().body == b"next"


def test_a_blocking_save_raises_once_the_lease_has_ended(client, queue, fill, take):
    fill(1)
    [replaced] = client.lease(queue, wait=45, lease_duration=1)
    take()

    with pytest.raises(ackgate.LeaseRevoked):
        replaced.save_checkpoint("1")


def test_saves_that_nobody_awaits_are_sent_before_the_settlement(address, queue, fill, take):
    async def work():
        async with ackgate.connect(address) as client:
            [message] = await client.lease(queue, wait=45)
            for part in range(50):
                message.save_checkpoint(str(part))
            message.requeue()

    fill(1)
    asyncio.run(work())

    assert take().checkpoint == b"49"


def test_the_blocking_client_schedules_and_cancels(client, queue):
    client.publish(queue, b"", message_id="a", delay=3600)
    tomorrow = datetime.now(timezone.utc) + timedelta(days=1)
    client.publish(queue, b"", message_id="b", deliver_at=tomorrow)

    assert client.cancel_scheduled(queue, "a") == "cancelled"
    assert client.cancel_scheduled_many(queue, iter("bc")) == ["cancelled", "not_found"]
    assert client.cancel_scheduled_many(queue, []) == []
    with pytest.raises(TypeError, match="must be a list"):
        client.cancel_scheduled_many(queue, "a")
