"""Pauses, split batches and states, where the blocking client or asyncio makes them differ."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from queue import SimpleQueue

import ackgate


def test_a_blocking_handler_can_pause_its_consumer(client, queue, fill) -> None:
    fill(2)
    started = SimpleQueue()
    acked = threading.Event()

    def handle(message: ackgate.Message) -> None:
        consumer.pause()
        started.put((message.message_id, message.attempt, consumer.state.status))

    consumer = client.consumer(queue, handle, concurrency=1, on_settled=lambda *_: acked.set())
    assert consumer.state == ackgate.ConsumerState("connecting")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(consumer.run)
        try:
            assert started.get(timeout=45) == ("m0", 1, "paused")
            assert acked.wait(45)
            assert started.empty()
            consumer.resume()
            assert started.get(timeout=45) == ("m1", 1, "paused")
        finally:
            consumer.stop()
        assert consumer.state == ackgate.ConsumerState("stopped")
        running.result()


def test_a_blocking_batch_is_split(client, queue, fill) -> None:
    fill(4)
    settled = {}

    def store(messages: list[ackgate.Message]) -> None:
        if any(message.message_id == "m2" for message in messages):
            raise ackgate.Reject("bad row")

    def on_settled(message: ackgate.Message, action: str, outcome: str) -> None:
        settled[message.message_id] = action
        if len(settled) == 4:
            consumer.stop()

    consumer = client.batch_consumer(
        queue, store, batch_size=4, batch_wait=600, split_failed_batch=True, on_settled=on_settled
    )
    consumer.run()

    assert settled == {"m0": "ack", "m1": "ack", "m2": "reject", "m3": "ack"}


def test_a_half_does_not_see_the_context_of_the_failed_call(address, queue, fill) -> None:
    fill(2)
    transaction = ContextVar("transaction", default="none")
    calls = []

    async def main() -> None:
        async def store(messages: list[ackgate.Message]) -> None:
            calls.append((len(messages), transaction.get()))
            transaction.set("failed")
            if len(messages) > 1:
                raise asyncio.CancelledError
            if len(calls) == 3:
                consumer.stop()

        async with ackgate.connect(address) as client:
            consumer = client.batch_consumer(
                queue, store, batch_size=2, batch_wait=600, split_failed_batch=True
            )
            await consumer.run()

    asyncio.run(main())

    assert calls == [(2, "none"), (1, "none"), (1, "none")]
