"""One run: a share of the messages for each fault, which strikes while they are worked on."""

import itertools
import random
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from chaos import LONGEST_FREEZE
from chaos.history import Verdict
from chaos.publisher import Publisher, shares
from chaos.system import System

# Seconds without progress. After a restart, RabbitMQ may hold a retry back for three minutes.
STANDSTILL = 240

TARGETS = [
    ["gateway-1", "gateway-2"],
    ["worker-1", "worker-2", "worker-3", "worker-4"],
    ["redis"],
    ["rabbitmq"],
]


def schedule(dice: random.Random) -> Iterator[tuple[str, str, float]]:
    """Each eight faults kill and freeze each kind of process once."""
    while True:
        for names, kind in dice.sample(list(itertools.product(TARGETS, ["kill", "freeze"])), 8):
            yield (
                dice.choice(names),
                kind,
                dice.uniform(0.5, 2 if kind == "kill" else LONGEST_FREEZE),
            )


def await_work(system: System, earlier: int) -> None:
    """Waits until workers are through most of the earlier shares, and still busy."""
    system.read_logs()
    wanted = max(len(system.history.acked), earlier * 0.95) + 100
    deadline = time.monotonic() + 20
    while len(system.history.acked) < wanted and time.monotonic() < deadline:
        time.sleep(0.02)
        system.read_logs()


def await_end(system: System, count: int) -> None:
    """Waits for every ack, and then for the last copies, which might yet be handed out."""
    best, deadline = (0, 0), time.monotonic() + STANDSTILL
    while time.monotonic() < deadline:
        time.sleep(1)
        backlog = system.backlog()
        system.read_logs()
        progress = len(system.history.acked), -backlog
        if progress == (count, 0):
            return
        if progress > best:
            best, deadline = progress, time.monotonic() + STANDSTILL
    if backlog:
        raise TimeoutError(f"{backlog} messages are stuck in RabbitMQ")


def run(
    directory: Path,
    messages: int,
    faults: int,
    seed: int,
    defaults: Mapping[str, object] | None = None,
) -> Verdict:
    dice, keys = random.Random(seed), [f"order-{number}" for number in range(messages)]
    began = time.monotonic()
    with ExitStack() as stack:
        system = System(stack, directory, defaults or {})
        publisher = Publisher(system.addresses)
        pool = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(publisher.stopped.set)
        rounds = zip(shares(keys, faults), schedule(dice), strict=False)
        for number, (share, (target, kind, seconds)) in enumerate(rounds, 1):
            publishing = pool.submit(publisher.publish, share)
            await_work(system, earlier=messages * (number - 1) // faults)
            acked = len(system.history.acked)
            print(f"{number:3}/{faults}  {acked:7,} done  {kind} {target} for {seconds:.1f} s")
            system.inflict(target, kind, seconds)
            publishing.result(STANDSTILL)
        await_end(system, messages)

    history = system.history
    verdict = history.judge(keys)
    print()
    for label, value in {
        "Messages": messages,
        "Sent twice on purpose": len(keys[::10]),
        "Sent again for want of a confirm": len(publisher.resent),
        "Hand-outs": history.hand_outs,
        "Faults": len(history.faults),
        "Faults that struck while leases were held": history.faults_that_met_a_lease(),
        "Seconds": round(time.monotonic() - began),
        "Lost (must be 0)": len(verdict.lost),
        "Handed out after a confirmed ack (must be 0)": len(verdict.handed_out_after_ack),
        "Held by two workers at once (must be 0)": len(verdict.held_twice),
        "Run again because a worker died or froze": len(verdict.run_again_for_worker),
        "Run again because an outage outlasted the lease": len(verdict.run_again_for_outage),
    }.items():
        print(f"{label:50}{value:9,}")
    for key in [*verdict.lost[:3], *verdict.handed_out_after_ack[:3], *verdict.held_twice[:3]]:
        print(f"\n{key}", *history.holds[key], sep="\n  ")
    return verdict
