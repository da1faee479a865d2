"""Splits publications into calls, and sends again those whose outcome is unknown."""

import time
from collections.abc import Iterator, Sequence
from itertools import dropwhile

from ackgate._backoff import Backoff
from ackgate._errors import (
    Error,
    PublishError,
    PublishOutcome,
    PublishResult,
    is_refusal,
    is_stopping,
)
from ackgate._gateways import Gateways
from ackgate._publication import Publication
from ackgate.v1 import gateway_pb2 as pb

_MAX_CALL_MESSAGES = 1000
_MAX_CALL_BYTES = 16 << 20
# The gateway starts messages for 5 s, and may then wait 10 s for the last confirm.
_ORDERED_TRY_TIMEOUT = 20.0

_FINAL: dict[int, PublishOutcome] = {
    pb.PUBLISH_OUTCOME_CONFIRMED: "confirmed",
    pb.PUBLISH_OUTCOME_UNROUTABLE: "unroutable",
    pb.PUBLISH_OUTCOME_REFUSED: "refused",
}


def check_ordered(publications: Sequence[Publication], ordered: bool) -> None:
    if ordered and any(publication._scheduled for publication in publications):
        raise ValueError("an ordered publish cannot have a message with delay or deliver_at")


class Publisher:
    """One `publish_many`. Its methods name messages by their indexes in the list."""

    def __init__(
        self,
        gateways: Gateways,
        publications: Sequence[Publication],
        allow_unroutable: bool,
        ordered: bool,
    ) -> None:
        check_ordered(publications, ordered)
        self._gateways = gateways
        self._publications = publications
        self._allow_unroutable = allow_unroutable
        self._ordered = ordered
        unsent: PublishOutcome = "not_sent" if ordered else "unknown"
        self._results = [PublishResult(p.message_id, unsent, "not sent") for p in publications]
        self._answered = False

    async def publish(self) -> list[str]:
        send = self._send_in_order if self._ordered else self._send
        for call in _calls(self._publications):
            try:
                if not await send(call):
                    break
            except Error as error:
                # After an answer, the caller needs to know which messages the broker has.
                if is_refusal(error) and not self._answered:
                    raise
                for index in self._undecided(call):
                    self._results[index] = self._results[index]._replace(detail=str(error))
                raise PublishError(self._results) from error
        if any(result.outcome != "confirmed" for result in self._results):
            raise PublishError(self._results)
        return [result.message_id for result in self._results]

    async def _send(self, pending: list[int]) -> bool:
        """Returns whether every message had an answer in time."""
        deadline = time.monotonic() + self._gateways.timeout
        # Each try may put a copy in the queue, so pause after every one, at any address.
        backoff = Backoff(addresses=1)
        while pending and (timeout := deadline - time.monotonic()) > 0:
            response = await self._gateways.call("Publish", self._request(pending), timeout=timeout)
            self._record(pending, response)
            if pending := self._undecided(pending):
                await backoff.pause(deadline=deadline)
        return not pending

    async def _send_in_order(self, pending: list[int]) -> bool:
        """Returns whether every message was confirmed. Each confirm restarts the timeout."""
        while pending:
            if not await self._confirm_first(pending):
                return False
            pending = list(dropwhile(lambda i: self._results[i].outcome == "confirmed", pending))
            # One was refused or unroutable, or an older gateway ignored `ordered` and went on.
            if self._undecided(pending) != pending:
                return False
        return True

    async def _confirm_first(self, pending: list[int]) -> bool:
        """Sends the messages until the first is confirmed, and returns whether it was.

        The deadline does not end a try, since the gateway may be confirming messages in it.
        """
        deadline = time.monotonic() + self._gateways.timeout
        after_error, after_answer = self._gateways.backoff(), Backoff(addresses=1)
        request = self._request(pending)
        while True:
            try:
                response = await self._gateways.try_call("Publish", request, _ORDERED_TRY_TIMEOUT)
            except Error as error:
                if is_refusal(error):
                    raise
                for index in pending:
                    self._set(index, "unknown", str(error))
                await after_error.pause(stopping=is_stopping(error), deadline=deadline)
                if time.monotonic() >= deadline:
                    raise
                continue
            self._record(pending, response)
            if self._undecided(pending) != pending:
                return self._results[pending[0]].outcome == "confirmed"
            await after_answer.pause(deadline=deadline)
            if time.monotonic() >= deadline:
                return False

    def _request(self, indexes: list[int]) -> pb.PublishRequest:
        return pb.PublishRequest(
            publications=[self._publications[index]._proto for index in indexes],
            allow_unroutable=self._allow_unroutable,
            ordered=self._ordered,
        )

    def _record(self, indexes: list[int], response: pb.PublishResponse) -> None:
        self._answered = True
        for index, result in zip(indexes, response.results, strict=True):
            if result.outcome != pb.PUBLISH_OUTCOME_NOT_SENT:
                self._set(index, _FINAL.get(result.outcome, "unknown"), result.detail)
            # An unknown message stays unknown, since an earlier try may have sent it.
            elif self._results[index].outcome == "not_sent":
                self._set(index, "not_sent", result.detail)

    def _set(self, index: int, outcome: PublishOutcome, detail: str) -> None:
        self._results[index] = PublishResult(self._results[index].message_id, outcome, detail)

    def _undecided(self, indexes: list[int]) -> list[int]:
        return [i for i in indexes if self._results[i].outcome in ("unknown", "not_sent")]


def _calls(publications: Sequence[Publication]) -> Iterator[list[int]]:
    """Groups the publications' indexes into calls that the gateway will take."""
    call: list[int] = []
    call_bytes = 0
    for index, publication in enumerate(publications):
        size = publication._proto.ByteSize()
        if call and (len(call) == _MAX_CALL_MESSAGES or call_bytes + size > _MAX_CALL_BYTES):
            yield call
            call, call_bytes = [], 0
        call.append(index)
        call_bytes += size
    yield call
