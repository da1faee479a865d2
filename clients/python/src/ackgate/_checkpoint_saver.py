"""Saves checkpoints: one at a time for each lease, and all before its settlement."""

import asyncio
import math
from collections.abc import Callable

from grpc import StatusCode

from ackgate._errors import Error, LeaseRevoked
from ackgate._gateways import Gateways
from ackgate._lease import Answer, Lease, Outcome
from ackgate._request import Request, Results, checkpoint_request, outcome_of
from ackgate._unary_retrier import RetryTask, UnaryRetrier


class CheckpointSaver:
    """It gives up on a save after `timeout` seconds. It is used only on its event loop."""

    def __init__(
        self,
        gateways: Gateways,
        extended: Callable[[Request, Results], object] = lambda *_: None,
        timeout: float = math.inf,
    ) -> None:
        """`extended` takes the results of unary saves, since each also extends its lease."""
        self._gateways = gateways
        self._extended = extended
        self._timeout = timeout
        # The saves that have no answer yet, oldest first.
        self._pending: dict[Lease, list[tuple[bytes, Answer]]] = {}
        self._senders: set[asyncio.Task[None]] = set()
        self._closed = False

    def save(self, lease: Lease, checkpoint: bytes, answer: Answer) -> None:
        if self._closed:
            answer.set_exception(_unanswered(lease))
            return
        self._pending.setdefault(lease, []).append((checkpoint, answer))
        if not lease._saving:
            lease._saving = True
            self._senders.add(sender := asyncio.create_task(self._run(lease)))
            sender.add_done_callback(self._senders.discard)

    async def finished(self) -> None:
        if self._senders:
            await asyncio.wait(self._senders)

    def close(self) -> None:
        self._closed = True
        for sender in self._senders:
            sender.cancel()
        for lease, saves in list(self._pending.items()):
            for _, answer in saves:
                answer.set_exception(_unanswered(lease))
            self._release(lease)

    async def _run(self, lease: Lease) -> None:
        pending = self._pending[lease]
        while count := len(pending):
            # The newest replaces any others that have waited with it.
            checkpoint, error = pending[-1][0], None
            try:
                await self._send(lease, checkpoint)
                lease._saved = checkpoint
            except (Error, LeaseRevoked) as failure:
                error = failure
            for _, answer in pending[:count]:
                if error:
                    answer.set_exception(error)
                else:
                    answer.set_result("ok")
            del pending[:count]
        self._release(lease)

    def _release(self, lease: Lease) -> None:
        del self._pending[lease]
        lease._saving = False
        if lease._settlement:
            lease._owner.settle(lease)

    async def _send(self, lease: Lease, checkpoint: bytes) -> None:
        outcome: Outcome = "unavailable"
        if lease._stream is not None:
            outcome = await lease._stream.save(lease, checkpoint)
        if outcome == "unavailable":
            outcome = await self._send_unary(lease, checkpoint)
        if outcome == "unavailable" and not _has_ended(lease):
            raise _unanswered(lease)
        if outcome != "ok":
            raise LeaseRevoked(f"the lease on {lease!r} has ended, so its checkpoint is not saved")

    async def _send_unary(self, lease: Lease, checkpoint: bytes) -> Outcome:
        outcome: Outcome = "unavailable"
        refusal: Error | None = None

        def plan(_: list[Lease]) -> list[Request]:
            if _has_ended(lease):
                return []
            return [checkpoint_request(lease._owner.queue, lease, checkpoint)]

        def answered(request: Request, results: Results) -> None:
            nonlocal outcome
            outcome = outcome_of(results[0])
            self._extended(request, results)

        def failed(_: list[Lease], error: Error | None) -> None:
            nonlocal refusal
            refusal = refusal or error

        retrier = UnaryRetrier(self._gateways, RetryTask(plan, answered, failed), self._timeout)
        retrier.send([lease])
        try:
            await retrier.finished()
        finally:
            retrier.close()
        if refusal:
            raise refusal
        return outcome


def _has_ended(lease: Lease) -> bool:
    return lease.revoked and not lease._revoked_by_stop


def _unanswered(lease: Lease) -> Error:
    return Error(StatusCode.UNAVAILABLE, f"no gateway confirmed the checkpoint of {lease!r}")
