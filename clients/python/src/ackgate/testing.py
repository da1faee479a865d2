"""Runs a handler with no gateway, and says what would become of its message.

>>> verdict = await testing.run(handle, testing.message('{"cancelled": true}'))
>>> assert verdict == ackgate.Verdict("reject", "order was cancelled")
"""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from ackgate._message import Answer, Message
from ackgate._publication import Properties, amqp_message
from ackgate._verdict import ACK, Verdict, verdict_for
from ackgate.v1 import gateway_pb2 as pb

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["message", "run", "run_batch", "run_batch_blocking", "run_blocking", "verdict"]


class _Recorder:
    """Answers every request with `ok`."""

    def __init__(self, queue: str) -> None:
        self.queue = queue

    def request_settlement(self, message: Message, verdict: Verdict) -> Answer:
        message._verdict = message._verdict or verdict
        return self.request_extension(message, None)

    def request_extension(self, message: Message, lease_duration: float | None) -> Answer:
        answer = Answer()
        answer.set_result("ok")
        return answer


def message(
    body: bytes | str = b"",
    *,
    queue: str = "test",
    exchange: str = "",
    routing_key: str | None = None,
    attempt: int = 1,
    redelivered: bool = False,
    last_failure: str = "",
    dedup_key: str | None = None,
    **properties: Unpack[Properties],
) -> Message:
    """A message as a handler would get it. Its `dedup_key` is its ID, unless given."""
    content = amqp_message(body, properties)
    delivery = pb.Delivery(
        lease_id=f"lease-{content.message_id}",
        message=content,
        exchange=exchange,
        routing_key=queue if routing_key is None else routing_key,
        attempt=attempt,
        redelivered=redelivered,
        last_failure=last_failure,
        dedup_key=content.message_id if dedup_key is None else dedup_key,
    )
    return Message(delivery, _Recorder(queue))


def verdict(message: Message) -> Verdict | None:
    """How the message has been settled so far, for code that settles manually."""
    return message._verdict


@contextlib.contextmanager
def _judging(messages: Sequence[Message]) -> Iterator[list[Verdict]]:
    verdicts: list[Verdict] = []
    result = ACK
    try:
        yield verdicts
    except Exception as error:
        result = verdict_for(error)
    verdicts += [message._verdict or result for message in messages]


async def run(handler: Callable[[Message], Awaitable[object]], message: Message) -> Verdict:
    with _judging([message]) as verdicts:
        await handler(message)
    return verdicts[0]


async def run_batch(
    handler: Callable[[list[Message]], Awaitable[object]], messages: Sequence[Message]
) -> list[Verdict]:
    with _judging(messages) as verdicts:
        await handler(list(messages))
    return verdicts


def run_blocking(handler: Callable[[Message], object], message: Message) -> Verdict:
    with _judging([message]) as verdicts:
        handler(message)
    return verdicts[0]


def run_batch_blocking(
    handler: Callable[[list[Message]], object], messages: Sequence[Message]
) -> list[Verdict]:
    with _judging(messages) as verdicts:
        handler(list(messages))
    return verdicts
