"""What the library raises."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from grpc import StatusCode

PublishOutcome = Literal["confirmed", "unroutable", "refused", "unknown", "not_sent"]

_PERMANENT = {
    StatusCode.NOT_FOUND,
    StatusCode.INVALID_ARGUMENT,
    StatusCode.UNAUTHENTICATED,
    StatusCode.PERMISSION_DENIED,
    StatusCode.FAILED_PRECONDITION,
    StatusCode.OUT_OF_RANGE,
    StatusCode.UNIMPLEMENTED,
}


class Error(Exception):
    """A call or a stream failed, with this gRPC status."""

    def __init__(self, code: StatusCode, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    @property
    def permanent(self) -> bool:
        """Whether the same request would fail again."""
        return self.code in _PERMANENT

    def __str__(self) -> str:
        return f"{self.code.name}: {self.detail}"


class LeaseRevoked(Exception):
    """A checkpoint was not saved, since the lease has ended. Another worker may have the job."""


def may_concern_follow_ups(error: Error) -> bool:
    """Whether this is how a gateway refuses a follow-up's route, or one of its fields."""
    return error.code in (StatusCode.PERMISSION_DENIED, StatusCode.INVALID_ARGUMENT)


def is_refusal(error: Error) -> bool:
    """Whether a working gateway said no, so that a call is not tried again."""
    return error.permanent or error.code == StatusCode.RESOURCE_EXHAUSTED


def is_stopping(error: Error) -> bool:
    """Whether the gateway said no because it is draining."""
    return error.code == StatusCode.UNAVAILABLE and "gateway is stopping" in error.detail


class PublishResult(NamedTuple):
    message_id: str
    outcome: PublishOutcome
    detail: str


class PublishError(Exception):
    """The broker did not confirm every message. `results` has one entry for each, in order."""

    def __init__(self, results: Sequence[PublishResult]) -> None:
        super().__init__(results)
        self.results = results

    def __str__(self) -> str:
        failed = [result for result in self.results if result.outcome != "confirmed"]
        first = failed[0]
        return (
            f"{len(failed)} of {len(self.results)} messages not confirmed; "
            f"{first.message_id!r} is {first.outcome}: {first.detail}"
        )
