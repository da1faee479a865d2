"""Runs a handler with no gateway, and says what would become of its message.

>>> settlement = await testing.run(handle, testing.message('{"cancelled": true}'))
>>> assert settlement == ackgate.Settlement("reject", "order was cancelled")
"""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from ackgate._lease import Answer, Lease, record_outcome
from ackgate._message import Message
from ackgate._publication import Properties, amqp_message
from ackgate._settlement import ACK, Settlement, settlement_for
from ackgate.v1 import gateway_pb2 as pb

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["message", "run", "run_batch", "run_batch_blocking", "run_blocking", "verdict"]


class _TestOwner:
    """Stands in for the gateway, and answers every request with `ok`."""

    loop = None

    def __init__(self, queue: str) -> None:
        self.queue = queue

    def settle(self, lease: Lease) -> None:
        record_outcome([lease], "ok")

    def extend(self, lease: Lease, lease_duration: float | None) -> Answer:
        answer = Answer()
        answer.set_result("ok")
        return answer


def message(
    body: bytes | str | None = None,
    *,
    queue: str = "test",
    exchange: str = "",
    routing_key: str | None = None,
    attempt: int = 1,
    redelivered: bool = False,
    last_failure: str = "",
    dedup_key: str | None = None,
    order_key: str = "",
    **properties: Unpack[Properties],
) -> Message:
    """A message as a handler would get it. Its `dedup_key` is its ID, unless given."""
    if body is None and "json" not in properties:
        body = b""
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
        order_key=order_key,
    )
    return Message(delivery, _TestOwner(queue))


def verdict(message: Message) -> Settlement | None:
    """How the message has been settled so far, for code that settles manually."""
    return message._settlement


@contextlib.contextmanager
def _recording(messages: Sequence[Message]) -> Iterator[list[Settlement]]:
    settlements: list[Settlement] = []
    result = ACK
    try:
        yield settlements
    except Exception as error:
        result = settlement_for(error)
    settlements += [message._settlement or result for message in messages]


async def run(handler: Callable[[Message], Awaitable[object]], message: Message) -> Settlement:
    with _recording([message]) as settlements:
        await handler(message)
    return settlements[0]


async def run_batch(
    handler: Callable[[list[Message]], Awaitable[object]], messages: Sequence[Message]
) -> list[Settlement]:
    with _recording(messages) as settlements:
        await handler(list(messages))
    return settlements


def run_blocking(handler: Callable[[Message], object], message: Message) -> Settlement:
    with _recording([message]) as settlements:
        handler(message)
    return settlements[0]


def run_batch_blocking(
    handler: Callable[[list[Message]], object], messages: Sequence[Message]
) -> list[Settlement]:
    with _recording(messages) as settlements:
        handler(list(messages))
    return settlements
