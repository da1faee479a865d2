"""The generated stubs, short names for their enums, and builders for common requests."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from ackgate.v1 import gateway_pb2, gateway_pb2_grpc

pb = gateway_pb2
Stub = gateway_pb2_grpc.GatewayServiceStub

OK = pb.OUTCOME_OK
LATE = pb.OUTCOME_LATE
GONE = pb.OUTCOME_GONE
INVALID = pb.OUTCOME_INVALID
UNAVAILABLE = pb.OUTCOME_UNAVAILABLE

RETRY = pb.NACK_ACTION_RETRY
REQUEUE = pb.NACK_ACTION_REQUEUE
REJECT = pb.NACK_ACTION_REJECT
DISCARD = pb.NACK_ACTION_DISCARD
SNOOZE = pb.NACK_ACTION_SNOOZE

# A delivery, or its lease ID.
Lease = gateway_pb2.Delivery | str

_DURATIONS = {"lease_duration", "linger", "wait", "delay", "ttl"}


def fields(values: Mapping[str, Any]) -> dict[str, Any]:
    """A message's fields, where durations may be given in seconds."""
    return {
        name: timedelta(seconds=value)
        if name in _DURATIONS and isinstance(value, int | float)
        else value
        for name, value in values.items()
    }


def lease_ids(leases: Iterable[Lease]) -> list[str]:
    return [lease if isinstance(lease, str) else lease.lease_id for lease in leases]


def ids(deliveries: Iterable[gateway_pb2.Delivery]) -> list[str]:
    """The deliveries' message IDs."""
    return [delivery.message.message_id for delivery in deliveries]


def outcomes(results: Iterable[gateway_pb2.LeaseResult]) -> list[int]:
    return [result.outcome for result in results]


def publication(
    routing_key: str, body: bytes = b"", *, exchange: str = "", **properties: Any
) -> gateway_pb2.Publication:
    names = {"delay", "deliver_at"} & properties.keys()
    times: dict[str, Any] = {name: properties.pop(name) for name in names}
    message = pb.AmqpMessage(body=body, **fields(properties))
    return gateway_pb2.Publication(
        exchange=exchange, routing_key=routing_key, message=message, **fields(times)
    )
