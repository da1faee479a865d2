"""Which faults come in which order, and how each is injected."""

import itertools
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from chaos import LONGEST_FREEZE
from chaos.history import Fault
from chaos.system import System
from harness.waiting import eventually

WORKERS = ["worker-1", "worker-2", "worker-3", "worker-4"]
# The gateway that reads the ordered queue when the fault is due, and the other gateway.
READER, RELAY = "reader", "relay"


@dataclass(frozen=True)
class Plan:
    target: str
    # "kill", "freeze", "stop" (SIGTERM), or "kill both": the reader, and then its successor.
    kind: str
    seconds: float
    role: str = ""

    def __str__(self) -> str:
        target = f"{self.target} (the {self.role})" if self.role else self.target
        if self.kind == "kill both":
            return f"kill {target}, and its successor {self.seconds:.1f} s later"
        return f"{self.kind} {target} for {self.seconds:.1f} s"


def schedule(rng: random.Random, brokers: Sequence[str], ordered: bool) -> Iterator[Plan]:
    """In every eight faults, each kind of process is killed once and frozen once.

    With an ordered queue, three more faults of the reader are mixed in with each eight.
    """
    gateways = [READER, READER, READER, RELAY] if ordered else ["gateway-1", "gateway-2"]
    cycle = list(itertools.product([gateways, WORKERS, ["redis"], brokers], ["kill", "freeze"]))
    if ordered:
        cycle += [([READER], kind) for kind in ("stop", "kill both", "kill both")]
    seconds = {"kill": (0.5, 2), "stop": (0.5, 2), "freeze": (0.5, LONGEST_FREEZE)}
    while True:
        for names, kind in rng.sample(cycle, len(cycle)):
            # A short gap kills the successor while it reads the messages that came back.
            yield Plan(rng.choice(names), kind, rng.uniform(*seconds.get(kind, (0.05, 1.5))))


class Injector:
    def __init__(self, system: System) -> None:
        self._system = system

    def aim(self, plan: Plan) -> Plan:
        """Replaces a role with the gateway that has it now."""
        if plan.target not in (READER, RELAY):
            return plan
        reader = eventually(self._system.reader, "a gateway to read the ordered queue")
        target = reader if plan.target == READER else self._other_gateway(reader)
        return replace(plan, target=target, role=plan.target)

    def inject(self, plan: Plan) -> None:
        began = {plan.target: self._harm(plan.target, plan.kind)}
        time.sleep(plan.seconds)
        if plan.kind == "kill both":
            successor = self._other_gateway(plan.target)
            began[successor] = self._harm(successor, plan.kind)
        for target in began:
            process = self._system.processes[target]
            (process.thaw if plan.kind == "freeze" else process.start)()
        self._system.record(Fault(plan.target, plan.kind, began[plan.target], time.monotonic()))
        self._system.await_health()

    def _harm(self, target: str, kind: str) -> float:
        """Returns when it began."""
        process, began = self._system.processes[target], time.monotonic()
        if kind == "freeze":
            process.freeze()
        elif kind != "stop":
            process.kill()
        elif code := process.stop():
            raise RuntimeError(f"{target} exited with {code} after SIGTERM:\n{process.tail()}")
        return began

    def _other_gateway(self, name: str) -> str:
        return next(other for other in self._system.gateways if other != name)
