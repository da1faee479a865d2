"""Runs a command with ACKGATE_TEST_REDIS_URL naming a Redis of its own."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.process import interrupt_on_termination
from harness.redis_server import Redis

if __name__ == "__main__":
    interrupt_on_termination()
    with TemporaryDirectory() as directory, Redis(Path(directory)) as server:
        sys.exit(
            subprocess.call(sys.argv[1:], env=os.environ | {"ACKGATE_TEST_REDIS_URL": server.url})
        )
