"""What a consumer is doing."""

from dataclasses import dataclass
from typing import Literal

from ackgate.v1 import gateway_pb2 as pb

ConsumerStatus = Literal["connecting", "flowing", "paused", "stalled", "stopped", "failed"]


@dataclass(frozen=True)
class ConsumerState:
    """A consumer's state at one moment."""

    status: ConsumerStatus
    reason: str = ""
    """When stalled: the gateway's stream state, such as `store_down`, or `unknown`."""
    detail: str = ""
    """For people: the error when failed, or why it is connecting or stalled."""

    @property
    def is_ready(self) -> bool:
        """True when flowing. It suits a readiness probe."""
        return self.status == "flowing"


def state_after(notice: pb.Notice) -> ConsumerState:
    if notice.state == pb.STREAM_STATE_FLOWING:
        return ConsumerState("flowing")
    if notice.state == pb.STREAM_STATE_DRAINING:
        return ConsumerState("connecting", detail=notice.detail)
    known = notice.state and notice.state in pb.StreamState.values()
    name = pb.StreamState.Name(notice.state) if known else "unknown"
    return ConsumerState("stalled", name.removeprefix("STREAM_STATE_").lower(), notice.detail)
