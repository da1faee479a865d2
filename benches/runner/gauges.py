"""Readings of the servers, and the check of a count."""

from typing import Any

import psutil

from harness.process import Process
from harness.redis_server import Redis

MIB = 2**20


def cpu_seconds(process: Process) -> float:
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


def resident_mib(process: Process) -> float:
    return psutil.Process(process.pid).memory_info().rss / MIB


def stored_records(redis: Redis) -> int:
    """Counts the records. The other keys are about a queue or a replica."""
    client: Any = redis.client
    return int(client.dbsize()) - len({*client.keys("*:v1:*"), *client.keys("*:replica*")})


def bytes_per_key(redis: Redis) -> float:
    """What emptying it frees, which takes in the hash tables and leaves out the scripts."""
    client: Any = redis.client
    keys, full = client.dbsize(), client.info("memory")["used_memory"]
    client.execute_command("FLUSHALL", "SYNC")
    return float(full - client.info("memory")["used_memory"]) / max(keys, 1)


def expect(what: str, seen: int, wanted: int) -> None:
    if seen != wanted:
        raise RuntimeError(f"{what}: {seen}, not {wanted}")
