"""The handles by which consumers are run, tuned and stopped."""

import asyncio
from types import TracebackType

from ackgate._checks import check_count
from ackgate._consumer_task import ConsumerTask
from ackgate._dispatcher import ManualDispatcher
from ackgate._message import Message
from ackgate._state import ConsumerState


class _Handle:
    def __init__(self, consumer_task: ConsumerTask, running: "set[_Handle]") -> None:
        self._consumer_task = consumer_task
        self._running = running
        self._run_task: asyncio.Task[None] | None = None

    @property
    def concurrency(self) -> int:
        """It can be set while the consumer runs. Lowering it interrupts no handler."""
        return self._consumer_task.dispatcher.concurrency

    @concurrency.setter
    def concurrency(self, value: int) -> None:
        self._consumer_task.set_concurrency(check_count("concurrency", value))

    @property
    def state(self) -> ConsumerState:
        """What the consumer is doing now. Any thread may read it."""
        return self._consumer_task.state

    def pause(self) -> None:
        """Starts no more handlers until `resume`, and requeues the messages that have not started.

        Running handlers finish. It returns at once, and costs no message an attempt.
        """
        self._consumer_task.set_paused(True)

    def resume(self) -> None:
        """Ends a pause."""
        self._consumer_task.set_paused(False)

    def stop(self) -> None:
        """Takes no new work, finishes what runs, and requeues the rest. It returns at once."""
        self._consumer_task.stop()

    def _start(self) -> asyncio.Task[None]:
        if self._run_task:
            raise RuntimeError("a consumer runs only once")
        self._run_task = asyncio.create_task(self._consumer_task.run())
        self._running.add(self)
        self._run_task.add_done_callback(lambda _: self._running.discard(self))
        return self._run_task


class Consumer(_Handle):
    """A queue and its handler."""

    async def run(self) -> None:
        """Consumes until it has stopped.

        Cancelling this stops it as `stop` does. Cancelling again cancels the handlers too. A
        handler's `SystemExit` or `KeyboardInterrupt` also stops it, and is then raised here.
        """
        task = self._start()
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            self.stop()
            await task
            raise
        finally:
            if self._consumer_task.dispatcher.exit:
                raise self._consumer_task.dispatcher.exit


class ManualConsumer(_Handle):
    """Enter it with `async with`, take messages with `async for`, and settle each yourself.

    Leaving the block waits for the messages that you took to be settled. If an exception ends the
    block, they are retried instead. After a cancellation or Ctrl-C they are requeued, which counts
    no attempt.
    """

    def __init__(
        self, consumer_task: ConsumerTask, running: set[_Handle], dispatcher: ManualDispatcher
    ) -> None:
        super().__init__(consumer_task, running)
        self._dispatcher = dispatcher

    async def __aenter__(self) -> "ManualConsumer":
        self._start()
        self._stop_waiter = asyncio.create_task(self._consumer_task.stopping.wait())
        self._stop_waiter.add_done_callback(lambda _: self._dispatcher.end())
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        assert self._run_task
        self.stop()
        if error is not None:
            self._dispatcher.fail(error)
        await self._run_task
        if self._dispatcher.exit:
            raise self._dispatcher.exit

    def __aiter__(self) -> "ManualConsumer":
        if not self._run_task:
            raise RuntimeError("enter the consumer's `with` block before taking messages")
        return self

    async def __anext__(self) -> Message:
        if message := await self._dispatcher.take():
            return message
        raise StopAsyncIteration
