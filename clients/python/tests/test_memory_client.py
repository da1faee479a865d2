"""The client that stands in for a gateway in users' unit tests."""

import asyncio
from datetime import timedelta

import ackgate
import ackgate.blocking
import pytest
from ackgate import Settlement, testing

DAY = 24 * 3600


@pytest.fixture
def memory() -> testing.BlockingMemoryClient:
    return testing.BlockingMemoryClient(max_attempts=2)


def ids(messages: list[ackgate.Message]) -> list[str]:
    return [message.message_id for message in messages]


def test_the_asyncio_client_runs_a_timer_and_its_handler() -> None:
    async def place_order(client: ackgate.Client, order: int) -> None:
        await client.publish("expire", json=order, message_id=f"expire-{order}", delay=1800)

    async def expire(message: ackgate.Message) -> None:
        message.publish_on_ack("refund", json=message.json())

    async def main() -> None:
        client = testing.MemoryClient()
        async with client:
            assert isinstance(client, ackgate.Client)
            assert [await client.declare_queue("expire") for _ in range(2)] == [True, False]
            await place_order(client, 7)
            await place_order(client, 8)
            assert await client.cancel_scheduled("expire", "expire-8") == "cancelled"
            client.advance(1800)
            assert await client.run("expire", expire) == [Settlement("ack")]
        sent = [(message.routing_key, message.json()) for message in client.published]
        assert sent == [("expire", 7), ("refund", 7)]

    asyncio.run(main())


def test_scheduled_messages_are_published_in_time_order(memory) -> None:
    assert isinstance(memory, ackgate.blocking.Client)
    memory.publish("q", b"", message_id="last", delay=0.3)
    memory.publish("q", b"", message_id="second", deliver_at=memory.now + timedelta(seconds=0.25))
    memory.publish("q", b"", message_id="past", deliver_at=0)

    for _ in range(2):
        memory.advance(0.1)
    assert (ids(memory.published), ids(memory.scheduled)) == (["past"], ["second", "last"])
    assert memory.scheduled[1].delay == 0.3

    memory.advance(0.1)
    assert (ids(memory.published), memory.scheduled) == (["past", "second", "last"], [])


def test_scheduling_an_id_again_replaces_it_on_that_route_only(memory) -> None:
    memory.publish("q", b"old", message_id="a", delay=10)
    memory.publish("q", b"other route", exchange="shop", message_id="a", delay=10)
    memory.publish("q", b"new", message_id="a", delay=20)

    memory.advance(20)

    assert [message.body for message in memory.published] == [b"other route", b"new"]
    assert memory.run("q", lambda message: None) == [Settlement("ack")]


def test_a_cancellation_gets_a_true_answer(memory) -> None:
    for message_id in "a", "b":
        memory.publish("q", b"", message_id=message_id, delay=10)
    assert memory.cancel_scheduled("q", "a", exchange="shop") == "not_found"
    assert memory.cancel_scheduled("q", "a") == "cancelled"

    memory.advance(10)
    outcomes = memory.cancel_scheduled_many("q", ["a", "b", "c"])
    assert outcomes == ["cancelled", "too_late", "not_found"]
    assert ids(memory.published) == ["b"]

    memory.publish("q", b"", message_id="a", delay=DAY)
    memory.advance(DAY)
    assert memory.cancel_scheduled_many("q", ["a", "b"]) == ["too_late", "not_found"]


def test_a_job_keeps_its_checkpoint_attempt_and_snooze_between_runs(memory) -> None:
    seen = []

    def job(message: ackgate.Message) -> None:
        seen.append((message.checkpoint, message.attempt, message.last_failure, message.fence))
        message.publish_on_ack("notify", json=len(seen))
        if len(seen) == 1:
            message.save_checkpoint("one")
            raise RuntimeError("disk full")
        if len(seen) == 2:
            raise ackgate.Snooze(60, checkpoint="two")

    memory.publish("jobs", b"", message_id="job")
    runs = [memory.run("jobs", job) for _ in range(3)]
    assert [[each.action for each in run] for run in runs] == [["retry"], ["snooze"], []]
    memory.advance(60)
    assert memory.run("jobs", job) == [Settlement("ack")]

    assert seen == [(b"", 1, "", 1), (b"one", 2, "disk full", 2), (b"two", 2, "disk full", 3)]
    [_, follow_up] = memory.published
    assert (follow_up.message_id, follow_up.json()) == ("job-0", 3)


def test_rejected_and_exhausted_messages_are_dead_lettered(memory) -> None:
    endings = {"fails": KeyError, "rejected": ackgate.Reject, "discarded": ackgate.Discard}

    def handle(message: ackgate.Message) -> None:
        raise endings[message.message_id]

    memory.publish_many(ackgate.Publication("q", b"", message_id=each) for each in endings)

    assert [len(memory.run("q", handle)) for _ in range(3)] == [3, 1, 0]
    assert ids(memory.dead_lettered) == ["rejected", "fails"]


def test_a_duplicate_is_recorded_but_not_run(memory) -> None:
    for _ in range(2):
        memory.publish("q", b"", message_id="a")

    assert memory.run("q", lambda message: None) == [Settlement("ack")]
    assert ids(memory.published) == ["a", "a"]


def test_mistakes_are_named(memory) -> None:
    with pytest.raises(ValueError, match="0 or more"):
        memory.advance(-1)
    with pytest.raises(ValueError, match="ordered publish"):
        memory.publish_many([ackgate.Publication("q", b"", delay=1)], ordered=True)
    with pytest.raises(NotImplementedError, match="use run"):
        memory.consume("q", print)
    with pytest.raises(TypeError, match="needs a plain function"):
        memory.run("q", asyncio.sleep)
