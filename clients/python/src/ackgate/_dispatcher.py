"""Hands waiting messages to the user's code, within its concurrency."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from inspect import isawaitable
from types import CoroutineType
from typing import Any

from ackgate._batcher import Batcher
from ackgate._event_loop_guard import EventLoopGuard
from ackgate._handler_call import HandlerCall, check_handler
from ackgate._message import Message
from ackgate._settlement import ACK, REQUEUE, Settlement, describe


class Dispatcher(ABC):
    _batcher: Batcher | None = None

    def __init__(self, concurrency: int) -> None:
        self.concurrency = concurrency
        # The blocking client sets this from other threads, so that its pause takes effect at once.
        self.paused = False
        self._closed = False
        self._waiting: deque[Message] = deque()
        self._guard = EventLoopGuard(self.dispatch)
        # A SystemExit or KeyboardInterrupt from the user's code, raised once the consumer stops.
        self.exit: BaseException | None = None

    @property
    def prefetch(self) -> int:
        return min(self.concurrency * (self._batcher.size if self._batcher else 1), 0xFFFF_FFFF)

    @property
    def accepting(self) -> bool:
        return not (self.paused or self._closed)

    def set_granted_prefetch(self, prefetch: int) -> None:
        if self._batcher:
            self._batcher.set_granted_prefetch(prefetch)
            self.dispatch()

    def start(self, stop_consumer: Callable[[], None]) -> None:
        self._stop_consumer = stop_consumer
        self._context = copy_context()

    def exit_with(self, error: BaseException) -> None:
        self.exit = self.exit or error
        self._stop_consumer()

    @property
    @abstractmethod
    def busy(self) -> bool:
        """Whether a handler is running or, in manual mode, a taken message is unsettled."""

    @abstractmethod
    def dispatch(self) -> None:
        """Called when messages have arrived, or slots may have come free."""

    @abstractmethod
    def settled(self, messages: list[Message]) -> None: ...

    @abstractmethod
    def cancel_revoked(self) -> None:
        """Cancels the handlers whose leases are revoked. In manual mode, it frees their slots."""

    @abstractmethod
    def cancel_all(self) -> None: ...

    def offer(self, messages: list[Message]) -> None:
        if self._batcher:
            self._batcher.received(messages)
        self._waiting.extend(messages)
        self.dispatch()

    def drop_revoked(self) -> None:
        self._waiting = deque(message for message in self._waiting if not message.revoked)
        self.cancel_revoked()

    def requeue_waiting(self) -> None:
        while self._waiting:
            self._waiting.popleft()._settle(REQUEUE)

    def requeue_unstarted(self) -> None:
        """Requeues the waiting messages, and the halves of failed batches that have not run."""
        if self._batcher:
            self._batcher.requeue_halves()
        self.requeue_waiting()

    def close(self) -> None:
        self._closed = True
        self.requeue_unstarted()
        if self._batcher:
            self._batcher.close()


class HandlerDispatcher(Dispatcher):
    """Runs a handler. One task takes message after message, for as long as any are waiting.

    Before each call, a spare task is scheduled. It finds work only if the handler suspends, so a
    handler that never suspends costs no task for each message. A task is not reused after it was
    cancelled, or after a handler set a context variable in it.
    """

    def __init__(
        self, handler: Callable[[Any], object], concurrency: int, batcher: Batcher | None
    ) -> None:
        check_handler(handler)
        super().__init__(concurrency)
        self._batcher = batcher
        self._handler = handler
        # A dict for its order, so that handlers are cancelled oldest first.
        self._calls: dict[HandlerCall, None] = {}
        self._starting: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return bool(self._calls)

    def dispatch(self) -> None:
        has_slot = len(self._calls) < self.concurrency and not self._starting
        if has_slot and self._has_work() and self._guard.may_start():
            self._starting = self._context.copy().run(asyncio.create_task, self._work())

    def settled(self, messages: list[Message]) -> None:
        """A slot comes free when its handler ends, not when its message is settled."""

    def cancel_revoked(self) -> None:
        for call in self._calls:
            call.cancel_if_revoked()

    def cancel_all(self) -> None:
        for call in self._calls:
            call.cancel()

    def _has_work(self) -> bool:
        if self.paused:
            return False
        if self._batcher:
            return self._batcher.has_batch(self._waiting, self.dispatch)
        return bool(self._waiting)

    async def _work(self) -> None:
        task = asyncio.current_task()
        assert task
        if self._starting is not task:
            # An eager task factory runs this inside create_task, before `_starting` is set.
            await asyncio.sleep(0)
        self._starting = None
        calls, batcher, has_work = self._calls, self._batcher, self._has_work
        may_start, context = self._guard.may_start, self._context
        # Python 3.10 cannot tell whether a task has a cancellation pending.
        cancelling = getattr(task, "cancelling", lambda: 0)
        call = HandlerCall(task)
        calls[call] = None
        reusable = True
        try:
            while has_work() and len(calls) <= self.concurrency and may_start():
                waiting = self._waiting
                messages = batcher.take(waiting, call) if batcher else [waiting.popleft()]
                call.messages = messages
                if not self._starting:
                    self.dispatch()
                try:
                    result = self._handler(messages.copy() if batcher else messages[0])
                    if type(result) is CoroutineType or isawaitable(result):
                        result = await result
                        # The handler returned a coroutine. Its work is not done until that has run.
                        while type(result) is CoroutineType:
                            result = await result
                except BaseException as error:
                    if asyncio.current_task(task.get_loop()) is not task:
                        # The garbage collector is closing this coroutine.
                        raise
                    if not (batcher and batcher.split(call, error)):
                        call.fail(error)
                    if isinstance(error, SystemExit | KeyboardInterrupt):
                        self.exit_with(error)
                    reusable = isinstance(error, Exception)
                else:
                    for message in messages:
                        message._settle(ACK)
                if batcher:
                    batcher.call_ended(call)
                    if not self.accepting:
                        batcher.requeue_halves()
                # A task that was cancelled once would confuse the next handler's timeouts.
                if not reusable or call.cancelled or cancelling() or _has_changed(context):
                    break
        finally:
            del calls[call]
        self.dispatch()


def _has_changed(context: Context) -> bool:
    try:
        return copy_context() != context
    except Exception:
        # Comparing contexts compares their values, and a value's `__eq__` may raise.
        return True


class ManualDispatcher(Dispatcher):
    """Manual mode: the user's code takes messages, and each holds a slot until it is settled."""

    def __init__(self, concurrency: int) -> None:
        super().__init__(concurrency)
        self._taken: set[Message] = set()
        self._changed = asyncio.Event()
        self._ended = False

    @property
    def busy(self) -> bool:
        return any(message._settlement is None for message in self._taken)

    async def take(self) -> Message | None:
        while not self._ended:
            has_slot = len(self._taken) < self.concurrency and not self.paused
            if self._waiting and has_slot and self._guard.may_start():
                message = self._waiting.popleft()
                self._taken.add(message)
                return message
            self._changed.clear()
            await self._changed.wait()
        return None

    def fail(self, error: BaseException) -> None:
        """Settles the messages that were taken, since an exception has ended the user's loop."""
        stopped = isinstance(error, asyncio.CancelledError | KeyboardInterrupt | GeneratorExit)
        # Even a `Reject` only retries here, because it does not say which message it means.
        settlement = REQUEUE if stopped else Settlement("retry", describe(error))
        for message in list(self._taken):
            message._settle(settlement)

    def end(self) -> None:
        self._ended = True
        self.dispatch()

    def dispatch(self) -> None:
        self._changed.set()

    def settled(self, messages: list[Message]) -> None:
        self._taken.difference_update(messages)
        self.dispatch()

    def cancel_revoked(self) -> None:
        self.settled([message for message in self._taken if message.revoked])

    def cancel_all(self) -> None:
        self.settled(list(self._taken))
