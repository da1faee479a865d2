"""A delivered message."""

import json
from functools import cached_property
from operator import attrgetter
from typing import Any, Generic, TypeVar

from ackgate._headers import decode_table
from ackgate._lease import Answer, Lease
from ackgate._settlement import ACK, DISCARD, REQUEUE, Settlement, reason_text

T = TypeVar("T")


class _Field(Generic[T]):
    """Reads a field of the delivery only when it is asked for."""

    def __init__(self, path: str = "_delivery.message") -> None:
        self._path = path

    def __set_name__(self, owner: type, name: str) -> None:
        self._read = attrgetter(f"{self._path}.{name}")

    def __get__(self, message: object, owner: type) -> T:
        return self if message is None else self._read(message)  # type: ignore[return-value]


class Message(Lease):
    """A message, and the lease on it. Absent text properties are empty."""

    body = _Field[bytes]()
    message_id = _Field[str]()
    correlation_id = _Field[str]()
    content_type = _Field[str]()
    content_encoding = _Field[str]()
    type = _Field[str]()
    reply_to = _Field[str]()
    app_id = _Field[str]()
    user_id = _Field[str]()
    transient = _Field[bool]()

    exchange = _Field[str]("_delivery")
    routing_key = _Field[str]("_delivery")
    attempt = _Field[int]("_delivery")
    redelivered = _Field[bool]("_delivery")
    last_failure = _Field[str]("_delivery")
    dedup_key = _Field[str]("_delivery")
    order_key = _Field[str]("_delivery")

    @property
    def queue(self) -> str:
        return self._owner.queue

    @cached_property
    def headers(self) -> dict[str, Any]:
        return decode_table(self._delivery.message.headers)

    @property
    def priority(self) -> int | None:
        message = self._delivery.message
        return message.priority if message.HasField("priority") else None

    @property
    def timestamp(self) -> int | None:
        """As the publisher set it; by convention seconds since 1970."""
        message = self._delivery.message
        return message.timestamp if message.HasField("timestamp") else None

    @property
    def ttl(self) -> float | None:
        """In seconds."""
        message = self._delivery.message
        return message.ttl.ToNanoseconds() / 1e9 if message.HasField("ttl") else None

    def json(self, **options: Any) -> Any:
        """Parses the body. Options are those of `json.loads`, such as `parse_float=Decimal`."""
        return json.loads(self.body, **options)

    def ack(self) -> Answer:
        """Reports the work as done. Only a message's first settlement counts."""
        return self._settle_threadsafe(ACK)

    def retry(self, reason: object = "", delay: float | None = None) -> Answer:
        """Counts a failed attempt. The message comes again after at least `delay` seconds."""
        return self._settle_threadsafe(Settlement("retry", reason_text(reason), delay))

    def reject(self, reason: object = "") -> Answer:
        """Dead-letters the message now."""
        return self._settle_threadsafe(Settlement("reject", reason_text(reason)))

    def requeue(self) -> Answer:
        """Gives the message back, with no attempt counted."""
        return self._settle_threadsafe(REQUEUE)

    def discard(self) -> Answer:
        """Throws the message away."""
        return self._settle_threadsafe(DISCARD)

    def extend(self, lease_duration: float | None = None) -> Answer:
        """Asks for more time, counted from now. Only messages from `lease` need this."""
        return self._owner.extend(self, lease_duration)

    def __repr__(self) -> str:
        return f"<Message {self.message_id!r} from {self.queue!r}, attempt {self.attempt}>"
