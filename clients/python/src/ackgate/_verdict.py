"""What becomes of a message, and the exceptions by which a handler says so."""

from dataclasses import dataclass
from typing import Literal

from google.protobuf.duration_pb2 import Duration

from ackgate.v1 import gateway_pb2 as pb

Action = Literal["ack", "retry", "reject", "requeue", "discard"]

MAX_DELAY = 24 * 60 * 60
_MAX_REASON_BYTES = 1024

_NACK_ACTIONS = {
    "retry": pb.NACK_ACTION_RETRY,
    "reject": pb.NACK_ACTION_REJECT,
    "requeue": pb.NACK_ACTION_REQUEUE,
    "discard": pb.NACK_ACTION_DISCARD,
}


@dataclass(frozen=True)
class Verdict:
    """A settlement. `delay` is in seconds."""

    action: Action
    reason: str = ""
    delay: float | None = None

    def __post_init__(self) -> None:
        # The gateway would end the whole stream over one bad delay.
        if self.delay is not None and not 0 <= self.delay <= MAX_DELAY:
            raise ValueError(f"delay must be 0 to {MAX_DELAY} seconds, not {self.delay}")


ACK = Verdict("ack")
REQUEUE = Verdict("requeue")
DISCARD = Verdict("discard")


class _Settle(Exception):
    verdict: Verdict


class Retry(_Settle):
    """Counts a failed attempt. The message comes again after at least `delay` seconds."""

    def __init__(self, reason: object = "", delay: float | None = None) -> None:
        super().__init__(reason)
        self.verdict = Verdict("retry", str(reason), delay)


class Reject(_Settle):
    """Dead-letters the message now."""

    def __init__(self, reason: object = "") -> None:
        super().__init__(reason)
        self.verdict = Verdict("reject", str(reason))


class Requeue(_Settle):
    """Gives the message back, with no attempt counted."""

    verdict = REQUEUE


class Discard(_Settle):
    """Throws the message away."""

    verdict = DISCARD


def is_deliberate(error: BaseException) -> bool:
    return isinstance(error, _Settle)


def verdict_for(error: BaseException) -> Verdict:
    if isinstance(error, _Settle):
        return error.verdict
    return Verdict("retry", str(error) or type(error).__name__)


def duration(seconds: float | None) -> Duration | None:
    if seconds is None:
        return None
    result = Duration()
    result.FromNanoseconds(round(seconds * 1e9))
    return result


def nack_request(verdict: Verdict, queue: str, lease_ids: list[str]) -> pb.NackRequest:
    # Python's text may hold lone surrogates, and the cut may fall inside a character.
    reason = verdict.reason.encode(errors="replace")[:_MAX_REASON_BYTES].decode(errors="ignore")
    return pb.NackRequest(
        queue=queue,
        lease_ids=lease_ids,
        action=_NACK_ACTIONS[verdict.action],
        delay=duration(verdict.delay),
        reason=reason,
    )
