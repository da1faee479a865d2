"""Real servers and plain clients, for the tests and for `./dev`'s other commands."""

import os

# Servers are started with fork and exec, which gRPC's fork handlers only delay and warn about.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
