"""Hands waiting messages to the user's code, within its concurrency."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from inspect import isawaitable
from typing import Any

from ackgate._connection import log
from ackgate._message import Message
from ackgate._route import settle
from ackgate._verdict import ACK, REQUEUE, is_deliberate, verdict_for


class Dispatcher(ABC):
    batch_size: int | None = None

    def __init__(self, concurrency: int) -> None:
        self.concurrency = concurrency
        self.waiting: deque[Message] = deque()

    @property
    @abstractmethod
    def busy(self) -> bool:
        """Whether the user's code still has work in hand."""

    @abstractmethod
    def dispatch(self) -> None:
        """Called when messages have arrived, or slots may have come free."""

    @abstractmethod
    def settled(self, messages: list[Message]) -> None: ...

    @abstractmethod
    def interrupt(self, everything: bool = False) -> None:
        """Tells the user's code about revoked leases."""

    def drop_revoked(self) -> None:
        self.waiting = deque(message for message in self.waiting if not message.revoked)
        self.interrupt()

    def give_back(self) -> None:
        while self.waiting:
            settle(self.waiting.popleft(), REQUEUE)


class Workers(Dispatcher):
    """Runs a handler. One task takes message after message, for as long as any are waiting.

    A second task is started only in case the handler suspends, so a handler that does not costs
    no task of its own.
    """

    def __init__(
        self, handler: Callable[[Any], object], concurrency: int, batch_size: int | None
    ) -> None:
        super().__init__(concurrency)
        self.batch_size = batch_size
        self._handler = handler
        self._tasks: dict[asyncio.Task[None], list[Message]] = {}
        self._interrupted: set[asyncio.Task[None]] = set()
        self._starting: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    def dispatch(self) -> None:
        if not self._starting and self.waiting and len(self._tasks) < self.concurrency:
            self._starting = asyncio.create_task(self._work())

    def settled(self, messages: list[Message]) -> None:
        """A slot comes free when its handler ends, not when its message is settled."""

    def interrupt(self, everything: bool = False) -> None:
        for task, messages in self._tasks.items():
            unsettled = [message.revoked for message in messages if message._verdict is None]
            if (everything or (unsettled and all(unsettled))) and task not in self._interrupted:
                self._interrupted.add(task)
                task.cancel()

    async def _work(self) -> None:
        task = asyncio.current_task()
        assert task
        if self._starting is not task:
            # An eager task factory runs this inside create_task, before `_starting` is set.
            await asyncio.sleep(0)
        self._starting = None
        tasks, size = self._tasks, self.batch_size
        tasks[task] = []
        try:
            while (waiting := self.waiting) and len(tasks) <= self.concurrency:
                if size:
                    messages = [waiting.popleft() for _ in range(min(size, len(waiting)))]
                else:
                    messages = [waiting.popleft()]
                tasks[task] = messages
                if not self._starting:
                    self.dispatch()
                try:
                    result = self._handler(messages.copy() if size else messages[0])
                    if isawaitable(result):
                        await result
                except (Exception, asyncio.CancelledError) as error:
                    _fail(messages, error)
                    if isinstance(error, asyncio.CancelledError):
                        break
                else:
                    for message in messages:
                        settle(message, ACK)
                # A task that was cancelled once would confuse the next handler's timeouts.
                if task in self._interrupted:
                    break
        finally:
            del tasks[task]
            self._interrupted.discard(task)
        self.dispatch()


def _fail(messages: list[Message], error: BaseException) -> None:
    leased = [message for message in messages if not message.revoked]
    if leased and not is_deliberate(error):
        log.error("the handler failed on %r", leased[0], exc_info=error)
    verdict = verdict_for(error)
    for message in leased:
        settle(message, verdict)


class Inbox(Dispatcher):
    """Manual mode: the user's code takes messages, and each holds a slot until it is settled."""

    def __init__(self, concurrency: int) -> None:
        super().__init__(concurrency)
        self._taken: set[Message] = set()
        self._changed = asyncio.Event()
        self._ended = False

    @property
    def busy(self) -> bool:
        return any(message._verdict is None for message in self._taken)

    async def take(self) -> Message | None:
        while not self._ended:
            if self.waiting and len(self._taken) < self.concurrency:
                message = self.waiting.popleft()
                self._taken.add(message)
                return message
            self._changed.clear()
            await self._changed.wait()
        return None

    def end(self) -> None:
        self._ended = True
        self.dispatch()

    def dispatch(self) -> None:
        self._changed.set()

    def settled(self, messages: list[Message]) -> None:
        self._taken.difference_update(messages)
        self.dispatch()

    def interrupt(self, everything: bool = False) -> None:
        self.settled([message for message in self._taken if everything or message.revoked])
