"""A running handler: how it is cancelled, and what its failure does to its messages."""

import asyncio
from inspect import isasyncgenfunction, isgeneratorfunction

from ackgate._log import log
from ackgate._message import Message
from ackgate._settlement import chosen_settlement, settlement_for


def check_handler(handler: object) -> None:
    if not callable(handler):
        raise TypeError("the handler must be a function")
    # Calling it would run none of its code, and every message would be acked.
    if isgeneratorfunction(handler) or isasyncgenfunction(handler):
        raise TypeError("the handler must not be a generator")


class HandlerCall:
    """Takes one slot. To save an object for each message, a task reuses it for call after call."""

    def __init__(self, task: asyncio.Task[None]) -> None:
        self.messages: list[Message] = []
        self.cancelled = False
        self._task = task

    def cancel(self) -> None:
        if not self.cancelled:
            self.cancelled = True
            self._task.cancel()

    def cancel_if_revoked(self) -> None:
        """A batch handler is cancelled only once all its unsettled messages are revoked."""
        unsettled = [message for message in self.messages if message._settlement is None]
        if unsettled and all(message.revoked for message in unsettled):
            self.cancel()

    def fail(self, error: BaseException) -> None:
        settlement = settlement_for(error, len(self.messages))
        for message in self.messages:
            # Nacking a lease that has ended would do nothing.
            if message._revoked_by_stop or not message.revoked:
                message._settle(settlement)
        leased = [message for message in self.messages if not message.revoked]
        if leased and not chosen_settlement(error):
            log.error("the handler failed on %r", leased[0], exc_info=error)
