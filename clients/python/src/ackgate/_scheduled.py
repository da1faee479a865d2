"""Cancels scheduled messages."""

from collections.abc import Iterable
from typing import Literal

from grpc import StatusCode

from ackgate._errors import Error
from ackgate._gateways import Gateways
from ackgate.v1 import gateway_pb2 as pb

CancelOutcome = Literal["cancelled", "too_late", "not_found"]

_MAX_CALL_IDS = 10_000

_OUTCOMES: dict[int, CancelOutcome] = {
    pb.CANCEL_OUTCOME_CANCELLED: "cancelled",
    pb.CANCEL_OUTCOME_TOO_LATE: "too_late",
    pb.CANCEL_OUTCOME_NOT_FOUND: "not_found",
}


def id_list(message_ids: Iterable[str]) -> list[str]:
    # Otherwise each character would be taken for an ID.
    if isinstance(message_ids, str):
        raise TypeError("message_ids must be a list; use cancel_scheduled for one ID")
    return list(message_ids)


async def cancel_scheduled(
    gateways: Gateways, exchange: str, routing_key: str, message_ids: list[str]
) -> list[CancelOutcome]:
    outcomes = []
    for start in range(0, len(message_ids), _MAX_CALL_IDS):
        part = message_ids[start : start + _MAX_CALL_IDS]
        request = pb.CancelScheduledRequest(
            exchange=exchange, routing_key=routing_key, message_ids=part
        )
        for result in (await gateways.call("CancelScheduled", request)).results:
            if result.outcome not in _OUTCOMES:
                detail = f"this library does not know the cancel outcome {result.outcome}"
                raise Error(StatusCode.UNKNOWN, detail)
            outcomes.append(_OUTCOMES[result.outcome])
    return outcomes
