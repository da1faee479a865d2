import asyncio

import ackgate
import pytest


@pytest.fixture
def run(address):
    async def connected(scenario):
        async with ackgate.connect(address) as client:
            await asyncio.wait_for(scenario(client), 60)
        # No task is left running, though gRPC's own may take a moment to end.
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            _, pending = await asyncio.wait(others, timeout=45)
            assert not pending

    return lambda scenario: asyncio.run(connected(scenario))


class Gate:
    """A handler that waits to be let through."""

    def __init__(self):
        self.entered, self.opened = asyncio.Event(), asyncio.Event()
        self.cancelled = False
        self.outcomes = []

    async def __call__(self, message):
        self.entered.set()
        try:
            await self.opened.wait()
        except asyncio.CancelledError:
            self.cancelled = True
            raise

    async def start(self, client, queue, **options):
        def on_settled(message, action, outcome):
            self.outcomes.append((action, outcome))

        task = asyncio.create_task(client.consume(queue, self, on_settled=on_settled, **options))
        await self.entered.wait()
        return task


def test_cancelling_consume_lets_the_handler_finish(run, queue, fill):
    fill(2)

    async def scenario(client):
        gate = Gate()
        consuming = await gate.start(client, queue, concurrency=1)
        consuming.cancel()
        await asyncio.sleep(0.1)
        gate.opened.set()
        with pytest.raises(asyncio.CancelledError):
            await consuming
        assert (gate.cancelled, gate.outcomes) == (False, [("ack", "ok")])

    run(scenario)


def test_cancelling_again_cancels_the_handler(run, queue, fill, take):
    fill(1)

    async def scenario(client):
        gate = Gate()
        consuming = await gate.start(client, queue, linger=0)
        while not consuming.done():
            consuming.cancel()
            await asyncio.sleep(0.05)
        assert (gate.cancelled, gate.outcomes) == (True, [])

    run(scenario)
    assert take().attempt == 1


def test_closing_the_client_stops_its_consumers_first(run, queue, fill):
    fill(1)

    async def scenario(client):
        gate = Gate()
        consuming = await gate.start(client, queue)
        asyncio.get_running_loop().call_later(0.1, gate.opened.set)
        await client.close()
        await consuming
        assert gate.outcomes == [("ack", "ok")]
        with pytest.raises(RuntimeError, match="closed"):
            await client.publish(queue, b"")

    run(scenario)


def test_a_cancellation_from_inside_the_handler_is_a_failure(run, queue, fill):
    fill(1)
    failures = []

    async def scenario(client):
        async def handle(message):
            failures.append(message.last_failure)
            if message.attempt == 1:
                raise asyncio.CancelledError
            consumer.stop()

        consumer = client.consumer(queue, handle, concurrency=1)
        await consumer.run()

    run(scenario)
    assert failures == ["", "CancelledError"]


def test_a_failing_callback_or_a_bad_delay_does_not_end_the_consumer(run, queue, fill):
    fill(1)
    failures = []

    async def scenario(client):
        async def handle(message):
            failures.append(message.last_failure)
            if message.attempt == 1:
                raise ackgate.Retry("next year", delay=365 * 24 * 3600)
            if message.attempt == 2:
                raise ValueError("half of a pair: \ud83d")
            consumer.stop()

        consumer = client.consumer(queue, handle, on_settled=lambda *_: 1 / 0)
        await consumer.run()

    run(scenario)
    assert "delay must be 0 to 2592000 seconds" in failures[1]
    assert failures[2] == "half of a pair: ?"


def test_an_exception_in_manual_mode_does_not_wait_for_its_message(run, queue, fill, take):
    fill(1)

    async def scenario(client):
        async def work():
            async with client.messages(queue, stop_timeout=600, linger=0) as messages:
                async for _ in messages:
                    raise KeyError("sku")

        with pytest.raises(KeyError):
            await work()

    run(scenario)
    assert take().message_id == "m0"


def test_manual_mode_raises_a_missing_queue(run):
    async def scenario(client):
        with pytest.raises(ackgate.Error, match=r"NOT_FOUND.*nowhere"):
            async with client.messages("nowhere") as messages:
                assert [message async for message in messages] == []

    run(scenario)


def test_closing_waits_for_acks_that_nobody_awaited(run, queue, fill):
    fill(1)
    answers = []

    async def scenario(client):
        [message] = await client.lease(queue, wait=45)
        answers.append(message.ack())

    run(scenario)
    assert answers[0].result(timeout=0) == "ok"
