"""The processes of a run: RabbitMQ, Redis, two gateways and four workers."""

import json
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from chaos import ORDERED_QUEUE, QUEUE, STAGES
from chaos.audit import Auditor, declare_pipeline
from chaos.history import Fault, History
from harness.broker import Vhost
from harness.gateway import Gateway
from harness.process import Process
from harness.rabbitmq import RabbitMQ
from harness.rabbitmq_cluster import RabbitMQCluster
from harness.redis_server import Redis
from harness.waiting import eventually

# Seconds.
COUNTS_LAG = 20

# Less than a round's messages, so that some wait in the reader and some in the broker.
LOOK_AHEAD = 1000


class WorkerProcess(Process):
    def __init__(
        self, name: str, mode: str, queues: Iterable[str], addresses: list[str], directory: Path
    ) -> None:
        self._log = directory / f"{name}.jsonl"
        command: list[str | Path] = [sys.executable, "-m", "chaos.work", self._log, mode]
        super().__init__(name, [*command, ",".join(queues), *addresses], directory)
        self._log.touch()
        self._read = 0

    def new_lines(self) -> list[Any]:
        with self._log.open("rb") as log:
            log.seek(self._read)
            whole, newline, _ = log.read().rpartition(b"\n")
        self._read += len(whole + newline)
        return [json.loads(line) for line in whole.splitlines()]

    def spawn(self) -> "WorkerProcess":
        # A killed worker may have left half a line.
        with self._log.open("r+b") as log:
            log.truncate(log.read().rfind(b"\n") + 1)
        return super().spawn()


class System:
    """`histories` names the queues to declare, and takes what the workers log about each."""

    def __init__(
        self,
        stack: ExitStack,
        directory: Path,
        defaults: Mapping[str, object],
        histories: Mapping[str, History],
        cluster: bool,
    ) -> None:
        self.is_ordered = ORDERED_QUEUE in histories
        has_pipeline = STAGES[0] in histories
        self._histories = histories
        self._directory = directory
        self._last_healed = time.monotonic()
        self._cluster = RabbitMQCluster(directory / "rabbitmq") if cluster else None
        if self._cluster:
            nodes = stack.enter_context(self._cluster).nodes
            brokers = {f"rabbitmq-{node.directory.name}": node for node in nodes}
        else:
            nodes = [stack.enter_context(RabbitMQ(directory / "rabbitmq"))]
            brokers = {"rabbitmq": nodes[0]}
        self.brokers = list(brokers)
        durable = {"appendonly": "yes", "appendfsync": "always"}
        redis = stack.enter_context(Redis(directory / "redis", durable))
        with nodes[0].broker.create_vhost() as self._vhost:
            if QUEUE in histories:
                self._vhost.declare(QUEUE, "quorum")
            if has_pipeline:
                declare_pipeline(self._vhost)
        # A short heartbeat, so that the longer freezes also break the connection.
        urls = [f"{Vhost(node.broker, self._vhost.name).url()}?heartbeat=2" for node in nodes]
        self.auditor = stack.enter_context(Auditor(urls)) if has_pipeline else None
        settings: dict[str, object] = {
            "redis_url": redis.url,
            # No message runs out of attempts, so that every one must reach a worker.
            "defaults": {"max_attempts": 100, "retry_delays": ["1s"], **defaults},
        }
        if self.is_ordered:
            order = {"order_key": "json:/account", "look_ahead": LOOK_AHEAD}
            settings["queues"] = {ORDERED_QUEUE: order}
        self.gateways = {
            name: stack.enter_context(Gateway(directory / name, settings | {"amqp_url": own_urls}))
            for name, own_urls in [("gateway-1", urls), ("gateway-2", urls[::-1])]
        }
        self.await_health()
        if self.is_ordered:
            # The gateway gives an ordered queue arguments that remove the delivery limit.
            self.gateways["gateway-1"].client.call("DeclareQueue", queue=ORDERED_QUEUE)
        self.addresses = [gateway.address for gateway in self.gateways.values()]
        self._workers = [
            stack.enter_context(
                WorkerProcess(f"worker-{n}", mode, histories, self.addresses, directory)
            )
            for n, mode in enumerate(["stream", "stream", "poll", "poll"], 1)
        ]
        self.processes: dict[str, Process] = {
            **brokers,
            "redis": redis,
            **self.gateways,
            **{worker.name: worker for worker in self._workers},
        }

    def read_logs(self) -> None:
        """Also fails if a process has ended by itself."""
        for name, process in self.processes.items():
            if not process.running:
                raise RuntimeError(f"{name} has ended by itself:\n{process.tail()}")
        if self.auditor:
            self.auditor.check_running()
            # A worker that is killed just after its ack has not logged it.
            self._histories[STAGES[0]].done |= self.auditor.steps
        for worker in self._workers:
            for line in worker.new_lines():
                self._histories[line["queue"]].record(worker.name, line)

    def record(self, fault: Fault) -> None:
        self._last_healed = fault.ended
        # The pipeline's queues share a history.
        for history in set(self._histories.values()):
            history.faults.append(fault)
        with (self._directory / "faults.jsonl").open("a") as log:
            print(json.dumps(vars(fault)), file=log)

    def await_health(self) -> None:
        if self._cluster:
            eventually(self._cluster.is_formed, "the cluster to be whole")
        for gateway in self.gateways.values():
            gateway.await_ready()

    def reader(self) -> str | None:
        """The name of the gateway that reads the ordered queue, if one does."""
        asked = self.gateways["gateway-1"]
        command = [str(asked.program), "status", "--json", "--gateway", asked.address]
        done = subprocess.run(command, env=asked.env, capture_output=True, timeout=30)
        queues = json.loads(done.stdout or "{}").get("queues", [])
        readers = [queue["order"]["reader"] for queue in queues if queue.get("order")]
        for name, gateway in self.gateways.items():
            if any(reader.endswith(f":{gateway.port}") for reader in readers):
                return name
        return None

    def backlog(self) -> int:
        """The messages in all queues but those of dead letters, unacked ones included."""
        queues = self._vhost.broker.api("GET", "queues", self._vhost.name)
        # A queue has no count just after the broker starts, and never if it has lost its leader.
        unknown = int(time.monotonic() < self._last_healed + COUNTS_LAG)
        return sum(q.get("messages", unknown) for q in queues if not q["name"].endswith(".dlq"))

    def take_dead_letters(self, queue: str) -> set[str]:
        """Returns their message IDs."""
        with self._vhost as vhost:
            letters = vhost.take(f"{queue}.dlq", vhost.ready(f"{queue}.dlq"))
        return {letter.properties.message_id for letter in letters}
