"""`./dev chaos`: real processes, real faults, and a report based on the workers' logs."""

# Before gRPC is imported, because it sets gRPC's variables.
import harness  # noqa: F401

QUEUE = "orders"
ORDERED_QUEUE = "account-events"

# Seconds. Some freezes are shorter than a lease and some longer.
LEASE = 4.0
LONGEST_FREEZE = 7.0
