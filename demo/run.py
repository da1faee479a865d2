"""`./dev demo`: orders pass through four stages, while a worker and a gateway are killed.

The arguments are the languages whose workers are built. It exits with 1 if an order is lost.
"""

import itertools
import json
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from demo.stage import Counts, Stage, count_stages

from harness.api import publication
from harness.broker import Vhost
from harness.gateway import Gateway
from harness.process import interrupt_on_termination
from harness.rabbitmq import RabbitMQ
from harness.redis_server import Redis

QUEUES = ["validate", "charge", "pack", "ship"]
ORDERS = 400
TIME_LIMIT = 120


def say(text: str) -> None:
    print(f"\r\033[K{text}" if sys.stdout.isatty() else text, flush=True)


class Progress:
    """One line that is redrawn on a terminal, and repeated every two seconds elsewhere."""

    def __init__(self) -> None:
        self._next_line_at = 0.0

    def show(self, counts: Sequence[Counts]) -> None:
        filled = 20 * sum(len(count.done) for count in counts) // (ORDERS * len(QUEUES))
        stages = (f"{q} {len(count.done):3}" for q, count in zip(QUEUES, counts, strict=True))
        line = f"  [{'#' * filled:.<20}] {' > '.join(stages)}"
        if sys.stdout.isatty():
            print(f"\r{line}", end="", flush=True)
        elif time.monotonic() >= self._next_line_at:
            self._next_line_at = time.monotonic() + 2
            say(line)


def start_pipeline(
    stack: ExitStack, languages: Sequence[str]
) -> tuple[Vhost, list[Gateway], list[Stage]]:
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ackgate-demo-")))
    say("Starting RabbitMQ, Redis and two gateways...")
    vhost = stack.enter_context(Vhost(stack.enter_context(RabbitMQ(directory / "rabbitmq")).broker))
    settings = {
        "amqp_url": vhost.url(),
        "redis_url": stack.enter_context(Redis(directory / "redis")).url,
    }
    gateways = [
        stack.enter_context(Gateway(directory / name, settings)).await_ready() for name in "ab"
    ]
    addresses = ",".join(gateway.address for gateway in gateways)
    stages = []
    for (index, queue), language in zip(enumerate(QUEUES), itertools.cycle(languages)):
        gateways[0].client.call("DeclareQueue", queue=queue)
        stage = Stage(queue, QUEUES[index + 1 :], language, addresses, directory / queue)
        stages.append(stack.enter_context(stage))
    for stage in stages:
        stage.wait_for(partial(vhost.consumers, stage.queue), "it to subscribe")
    say("Pipeline: " + " > ".join(f"{stage.queue} ({stage.language})" for stage in stages))
    say("Each stage acks an order and publishes it to the next in one step.")
    say(f"Dashboard: http://{gateways[1].http_address}")
    return vhost, gateways, stages


def send_orders(gateway: Gateway) -> set[str]:
    orders = [{"id": f"order-{number}", "work_ms": 100} for number in range(ORDERS)]
    failing, repeated = orders[7::20], orders[::10]
    for order, queue in zip(failing, itertools.cycle(QUEUES)):
        order["fail_at"] = queue
    orders[13]["reject_at"] = "charge"
    publications = [
        publication(QUEUES[0], json.dumps(order).encode(), message_id=order["id"])
        for order in orders
        for _ in range(2 if order in repeated else 1)
    ]
    if not gateway.client.publish(*publications).all_confirmed:
        sys.exit("the broker did not confirm the orders")
    say(
        f"Sent {ORDERS} orders, {len(repeated)} of them twice. "
        f"{len(failing)} will fail once, and one will be rejected."
    )
    return {str(order["id"]) for order in orders}


def inject_faults(
    vhost: Vhost, gateway: Gateway, stages: Sequence[Stage], orders: set[str]
) -> None:
    """Kills a worker and a gateway. Returns when all orders are accounted for, or time is up."""
    crashing = stages[1]

    def kill_worker() -> None:
        say(f"kill -9 the {crashing.language} worker of {crashing.queue}, and start another")
        crashing.kill()
        crashing.start()

    def kill_gateway() -> None:
        say("kill -9 the gateway that the workers are using")
        gateway.kill()

    faults = [(ORDERS // 5, kill_worker), (ORDERS // 2, kill_gateway)]
    progress = Progress()
    deadline = time.monotonic() + TIME_LIMIT
    while time.monotonic() < deadline:
        for stage in stages:
            if not stage.running:
                sys.exit(f"the {stage.language} worker has ended:\n{stage.tail()}")
            stage.collect_dead_letters(vhost)
        counts = count_stages(stages, orders)
        progress.show(counts)
        if faults and len(counts[1].done) >= faults[0][0]:
            faults.pop(0)[1]()
        if not any(count.lost for count in counts):
            return
        time.sleep(0.2)


def report(stages: Sequence[Stage], counts: Sequence[Counts]) -> None:
    row = "{:<10}{:<12}{:>6}{:>7}{:>13}{:>16}{:>7}".format
    say("")
    say(row("stage", "worker", "sent", "done", "done twice", "dead-lettered", "lost"))
    for stage, count in zip(stages, counts, strict=True):
        columns = count.sent, count.done, count.done_twice, count.dead_lettered, count.lost
        say(row(stage.queue, stage.language, *map(len, columns)))
    say("")
    for stage in stages:
        for order, reason in stage.dead_letters.items():
            say(f"{order} was dead-lettered at {stage.queue}: {reason}")
    if counts[1].done_twice:
        say("A worker that is killed between its work and its ack has that work run again.")
        say("clients/python/examples/exactly_once.py shows how to close that gap.")
        say("The next stage is still sent the order once, by the ack that wins.")


def main(languages: Sequence[str]) -> int:
    interrupt_on_termination()
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        vhost, gateways, stages = start_pipeline(stack, languages)
        orders = send_orders(gateways[0])
        inject_faults(vhost, gateways[0], stages, orders)
        for stage in stages:
            stage.stop()
        counts = count_stages(stages, orders)
        report(stages, counts)
        return int(any(count.lost for count in counts))
    return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
