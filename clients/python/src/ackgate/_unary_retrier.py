"""Sends requests about leases by unary calls, in batches, until each is answered."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ackgate._errors import Error
from ackgate._gateways import Gateways
from ackgate._lease import Lease
from ackgate._log import log
from ackgate._request import Request, Results, by_outcome

_TRY_TIMEOUT = 5.0
_MAX_PAUSE = 1.0


class RetryTask(NamedTuple):
    """What a retrier sends, and what is done with the results."""

    plan: Callable[[list[Lease]], list[Request]]
    """Returns the requests for those of the leases that still need one."""
    answered: Callable[[Request, Results], object]
    """Takes the results. The retrier itself sends the unavailable ones again."""
    failed: Callable[[list[Lease], Error | None], None]
    """No answer will come: a gateway refused the call, or (with None) the retrier gave up."""


class UnaryRetrier:
    """It gives up on a lease after `timeout` seconds. It is used only on its event loop."""

    def __init__(self, gateways: Gateways, task: RetryTask, timeout: float = math.inf) -> None:
        self._gateways = gateways
        self._task = task
        self._timeout = timeout
        # When to give up on each. A lease stays here during its try, so it is not sent twice.
        self._pending: dict[Lease, float] = {}
        self._waiters: list[asyncio.Event] = []
        self._sender: asyncio.Task[None] | None = None
        self._failing = False
        self._closed = False

    def send(self, leases: Iterable[Lease]) -> None:
        if self._closed:
            self._task.failed(list(leases), None)
            return
        deadline = time.monotonic() + self._timeout
        for lease in leases:
            self._pending.setdefault(lease, deadline)
        if self._pending and (self._sender is None or self._sender.done()):
            self._sender = asyncio.create_task(self._run())

    async def tried(self) -> None:
        """Returns once all that is pending now has reached a gateway, or is no longer needed."""
        if self._pending:
            self._waiters.append(waiter := asyncio.Event())
            await waiter.wait()

    async def finished(self) -> None:
        if self._sender:
            await asyncio.wait([self._sender])

    def close(self) -> None:
        self._closed = True
        if self._sender:
            self._sender.cancel()
        pending, self._pending = self._pending, {}
        self._task.failed(list(pending), None)

    async def _run(self) -> None:
        # An eager task factory starts this inside `send`, before other leases can join the batch.
        await asyncio.sleep(0)
        backoff = self._gateways.backoff(_MAX_PAUSE)
        while self._pending:
            if await self._round():
                backoff.reset()
            else:
                await backoff.pause()
        self._wake(len(self._waiters))

    async def _round(self) -> bool:
        """Tries each pending lease once, and returns whether none needs another try."""
        leases, waiters = list(self._pending), len(self._waiters)
        tries = await asyncio.gather(*map(self._try, self._task.plan(leases)))
        errors = [error for _, error in tries if error]
        if not errors:
            self._wake(waiters)
        elif not self._failing:
            queue = leases[0]._owner.queue
            log.warning("cannot settle or renew leases of %r yet: %s", queue, errors[0])
        self._failing = bool(errors)

        now = time.monotonic()
        unanswered = [lease for part, _ in tries for lease in part]
        again = {lease for lease in unanswered if now < self._pending[lease]}
        for lease in leases:
            if lease not in again:
                del self._pending[lease]
        if overdue := [lease for lease in unanswered if lease not in again]:
            self._task.failed(overdue, None)
        return not again

    async def _try(self, request: Request) -> tuple[list[Lease], Error | None]:
        """Returns the leases to try again, and the error if no gateway was reached."""
        if self._gateways.closed:
            self._task.failed(request.leases, None)
            return [], None
        method = request.kind.capitalize()
        try:
            response = await self._gateways.try_call(method, request.proto, _TRY_TIMEOUT)
        except Error as error:
            if not error.permanent:
                return request.leases, error
            if request.has_follow_ups and request.leases[0]._retry_if_follow_ups_refused(error):
                return request.leases, None
            self._task.failed(request.leases, error)
            return [], None
        self._task.answered(request, response.results)
        return by_outcome(request, response.results).get("unavailable", []), None

    def _wake(self, count: int) -> None:
        for waiter in self._waiters[:count]:
            waiter.set()
        del self._waiters[:count]
