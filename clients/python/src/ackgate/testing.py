"""Runs a handler with no gateway, and says what would become of its message.

>>> settlement = await testing.run(handle, testing.message('{"cancelled": true}'))
>>> assert settlement == ackgate.Settlement("reject", "order was cancelled")

`MemoryClient` stands in for the client, in tests of code that publishes or schedules messages.
"""

from ackgate._memory_client import BlockingMemoryClient, MemoryClient
from ackgate._test_messages import (
    FollowUp,
    checkpoints,
    follow_ups,
    message,
    run,
    run_batch,
    run_batch_blocking,
    run_blocking,
    stop,
    verdict,
)

__all__ = [
    "BlockingMemoryClient",
    "FollowUp",
    "MemoryClient",
    "checkpoints",
    "follow_ups",
    "message",
    "run",
    "run_batch",
    "run_batch_blocking",
    "run_blocking",
    "stop",
    "verdict",
]
