"""The messages that go with an ack, and the routes that a gateway has accepted for them."""

import math
from collections.abc import Mapping

from ackgate._duration import DAY
from ackgate.v1 import gateway_pb2 as pb

_MAX_COUNT = 100
_MAX_BYTES = 1 << 20
_MAX_TEXT_BYTES = 255
_MAX_PRIORITY = 255
_MAX_TTL = 3650 * DAY
_MAX_KNOWN_ROUTES = 1000

_TEXT_PROPERTIES = (
    *("message_id", "correlation_id", "content_type", "content_encoding"),
    *("type", "reply_to", "app_id", "user_id"),
)


class FollowUps:
    """Those of one message. The gateway would end the whole stream over one that is bad."""

    def __init__(self) -> None:
        self.publications: list[pb.Publication] = []
        self.refused = False
        self._bytes = 0

    def add(self, publication: pb.Publication) -> None:
        _check_fields(publication)
        if len(self.publications) >= _MAX_COUNT:
            raise ValueError(f"an ack can have at most {_MAX_COUNT} follow-ups")
        if (total := self._bytes + publication.ByteSize()) > _MAX_BYTES:
            raise ValueError(f"an ack's follow-ups can have {_MAX_BYTES} bytes, not {total}")
        self.publications.append(publication)
        self._bytes = total


class KnownRoutes:
    """A refused ack ends its stream, so the first ack for each route goes by a unary call."""

    def __init__(self) -> None:
        self._routes: set[tuple[str, str]] = set()

    def cover(self, follow_ups: FollowUps) -> bool:
        return all((p.exchange, p.routing_key) in self._routes for p in follow_ups.publications)

    def learn(self, follow_ups: FollowUps) -> None:
        if len(self._routes) >= _MAX_KNOWN_ROUTES:
            self._routes.clear()
        self._routes.update((p.exchange, p.routing_key) for p in follow_ups.publications)

    def forget(self) -> None:
        self._routes.clear()


def _check_fields(publication: pb.Publication) -> None:
    message = publication.message
    _check_text("exchange", publication.exchange)
    _check_text("routing_key", publication.routing_key)
    for name in _TEXT_PROPERTIES:
        if text := getattr(message, name):
            _check_text(name, text)
    _check_table(message.headers)
    if message.priority > _MAX_PRIORITY:
        raise ValueError(f"priority must be 0 to {_MAX_PRIORITY}, not {message.priority}")
    if not 0 <= message.ttl.ToNanoseconds() <= _MAX_TTL * 10**9:
        raise ValueError(f"ttl must be 0 to {_MAX_TTL} seconds")


def _check_table(fields: Mapping[str, pb.HeaderValue]) -> None:
    for name, value in fields.items():
        _check_text("a header's name", name)
        _check_header(name, value)


def _check_header(name: str, value: pb.HeaderValue) -> None:
    if not math.isfinite(value.double_value):
        raise ValueError(f"header {name!r} must be a finite number")
    for item in value.list_value.values:
        _check_header(name, item)
    _check_table(value.table_value.fields)


def _check_text(name: str, text: str) -> None:
    if len(text.encode()) > _MAX_TEXT_BYTES or "\0" in text:
        raise ValueError(f"{name} must have at most {_MAX_TEXT_BYTES} bytes, and no NUL")
