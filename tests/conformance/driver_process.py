"""The tests' end of the protocol in README.md."""

import base64
import itertools
import json
import os
import time
from pathlib import Path

from harness.process import ROOT, Process

LANGUAGES = ["python", "typescript", "go", "java"]
MODES = ["handler", "batch", "manual", "lease"]


def program(language, name, *arguments):
    return ["bash", ROOT / f"scripts/run/{language}.sh", name, *arguments]


def encoded(body):
    return base64.b64encode(body).decode()


def checkpoint_of(message):
    return base64.b64decode(message.get("checkpoint", ""))


def ids(messages):
    return [message["message_id"] for message in messages]


def _state_in(reply):
    assert reply.get("is_ready", False) == (reply["status"] == "flowing")
    return reply["status"], reply.get("reason", ""), reply.get("detail", "")


class Driver(Process):
    def __init__(self, language, directory: Path):
        # A Process has no stdin, so the commands come through a named pipe.
        command = ["bash", "-c", 'exec "$@" <commands', "-", *program(language, "driver")]
        super().__init__(language, command, directory)
        os.mkfifo(directory / "commands")
        self._commands = open(directory / "commands", "r+b", buffering=0)  # noqa: SIM115
        self._numbers = itertools.count(1)
        self._events = []
        self._read_up_to = 0
        self._batches_taken = 0
        self._consuming = None

    def close(self):
        super().close()
        self._commands.close()

    def tail(self, lines=60):
        return "\n".join(line[:400] for line in super().tail(lines).splitlines())

    def events(self, kind, **fields):
        with self._stdout.open("rb") as output:
            output.seek(self._read_up_to)
            for line in output:
                if not line.endswith(b"\n"):
                    break
                self._read_up_to += len(line)
                self._events.append(json.loads(line))
        wanted = {"event": kind, **fields}.items()
        return [event for event in self._events if wanted <= event.items()]

    def await_events(self, count, kind, **fields):
        self.wait_for(lambda: len(self.events(kind, **fields)) >= count, f"{count} {kind} {fields}")
        return self.events(kind, **fields)

    def await_event(self, kind, **fields):
        return self.await_events(1, kind, **fields)[0]

    def await_log(self, text):
        self.wait_for(lambda: text.lower() in self.stderr.lower(), f"{text!r} in its log")

    def send(self, op, **fields):
        number = next(self._numbers)
        self._commands.write(json.dumps({"op": op, "id": number, **fields}).encode() + b"\n")
        return number

    def reply_to(self, number):
        reply = self.await_event("reply", id=number)
        assert not reply.get("error")
        return reply

    def call(self, op, **fields):
        return self.reply_to(self.send(op, **fields))

    def error_of(self, op, **fields):
        reply = self.await_event("reply", id=self.send(op, **fields))
        assert reply.get("error"), f"{op} succeeded"
        return reply["error"]

    def connect(self, *servers, **options):
        self.call("connect", addresses=[server.address for server in servers], **options)
        return self

    def consume(self, queue, **options):
        self._consuming = self.send("consume", queue=queue, **options)

    @property
    def consuming(self):
        return not self.events("reply", id=self._consuming)

    def await_end(self):
        """Waits for the consumer to end, and returns its error, if any."""
        return self.await_event("reply", id=self._consuming).get("error")

    def state(self):
        """The consumer's status, reason and detail."""
        return _state_in(self.call("state"))

    def await_state(self, status, reason="", detail=""):
        """Waits for this status and reason, with a detail that includes this text."""

        def reached():
            # Just after `consume`, the driver may have no consumer yet.
            reply = self.await_event("reply", id=self.send("state"))
            state = None if reply.get("error") else _state_in(reply)
            return state and state[:2] == (status, reason) and detail in state[2] and state

        return self.wait_for(reached, f"the state {status} {reason} {detail}")

    def stop_consuming(self):
        self.call("stop")
        assert not self.await_end()

    @property
    def started(self):
        """Every message that has reached a handler."""
        return [message for event in self.events("started") for message in event["messages"]]

    def take_batch(self):
        self._batches_taken += 1
        events = self.await_events(self._batches_taken, "started")
        return events[self._batches_taken - 1]["messages"]

    def take_one(self):
        [message] = self.take_batch()
        return message

    def take(self, count):
        """Handlers that start together may report in any order, so these are sorted."""
        return sorted((self.take_one() for _ in range(count)), key=lambda m: m["message_id"])

    def assert_no_more_start(self, seconds=0.4):
        """This sleep cannot make a test flaky: a slow machine only makes it pass."""
        time.sleep(seconds)
        assert self.events("started")[self._batches_taken :] == []

    def finish(self, message, action="ack", **details):
        self.call("finish", lease_id=message["lease_id"], action=action, **details)

    def settlement(self, message):
        event = self.await_event("settled", lease_id=message["lease_id"])
        return event["action"], event["outcome"]

    def complete(self, *messages):
        """Lets the handlers return, and asserts that their acks take effect."""
        for message in messages:
            self.finish(message)
        assert [self.settlement(message) for message in messages] == [("ack", "ok")] * len(messages)

    def settle(self, message, action="ack", **details):
        return self.call("settle", lease_id=message["lease_id"], action=action, **details)[
            "outcome"
        ]

    def take_in(self, mode, queue):
        """Takes one message in a consumer's mode, or from `lease`."""
        if mode == "lease":
            [message] = self.call("lease", queue=queue, wait=20)["messages"]
            return message
        self.consume(queue, mode=mode)
        return self.take_one()

    def end_in(self, mode, message, action="ack", **details):
        """Settles a message from `take_in`, as a program in that mode would."""
        if mode in ("handler", "batch"):
            self.finish(message, action, **details)
            assert self.settlement(message) == (action, "ok")
        else:
            assert self.settle(message, action, **details) == "ok"

    def start_saving(self, message, checkpoint):
        lease_id = message["lease_id"]
        return self.send("save_checkpoint", lease_id=lease_id, checkpoint=encoded(checkpoint))

    def save(self, message, checkpoint):
        self.reply_to(self.start_saving(message, checkpoint))

    def error_of_save(self, message, checkpoint):
        lease_id = message["lease_id"]
        return self.error_of("save_checkpoint", lease_id=lease_id, checkpoint=encoded(checkpoint))

    def publish_on_ack(self, message, *follow_ups):
        self.call("publish_on_ack", lease_id=message["lease_id"], messages=follow_ups)

    def error_of_follow_up(self, message, follow_up):
        return self.error_of("publish_on_ack", lease_id=message["lease_id"], messages=[follow_up])

    def await_revoked(self, message):
        self.await_event("revoked", lease_id=message["lease_id"])
