"""`./dev up`: the gateway in the foreground, with the servers that the environment lacks."""

import fcntl
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from harness.broker import Vhost
from harness.gateway import binary
from harness.process import LOOPBACK, ROOT, Process, free_port, interrupt_on_termination
from harness.rabbitmq import RabbitMQ
from harness.redis_server import Redis

DATA = Path(os.environ.get("ACKGATE_TEST_DATA") or ROOT / ".dev/data")


def run_until_exit(stack: ExitStack, server: Process) -> None:
    stack.enter_context(server)
    # A clean stop keeps the data for the next run.
    stack.callback(server.stop)


def start_servers(stack: ExitStack) -> dict[str, str]:
    """Returns the variables that tell the gateway where they are."""
    urls = {}
    if not os.environ.get("ACKGATE_AMQP_URL"):
        print("Starting RabbitMQ...", flush=True)
        rabbitmq = RabbitMQ(
            DATA / "rabbitmq",
            port=free_port(5672),
            http_port=free_port(15672),
            node="ackgate@localhost",
        )
        run_until_exit(stack, rabbitmq)
        urls["ACKGATE_AMQP_URL"] = Vhost(rabbitmq.broker).url()
        print(f"RabbitMQ: {urls['ACKGATE_AMQP_URL']}")
        print(f"RabbitMQ's management page: http://{LOOPBACK}:{rabbitmq.broker.http_port}")
    if not os.environ.get("ACKGATE_REDIS_URL"):
        redis = Redis(DATA / "redis", {"appendonly": "yes"}, port=free_port(6379))
        run_until_exit(stack, redis)
        urls["ACKGATE_REDIS_URL"] = redis.url
        print(f"Redis: {redis.url}")
    return urls


def main() -> int:
    interrupt_on_termination()
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        DATA.mkdir(parents=True, exist_ok=True)
        try:
            fcntl.flock(
                stack.enter_context((DATA / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB
            )
        except BlockingIOError:
            sys.exit("./dev up is already running in this checkout")
        env = os.environ | start_servers(stack)
        command = [env.pop("ACKGATE_TEST_BINARY", str(binary())), "serve", *sys.argv[1:]]
        print("Press Ctrl-C to stop.", flush=True)
        # In a session of its own, so that Ctrl-C reaches it once, as SIGTERM.
        gateway = subprocess.Popen(command, env=env, start_new_session=True)
        stack.callback(gateway.kill)
        try:
            return gateway.wait()
        except KeyboardInterrupt:
            gateway.terminate()
            return gateway.wait()
    return 130


if __name__ == "__main__":
    sys.exit(main())
