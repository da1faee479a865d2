"""Fills queues through the gateway, with messages that the Rust worker cannot make."""

import itertools
from collections.abc import Iterable
from typing import Any

from ackgate.v1 import gateway_pb2

from harness.api import publication
from harness.client import Client

PER_CALL = 2000


def message_id(queue: str, number: int) -> str:
    """As long as a UUID."""
    return f"{queue:-<24}{number:012}"


def numbered(queue: str, number: int, size: int, **properties: Any) -> gateway_pb2.Publication:
    body = number.to_bytes(8, "little").ljust(size, b"x")
    return publication(queue, body, message_id=message_id(queue, number), **properties)


def number_of(body: bytes) -> int:
    return int.from_bytes(body[:8], "little")


def publish_all(client: Client, publications: Iterable[gateway_pb2.Publication]) -> None:
    rest = iter(publications)
    while batch := list(itertools.islice(rest, PER_CALL)):
        if not client.publish(*batch).all_confirmed:
            raise RuntimeError(f"a message for {batch[0].routing_key} was not confirmed")
